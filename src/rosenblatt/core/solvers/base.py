"""The interface between the training loop and a solver."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, override, runtime_checkable

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.models.base import Model
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.stopping import StoppingRule, TrainingHistory

type ProgressCallback = Callable[[int, float, int], None]
"""Receives the number of finished epochs, the finished fraction of the current one, and the last one's mistakes."""
type UpdateCallback = Callable[[Array], None]
"""Receives the latest `UPDATE_DTYPE` records. The solver overwrites them later, so copy them to retain them."""

UNLIMITED_COUNT = 2**62
"""A limit on a count that is never reached, and that fits in an int64."""
_OVERHEAD_OPERATIONS_PER_ROW = 32


class Solver(Protocol):
    """A training algorithm that runs in short increments.

    `run_training_loop` creates a `TrainingHistory` from `stopping_rule`, and calls `run_steps` until the history has
    a stop code. Between calls it may call `get_progress` and `build_model`, which must not affect further training.
    """

    stopping_rule: StoppingRule
    """How `finish_epoch` decides that this solver makes no more progress."""

    @abstractmethod
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Resume training for at most `max_epochs` epochs and `max_updates` updates.

        The solver may return earlier, even within an epoch, and should return within a fraction of a second so that
        Ctrl-C and progress reports work. A solver whose smallest unit of work is an epoch ignores `max_updates`.

        The solver adds its metrics to `history.epoch_log[history.n_iter]`. At the end of an epoch it increments
        `history.n_iter` and sets the stop code if training is over, normally by calling `finish_epoch`. The caller
        ensures that the log has capacity for `max_epochs` more epochs.
        """

    @abstractmethod
    def get_progress(self) -> float:
        """Return the finished fraction of the current epoch, from 0 to 1."""

    @abstractmethod
    def build_model(self, predictor: str) -> Model:
        """Return the model trained so far. `predictor` is "last", "average", "auto" or "vote"."""


@runtime_checkable
class InMemorySolver(Solver, Protocol):
    """A solver that has all of its rows in memory, and can therefore count its training errors."""

    @abstractmethod
    def predict_training_labels(self, predictor: str) -> Array:
        """Return the class index that `build_model(predictor)` predicts for each training row."""


class DelegatingSolver[Delegate: InMemorySolver](InMemorySolver):
    """A solver that forwards every call to another. A subclass overrides the calls that it changes."""

    def __init__(self, delegate: Delegate) -> None:
        self._delegate = delegate
        self.stopping_rule = delegate.stopping_rule

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        self._delegate.run_steps(history, max_epochs, max_updates)

    @override
    def get_progress(self) -> float:
        return self._delegate.get_progress()

    @override
    def build_model(self, predictor: str) -> Model:
        return self._delegate.build_model(predictor)

    @override
    def predict_training_labels(self, predictor: str) -> Array:
        return self._delegate.predict_training_labels(predictor)


def estimate_epoch_operations(X: Matrix, output_count: int) -> int:
    """Return the approximate cost of scoring every row of `X`, in multiplications."""
    return (X.size + _OVERHEAD_OPERATIONS_PER_ROW * X.shape[0]) * output_count


def count_errors(predicted_labels: Array, dataset: Dataset) -> float:
    """Return the number of misclassified rows, or their total weight if `dataset` has row weights."""
    is_error = predicted_labels != dataset.labels
    if len(dataset.weights):
        return float(dataset.weights[is_error].sum())
    return float(np.count_nonzero(is_error))


def count_model_errors(model: Model, dataset: Dataset, n_jobs: int | None = None) -> float:
    """Return `count_errors` of the model's predictions for `dataset`."""
    return count_errors(model.predict_labels(dataset.X, len(dataset.classes), n_jobs), dataset)
