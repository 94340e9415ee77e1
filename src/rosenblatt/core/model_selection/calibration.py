"""Fit a `Calibration` to the scores of rows that the model was not trained on.

It minimises Σ weight·cross_entropy(target, softmax(scales·scores + offsets)) by Newton's method. As in Platt's method,
the targets are smoothed, so that perfectly classified rows do not make a scale infinite.

In a multiclass model, the rare classes share a separate scale. Their outputs have had few updates and are
underconfident, while those of the frequent classes have had so many that they are overconfident.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array

_MAX_NEWTON_ITERATIONS = 30
_MAX_STEP_HALVINGS = 30

_NEWTON_TOLERANCE = 0.02
"""Newton's method stops when its next step would gain less log-likelihood than this, which is far below the noise."""

# Weak Gaussian priors, each with the weight of about one row. They matter only where there are almost no rows.
_SCALE_PRIOR_MEAN = 1.5
_SCALE_PRIOR_PRECISION = 0.3
_OFFSET_PRIOR_PRECISION = 1.0

_FIXED_OFFSET_PRECISION = 1e12
"""With `fit_intercept=False`, this precision holds the offsets at their prior mean."""

_MIN_SCALE = 1e-3
_RARE_CLASS_RATIO = 10


def compute_rare_class_mask(class_totals: Array) -> Array:
    """Return whether each class is present, but an order of magnitude smaller than the largest."""
    return (class_totals > 0) & (_RARE_CLASS_RATIO * class_totals < class_totals.max())


def downweight_large_norm_rows(dataset: Dataset, squared_norms: Array, config: SolverConfig) -> Dataset:
    """Return `dataset` with rows downweighted as in training, so that one outlier's score cannot set the scale."""
    if config.max_squared_norm is None:
        return dataset
    factors = config.max_squared_norm / np.maximum(squared_norms, config.max_squared_norm)
    return replace(dataset, weights=dataset.get_row_weights() * factors)


def fit_calibration(
    scores: Array,
    dataset: Dataset,
    config: SolverConfig,
    cluster_count: float = np.inf,
    expected: Calibration | None = None,
    class_sampling_weights: Array | None = None,
) -> tuple[Calibration, float]:
    """Return the calibration of `scores`, which has shape (rows, outputs), and the mean log loss under it.

    The effective sample size is at most `cluster_count`, and is reduced if the row weights are unequal (Kish). If the
    frequent classes were subsampled, `class_sampling_weights` gives the number of rows that a row of each represents.

    The logistic update has already learnt the offsets, so their correction gets James-Stein shrinkage. A model that was
    trained on far more rows than these comes with an `expected` calibration. Its scales are then the prior mean, and
    both the scales and the offsets are shrunk, whatever the loss function.
    """
    if class_sampling_weights is None:
        class_sampling_weights = np.ones(len(dataset.classes))
    weights = _normalise_weights(dataset, cluster_count) * class_sampling_weights[dataset.labels]
    objective = _CalibrationObjective(scores, dataset, config, weights, class_sampling_weights, expected)
    point, hessian = objective.find_minimum()
    log_loss = objective.compute_log_loss(point)

    parameters = point.parameters
    # A separate scale for the rare classes is valid only together with the offsets that were fitted with it.
    if objective.scale_count == 1:
        if expected or config.soft:
            _shrink_parameters(parameters, objective.prior_means, hessian, block=slice(1, None))  # The offsets.
        if expected:
            _shrink_parameters(parameters, objective.prior_means, hessian, block=slice(1))  # The scale.

    class_scales, offsets = objective.unpack_parameters(parameters)
    if dataset.output_count == 1:
        offsets = np.diff(offsets)
    scales = class_scales[-dataset.output_count :] / config.margin
    return Calibration(scales, offsets * config.fit_intercept), log_loss


def _normalise_weights(dataset: Dataset, cluster_count: float) -> Array:
    """Return the row weights, scaled to add up to the smaller of Kish's effective sample size and `cluster_count`."""
    weights = dataset.get_row_weights() / dataset.mean_weight
    total_weight = weights.sum() or 1.0
    squared_weight_sum = weights @ weights or 1.0
    return weights * min(total_weight / squared_weight_sum, cluster_count / total_weight)


def _shrink_parameters(parameters: Array, prior_means: Array, hessian: Array, block: slice) -> None:
    """Apply James-Stein shrinkage toward the prior means to `parameters[block]`, in place."""
    deviations = (parameters - prior_means)[block]
    chi_squared = deviations @ hessian[block, block] @ deviations
    noise_level = 2 * len(deviations) + 1
    parameters[block] -= deviations * noise_level / max(chi_squared, noise_level)


class _EvaluatedPoint(NamedTuple):
    """A parameter vector, with the objective's value there and the intermediate results."""

    parameters: Array
    value: float
    probabilities: Array
    """Shape (classes, rows)."""
    log_normalisers: Array
    """Each row's log Σ exp(logits)."""


class _CalibrationObjective:
    """The weighted cross-entropy plus the priors. A parameter vector has `scale_count` scales, then the class offsets.

    Scores are divided by the margin, so that a scale is near 1 on any data.
    """

    def __init__(
        self,
        scores: Array,
        dataset: Dataset,
        config: SolverConfig,
        weights: Array,
        class_sampling_weights: Array,
        expected: Calibration | None,
    ) -> None:
        class_count = len(dataset.classes)
        self._labels = dataset.labels
        self._weights = weights
        self._scores = np.zeros((class_count, len(scores)))
        """Shape (classes, rows). Of two classes, the first has the score 0."""
        np.divide(scores.T, config.margin, out=self._scores[class_count - dataset.output_count :])
        self._true_class_scores = self._scores[dataset.labels, np.arange(len(scores))]

        is_rare = compute_rare_class_mask(dataset.sum_weights_by_class() * class_sampling_weights)
        if class_count > 2 and is_rare.any():
            scale_membership = np.array([~is_rare, is_rare], float)
        else:
            scale_membership = np.ones((1, class_count))
        self._scale_membership = scale_membership
        """Shape (scales, classes), with 1 where the class uses the scale."""
        self.scale_count = len(scale_membership)
        self._target_sums = self._compute_target_sums(class_sampling_weights)

        block_sizes = [self.scale_count, class_count]
        offset_precision = _OFFSET_PRIOR_PRECISION if config.fit_intercept else _FIXED_OFFSET_PRECISION
        self._prior_precisions = np.repeat([_SCALE_PRIOR_PRECISION, offset_precision], block_sizes)
        self._lower_bounds = np.repeat([_MIN_SCALE, -np.inf], block_sizes)
        self.prior_means = np.repeat([_SCALE_PRIOR_MEAN, 0], block_sizes)
        self.prior_means[-dataset.output_count :] = config.log_priors or 0
        if expected:
            expected_scales = np.broadcast_to(expected.scales * config.margin, class_count)
            self.prior_means[: self.scale_count] = scale_membership @ expected_scales / scale_membership.sum(axis=1)

    def _compute_target_sums(self, class_sampling_weights: Array) -> Array:
        """Return the gradient of Σ weight·target·logits, which is constant in the parameters.

        A row's target is 1 - smoothing for its true class, and the remainder is spread evenly over all the classes.
        """
        labels = self._labels
        class_count = len(self._scores)
        class_counts = np.bincount(labels, minlength=class_count) * class_sampling_weights
        smoothing = (1 / (class_counts + class_count))[labels]
        true_class_weights = self._weights * (1 - smoothing)
        uniform_weights = self._weights * smoothing / class_count
        true_class_sums = np.bincount(labels, true_class_weights * self._true_class_scores, class_count)
        scale_sums = self._scale_membership @ (true_class_sums + self._scores @ uniform_weights)
        offset_sums = np.bincount(labels, true_class_weights, class_count) + uniform_weights.sum()
        return np.append(scale_sums, offset_sums)

    def unpack_parameters(self, parameters: Array) -> tuple[Array, Array]:
        """Return the scale and the offset of each class."""
        return parameters[: self.scale_count] @ self._scale_membership, parameters[self.scale_count :]

    def find_minimum(self) -> tuple[_EvaluatedPoint, Array]:
        """Return the minimum by projected Newton's method, and the last iteration's Hessian without the priors."""
        point = self._evaluate_point(self.prior_means.copy())
        for _ in range(_MAX_NEWTON_ITERATIONS):
            gradient, hessian = self._compute_derivatives(point.probabilities)
            gradient += self._prior_precisions * (point.parameters - self.prior_means) - self._target_sums
            # If the scores are uninformative, their scale stays at its lower bound, and only the rest is fitted.
            is_free = (point.parameters > self._lower_bounds) | (gradient < 0)
            free_hessian = hessian * np.outer(is_free, is_free) + np.diag(self._prior_precisions)
            step = np.linalg.solve(free_hessian, gradient * is_free)
            if gradient @ step < _NEWTON_TOLERANCE:
                break
            point = self._run_line_search(point, step)
        return point, hessian

    def compute_log_loss(self, point: _EvaluatedPoint) -> float:
        """Return the weighted mean log loss at `point`, without smoothing and priors."""
        scales, offsets = self.unpack_parameters(point.parameters)
        true_class_logits = scales[self._labels] * self._true_class_scores + offsets[self._labels]
        total_weight = self._weights.sum() or 1.0
        return float(self._weights @ (point.log_normalisers - true_class_logits) / total_weight)

    def _run_line_search(self, point: _EvaluatedPoint, step: Array) -> _EvaluatedPoint:
        """Return the first point that is no worse as `step` is halved repeatedly, or `point` if there is none."""
        for _ in range(_MAX_STEP_HALVINGS):
            trial_point = self._evaluate_point(np.maximum(point.parameters - step, self._lower_bounds))
            if trial_point.value <= point.value:
                return trial_point
            step = step / 2
        return point

    def _evaluate_point(self, parameters: Array) -> _EvaluatedPoint:
        scales, offsets = self.unpack_parameters(parameters)
        logits = scales[:, None] * self._scores + offsets[:, None]
        max_logits = logits.max(axis=0)
        logits -= max_logits
        exponentials = np.exp(logits, out=logits)
        normalisers = exponentials.sum(axis=0)
        probabilities = np.divide(exponentials, normalisers, out=exponentials)
        log_normalisers = max_logits + np.log(normalisers)

        cross_entropy = self._weights @ log_normalisers - self._target_sums @ parameters
        penalty = self._prior_precisions @ (parameters - self.prior_means) ** 2 / 2
        return _EvaluatedPoint(parameters, cross_entropy + penalty, probabilities, log_normalisers)

    def _compute_derivatives(self, probabilities: Array) -> tuple[Array, Array]:
        """Return the gradient and the Hessian of Σ weight·log Σ exp(logits) with respect to the parameters.

        They are the mean and the covariance, under `probabilities`, of the factor of each parameter in a logit.
        """
        scale_count = self.scale_count
        membership = self._scale_membership
        weights = self._weights
        weighted_scores = probabilities * self._scores
        row_means = np.vstack([membership @ weighted_scores, probabilities])
        gradient = row_means @ weights

        scale_moments = membership @ ((weighted_scores * self._scores) @ weights)
        second_moments = np.diag(np.append(scale_moments, gradient[scale_count:]))
        cross_moments = membership * (weighted_scores @ weights)
        second_moments[:scale_count, scale_count:] = cross_moments
        second_moments[scale_count:, :scale_count] = cross_moments.T
        return gradient, second_moments - (row_means * weights) @ row_means.T
