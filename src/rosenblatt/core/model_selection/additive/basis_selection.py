"""Select an additive model's smoothness and interactions, on the same folds that select its temperature."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import as_matrix, compute_squared_norms
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.model_selection.additive.distributions import Distribution, estimate_distributions
from rosenblatt.core.model_selection.additive.frequent_values import (
    StepLimits,
    ValueEffectSelector,
)
from rosenblatt.core.model_selection.additive.initial_basis import build_finest_basis
from rosenblatt.core.model_selection.additive.interactions import (
    InteractionRanker,
    compute_input_importances,
    get_max_interaction_count,
)
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.model_selection.candidates import MIN_COMPLEXITY_Z_SCORE, Candidate, CandidateEvaluator
from rosenblatt.core.model_selection.folds import Fold, compute_training_weights
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.models.additive.basis import MAX_SHAPE_FUNCTIONS, AdditiveBasis
from rosenblatt.core.models.additive.knots import MAX_KNOT_INTERVALS
from rosenblatt.core.models.additive.layout import AdditiveOptions
from rosenblatt.core.models.additive.monotonicity import enforce_monotonicity
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.simd import SIMD_WIDTH
from rosenblatt.core.runtime.threads import map_parallel
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.run import train_on_dataset

_NORM_SAMPLE_SIZE = 300
"""This many rows estimate the mean ‖x‖² to within a few percent."""


class SmoothnessLevel(NamedTuple):
    """A shape function's maximum number of intervals, and the scales of its linear and nonlinear basis functions."""

    interval_count: int
    linear_scale: float
    nonlinear_scale: float


_LINEAR = SmoothnessLevel(interval_count=1, linear_scale=1.0, nonlinear_scale=0.0)
_WEAKLY_NONLINEAR = SmoothnessLevel(interval_count=SIMD_WIDTH, linear_scale=1.0, nonlinear_scale=0.5)
_NONLINEAR = SmoothnessLevel(interval_count=SIMD_WIDTH, linear_scale=0.5, nonlinear_scale=1.0)
_STRONGLY_NONLINEAR = SmoothnessLevel(interval_count=MAX_KNOT_INTERVALS, linear_scale=0.3, nonlinear_scale=1.4)


class AdditiveFoldTrainer:
    """A `FoldTrainer` with one basis per fold, since a fold's validation rows must not select its interactions."""

    def __init__(self, dataset: Dataset, folds: list[Fold], fold_bases: list[AdditiveBasis]) -> None:
        self._dataset = dataset
        self._folds = folds
        self.fold_bases = fold_bases
        self._model_cache: dict[tuple[bool, float, int], LinearModel] = {}

    def compute_squared_norms(self, gamma: float | None) -> Array:
        """Return the mean ‖x‖² for every row. Basis functions are bounded, so no row's ‖x‖² is far above the mean."""
        X = self._dataset.X
        X_basis = self.fold_bases[0].transform(as_matrix(sample_rows(X, _NORM_SAMPLE_SIZE))).to_csr()
        return np.full(X.shape[0], compute_squared_norms(X_basis).mean())

    def train_fold_model(self, config: SolverConfig, fold_index: int) -> LinearModel:
        cache_key = (config.soft, config.margin, fold_index)
        if cache_key not in self._model_cache:
            basis = self.fold_bases[fold_index]
            weights = compute_training_weights(self._dataset, self._folds[fold_index])
            result = train_on_dataset(config, replace(basis.transform_dataset(self._dataset), weights=weights))
            self._model_cache[cache_key] = enforce_monotonicity(basis, result.linear_model.to_dense())
        return self._model_cache[cache_key]

    def compute_fold_scores(self, config: SolverConfig, fold_index: int) -> Array:
        _, validation_indices = self._folds[fold_index]
        return self.compute_row_scores(config, fold_index, validation_indices)

    def compute_row_scores(self, config: SolverConfig, fold_index: int, row_indices: Array) -> Array:
        """Return the scores that a fold's model gives to these rows."""
        model = self.train_fold_model(config, fold_index)
        return model.compute_scores(self.fold_bases[fold_index].transform(self._dataset.X[row_indices]), 1)


class BasisCandidate(NamedTuple):
    """A basis with its cross-validation results."""

    basis: AdditiveBasis
    fold_trainer: AdditiveFoldTrainer
    evaluator: CandidateEvaluator
    best_candidate: Candidate


def select_basis(
    source: DataSource, sample: SearchSample, folds: list[Fold], config: SolverConfig, options: AdditiveOptions
) -> BasisCandidate:
    """Return the best basis. More nonlinearity, or interactions, must lower the log loss significantly."""
    selector = _BasisSelector(sample, folds, config)
    distributions, columns_with_missing = estimate_distributions(source, sample, options.layout.fill_values)
    finest_basis = build_finest_basis(sample, options, distributions, columns_with_missing)
    given_interactions = options.interactions if isinstance(options.interactions, list) else []
    best = selector.select_smoothness(finest_basis, given_interactions)
    best = selector.select_value_effects(best, distributions)
    max_count = get_max_interaction_count(options)
    return selector.select_interactions(best, max_count) if max_count else best


class _BasisSelector:
    """Compares bases by cross-validation on one sample."""

    def __init__(self, sample: SearchSample, folds: list[Fold], config: SolverConfig) -> None:
        self._sample = sample
        self._folds = folds
        self._config = config
        self._residuals: tuple[BasisCandidate, list[Residuals]] | None = None

    def select_smoothness(self, finest_basis: AdditiveBasis, interactions: list[tuple[int, int]]) -> BasisCandidate:
        """Return the candidate at the best `SmoothnessLevel`.

        The temperature is in units of the mean ‖x‖², so the one selected for the first level is reused for the others.
        """

        def evaluate_level(level: SmoothnessLevel, margin: float | None = None) -> BasisCandidate:
            basis = replace(
                finest_basis,
                knots=[knots.limit_intervals(level.interval_count) for knots in finest_basis.knots],
                linear_scale=level.linear_scale,
                nonlinear_scale=level.nonlinear_scale,
                interactions=interactions,
            )
            return self._evaluate_basis(basis, [basis] * len(self._folds), margin)

        has_only_single_intervals = all(len(knots.basis_means) == 1 for knots in finest_basis.knots)
        if len(finest_basis.knots) > MAX_SHAPE_FUNCTIONS or has_only_single_intervals:
            return evaluate_level(_LINEAR)

        nonlinear = evaluate_level(_NONLINEAR)
        margin = nonlinear.best_candidate.margin
        linear = evaluate_level(_LINEAR, margin)
        if _select_better_basis(linear, nonlinear) is nonlinear:
            return _select_better_basis(nonlinear, evaluate_level(_STRONGLY_NONLINEAR, margin))
        return _select_better_basis(linear, evaluate_level(_WEAKLY_NONLINEAR, margin))

    def select_value_effects(self, smooth: BasisCandidate, distributions: list[Distribution]) -> BasisCandidate:
        """Return the candidate with effects of frequent values if it is significantly better than `smooth`.

        Each fold tests the residuals of its training rows, and the final basis tests the out-of-fold residuals.
        """
        selector = ValueEffectSelector(smooth.basis, self._sample.dataset.X, distributions)
        if not selector.has_candidates:
            return smooth
        candidate = smooth.best_candidate
        log_odds_step = float(candidate.calibration.scales.mean())
        limits = StepLimits(log_odds_step * candidate.config.max_iter / 2, log_odds_step)

        validation_indices = smooth.evaluator.validation_indices
        residuals = Residuals.from_log_odds(self._sample.dataset, validation_indices, candidate.compute_log_odds())
        basis = selector.add_effects(residuals, limits)
        if basis.feature_count == smooth.basis.feature_count:
            return smooth
        fold_bases = [selector.add_effects(residuals, limits) for residuals in self._compute_fold_residuals(smooth)]
        return _select_better_basis(smooth, self._evaluate_basis(basis, fold_bases, candidate.margin))

    def select_interactions(self, main_effects: BasisCandidate, max_count: int) -> BasisCandidate:
        """Return the candidate with up to `max_count` interactions if it is significantly better than `main_effects`.

        Each fold ranks the interactions by the residuals of its training rows. The final basis uses the mean gains.
        """
        first_model = main_effects.fold_trainer.train_fold_model(main_effects.best_candidate.config, fold_index=0)
        importances = compute_input_importances(main_effects.basis, first_model.coef)
        if np.count_nonzero(importances >= 0) < 2:
            return main_effects
        ranker = InteractionRanker(main_effects.basis, self._sample.dataset.X, importances)
        fold_residuals = self._compute_fold_residuals(main_effects)
        fold_gains = map_parallel(ranker.compute_gains, fold_residuals, main_effects.evaluator.thread_count)
        interactions = ranker.select_top_pairs(np.mean(fold_gains, axis=0), max_count)
        if not interactions:
            return main_effects

        fold_bases = [
            replace(fold_basis, interactions=ranker.select_top_pairs(gains, max_count))
            for fold_basis, gains in zip(main_effects.fold_trainer.fold_bases, fold_gains, strict=True)
        ]
        basis = replace(main_effects.basis, interactions=interactions)
        with_interactions = self._evaluate_basis(basis, fold_bases, main_effects.best_candidate.margin)
        return _select_better_basis(main_effects, with_interactions)

    def _evaluate_basis(
        self, basis: AdditiveBasis, fold_bases: list[AdditiveBasis], margin: float | None
    ) -> BasisCandidate:
        """Return the cross-validated candidate at the temperature `margin`, or at the best one if that is None."""
        fold_trainer = AdditiveFoldTrainer(self._sample.dataset, self._folds, fold_bases)
        evaluator = CandidateEvaluator(self._sample, self._folds, self._config, fold_trainer=fold_trainer)
        if margin is None:
            return BasisCandidate(basis, fold_trainer, evaluator, evaluator.search_margin_grid())
        return BasisCandidate(basis, fold_trainer, evaluator, evaluator.evaluate_logistic_margin(margin))

    def _compute_fold_residuals(self, basis_candidate: BasisCandidate) -> list[Residuals]:
        """Return the residuals of each fold's model on its training rows. Those of the latest candidate are cached."""
        candidate = basis_candidate.best_candidate

        def compute_residuals(fold_index: int) -> Residuals:
            row_indices, _ = self._folds[fold_index]
            scores = basis_candidate.fold_trainer.compute_row_scores(candidate.config, fold_index, row_indices)
            return Residuals.from_log_odds(
                self._sample.dataset, row_indices, candidate.calibration.transform_scores(scores)
            )

        if self._residuals is None or self._residuals[0] is not basis_candidate:
            thread_count = basis_candidate.evaluator.thread_count
            self._residuals = basis_candidate, map_parallel(compute_residuals, range(len(self._folds)), thread_count)
        return self._residuals[1]


def _select_better_basis(simpler: BasisCandidate, more_complex: BasisCandidate) -> BasisCandidate:
    """Return `more_complex` if its log loss is significantly lower, and otherwise `simpler`."""
    if simpler.evaluator.compute_z_score(more_complex.best_candidate, simpler.best_candidate) > MIN_COMPLEXITY_Z_SCORE:
        return more_complex
    return simpler
