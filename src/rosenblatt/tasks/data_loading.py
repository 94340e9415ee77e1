"""Read training files as encoded rows, which stay in memory if they fit and are otherwise cached on disk."""

import copy
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.data.matrix import is_sparse
from rosenblatt.core.model_selection.folds import has_categorical_groups
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.limits import get_available_memory
from rosenblatt.core.runtime.threads import map_with_prefetch, resolve_thread_count
from rosenblatt.core.training.data_source import DataSource, sample_source
from rosenblatt.errors import InputError
from rosenblatt.io.archives import copy_pipes
from rosenblatt.io.cache.row_cache import RowCache
from rosenblatt.io.cache.spool import Spool
from rosenblatt.io.formats.svmlight.from_arff import convert_sparse_arff
from rosenblatt.io.input_file import InMemoryTable, InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.io.sources import open_input_file
from rosenblatt.messages import Message
from rosenblatt.preprocessing.base import FeatureEncoder, FeatureFitter
from rosenblatt.preprocessing.svmlight import SvmlightFeatureEncoder, SvmlightFitter
from rosenblatt.progress import ProgressBar

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.multilabel import MultilabelEncoding
    from rosenblatt.preprocessing.table.schema import Schema

SPARSE_ENTRY_BYTES = 12
"""A float64 value and an int32 column index."""
_DENSE_ENTRY_BYTES = 8
_MAX_ENCODING_THREADS = 2
_GROUP_CHECK_ROW_COUNT = 50_000
"""The sample size for deciding whether a repeated id is an ordinary category."""
_SIZE_PREFIXES = "kmgt"
_MEMORY_SIZE_PATTERN = re.compile(rf"(?P<number>\d*\.?\d+) *(?P<prefix>[{_SIZE_PREFIXES}])(?P<binary>i?)b?")

type Paths = StrPath | Sequence[StrPath] | Any
"""One or more paths, or a table in memory."""


@dataclass(slots=True)
class TrainingData:
    """The encoded rows of the training files, and the encoder that was fitted on them."""

    source: DataSource
    features: FeatureEncoder
    summary: list[Message]
    """The notes about the data and the model, which a report repeats."""
    memory_limit: int = field(default_factory=lambda: resolve_memory_limit(None))
    """The maximum number of bytes of rows in memory."""
    multilabel_targets: MultilabelEncoding | None = None
    """The label set of each class of `source`, if rows have several labels."""

    @property
    def in_memory_dataset(self) -> Dataset:
        """All the rows. The source must be in memory."""
        dataset = self.source.in_memory_dataset
        assert dataset
        return dataset

    def compute_checksums(self) -> list[int]:
        """Return the CRC-32 of the labels, weights, values and, for sparse rows, column indices.

        The checksums do not depend on how the rows are split into chunks.
        """
        checksums = [0, 0, 0, 0]
        for chunk in self.source.map_chunks(lambda dataset, start: dataset):
            arrays = [chunk.labels, chunk.weights]
            if is_sparse(chunk.X):
                arrays += [chunk.X.data, chunk.X.indices.astype(np.int32, copy=False)]
            else:
                arrays.append(chunk.X)
            checksums = [zlib.crc32(array.data, checksum) for array, checksum in zip(arrays, checksums, strict=False)]
        return checksums


def to_path_list(data: Any) -> list[str]:
    """Return one path, a sequence of paths, or a table in memory as a list of strings."""
    if _is_single_source(data):
        return [to_path(data)]
    items = list(data)
    if not items:
        raise InputError("data must contain at least one path.")
    if isinstance(items[0], Mapping):
        return [InMemoryTable(items)]
    return list(map(to_path, items))


def to_path(data: Any) -> str:
    """Return a path as a string, or a table in memory as an `InMemoryTable`."""
    if isinstance(data, str):
        return data
    if isinstance(data, os.PathLike):
        return str(os.fspath(data))
    if hasattr(type(data), "collect_schema"):
        return InMemoryTable(data.lazy().collect())
    if not _is_single_source(data) and not isinstance(data, list):
        raise InputError(f"Expected a path or a data frame, not {type(data).__name__}.")
    return InMemoryTable(data)


def _is_single_source(data: Any) -> bool:
    """Return whether `data` is a path or a table. A lazy Polars frame has a schema but no shape."""
    if isinstance(data, str | os.PathLike | Mapping):
        return True
    return hasattr(type(data), "collect_schema") or len(getattr(data, "shape", ())) == 2


def resolve_memory_limit(memory: str | None) -> int:
    """Return a size such as "500MB" or "4GiB" in bytes. None means half of the available memory."""
    if memory is None:
        return get_available_memory() // 2
    match = _MEMORY_SIZE_PATTERN.fullmatch(str(memory).strip().lower())
    if not match or not float(match["number"]):
        raise InputError(f"`memory=` must be a size such as 500MB or 4GB; got {memory!r}.")
    base = 1024 if match["binary"] else 1000
    exponent = _SIZE_PREFIXES.index(match["prefix"]) + 1
    return int(float(match["number"]) * base**exponent)


def read_training_data(
    paths: list[str],
    read_options: ReadOptions,
    memory: str | None,
    *,
    in_memory_operation: str | None = None,
    select_encoder_rows: Callable[[Dataset], Array] | None = None,
    allow_multilabel: bool = False,
) -> TrainingData:
    """Parse the files, fit their feature encoder, and return the encoded rows.

    `in_memory_operation` names the operation that requires all rows in memory, if there is one. Data that exceeds
    `memory` is then an error, and is otherwise cached on disk.

    `select_encoder_rows` maps all the rows to a boolean mask of those from which scaling and categories are learnt.
    """
    from rosenblatt.core.training.chunked import ChunkedSource
    from rosenblatt.core.training.in_memory import InMemorySource

    memory_limit = resolve_memory_limit(memory)
    check_labels_file(paths, read_options)
    with ProgressBar("Reading") as progress_bar:
        pipe_copies = read_options.pipe_copies or copy_pipes(paths)
        parse_options = replace(read_options, on_progress=progress_bar.update_progress, pipe_copies=pipe_copies)
        fitter, spool = _parse_files(paths, parse_options, in_memory_operation, memory_limit)
        features, classes = fitter.finish_fit()
        blocks = spool.drain()
        check_multilabel_allowed(fitter, allow_multilabel)
        if select_encoder_rows:
            all_blocks = list(blocks)
            features = _refit_encoder(fitter, all_blocks, select_encoder_rows)
            blocks = iter(all_blocks)

        chunks = map_with_prefetch(fitter.encode_block, blocks, min(_MAX_ENCODING_THREADS, resolve_thread_count(None)))
        source: DataSource
        if in_memory_operation:
            source = InMemorySource(concatenate_datasets(list(chunks)))
        else:
            source = _store_chunks(chunks, features.feature_count, classes, memory_limit, spool.has_spilled)

    summary = list(fitter.summary)
    if isinstance(source, ChunkedSource):
        summary.append(Message("streaming"))
    training_data = TrainingData(source, features, summary, memory_limit, fitter.multilabel_encoding)
    resolve_inferred_groups(training_data, read_options)
    log_summary(training_data, read_options)
    return training_data


def fit_file_encoder(paths: list[str], read_options: ReadOptions) -> FeatureEncoder:
    """Return the encoder that training on the files would fit, without encoding their rows."""
    read_options = replace(read_options, pipe_copies=copy_pipes(paths))
    fitter, _ = _parse_files(paths, read_options, in_memory_operation=None, memory_limit=resolve_memory_limit(None))
    features, _ = fitter.finish_fit()
    return features


def _parse_files(
    paths: list[str], read_options: ReadOptions, in_memory_operation: str | None, memory_limit: int
) -> tuple[FeatureFitter, Spool]:
    """Return the fitter and the parsed blocks. The files are parsed again whenever the fitter revises its schema."""
    fitter: FeatureFitter | None = None
    while True:
        # The rows are briefly in memory twice: as blocks, and concatenated.
        spool = Spool(memory_limit // 2)
        for path in paths:
            input_file = _open_training_file(path, read_options, fitter)
            fitter = fitter or create_feature_fitter(input_file, read_options)
            check_file_format(fitter, input_file)
            for block, byte_count in fitter.parse_source(input_file):
                spool.add(block, byte_count)
                if spool.has_spilled and in_memory_operation:
                    raise InputError(
                        f"{in_memory_operation} cannot stream: it requires all rows in memory, and {', '.join(paths)} "
                        f"takes more than half of {memory_limit / 1e6:,.6g} MB. Increase `memory=`, or use fewer rows."
                    )
        assert fitter is not None
        if not fitter.revise_schema():
            return fitter, spool


def _open_training_file(path: str, read_options: ReadOptions, fitter: FeatureFitter | None) -> InputFile:
    """Open a file, converting sparse ARFF to svmlight unless `fitter` already reads tables."""
    input_file = open_input_file(path, read_options)
    if input_file.format != "arff":
        return input_file
    label_name = None
    if fitter is not None:
        if not isinstance(fitter, SvmlightFitter):
            return input_file
        if fitter.arff_names:
            label_name = fitter.arff_names.label_name
    return convert_sparse_arff(input_file, read_options, label=label_name)


def _refit_encoder(fitter: FeatureFitter, blocks: list[Any], select_rows: Callable[[Dataset], Array]) -> FeatureEncoder:
    """Return the encoder fitted on only the rows in the mask that `select_rows` returns."""
    # Encoding modifies a block in place.
    chunks = [fitter.encode_block(copy.deepcopy(block)) for block in blocks]
    chunk_ends = np.cumsum([len(chunk.labels) for chunk in chunks])
    row_mask = select_rows(concatenate_datasets(chunks))
    return fitter.refit_encoder(blocks, np.split(row_mask, chunk_ends[:-1]))


def _store_chunks(
    chunks: Iterator[Dataset], feature_count: int, classes: Array, memory_limit: int, has_spilled: bool
) -> DataSource:
    """Return the chunks as a source: on disk if parsing `has_spilled` or they exceed half of `memory_limit`."""
    from rosenblatt.core.training.chunked import ChunkedSource
    from rosenblatt.core.training.in_memory import InMemorySource

    remaining_bytes = 0 if has_spilled else memory_limit // 2
    pending_chunks = list[Dataset]()
    cache = None
    for chunk in chunks:
        pending_chunks.append(chunk)
        entry_bytes = SPARSE_ENTRY_BYTES if is_sparse(chunk.X) else _DENSE_ENTRY_BYTES
        remaining_bytes -= entry_bytes * chunk.X.size
        while remaining_bytes < 0 and pending_chunks:
            cache = cache or RowCache(feature_count, classes, memory_limit)
            cache.append_dataset(pending_chunks.pop(0))
    if cache:
        return ChunkedSource(cache, classes)
    # The list must hold the only references, so that concatenation can free each chunk.
    del chunk
    return InMemorySource(concatenate_datasets(pending_chunks))


def resolve_inferred_groups(training_data: TrainingData, read_options: ReadOptions) -> None:
    """Keep or drop, in place, the groups for cross-validation that were inferred from a repeated id.

    They are dropped if the labels show the id to be an ordinary category, and otherwise noted in the summary.
    """
    schema = get_table_schema(training_data.features)
    if not schema or not schema.group_column or read_options.groups:
        return
    is_feature = schema.group_column in schema.input_columns
    if is_feature and has_categorical_groups(sample_source(training_data.source, _GROUP_CHECK_ROW_COUNT)):
        training_data.source = training_data.source.apply_weights(_remove_groups)
        schema.group_column = None
    else:
        training_data.summary.append(Message("inferred_group_folds", column=schema.group_column))


def _remove_groups(dataset: Dataset) -> Dataset:
    return replace(dataset, groups=None)


def log_summary(training_data: TrainingData, read_options: ReadOptions) -> None:
    """Pass each message of the summary to `read_options.on_note`."""
    for message in training_data.summary:
        read_options.on_note(message)


def get_table_schema(features: FeatureEncoder) -> Schema | None:
    """Return the schema of a table's encoder, or None for an svmlight encoder, without importing Polars for that."""
    if isinstance(features, SvmlightFeatureEncoder):
        return None
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

    assert isinstance(features, TableFeatureEncoder)
    return features.schema


def check_multilabel_allowed(fitter: FeatureFitter, allow_multilabel: bool = False) -> None:
    """Raise InputError if rows have several labels and `allow_multilabel` is false."""
    if fitter.multilabel_encoding and not allow_multilabel:
        raise InputError(
            "Some rows have several labels, which only cross-validated training supports, without `cluster=` "
            "or `checkpoint=`. To treat each combination as a class, pass `multi_label=False`."
        )


def check_labels_file(paths: list[str], read_options: ReadOptions) -> None:
    """Raise InputError if a separate file of labels is combined with several data files."""
    if read_options.labels and len(paths) > 1:
        raise InputError(f"`labels=` requires exactly one data file; got {len(paths)}.")


def check_file_format(fitter: FeatureFitter, input_file: InputFile) -> None:
    """Raise InputError unless `input_file` and `fitter` are both for svmlight or both for tables."""
    if (input_file.format == "svmlight") != isinstance(fitter, SvmlightFitter):
        raise InputError(
            f"{input_file.name} cannot be combined with the other files: tables and svmlight files do not mix."
        )


def create_feature_fitter(input_file: InputFile, read_options: ReadOptions) -> FeatureFitter:
    """Return a new fitter for the format of `input_file`. Only the table fitter imports Polars."""
    if input_file.format == "svmlight":
        return SvmlightFitter(read_options, input_file.svmlight_names)
    from rosenblatt.preprocessing.table.fitter import TableFitter

    return TableFitter(read_options)
