"""The search for an additive model's basis and temperature."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.model_selection.additive.basis_selection import select_basis
from rosenblatt.core.model_selection.additive.distributions import estimate_distributions
from rosenblatt.core.model_selection.additive.initial_basis import build_finest_basis
from rosenblatt.core.model_selection.budget import MAX_UNSAMPLED_ROWS
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.newton_setup import compute_weight_factor
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.curvature import TermCurvature
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.monotonicity import enforce_monotonicity
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import SupportsUpdates, require_linear
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.additive.expansion import measure_curvature
from rosenblatt.core.training.data_source import DataSource, sample_source
from rosenblatt.core.training.result import TrainingResult

_IMPORTANCE_SAMPLE_SIZE = 5000


class AdditiveStrategy(SearchStrategy):
    """Forward selection of smoothness and interactions. Shape functions gain nothing from the hinge update."""

    _basis: AdditiveBasis
    """The basis that `select_candidate` chose."""

    @property
    def transform(self) -> AdditiveBasis:
        return self._basis

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        return problem.additive_options is not None

    def select_candidate(self, folds: list[Fold]) -> Selection:
        problem = self.problem
        assert problem.additive_options
        best = select_basis(problem.source, problem.sample, folds, self.config, problem.additive_options)
        self._basis = best.basis

        return self._build_selection(best.evaluator, best.best_candidate, len(folds))

    def train_model(self, config: SolverConfig, source: DataSource, mean_scores: Array | None) -> TrainingResult:
        result = self._run_solver(config, source, self._basis, mean_scores)
        return replace(result, _model=enforce_monotonicity(self._basis, result.linear_model.to_dense()))

    def finalize_model(self, model: Model, calibration: Calibration) -> AdditiveModel:

        weights = require_linear(model).to_dense()
        return AdditiveModel(self._basis, weights.calibrate(calibration.scales, calibration.offsets))

    def convert_linear_model(self, model: SupportsUpdates) -> AdditiveModel:
        problem = self.problem
        options = problem.additive_options
        assert options
        distributions, missing_columns = estimate_distributions(
            problem.source, problem.sample, options.layout.fill_values
        )
        basis = build_finest_basis(problem.sample, options, distributions, missing_columns)
        knots = [column_knots.limit_intervals(1) for column_knots in basis.knots]
        self._basis = replace(basis, knots=knots, nonlinear_scale=0.0)
        passthrough_weights = model.to_dense(basis.passthrough_columns)
        features = self._basis.passthrough_offset + np.arange(len(basis.passthrough_columns))
        identity = np.eye(len(passthrough_weights.intercept))
        return AdditiveModel(self._basis, passthrough_weights.extend(identity, features, self._basis.feature_count))

    def _estimate_independent_row_count(self) -> float:
        """Return Kish's effective sample size, in which a group or a set of duplicates counts as one row."""
        sample = self.problem.sample
        weights = sample.dataset.get_row_weights() / sample.dataset.mean_weight
        effective_count = min(weights.sum() ** 2 / (weights @ weights), sample.cluster_count)
        return float(effective_count * sample.class_counts.sum() / len(weights))

    def attach_statistics(self, model: Model, statistics: ColumnStatistics) -> tuple[AdditiveModel, ColumnStatistics]:
        assert isinstance(model, AdditiveModel)
        training_sample = sample_source(self.problem.unweighted_source, _IMPORTANCE_SAMPLE_SIZE)
        basis_statistics = model.basis.compute_statistics(training_sample, statistics)
        space = PointSpace(model.basis, training_sample.output_count)
        if space.terms:
            model = replace(model, curvature=self._measure_curvature(model, space))
        return model.measure_importances(training_sample, basis_statistics.means), basis_statistics

    def _measure_curvature(self, model: AdditiveModel, space: PointSpace) -> TermCurvature:
        sample = self.problem.sample
        dataset = sample.dataset
        is_exact = not sample.is_subsample and dataset.groups is None
        if is_exact:
            weight_factor = compute_weight_factor(self.problem)
        else:
            # The smoothness was selected on a sample, so the bias of a term does not fall with further rows.
            row_count = min(self._estimate_independent_row_count(), self._compute_max_effective_row_count())
            weight_factor = row_count / sample.class_totals.sum()
            class_factors = sample.class_totals / np.maximum(dataset.sum_weights_by_class(), np.finfo(float).tiny)
            dataset = replace(dataset, weights=dataset.get_row_weights() * class_factors[dataset.labels])
        return measure_curvature(space, model.weights, dataset, weight_factor, is_exact)

    def _compute_max_effective_row_count(self) -> float:
        """Return the number of rows that are as informative as `MAX_UNSAMPLED_ROWS` rows of equal classes."""
        class_counts = self.problem.sample.class_counts
        class_fractions = class_counts / class_counts.sum()
        gini_impurity = 1 - class_fractions @ class_fractions
        return float(MAX_UNSAMPLED_ROWS * (1 - 1 / len(class_counts)) / max(gini_impurity, np.finfo(float).eps))
