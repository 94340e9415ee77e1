"""A two-class additive model by the second-order solver, which estimates the smoothness of each term itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import NewtonConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.model_selection.additive.distributions import estimate_distributions
from rosenblatt.core.model_selection.additive.frequent_values import StepLimits, ValueEffectSelector
from rosenblatt.core.model_selection.additive.initial_basis import build_finest_basis
from rosenblatt.core.model_selection.additive.interactions import (
    EXCLUDED_IMPORTANCE,
    MAX_PAIRED_INPUTS,
    InteractionRanker,
    compute_input_importances,
    get_max_interaction_count,
)
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.model_selection.calibration import fit_calibration
from rosenblatt.core.model_selection.candidates import (
    INITIAL_MARGIN,
    MIN_COMPLEXITY_Z_SCORE,
    Candidate,
    build_candidate_table,
    compute_gain_z_score,
    compute_log_priors,
)
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.newton_setup import AdditiveNewtonRun, compute_weight_factor, run_additive_newton
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.additive import AdditiveStrategy
from rosenblatt.core.model_selection.strategies.base import Selection
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.knots import MAX_KNOT_INTERVALS
from rosenblatt.core.models.additive.layout import AdditiveOptions
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads, map_parallel, resolve_thread_count
from rosenblatt.core.solvers.newton.additive.loss import PointLoss

_MIN_MINORITY_ROWS_PER_INPUT = 10
"""The usual rule for logistic regression. With fewer rows, the Laplace approximation misjudges the smoothness."""

_MAX_COLUMN_COUNT = 300

_MAX_NUMERIC_INPUTS_FOR_FINEST_KNOTS = 24
_MIN_ROWS_FOR_FINEST_KNOTS = 5000
_STEP_LIMITS = StepLimits(prior_variance=0.1, log_odds_step=0.1)
"""Typical values. They size the peaks for any later stochastic update, and do not affect this solver."""


class _TooManyPointsError(Exception):
    """A basis exceeds the limits of `PointSpace`, so the stochastic search must take over."""


class _Fit(NamedTuple):
    """A model of some rows of the sample."""

    row_indices: Array
    dataset: Dataset
    run: AdditiveNewtonRun


class AdditiveNewtonStrategy(AdditiveStrategy):
    """All the rows and each fold go through the same steps: main effects, value effects, and then interactions.

    The folds give the metrics, and decide whether to keep the interactions. Otherwise the seed has almost no effect.
    """

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        self._dataset = problem.sample.dataset
        self._weight_factor = compute_weight_factor(problem)
        self._thread_count = resolve_thread_count(self.config.n_jobs)

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        options = problem.additive_options
        sample = problem.sample
        if options is None or sample.dataset.output_count > 1 or sample.is_subsample:
            return False
        # Only real folds show how much smoothing dependent rows need.
        has_dependent_rows = sample.dataset.get_split_metadata() or problem.user_folds
        if has_dependent_rows or problem.margins or not problem.config.fit_intercept:
            return False
        layout = options.layout
        if layout.feature_count > min(layout.input_offsets[-1], _MAX_COLUMN_COUNT):
            return False
        minority_count = sample.class_counts.min() * sample.cluster_count / sample.class_counts.sum()
        return bool(0 < layout.input_count <= min(MAX_PAIRED_INPUTS, minority_count / _MIN_MINORITY_ROWS_PER_INPUT))

    def select_candidate(self, folds: list[Fold]) -> Selection:
        try:
            return self._select_by_newton(folds)
        except _TooManyPointsError:
            return super().select_candidate(folds)

    def _select_by_newton(self, folds: list[Fold]) -> Selection:
        problem = self.problem
        options = problem.additive_options
        assert options
        distributions, missing_columns = estimate_distributions(
            problem.source, problem.sample, options.layout.fill_values
        )
        basis = self._limit_knots(build_finest_basis(problem.sample, options, distributions, missing_columns))
        listed_pairs = options.interactions if isinstance(options.interactions, list) else []

        row_sets = [np.arange(len(self._dataset.labels)), *(training_indices for training_indices, _ in folds)]
        selector = ValueEffectSelector(basis, self._dataset.X, distributions)
        with limit_blas_threads():
            fit_main_effects = partial(self._fit_main_effects, basis, selector)
            final_fit, *fold_fits = map_parallel(fit_main_effects, row_sets, self._thread_count)
            candidate, validation = self._validate_fits(fold_fits, folds)
            if add_interactions := self._prepare_interactions(fold_fits[0].run, options, listed_pairs):
                fold_fits = map_parallel(add_interactions, fold_fits, self._thread_count)
                paired_candidate, paired_validation = self._validate_fits(fold_fits, folds)
                if listed_pairs or _is_significantly_better(paired_validation, validation):
                    candidate = paired_candidate
                    validation = paired_validation
                    final_fit = add_interactions(final_fit)
        self._basis = final_fit.run.basis
        return Selection(candidate, validation, build_candidate_table([candidate]), None, final_fit.run.result)

    def _limit_knots(self, basis: AdditiveBasis) -> AdditiveBasis:
        has_many_rows = len(self._dataset.labels) >= _MIN_ROWS_FOR_FINEST_KNOTS
        if has_many_rows and len(basis.knots) <= _MAX_NUMERIC_INPUTS_FOR_FINEST_KNOTS:
            return basis
        return replace(basis, knots=[knots.limit_intervals(MAX_KNOT_INTERVALS // 2) for knots in basis.knots])

    def _fit_main_effects(self, basis: AdditiveBasis, selector: ValueEffectSelector, row_indices: Array) -> _Fit:
        is_final = len(row_indices) == len(self._dataset.labels)
        dataset = self._dataset if is_final else self._dataset.take_rows(row_indices)
        loss = self._build_loss(basis, dataset)
        (log_prior,) = compute_log_priors(self.problem.sample.class_totals, self.config) or [0.0]
        on_progress = self.problem.on_progress if is_final else None
        fit = _Fit(
            row_indices, dataset, run_additive_newton(self.config, loss, dataset.classes, log_prior, on_progress)
        )
        if not selector.has_candidates:
            return fit
        basis = selector.add_effects(self._compute_residuals(fit), _STEP_LIMITS)
        return self._extend_fit(fit, basis)

    def _prepare_interactions(
        self, run: AdditiveNewtonRun, options: AdditiveOptions, listed_pairs: list[tuple[int, int]]
    ) -> Callable[[_Fit], _Fit] | None:
        """Return the function that adds `listed_pairs` to a fit, or else the pairs that its own residuals suggest."""
        max_count = get_max_interaction_count(options)
        importances = compute_input_importances(run.basis, run.weights.coef)
        if listed_pairs:
            importances = np.where(np.isin(np.arange(len(importances)), listed_pairs), 1.0, EXCLUDED_IMPORTANCE)
        elif not max_count or np.count_nonzero(importances >= 0) < 2:
            return None
        ranker = InteractionRanker(run.basis, self._dataset.X, importances)

        def add_interactions(fit: _Fit) -> _Fit:
            residuals = self._compute_residuals(fit)
            pairs = listed_pairs or ranker.select_top_pairs(ranker.compute_gains(residuals), max_count)
            return self._extend_fit(fit, ranker.fit_grid_knots(replace(fit.run.basis, interactions=pairs), residuals))

        return add_interactions

    def _extend_fit(self, fit: _Fit, basis: AdditiveBasis) -> _Fit:
        """Return `fit` continued in a basis with more terms, if it has any."""
        if basis.feature_count == fit.run.basis.feature_count:
            return fit
        loss = self._build_loss(basis, fit.dataset)
        return fit._replace(run=run_additive_newton(self.config, loss, fit.dataset.classes, fit.run.solver))

    def _build_loss(self, basis: AdditiveBasis, dataset: Dataset) -> PointLoss:
        space = PointSpace(basis)
        if not space.is_complete:
            raise _TooManyPointsError
        return PointLoss(space, dataset, self._weight_factor)

    def _compute_residuals(self, fit: _Fit) -> Residuals:
        probabilities = fit.run.solver.evaluation.probabilities
        weights = self._weight_factor * fit.dataset.get_row_weights()
        return Residuals.from_probabilities(fit.row_indices, fit.dataset.labels[None] == 1, probabilities, weights)

    def _validate_fits(self, fits: list[_Fit], folds: list[Fold]) -> tuple[Candidate, Validation]:
        """Return the out-of-fold results. They correct the calibration only if it is significantly wrong."""
        sample = self.problem.sample
        fold_scores = [
            fit.run.weights.compute_scores(fit.run.basis.transform(self._dataset.X[validation_indices]), 1)
            for fit, (_, validation_indices) in zip(fits, folds, strict=True)
        ]
        scores = np.concatenate(fold_scores)
        indices = np.concatenate([validation_indices for _, validation_indices in folds])
        dataset = replace(self._dataset, X=np.empty((len(self._dataset.labels), 0))).take_rows(indices)
        config = NewtonConfig.from_config(self.config)
        identity = Calibration(np.ones(1), np.zeros(1))
        calibration, log_loss = fit_calibration(scores, dataset, config, sample.cluster_count, identity)
        cluster_ids = None if sample.cluster_ids is None else sample.cluster_ids[indices]
        validation = Validation(dataset, cluster_ids, scores, calibration, len(folds))

        return Candidate(INITIAL_MARGIN, None, config, calibration, scores, log_loss, -log_loss), validation


def _is_significantly_better(validation: Validation, baseline: Validation) -> bool:
    z_score = compute_gain_z_score(validation.compute_log_odds(), baseline.compute_log_odds(), validation.dataset)
    return z_score > MIN_COMPLEXITY_Z_SCORE
