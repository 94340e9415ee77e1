"""Train on data that is read in chunks. A new in-memory solver for each chunk advances one shared state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, override

from rosenblatt.core.config import NO_SHUFFLE_SEED, DualConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset, count_outputs
from rosenblatt.core.data.sampling import partition_indices
from rosenblatt.core.data.scaling import RowTransform
from rosenblatt.core.models.base import Model
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_with_prefetch, resolve_thread_count, split_range
from rosenblatt.core.solvers.base import ProgressCallback, Solver
from rosenblatt.core.solvers.batch import BatchSolver
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.stopping import CRITERION_BATCH, CRITERION_ONLINE, TrainingHistory
from rosenblatt.core.training.data_source import Checkpoint, LocalSource
from rosenblatt.core.training.driver import run_training_loop
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import build_training_result, train_with_sparse_weights


class ChunkReader(Protocol):
    """Storage that returns its rows in chunks."""

    row_count: int
    feature_count: int
    is_weighted: bool

    def read_chunks(self, seed: int, epoch: int, /) -> Iterator[Dataset]:
        """Return every row once. Unless `seed` is `NO_SHUFFLE_SEED`, each chunk is an even sample of all the data."""


class InMemoryChunks:
    """A `ChunkReader` that divides a dataset into chunks, and applies `transform` to one chunk at a time."""

    def __init__(
        self, dataset: Dataset, chunk_count: int, transform: RowTransform | None = None, n_jobs: int | None = 1
    ) -> None:
        self._dataset = dataset
        self._chunk_count = chunk_count
        self._transform = transform
        self._n_jobs = n_jobs
        self.row_count = len(dataset.labels)
        self.feature_count = transform.feature_count if transform else dataset.X.shape[1]
        self.is_weighted = len(dataset.weights) > 0

    def read_chunks(self, seed: int, epoch: int) -> Iterator[Dataset]:
        """Return the chunks. If `n_jobs` allows, a second thread loads each one while the previous one is in use."""
        row_ranges = split_range(self.row_count, self._chunk_count)

        def load_chunk(chunk_index: int) -> Dataset:
            if seed == NO_SHUFFLE_SEED:
                return self._load_rows(slice(*row_ranges[chunk_index]))
            return self._load_rows(partition_indices(self.row_count, self._chunk_count, chunk_index))

        prefetch_count = min(1, resolve_thread_count(self._n_jobs) - 1)
        return map_with_prefetch(load_chunk, range(len(row_ranges)), prefetch_count)

    def _load_rows(self, rows: Array | slice) -> Dataset:
        chunk = self._dataset
        if self._chunk_count > 1:
            chunk = chunk.take_rows(rows)
        if self._transform:
            chunk = self._transform.transform_dataset(chunk)
        return chunk


def find_streaming_conflict(config: SolverConfig) -> str | None:
    """Return the option that prevents training in chunks, as the subject of an error message, or None."""
    if isinstance(config, DualConfig):
        return "The dual form"
    if config.max_updates:
        return "Training with `max_updates=`"
    if config.order is not None:
        return "Training with `order=`"
    if config.predictor in ("pocket", "vote"):
        return f"The {config.predictor} predictor"
    return None


@dataclass
class ChunkedSource(LocalSource):
    """The data source that reads chunks from a `ChunkReader`."""

    chunk_reader: ChunkReader
    classes: Array
    checkpoint: Checkpoint | None = None
    transforms: tuple[Callable[[Dataset], Dataset], ...] = ()
    """Applied to each chunk, in order."""
    transformed_feature_count: int | None = None

    @property
    def feature_count(self) -> int:
        return self.transformed_feature_count or self.chunk_reader.feature_count

    @cached_property
    def active_row_count(self) -> int:
        if not self.chunk_reader.is_weighted and not self.transforms:
            return self.chunk_reader.row_count
        return sum(chunk.active_row_count for chunk in self.read_chunks(NO_SHUFFLE_SEED, 0))

    def read_chunks(self, seed: int, epoch: int) -> Iterator[Dataset]:
        for chunk in self.chunk_reader.read_chunks(seed, epoch):
            for transform in self.transforms:
                chunk = transform(chunk)
            yield chunk

    def map_chunks[Result](self, function: Callable[[Dataset, int], Result]) -> Iterator[Result]:
        offset = 0
        for chunk in self.read_chunks(NO_SHUFFLE_SEED, 0):
            yield function(chunk, offset)
            offset += chunk.active_row_count

    def apply_weights(self, reweight: Callable[[Dataset], Dataset]) -> ChunkedSource:
        return replace(self, transforms=(*self.transforms, reweight))

    def apply_transform(self, transform: RowTransform) -> ChunkedSource:
        return replace(
            self,
            transforms=(*self.transforms, transform.transform_dataset),
            checkpoint=self._derive_scaled_checkpoint(),
            transformed_feature_count=transform.feature_count,
        )

    def run_solver(self, config: SolverConfig, on_progress: ProgressCallback | None) -> TrainingResult:
        if config.uses_sparse_weights:
            read_chunks = partial(self.read_chunks, config.draw_seed())
            return train_with_sparse_weights(config, read_chunks, self.classes, self.feature_count, on_progress)
        state = PrimalState(config, count_outputs(self.classes), self.feature_count, has_sparse_layout=False)
        solver = _ChunkedSolver(config, self, state)
        history = TrainingHistory(config, solver.stopping_rule)
        if self.checkpoint:
            self.checkpoint.restore(state, history)
        run_training_loop(solver, config, on_progress=on_progress, history=history)
        resumable_state = None if config.is_full_batch else state
        return build_training_result(solver, config, self.classes, state.feature_count, history, resumable_state)


class _ChunkedSolver(Solver):
    """The primal or the batch solver over the chunks of a source."""

    def __init__(self, config: SolverConfig, source: ChunkedSource, state: PrimalState) -> None:
        self._config = config
        self._source = source
        self._state = state
        self._seed = config.draw_order_seed()
        self._row_offset = 0
        """The number of rows of the current epoch that have been processed."""
        self._chunks: Iterator[Dataset] = iter(())
        self._batch_solver: BatchSolver | None = None
        if config.is_full_batch:
            self.stopping_rule = state.build_stopping_rule(CRITERION_BATCH, source.active_row_count)
        else:
            self.stopping_rule = state.build_stopping_rule(CRITERION_ONLINE)

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Train on the next chunk. After the last chunk of an epoch, save any checkpoint."""
        if self._row_offset == 0:
            self._chunks = self._source.read_chunks(self._seed, history.n_iter)
            self._batch_solver = None
        chunk = next(self._chunks)
        next_offset = self._row_offset + len(chunk.labels)
        is_last_chunk = next_offset == self._source.chunk_reader.row_count
        if self._config.is_full_batch:
            self._batch_solver = BatchSolver(self._config, chunk, self._state, self._batch_solver)
            self._batch_solver.run_steps(history, max_epochs=int(is_last_chunk), max_updates=max_updates)
        else:
            self._run_primal_solver(chunk, is_last_chunk, history, max_updates)
        self._row_offset = 0 if is_last_chunk else next_offset
        if is_last_chunk and self._source.checkpoint:
            self._source.checkpoint.save(self._state, history)

    def _run_primal_solver(
        self, chunk: Dataset, is_last_chunk: bool, history: TrainingHistory, max_updates: int
    ) -> None:
        chunk_seed = (max(0, self._seed) + self._row_offset) % 2**63
        solver = PrimalSolver(replace(self._config, max_iter=1, random_state=chunk_seed), chunk, self._state)
        if not is_last_chunk:
            solver.run_partial_epoch(history)
            return
        epoch = history.n_iter
        while history.n_iter == epoch:
            solver.run_steps(history, max_epochs=1, max_updates=max_updates)

    @override
    def get_progress(self) -> float:
        return self._row_offset / self._source.chunk_reader.row_count

    @override
    def build_model(self, predictor: str) -> Model:
        return self._state.build_model(predictor)
