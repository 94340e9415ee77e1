"""Read training files on the workers of a Dask cluster."""

import copy
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from distributed import Client, Future

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.dask.connection import check_cluster, connect_to_cluster
from rosenblatt.dask.shards import DaskSource, select_round_robin_worker, take_partition
from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.preprocessing.base import FeatureFitter
from rosenblatt.tasks.data_loading import (
    TrainingData,
    check_file_format,
    check_labels_file,
    check_multilabel_allowed,
    create_feature_fitter,
    log_summary,
    resolve_inferred_groups,
)


class _ParsedFile(NamedTuple):
    """The blocks of one file, and the copy of the fitter that parsed them."""

    fitter: FeatureFitter
    blocks: list[Any]


@contextmanager
def read_on_cluster(address: str, paths: list[str], read_options: ReadOptions) -> Iterator[TrainingData]:
    """Connect to the scheduler at `address`, and yield training data whose rows stay on the workers."""
    if "-" in paths:
        raise InputError("Workers cannot read standard input. Pass paths that every worker can read.")
    check_labels_file(paths, read_options)
    if read_options.labels:
        read_options = replace(read_options, labels=os.path.abspath(read_options.labels))
    with connect_to_cluster(address) as client:
        check_cluster(client, read_options.on_note)
        absolute_paths = [os.path.abspath(path) for path in paths]
        worker_options = replace(read_options, on_progress=None, on_note=print)
        training_data = _read_files(client, absolute_paths, worker_options)
        resolve_inferred_groups(training_data, read_options)
        log_summary(training_data, read_options)
        yield training_data


def _read_files(client: Client, paths: list[str], read_options: ReadOptions) -> TrainingData:
    """Parse and encode each file on one worker. The files are parsed again whenever the fitter revises its schema."""
    initial_fitter: Future | FeatureFitter = client.submit(_infer_schema, paths[0], read_options, pure=False)
    while True:
        parsed_files = []
        for index, path in enumerate(paths):
            placement = _select_placement(client, index)
            parsed_files.append(client.submit(_parse_file, initial_fitter, path, read_options, pure=False, **placement))
        fitter = _merge_fitters(client, parsed_files)
        if not fitter.revise_schema():
            break
        initial_fitter = fitter

    features, classes = fitter.finish_fit()
    check_multilabel_allowed(fitter)
    datasets = [client.submit(_encode_file, fitter, parsed_file, pure=False) for parsed_file in parsed_files]
    shards = _split_among_workers(client, datasets)
    source = DaskSource.from_futures(client, shards, classes, features.feature_count)
    return TrainingData(source, features, fitter.summary)


def _select_placement(client: Client, job_index: int) -> dict[str, Any]:
    """Return the keyword arguments of `Client.submit` that prefer the workers in round-robin order."""
    return {"workers": select_round_robin_worker(client, job_index), "allow_other_workers": True}


def _merge_fitters(client: Client, parsed_files: list[Future]) -> FeatureFitter:
    """Return one fitter with the statistics of all the files. Their blocks stay on the workers."""
    futures = [client.submit(_get_fitter, parsed_file) for parsed_file in parsed_files]
    fitter, *other_fitters = copy.deepcopy(client.gather(futures))
    for other_fitter in other_fitters:
        fitter.merge(other_fitter)
    return fitter


def _split_among_workers(client: Client, datasets: list[Future]) -> list[Future]:
    """Return the datasets, each partitioned if there are more workers than datasets."""
    partition_count = math.ceil(len(client.nthreads()) / len(datasets))
    if partition_count <= 1:
        return datasets
    shards = list[Future]()
    for dataset in datasets:
        for partition_index in range(partition_count):
            placement = _select_placement(client, len(shards))
            shards.append(client.submit(take_partition, dataset, partition_index, partition_count, **placement))
    return shards


def _infer_schema(path: str, read_options: ReadOptions) -> FeatureFitter:
    """Return a fitter whose schema is inferred from the start of the file."""
    input_file = open_input_file(path, read_options)
    fitter = create_feature_fitter(input_file, read_options)
    fitter.infer_schema(input_file)
    return fitter


def _parse_file(initial_fitter: FeatureFitter, path: str, read_options: ReadOptions) -> _ParsedFile:
    fitter = copy.deepcopy(initial_fitter)
    input_file = open_input_file(path, read_options)
    check_file_format(fitter, input_file)
    blocks = [block for block, _ in fitter.parse_source(input_file)]
    return _ParsedFile(fitter, blocks)


def _get_fitter(parsed_file: _ParsedFile) -> FeatureFitter:
    return parsed_file.fitter


def _encode_file(fitter: FeatureFitter, parsed_file: _ParsedFile) -> Dataset:
    # Encoding modifies a block in place, and Dask may run this function twice on the same input.
    return concatenate_datasets([fitter.encode_block(copy.deepcopy(block)) for block in parsed_file.blocks])
