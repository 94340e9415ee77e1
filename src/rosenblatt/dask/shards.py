"""The data source for labelled rows that are stored on a cluster's workers.

Every shard is the result of tasks, never scattered data, so the cluster can recompute the shards of a failed worker.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, get_worker

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset, concatenate_datasets, count_outputs
from rosenblatt.core.data.sampling import partition_indices
from rosenblatt.core.data.scaling import RowTransform
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.driver import run_training_loop
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import build_training_result
from rosenblatt.dask.mixing import MixingSolver

type _DatasetTransform = Callable[[Dataset], Dataset]

_MIN_FAN_IN = 16
"""A reshuffle mixes shards in groups of up to this many, or up to twice the number of classes if that is more."""

_MAX_SKEW = 0.1
"""Shards are reshuffled if a class's counts deviate, beyond sampling noise, by over this fraction of its rows."""

_NOISE_STANDARD_DEVIATIONS = 3

# Dask uses the size of each result to decide where dependent tasks should run.
sizeof.register(Dataset, lambda shard: sizeof(shard.X) + sizeof(shard.labels))


@dataclass
class DaskSource(DataSource):
    """A `DataSource` that is split into shards, each the `Dataset` of one future."""

    client: Client
    futures: list[Future]
    classes: Array
    shard_feature_count: int
    weight_transforms: tuple[_DatasetTransform, ...] = ()
    """Applied, in order, to a shard each time that it is used."""

    @property
    def feature_count(self) -> int:
        return self.shard_feature_count

    @classmethod
    def from_futures(cls, client: Client, futures: list[Future], classes: Array, feature_count: int) -> DaskSource:
        """Return a source of the nonempty shards, reshuffled if their class distributions differ."""
        source = cls(client, futures, classes, feature_count)
        nonempty_indices = np.flatnonzero(source.class_counts.sum(axis=1))
        source.futures = [futures[index] for index in nonempty_indices]
        source.class_counts = source.class_counts[nonempty_indices]
        if source._has_skewed_shards():
            return source._reshuffle_shards()
        return source

    @functools.cached_property
    def class_counts(self) -> Array:
        """The number of rows of nonzero weight, with shape (shards, classes)."""
        return np.array(self.map_shards(_count_labels))

    @property
    def active_row_count(self) -> int:
        return int(self.class_counts.sum())

    def run_solver(self, config: SolverConfig, on_progress: ProgressCallback | None) -> TrainingResult:
        row_counts = self.class_counts.sum(axis=1)
        solver = MixingSolver(config, self.map_shards, row_counts, count_outputs(self.classes), self.feature_count)
        outcome = run_training_loop(solver, config, on_progress=on_progress)
        return build_training_result(solver, config, self.classes, self.feature_count, outcome, None)

    def map_chunks[Result](self, function: Callable[[Dataset, int], Result]) -> list[Result]:
        row_counts = self.class_counts.sum(axis=1)
        offsets = np.cumsum(row_counts) - row_counts
        return self.map_shards(_call_with_offset, function, offsets.tolist())

    def apply_weights(self, transform: _DatasetTransform) -> DaskSource:
        return replace(self, weight_transforms=(*self.weight_transforms, transform))

    def apply_transform(self, transform: RowTransform) -> DaskSource:
        # The weight transforms run first, since the holdout selects rows by their untransformed values.
        transforms = (*self.weight_transforms, transform.transform_dataset)
        futures = self.client.map(_apply_transforms, self.futures, transforms=transforms, pure=False)
        return replace(self, futures=futures, shard_feature_count=transform.feature_count, weight_transforms=())

    def map_shards(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(shard_index, shard, *arguments)` for each shard.

        Each worker runs one task for all of its shards, since a task has milliseconds of overhead.
        """
        tasks = []
        for shard_indices in self._group_shards_by_worker():
            task_arguments = _TaskArguments(arguments, self.weight_transforms)
            futures = [self.futures[index] for index in shard_indices]
            task = self.client.submit(_map_worker_shards, function, shard_indices, task_arguments, *futures, pure=False)
            tasks.append(task)
        results = {}
        for indexed_results in self.client.gather(tasks):
            results.update(indexed_results)
        return [results[index] for index in range(len(self.futures))]

    def _group_shards_by_worker(self) -> list[list[int]]:
        """Return the shard indices of each worker. A shard that no worker holds is a group by itself."""
        workers_by_key = self.client.who_has(self.futures)
        indices_by_worker = defaultdict(list)
        for index, future in enumerate(self.futures):
            workers = workers_by_key.get(future.key) or [f"unknown {index}"]
            indices_by_worker[min(workers)].append(index)
        return list(indices_by_worker.values())

    def _has_skewed_shards(self) -> bool:
        """Return whether every shard has only one class, or some class is distributed unevenly among the shards."""
        counts = self.class_counts
        if (np.count_nonzero(counts, axis=1) == 1).all():
            return True
        class_totals = counts.sum(axis=0)
        expected_counts = counts.sum(axis=1, keepdims=True) * (class_totals / counts.sum())
        noise_bounds = _NOISE_STANDARD_DEVIATIONS * np.sqrt(expected_counts)
        excess_deviations = np.maximum(0, abs(counts - expected_counts) - noise_bounds).sum(axis=0)
        return bool((excess_deviations > _MAX_SKEW * class_totals).any())

    def _reshuffle_shards(self) -> DaskSource:
        """Return a source whose shards mix the classes, since an epoch over a single class learns nothing.

        Rows are exchanged within groups of shards, each of which spans the classes.
        """
        class_count = self.class_counts.shape[1]
        row_counts = self.class_counts.sum(axis=1)
        mean_labels = self.class_counts @ np.arange(class_count) / row_counts
        order = np.argsort(mean_labels, kind="stable")
        group_count = math.ceil(len(order) / max(_MIN_FAN_IN, 2 * class_count))

        futures: list[Future] = []
        for group_index in range(group_count):
            shard_indices = order[group_index::group_count]
            part_count = min(len(shard_indices), int(row_counts[shard_indices].min()))
            for part_index in range(part_count):
                parts = [
                    self.client.submit(take_partition, self.futures[index], part_index, part_count)
                    for index in shard_indices
                ]
                workers = select_round_robin_worker(self.client, len(futures))
                futures.append(self.client.submit(interleave_shards, parts, workers=workers, allow_other_workers=True))
        return replace(self, futures=futures)


@dataclass(slots=True)
class _TaskArguments:
    """A wrapper that stops Dask from searching a task's arguments for nested tasks and keys."""

    values: tuple[Any, ...]
    weight_transforms: tuple[_DatasetTransform, ...]


def select_round_robin_worker(client: Client, index: int) -> list[str] | None:
    """Return the `workers` argument that assigns task `index` in round-robin order, or None without workers.

    By default, Dask would keep each result on the worker that holds its input.
    """
    workers = sorted(client.nthreads())
    if not workers:
        return None
    return [workers[index % len(workers)]]


def take_partition(shard: Dataset, part_index: int, part_count: int) -> Dataset:
    """Return one of `part_count` disjoint parts of `shard`."""
    return shard.take_rows(partition_indices(len(shard.labels), part_count, part_index))


def interleave_shards(shards: list[Dataset]) -> Dataset:
    """Return the shards' rows interleaved, so that even the start of an unshuffled epoch has rows from each."""
    relative_positions = np.concatenate([np.linspace(0, 1, len(shard.labels)) for shard in shards])
    order = np.argsort(relative_positions, kind="stable")
    return concatenate_datasets(list(shards)).take_rows(order)


def _count_labels(shard_index: int, shard: Dataset) -> Array:
    return shard.count_rows_by_class()


def _call_with_offset[Result](
    shard_index: int, shard: Dataset, function: Callable[[Dataset, int], Result], offsets: list[int]
) -> Result:
    return function(shard, offsets[shard_index])


def _map_worker_shards(
    function: Callable[..., Any], shard_indices: list[int], arguments: _TaskArguments, *shards: Dataset
) -> list[tuple[int, Any]]:
    """Return (shard index, result) for each of one worker's shards, computed on that worker's threads."""

    def process_shard(position: int) -> tuple[int, Any]:
        shard_index = shard_indices[position]
        shard = _apply_transforms(shards[position], arguments.weight_transforms)
        return shard_index, function(shard_index, shard, *arguments.values)

    return map_parallel(process_shard, range(len(shards)), get_worker().state.nthreads)


def _apply_transforms(shard: Dataset, transforms: Iterable[_DatasetTransform]) -> Dataset:
    for transform in transforms:
        shard = transform(shard)
    return shard
