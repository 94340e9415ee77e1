"""Detect concept drift in a stream, and restart the weight average after it.

On a stationary stream, the averaged weights predict new rows better than the last weights do. After a drift, the last
weights adapt quickly and the average lags. So both models are copied periodically, and compared on the next rows.
"""

import math

import numpy as np

from rosenblatt.core.data.dataset import Dataset, make_unweighted_dataset
from rosenblatt.core.data.matrix import Matrix, as_matrix, is_sparse, vstack_matrices
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.primal.state import PrimalState

_TEST_ROW_COUNT = 160
_MIN_ROWS_BETWEEN_TESTS = 340
_MIN_STEP_COUNT = 2000
"""Early in training, the last weights are better than the average even without drift."""
_MIN_ACCURACY_GAIN = 0.12
_MIN_Z_SCORE = 3.5
_MIN_CLASS_ROW_COUNT = 5
_MIN_CLASS_COVERAGE = 0.75
"""The required fraction of the class coverage that a random sample of the stream is expected to have."""


class DriftDetector:
    """Tests a stream for drift periodically, and resets the average in `state` when it finds one."""

    def __init__(self, state: PrimalState, class_count: int) -> None:
        self._state = state
        self._past_class_counts = np.ones(class_count)
        """The number of rows of each class in the earlier tests, plus 1."""
        self._rows_until_test = 0
        self._models: tuple[LinearModel, LinearModel] | None = None
        """The averaged and the last model, while a test collects its rows."""
        self._missing_row_count = 0
        self._test_matrices: list[Matrix] = []
        self._test_labels: list[Array] = []

    def observe_rows(self, chunk: Dataset) -> None:
        """Count the rows of `chunk`, and use them for a test if one is due. Call this before training on them."""
        if self._rows_until_test <= 0:
            self._advance_test(chunk)
        self._rows_until_test -= len(chunk.labels)

    def _advance_test(self, chunk: Dataset) -> None:
        """Start a test if none is running, add rows of `chunk` to it, and finish it if it has enough."""
        state = self._state
        if self._models is None:
            if state.step_count < _MIN_STEP_COUNT:
                self._rows_until_test = _MIN_STEP_COUNT - state.step_count
                return
            self._models = (state.build_model("average"), state.build_last_model())
            self._missing_row_count = _TEST_ROW_COUNT

        if len(chunk.labels) > self._missing_row_count:
            chunk = chunk.slice_rows(0, self._missing_row_count)
        chunk = chunk.select_active_rows()
        self._test_matrices.append(chunk.X.copy())  # The caller may reuse its array.
        self._test_labels.append(chunk.labels)
        self._missing_row_count -= len(chunk.labels)
        if not self._missing_row_count:
            self._finish_test(*self._models, self._build_test_set(chunk.classes))

    def _build_test_set(self, classes: Array) -> Dataset:
        matrices = self._test_matrices
        X = vstack_matrices(matrices) if any(map(is_sparse, matrices)) else np.concatenate(matrices)
        return make_unweighted_dataset(as_matrix(X), np.concatenate(self._test_labels), classes)

    def _finish_test(self, averaged_model: LinearModel, last_model: LinearModel, test_set: Dataset) -> None:
        labels = test_set.labels
        class_count = len(test_set.classes)
        is_averaged_error = averaged_model.predict_labels(test_set.X, class_count, n_jobs=1) != labels
        is_last_error = last_model.predict_labels(test_set.X, class_count, n_jobs=1) != labels
        if _is_significant_gain(is_averaged_error.astype(int) - is_last_error, labels, self._past_class_counts):
            self._state.reset_average()
        self._past_class_counts += test_set.count_rows_by_class()

        # Copying a large model costs as much as many steps. So the next test waits until the stream has had at least
        # one stored value for every 8 weights.
        weight_count = self._state.output_count * self._state.feature_count
        amortising_row_count = weight_count * len(labels) // (8 * test_set.X.size + 1)
        self._rows_until_test = max(_MIN_ROWS_BETWEEN_TESTS, amortising_row_count)
        self._models = None
        self._test_matrices = []
        self._test_labels = []


def _is_significant_gain(gains: Array, labels: Array, past_class_counts: Array) -> bool:
    """Return whether the last model is significantly more accurate than the averaged one, by McNemar's test.

    `gains` is +1 for a row that only the last model classifies correctly, -1 for the reverse, and otherwise 0.

    While a stream has only a few of its classes, the last weights improve on those at the expense of the others. So
    the gain must also hold as a mean over the classes, and the rows must cover most of the stream's usual classes.
    """
    row_count = len(labels)
    standard_error = math.sqrt(np.count_nonzero(gains))
    if gains.sum() <= max(_MIN_ACCURACY_GAIN * row_count, _MIN_Z_SCORE * standard_error):
        return False

    class_count = len(past_class_counts)
    class_counts = np.bincount(labels, minlength=class_count)
    half_mean_class_size = max(1, row_count // class_count // 2)
    has_enough_rows = class_counts >= min(_MIN_CLASS_ROW_COUNT, half_mean_class_size)
    if has_enough_rows.sum() < 2:
        return False

    # With many classes, a small random sample also lacks some of them.
    presence_probabilities = -np.expm1(-row_count * past_class_counts / past_class_counts.sum())
    coverage = past_class_counts @ (class_counts > 0)
    expected_coverage = past_class_counts @ presence_probabilities
    if coverage < _MIN_CLASS_COVERAGE * expected_coverage:
        return False

    class_gains = np.bincount(labels, weights=gains, minlength=class_count)
    return bool((class_gains[has_enough_rows] / class_counts[has_enough_rows]).mean() > _MIN_ACCURACY_GAIN)
