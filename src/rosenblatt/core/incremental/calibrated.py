"""Update a calibrated model on a batch of new rows, in proportion to their weight relative to the old rows.

A training run that starts from the old model finds the weight delta that the new rows alone would cause. The old rows
are not available, but their `TrainingSummary` gives the precision with which they determined each weight, and hence the
fraction of that delta to apply.
"""

import functools
from dataclasses import replace

import numpy as np

from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset, apply_class_weights
from rosenblatt.core.data.matrix import Matrix, compute_squared_norms, drop_empty_columns
from rosenblatt.core.model_selection.budget import compute_epoch_count
from rosenblatt.core.model_selection.calibration import downweight_large_norm_rows, fit_calibration
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates, class_logits_to_outputs, require_updatable
from rosenblatt.core.models.probabilities import Calibration, compute_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_on_dataset

_SMOOTHING_ROW_COUNT = 10
"""A batch's class counts are smoothed with this many rows of the overall class distribution, so that none is 0."""

_PRIOR_ROW_COUNT = 30
"""Each coefficient has a zero-mean prior with the weight of this many rows.

A few dozen epochs from zero weights regularise about that much.
"""


_MIN_CALIBRATION_ROWS = 60
_MIN_CLASS_PRIOR = 1e-9
_MAX_NEWTON_ITERATIONS = 12
_MAX_NEWTON_STEP = 2
_NEWTON_TOLERANCE = 1e-6


class CalibratedUpdate:
    """One update of a calibrated model. `compute_delta` can run on each fold before `apply_delta` builds the result."""

    _rescales_columns = True

    def __init__(self, result: CalibratedResult, dataset: Dataset, has_new_classes: bool) -> None:
        self._result = result
        self.X, self.column_indices = self._select_columns(dataset.X)

        class_totals = dataset.sum_weights_by_class()
        old_summary = result.summary
        if not old_summary.class_priors.any():  # The priors are unknown, so they are estimated from this batch.
            smoothed_totals = class_totals + dataset.mean_weight
            old_summary = replace(old_summary, class_priors=smoothed_totals / smoothed_totals.sum())
        self._old_summary = old_summary
        has_new_classes |= bool(class_totals[old_summary.class_priors == 0].any())

        self._dataset = replace(dataset, X=self.X, weights=old_summary.resolve_row_weights(dataset))
        self._batch_statistics = self._compute_batch_statistics()
        expanded_statistics = self._batch_statistics.expand_columns(self.column_indices, result.n_features)
        self._merged_summary = old_summary.merge_batch(self._dataset, expanded_statistics)

        # The fraction of the delta to apply. A new class changes what every output must separate, so the old rows
        # then impose no shrinkage.
        self._update_fraction = 1.0
        if not has_new_classes:
            self._update_fraction = old_summary.compute_weight_fraction(self._dataset)

        scaling, config = self._merged_summary.build_scaling_and_config(result.config, self._rescales_columns)
        self._scaling = scaling.select_columns(self.column_indices)

        # A batch with another class distribution is no evidence against the coefficients. So the intercepts follow
        # the distribution of all the rows, and `log_priors` tells the solver how this batch differs from it.
        merged_log_priors = self._compute_log_priors(self._merged_summary)
        log_prior_changes = merged_log_priors - self._compute_log_priors(old_summary)
        log_prior_changes = np.where(old_summary.class_priors > 0, log_prior_changes, 0)
        self._intercept_shift = class_logits_to_outputs(log_prior_changes) * config.fit_intercept
        batch_log_counts = self._compute_log_class_counts(class_totals)
        self._class_weights = np.exp(merged_log_priors - batch_log_counts)
        log_priors = None
        if config.fit_intercept:
            log_priors = class_logits_to_outputs(batch_log_counts - merged_log_priors).tolist()
        epoch_count = compute_epoch_count(self._dataset.active_row_count, is_linear=True)
        self._config = replace(
            config, predictor="average", max_iter=epoch_count, log_priors=log_priors, repeats_weighted_rows=True
        )

        self._old_prior_precisions = self._compute_prior_precisions(old_summary)
        self._prior_precisions = self._compute_prior_precisions(self._merged_summary)
        self._initial_coef_factors = self._compute_initial_coef_factors(has_new_classes)

    @functools.cached_property
    def _base_model(self) -> LinearModel:
        old_model = self._result.linear_model.to_dense(self.column_indices)
        return old_model.calibrate(np.ones(self._dataset.output_count), self._intercept_shift)

    def _select_columns(self, X: Matrix) -> tuple[Matrix, Array]:
        """Return the columns that are nonempty here or frequent in an earlier batch, and their indices."""
        return drop_empty_columns(X, self._result.summary.batch_statistics.means.indices)

    def _compute_batch_statistics(self) -> ColumnStatistics:
        statistics, _ = compute_column_statistics(InMemorySource(self._dataset), self._result.config.n_jobs)
        return statistics

    def _compute_prior_scales(self, summary: TrainingSummary) -> Array:
        """Return the scale of each column, to which the prior on its coefficient is relative."""
        return summary.column_statistics.compute_scales(0.5)

    def _train_model(self, dataset: Dataset, initial_model: LinearModel) -> tuple[LinearModel, TrainingResult]:
        """Return the weights after a run from `initial_model`, and that run."""
        scaled_dataset = self._scaling.transform_dataset(dataset)
        run_result = train_on_dataset(self._config, scaled_dataset, initial_model.to_scaled_space(self._scaling))
        return run_result.linear_model.to_dense().absorb_scaling(self._scaling), run_result

    def _downweight_outliers(self, dataset: Dataset) -> Dataset:
        squared_norms = compute_squared_norms(self._scaling.transform(dataset.X))
        return downweight_large_norm_rows(dataset, squared_norms, self._config)

    def _compute_log_priors(self, summary: TrainingSummary) -> Array:
        """Return the log of the class distribution that the model's probabilities assume, class weights included."""
        class_weight = self._result.search.parameters["class_weight"]
        log_class_weights = summary.compute_log_class_weights(class_weight, self._result.classes)
        return np.log(np.maximum(summary.class_priors, _MIN_CLASS_PRIOR)) + log_class_weights

    def _compute_log_class_counts(self, class_totals: Array) -> Array:
        """Return the log of each class's smoothed row count in the batch, given each class's total weight."""
        class_counts = self._dataset.active_row_count * class_totals / class_totals.sum()
        return np.log(class_counts + _SMOOTHING_ROW_COUNT * self._merged_summary.class_priors + _MIN_CLASS_PRIOR)

    def _compute_prior_precisions(self, summary: TrainingSummary) -> Array:
        """Return the precision of each coefficient's prior, per training row."""
        scales = self._compute_prior_scales(summary)[self.column_indices]
        return _PRIOR_ROW_COUNT / self._merged_summary.row_count * scales**2

    def _compute_initial_coef_factors(self, has_new_classes: bool) -> Array:
        """Return the factor, from 0 to 1, by which each old coefficient is multiplied before training starts."""
        # A coefficient that was fitted on a narrow range of its column is unreliable across a wide one.
        old_weight_fraction = 1 - self._old_summary.compute_weight_fraction(self._dataset)
        old_variances = self._old_summary.column_statistics.standard_deviations[self.column_indices] ** 2
        data_precisions = old_weight_fraction * old_variances
        old_precisions = data_precisions + self._old_prior_precisions
        factors = np.minimum(1, old_precisions / (data_precisions + self._prior_precisions))
        if not has_new_classes:
            # Correctly classified rows never reduce a weight, so training starts nearer zero if most rows are new.
            factors *= min(1, 2 * (1 - self._update_fraction))
        return factors

    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        """Return the weights that these rows of the batch add to the model, and the training run that found them."""
        base_model = self._base_model
        old_means = self._old_summary.column_statistics.means[self.column_indices]
        initial_coef = base_model.coef * self._initial_coef_factors
        initial_model = LinearModel(initial_coef, base_model.intercept + (base_model.coef - initial_coef) @ old_means)

        dataset = self._dataset.take_rows(training_indices)
        trained_model, run_result = self._train_model(dataset, initial_model)
        delta = LinearModel(trained_model.coef - base_model.coef, trained_model.intercept - base_model.intercept)
        if self._update_fraction != 1:
            delta = self._restrict_to_present_classes(self._shrink_delta(delta, dataset))
        return LinearModel(delta.coef, delta.intercept + self._intercept_shift), run_result

    def _shrink_delta(self, delta: LinearModel, dataset: Dataset) -> LinearModel:
        """Return the least-squares compromise between no change and `delta`.

        Each batch constrains the score of its mean row in proportion to its weight fraction, and each coefficient in
        proportion to that fraction times the column's variance within the batch. So the coefficient of a column that
        is new, or was constant until now, is learnt from the new rows.
        """
        fraction = self._update_fraction
        new_means = self._batch_statistics.means
        merged_statistics = self._merged_summary.column_statistics
        batches = self._merged_summary.batch_statistics
        batch_means = batches.means[:, self.column_indices].toarray()  # Shape (batches, columns). The new one is last.
        is_frequent = batch_means.any(axis=0)
        centred_means = (batch_means - batches.weight_fractions @ batch_means) * is_frequent

        new_variances = fraction * self._batch_statistics.standard_deviations**2
        total_variances = merged_statistics.standard_deviations[self.column_indices] ** 2
        between_variances = batches.weight_fractions @ centred_means**2
        within_variances = np.maximum(new_variances, total_variances - between_variances)
        precisions = within_variances + self._prior_precisions * is_frequent
        precisions = np.where(precisions > 0, precisions, 1)
        prior_increases = np.maximum(self._prior_precisions - self._old_prior_precisions, 0) * is_frequent
        coef = (new_variances * delta.coef - prior_increases * self._base_model.coef) / precisions

        # The mean score should change on the new batch, and not on the old batches. The columns whose means differ
        # between batches absorb the residual.
        shrunk_model = LinearModel(self._base_model.coef + coef, self._base_model.intercept - coef @ new_means)
        initial_offsets = delta.coef @ new_means + delta.intercept
        offsets = self._fit_score_offsets(shrunk_model.compute_scores(dataset.X), dataset, initial_offsets)
        new_batch_indicator = np.eye(len(batch_means))[-1]
        residuals = np.outer(offsets, new_batch_indicator - fraction) - coef @ centred_means.T
        leverages = centred_means / precisions
        system_matrix = np.diag(1 / batches.weight_fractions) + leverages @ centred_means.T
        coef += np.linalg.solve(system_matrix, residuals.T).T @ leverages
        return LinearModel(coef, fraction * offsets - coef @ merged_statistics.means[self.column_indices])

    def _restrict_to_present_classes(self, delta: LinearModel) -> LinearModel:
        """Return the part of `delta` that changes the scores of the batch's classes relative to each other.

        A batch has no information about an absent class, nor about how its own classes jointly compare with that one.
        """
        if len(delta.intercept) == 1:
            return delta
        class_totals = self._dataset.sum_weights_by_class()
        class_priors = np.maximum(self._merged_summary.class_priors, _MIN_CLASS_PRIOR)
        presence = np.minimum(1, class_totals / class_totals.sum() / class_priors)
        centring_matrix = np.diag(presence) - np.outer(presence, presence) / presence.sum()
        return LinearModel(centring_matrix @ delta.coef, centring_matrix @ delta.intercept)

    def _fit_score_offsets(self, scores: Array, dataset: Dataset, initial_offsets: Array) -> Array:
        """Return the offsets to `scores` at which the expected class counts match `dataset`'s, by Newton's method."""
        row_count = dataset.active_row_count
        weights = dataset.get_row_weights() * row_count / dataset.get_row_weights().sum()
        class_counts = np.bincount(dataset.labels, weights, len(dataset.classes))
        class_counts = class_counts + _SMOOTHING_ROW_COUNT * self._merged_summary.class_priors
        class_counts = class_counts / (1 + _SMOOTHING_ROW_COUNT / row_count)
        scores = scores + (self._config.log_priors or 0)
        output_classes = slice(-dataset.output_count, None)  # Of two classes, only the second has an output.

        offsets = initial_offsets
        for _ in range(_MAX_NEWTON_ITERATIONS):
            probabilities = compute_probabilities(scores + offsets)[:, output_classes]
            gradients = class_counts[output_classes] - weights @ probabilities - offsets
            curvatures = weights @ (probabilities * (1 - probabilities)) + 1
            steps = gradients / curvatures
            offsets = offsets + np.clip(steps, -_MAX_NEWTON_STEP, _MAX_NEWTON_STEP) / min(2, dataset.output_count)
            if abs(steps).max() < _NEWTON_TOLERANCE:
                break
        return offsets

    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> CalibratedResult:
        """Return the updated result. `out_of_fold` scores correct its calibration, by the batch's weight fraction."""
        result = self._result
        model = require_updatable(result.model).add_weights(delta, self.column_indices)
        correction = self._fit_calibration_correction(out_of_fold)
        if correction is not None:
            fraction = self._update_fraction
            model = model.calibrate(1 + fraction * (correction.scales - 1), fraction * correction.offsets)
        return replace(
            result,
            _model=model,
            summary=self._merged_summary,
            stream_result=None,
            pending_chunks=[],
            history=run_result.history,
            n_updates=result.n_updates + run_result.n_updates,
            stop_reason="partial_fit",
        )

    def _fit_calibration_correction(self, out_of_fold: ScoredRows | None) -> Calibration | None:
        """Return the calibration of the out-of-fold scores, or None if the rows are too few or lack a class."""
        if out_of_fold is None or len(out_of_fold.indices) < _MIN_CALIBRATION_ROWS:
            return None
        dataset = apply_class_weights(self._dataset.take_rows(out_of_fold.indices), self._class_weights, "joint")
        if not dataset.count_rows_by_class().all():
            return None  # The calibration would drive the absent class's probability to 0.
        dataset = self._downweight_outliers(dataset)
        identity = Calibration(np.ones(dataset.output_count), np.zeros(dataset.output_count))
        config = replace(self._config, log_priors=None)
        correction, _ = fit_calibration(out_of_fold.scores, dataset, config, expected=identity)
        return correction
