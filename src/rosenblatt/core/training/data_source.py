"""One interface to training data in memory, on disk or on a cluster."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol, Self

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset, apply_class_weights, compute_class_weights, concatenate_datasets
from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.data.scaling import RowTransform
from rosenblatt.core.models.base import Model
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback, count_model_errors
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.stopping import TrainingHistory
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError


class Checkpoint(Protocol):
    """Storage from which an interrupted run can resume."""

    def restore(self, state: PrimalState, history: TrainingHistory) -> None:
        """Load the last saved epoch into `state` and `history`. Do nothing if none was saved."""

    def save(self, state: PrimalState, history: TrainingHistory) -> None:
        """Store `state` and `history` at the end of an epoch."""

    def derive_scaled_checkpoint(self) -> Checkpoint:
        """Return a separate checkpoint for a later run on standardised columns."""


class DataSource(ABC):
    """Labelled rows that can be traversed in chunks, transformed lazily, and trained on."""

    classes: Array
    checkpoint: Checkpoint | None = None
    """Where a run saves each epoch, if anywhere."""

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The number of features."""

    @property
    @abstractmethod
    def active_row_count(self) -> int:
        """The number of rows whose weight is not 0."""

    @property
    def in_memory_dataset(self) -> Dataset | None:
        """All the rows, if they are in this process's memory."""
        return None

    @property
    def supports_sparse_weights(self) -> bool:
        """Whether `run_solver` can use the sparse solver. Checkpoints and clusters exchange dense weights."""
        return False

    @abstractmethod
    def run_solver(self, config: SolverConfig, on_progress: ProgressCallback | None, /) -> TrainingResult:
        """Return the result of one training run from zero weights."""

    @abstractmethod
    def map_chunks[Result](self, function: Callable[[Dataset, int], Result], /) -> Iterable[Result]:
        """Return `function(chunk, offset)` for each chunk in order. The offset counts earlier active rows."""

    @abstractmethod
    def apply_weights(self, reweight: Callable[[Dataset], Dataset], /) -> Self:
        """Return the source whose chunks pass through `reweight`, which may change weights but not features."""

    @abstractmethod
    def apply_transform(self, transform: RowTransform, /) -> Self:
        """Return the source that trains on transformed features."""

    def with_checkpoint(self, checkpoint: Checkpoint | None) -> Self:
        """Return the source with another checkpoint, or with none."""
        source = copy.copy(self)
        source.checkpoint = checkpoint
        return source


class LocalSource(DataSource):
    """A data source whose chunks this process can read."""

    @property
    def supports_sparse_weights(self) -> bool:
        return self.checkpoint is None

    @abstractmethod
    def read_chunks(self, seed: int, epoch: int) -> Iterable[Dataset]:
        """Return the chunks of one epoch."""

    def _derive_scaled_checkpoint(self) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        return self.checkpoint.derive_scaled_checkpoint()


def compute_source_class_totals(source: DataSource) -> Array:
    """Return the total row weight of each class."""
    return np.sum(list(source.map_chunks(_sum_chunk_weights_by_class)), axis=0)


def _sum_chunk_weights_by_class(chunk: Dataset, offset: int) -> Array:
    return chunk.sum_weights_by_class()


def apply_source_class_weights[Source: DataSource](source: Source, config: SolverConfig) -> Source:
    """Return the source with `config.class_weight` applied to its rows."""
    if config.class_weight is None:
        return source
    class_totals = compute_source_class_totals(source)
    class_weights = compute_class_weights(config.class_weight, source.classes, class_totals)
    if not class_weights @ class_totals:
        raise InputError("Every row has a weight of zero, once class_weight and sample_weight are multiplied.")
    return source.apply_weights(partial(apply_class_weights, by_class=class_weights, multi_class=config.multi_class))


def sample_source(source: DataSource, max_row_count: int) -> Dataset:
    """Return at most `max_row_count` rows of nonzero weight. The sample does not depend on how the rows are stored."""
    indices = None
    if source.active_row_count > max_row_count:
        indices = sample_indices(source.active_row_count, max_row_count)
    return concatenate_datasets(list(source.map_chunks(partial(_take_sampled_rows, indices))))


def _take_sampled_rows(indices: Array | None, chunk: Dataset, offset: int) -> Dataset:
    """Return the chunk's part of a sample. `indices` is sorted and counts only active rows; None selects them all."""
    if indices is None:
        return chunk.select_active_rows()
    start, stop = np.searchsorted(indices, [offset, offset + chunk.active_row_count])
    chunk_indices = indices[start:stop] - offset
    if len(chunk.weights):
        chunk_indices = np.flatnonzero(chunk.weights)[chunk_indices]
    return chunk.take_rows(chunk_indices)


def compute_error_rate(model: Model, source: DataSource) -> float:
    """Return the weighted fraction of the rows that `model` misclassifies."""
    error_weight, total_weight = np.sum(list(source.map_chunks(partial(_count_chunk_errors, model))), axis=0)
    return float(error_weight / total_weight)


def _count_chunk_errors(model: Model, chunk: Dataset, offset: int) -> tuple[float, float]:
    """Return the weight of the misclassified rows, and that of all the rows."""
    return count_model_errors(model, chunk), chunk.mean_weight * chunk.active_row_count
