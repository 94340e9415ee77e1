"""The data source for rows in memory."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.scaling import RowTransform, Scaling
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.chunked import ChunkedSource, InMemoryChunks, find_streaming_conflict
from rosenblatt.core.training.data_source import Checkpoint, LocalSource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_on_dataset

_MAX_COPIED_VALUE_COUNT = 2**22


@dataclass
class InMemorySource(LocalSource):
    """A `Dataset` as a data source with a single chunk."""

    dataset: Dataset
    validation_indices: Array | None = None
    """The validation rows for early stopping."""
    checkpoint: Checkpoint | None = None
    row_transform: RowTransform | None = None
    """Applied only by `run_solver`. The other methods use the original features."""

    def __post_init__(self) -> None:
        self.classes = self.dataset.classes

    @property
    def in_memory_dataset(self) -> Dataset:
        return self.dataset

    @property
    def feature_count(self) -> int:
        return self.dataset.X.shape[1]

    @property
    def active_row_count(self) -> int:
        return self.dataset.active_row_count

    def read_chunks(self, seed: int, epoch: int) -> Iterable[Dataset]:
        return [self.dataset]

    def run_solver(self, config: SolverConfig, on_progress: ProgressCallback | None) -> TrainingResult:
        chunk_count = self._count_chunks(config)
        if chunk_count > 1 or self.checkpoint:
            chunk_count = min(chunk_count, len(self.dataset.labels))
            chunk_reader = InMemoryChunks(self.dataset, chunk_count, self.row_transform, config.n_jobs)
            return ChunkedSource(chunk_reader, self.classes, self.checkpoint).run_solver(config, on_progress)
        dataset = self.dataset
        if self.row_transform:
            dataset = self.row_transform.transform_dataset(dataset)
        return train_on_dataset(config, dataset, validation_indices=self.validation_indices, on_progress=on_progress)

    def _count_chunks(self, config: SolverConfig) -> int:
        """Return the number of chunks in which to scale the rows, so that a large matrix is not in memory twice."""
        can_stream = self.validation_indices is None and not find_streaming_conflict(config)
        if can_stream and isinstance(self.row_transform, Scaling):
            return max(1, math.ceil(self.dataset.X.size / _MAX_COPIED_VALUE_COUNT))
        return 1

    def map_chunks[Result](self, function: Callable[[Dataset, int], Result]) -> Iterable[Result]:
        return [function(self.dataset, 0)]

    def apply_weights(self, reweight: Callable[[Dataset], Dataset]) -> InMemorySource:
        return replace(self, dataset=reweight(self.dataset))

    def apply_transform(self, transform: RowTransform) -> InMemorySource:
        return replace(self, row_transform=transform, checkpoint=self._derive_scaled_checkpoint())
