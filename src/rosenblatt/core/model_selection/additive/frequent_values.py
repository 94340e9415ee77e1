"""Find the values of a numeric column that need an effect of their own, beside the column's shape function."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.matrix import Matrix, to_dense_array
from rosenblatt.core.model_selection.additive.distributions import Distribution
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.models.additive.basis import MAX_SHAPE_FUNCTIONS, AdditiveBasis
from rosenblatt.core.models.additive.value_effects import ValueEffects
from rosenblatt.core.runtime.jit import Array

_MIN_VALUE_ROWS = 5
_MAX_VALUE_COUNT = 128
_MIN_DISTINCT_COUNT = 3
_PRIOR_VARIANCES = np.array([0.06, 0.25, 1.0, 4.0, 16.0])
_MIN_LOG_BAYES_FACTOR = 7
"""Odds of a thousand to one, which allows for the many columns and values that are tested."""

_MIN_DISTINCT_COUNT_FOR_CODES = 20
_MIN_CODE_FRACTION = 0.002
_CODE_DISTANCE_FACTOR = 3
"""A frequent value is a code if it is this many times the central range of the distinct values outside that range."""

_MAX_SQUARED_CODE_AMPLITUDE = 16


def find_sentinel_codes(distribution: Distribution, fill_value: float) -> Array:
    """Return a mask of the frequent values that lie far from all the others, as -999 does among credit scores."""
    values, counts = distribution
    if len(values) < _MIN_DISTINCT_COUNT_FOR_CODES:
        return np.zeros(len(values), bool)
    low = values[len(values) // 5]
    high = values[-1 - len(values) // 5]
    max_distance = _CODE_DISTANCE_FACTOR * (high - low)
    is_frequent = counts >= max(_MIN_VALUE_ROWS, _MIN_CODE_FRACTION * counts.sum())
    # In a long tail, other values lie beside the frequent ones.
    ordinary_values = values[~is_frequent | (values == values.clip(low - max_distance, high + max_distance))]
    is_isolated = (values < ordinary_values[0] - (high - low)) | (values > ordinary_values[-1] + (high - low))
    is_minority = 2 * counts < counts.sum()
    return is_isolated & is_minority & (values != fill_value)


def build_code_effects(distribution: Distribution, is_code: Array, value_range: float) -> ValueEffects:
    """Return the effects of sentinel codes. A rarer code has a larger amplitude, since it gets fewer updates."""
    inverse_frequencies = distribution.counts.sum() / distribution.counts[is_code]
    amplitudes = np.sqrt(np.minimum(inverse_frequencies, _MAX_SQUARED_CODE_AMPLITUDE))
    return ValueEffects.from_values(distribution.values, np.flatnonzero(is_code), amplitudes, value_range)


class StepLimits(NamedTuple):
    """How the stochastic solver treats a basis function of amplitude 1."""

    prior_variance: float
    """The variance of the Gaussian prior that would regularise its weight as much as the solver does."""
    log_odds_step: float
    """The amount by which a full update changes its weight."""


class ValueTester:
    """Tests whether the residuals of one column's frequent values are more than noise."""

    def __init__(self, cells: Array, fill_value: float, value_range: float, codes: ValueEffects | None) -> None:
        self._value_range = value_range
        self._codes = codes
        self._values, self._value_indices, counts = np.unique(cells, return_inverse=True, return_counts=True)
        self._frequencies = counts / len(cells)
        is_candidate = (counts >= _MIN_VALUE_ROWS) & (self._values != fill_value)
        if codes:
            is_candidate &= ~np.isin(self._values, codes.locations)
        candidates = np.flatnonzero(is_candidate)
        self._candidates = np.sort(candidates[np.argsort(-counts[candidates], kind="stable")[:_MAX_VALUE_COUNT]])

    @staticmethod
    def has_frequent_values(distribution: Distribution) -> bool:
        return len(distribution.values) >= _MIN_DISTINCT_COUNT and distribution.counts.max() >= _MIN_VALUE_ROWS

    def select_effects(
        self, row_indices: Array, residuals: Array, curvatures: Array, limits: StepLimits
    ) -> ValueEffects | None:
        """Return the column's effects, with its codes. `residuals` and `curvatures` have shape (outputs, rows)."""
        value_indices = self._value_indices[row_indices]
        gradients, hessians = (
            np.array([np.bincount(value_indices, row, len(self._values))[self._candidates] for row in statistics])
            for statistics in (residuals, curvatures)
        )
        variances = _select_prior_variances(gradients, hessians)
        indices = self._candidates[variances > 0]
        if not len(indices):
            return self._codes

        # A frequent value needs no large step, and no step may overshoot.
        squared_amplitudes = np.minimum(
            variances[variances > 0] / limits.prior_variance, 1 / self._frequencies[indices]
        )
        amplitudes = np.zeros(len(self._values))
        amplitudes[indices] = np.sqrt(np.minimum(squared_amplitudes, 2 / limits.log_odds_step))
        values = self._values.astype(float)
        if self._codes:
            values, amplitudes = _insert_codes(values, amplitudes, self._codes)
        indices = np.flatnonzero(amplitudes)
        return ValueEffects.from_values(values, indices, amplitudes[indices], self._value_range)


class ValueEffectSelector:
    """Adds effects of frequent values to a basis, for the unconstrained columns that have such values."""

    def __init__(self, basis: AdditiveBasis, X: Matrix, distributions: list[Distribution]) -> None:
        self._basis = basis
        self._testers: dict[int, ValueTester] = {}
        if len(basis.knots) > MAX_SHAPE_FUNCTIONS:
            return
        constrained_columns = np.flatnonzero(basis.monotonic_signs)
        X_numeric = to_dense_array(X[:, : len(basis.knots)])
        for column, knots in enumerate(basis.knots):
            is_free = knots.standard_deviation and column not in constrained_columns
            if is_free and ValueTester.has_frequent_values(distributions[column]):
                fill_value = basis.layout.fill_values[column]
                codes = basis.value_effects.get(column)
                self._testers[column] = ValueTester(X_numeric[:, column], fill_value, np.ptp(knots.locations), codes)

    @property
    def has_candidates(self) -> bool:
        return bool(self._testers)

    def add_effects(self, residuals: Residuals, limits: StepLimits) -> AdditiveBasis:
        """Return the basis with the effects for which the residuals of some rows of X are sufficient evidence."""
        value_effects = dict(self._basis.value_effects)
        for column, tester in self._testers.items():
            if effects := tester.select_effects(*residuals, limits):
                value_effects[column] = effects
        return replace(self._basis, value_effects=dict(sorted(value_effects.items())))


def _insert_codes(values: Array, amplitudes: Array, codes: ValueEffects) -> tuple[Array, Array]:
    merged_values, first_indices = np.unique(np.append(codes.locations, values), return_index=True)
    return merged_values, np.append(codes.amplitudes, amplitudes)[first_indices]


def compute_log_bayes_factors(gradients: Array, hessians: Array) -> Array:
    """Return the evidence for each effect under each of `_PRIOR_VARIANCES`. The arguments are (outputs, effects)."""
    variances = _PRIOR_VARIANCES[:, None, None]
    precision_ratios = 1 + variances * hessians
    return (variances * gradients**2 / precision_ratios - np.log(precision_ratios)).sum(axis=1) / 2


def _select_prior_variances(gradients: Array, hessians: Array) -> Array:
    """Return the best prior variance of each value's effect, or 0 if the evidence for that effect is insufficient.

    A value may have enough evidence alone. The remaining values are then tested together.
    """
    log_bayes_factors = compute_log_bayes_factors(gradients, hessians)
    is_evident = log_bayes_factors.max(axis=0) > _MIN_LOG_BAYES_FACTOR
    joint_factors = log_bayes_factors @ ~is_evident
    joint_variance = _PRIOR_VARIANCES[joint_factors.argmax()] * (joint_factors.max() > _MIN_LOG_BAYES_FACTOR)
    return np.where(is_evident, _PRIOR_VARIANCES[log_bayes_factors.argmax(axis=0)], joint_variance)
