"""The encoder and the fitter of svmlight files, whose feature values are used unchanged."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.data.dataset import Dataset, encode_labels, make_unweighted_dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import pluralize
from rosenblatt.io.cache.spool import Spool
from rosenblatt.io.description import FileDescription, FileLayout
from rosenblatt.io.formats.svmlight.from_arff import convert_sparse_arff
from rosenblatt.io.formats.svmlight.parser import SvmlightRows
from rosenblatt.io.formats.svmlight.reader import align_columns, parse_svmlight_blocks
from rosenblatt.io.input_file import InputFile, SvmlightNames
from rosenblatt.io.options import ReadOptions
from rosenblatt.messages import Message
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.preprocessing.labels import MAX_CLASSES, cast_integral_labels, check_classes, describe_classes

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.multilabel import MultilabelEncoding

_MAX_PENDING_BYTES = 64 * 2**20
"""The memory limit for blocks that are buffered until the file's index base is known."""

_BYTES_PER_ENTRY = 12
"""A float64 value and an int32 index."""

_MAX_EXTRACTED_COLUMNS = 300
_INTEGER_CLASS = re.compile(r"[-+]?(0|[1-9]\d{0,15})")


@dataclass(slots=True)
class SvmlightFeatureEncoder:
    """The `FeatureEncoder` of svmlight and sparse ARFF files. It only aligns their column indices."""

    feature_count: int
    index_base: int | None = None
    """The index of the first column, 0 or 1. It is None for a model that was fitted on a matrix in Python."""
    arff_names: SvmlightNames | None = None
    has_text: bool = False

    def read_source(self, source: InputFile, read_options: ReadOptions, classes: Array | None) -> Iterator[EncodedRows]:
        """Yield the blocks of a file, with their columns aligned to the model's.

        If the index base is unknown, blocks are buffered until the file reveals it. An index 0 implies base 0, and a
        largest index of `feature_count` implies base 1.
        """
        labelled = classes is not None
        source = self._prepare_source(source, read_options, labelled)
        index_base = self.index_base
        if read_options.zero_based is not None:
            index_base = int(not read_options.zero_based)

        pending_blocks = Spool(_MAX_PENDING_BYTES)
        index_stop = 0
        row_count = 0
        for block in parse_svmlight_blocks(source.name, source.content, labelled, finite=True):
            index_stop = max(index_stop, block.X.shape[1])
            if index_base is None and block.has_index_zero:
                index_base = 0
            row_numbers = row_count + 1 + np.arange(len(block.labels))
            pending_blocks.add((block, row_numbers), _BYTES_PER_ENTRY * block.X.nnz)
            row_count += len(block.labels)
            if index_base is not None:
                yield from self._align_blocks(pending_blocks, index_base, source, read_options)
                pending_blocks = Spool(_MAX_PENDING_BYTES)

        if index_base is None and index_stop != self.feature_count + 1:
            raise InputError(
                f"{source.name} does not show whether its indices start at 0 or at 1, and the model was fitted in "
                "Python. Pass `zero_based=True`, as scikit-learn writes, or `zero_based=False`."
            )
        yield from self._align_blocks(pending_blocks, 1, source, read_options)

    def _prepare_source(self, source: InputFile, read_options: ReadOptions, labelled: bool) -> InputFile:
        """Return `source` in svmlight format. Raise `InputError` if the file or an option does not suit the model."""
        if read_options.keep:
            raise InputError("`keep=` needs a table; an svmlight file has no named columns to pass through.")
        if self.arff_names and source.format == "arff":
            source = convert_sparse_arff(source, read_options, labelled, self.arff_names.label_name)
        _check_arff_names(source, self.arff_names)
        may_be_svmlight = source.format == "delimited" and self.index_base is not None
        if source.format != "svmlight" and not may_be_svmlight:
            raise InputError(f"{source.name} is a table, but the model was trained on an svmlight file.")
        if read_options.weights:
            raise InputError("An svmlight file has no named columns, so it takes no `weights=`.")
        _reject_labels_file(read_options)
        return source

    def _align_blocks(
        self, blocks: Spool, index_base: int, source: InputFile, read_options: ReadOptions
    ) -> Iterator[EncodedRows]:
        """Drain `blocks` and yield each with its indices counted from 0. Only an update may add columns."""
        for block, row_numbers in blocks.drain():
            feature_count = self.feature_count
            if read_options.extends_model:
                if index_base and block.has_index_zero:
                    raise InputError(
                        f"{source.name} has an index 0, but the model's indices count from 1. See `zero_based=`."
                    )
                feature_count = max(feature_count, block.X.shape[1] - index_base)
            X = align_columns(block.X, index_base, feature_count)
            y = _decode_labels(block.labels, source.svmlight_names)
            yield EncodedRows(X, y, line_numbers=row_numbers, source_name=source.name)

    def get_feature_names(self, feature_indices: Iterable[int]) -> list[str]:
        """Return the ARFF attribute names, or else the indices as the training file wrote them."""
        if self.arff_names:
            return [self.arff_names.feature_names[index] for index in feature_indices]
        return [str(index + (self.index_base or 0)) for index in feature_indices]

    def extract_input_columns(self, X: CsrMatrix) -> tuple[list[str], Array]:
        """Return the names and values of the densest columns. The others are too sparse to be informative alone."""
        entry_counts = np.bincount(X.indices, minlength=1)
        densest_columns = np.sort(np.argsort(-entry_counts, kind="stable")[:_MAX_EXTRACTED_COLUMNS])
        return self.get_feature_names(densest_columns.tolist()), X[:, densest_columns].toarray()

    def build_layout(self) -> ColumnLayout:
        """Return a layout in which every column is sparse."""
        return ColumnLayout(np.zeros(0), np.zeros(1, np.int64), self.feature_count)

    def build_scaling(self) -> Scaling:
        return Scaling.identity(self.feature_count)

    def describe_file(self) -> FileDescription:
        """Return a description without columns, since every index is a number."""
        if self.index_base is None:
            return FileDescription()
        return FileDescription(FileLayout("arff" if self.arff_names else "svmlight"))

    def to_header(self) -> dict[str, Any]:
        return {"kind": "svmlight", "base": self.index_base, "naming": self.arff_names}


class SvmlightFitter:
    """The `FeatureFitter` of svmlight and sparse ARFF files. It finds the index range and the classes."""

    def __init__(self, read_options: ReadOptions, arff_names: SvmlightNames | None = None) -> None:
        _reject_table_options(read_options, has_named_label=arff_names is not None)
        _reject_labels_file(read_options)
        self.summary: list[Message] = []
        self.multilabel_encoding: MultilabelEncoding | None = None
        self.arff_names = arff_names
        self._label_counts = Counter[Any]()
        self._allows_index_zero = read_options.zero_based is not False
        # The files' indices lie in range(self._index_base, self._index_stop).
        self._index_base = int(not read_options.zero_based)
        self._index_stop = 0
        if arff_names:
            self._index_base = 1
            self._index_stop = len(arff_names.feature_names) + 1

    @property
    def _feature_count(self) -> int:
        return self._index_stop - self._index_base

    def infer_schema(self, source: InputFile) -> None:
        """Do nothing, since every column is numeric."""

    def parse_source(self, source: InputFile) -> Iterator[tuple[SvmlightRows, int]]:
        """Yield the parsed blocks of a file with their sizes in bytes, and record their indices and labels."""
        self._source_name = source.name
        _check_arff_names(source, self.arff_names)
        for block in parse_svmlight_blocks(source.name, source.content, finite=True):
            self._index_stop = max(self._index_stop, block.X.shape[1])
            if block.has_index_zero:
                self._index_base = 0
                if not self._allows_index_zero:
                    raise InputError(f"{source.name} has an index 0, so it cannot be read with `zero_based=False`.")
            raw_labels, row_counts = np.unique(block.labels, return_counts=True)
            labels = _decode_labels(raw_labels, source.svmlight_names)
            self._label_counts.update(dict(zip(labels.tolist(), row_counts.tolist(), strict=True)))
            if source.svmlight_names:
                block.labels = _decode_labels(block.labels, source.svmlight_names)
            if len(self._label_counts) > MAX_CLASSES:
                self.finish_fit()  # This rejects the labels before the whole file is read.
            yield block, _BYTES_PER_ENTRY * (block.X.nnz + len(block.labels))

    def revise_schema(self) -> bool:
        """Return False, since no file needs to be parsed again."""
        return False

    def finish_fit(self) -> tuple[SvmlightFeatureEncoder, Array]:
        """Return the encoder and the sorted classes, and set `summary`."""
        labels, class_counts = zip(*sorted(self._label_counts.items()), strict=True)
        self._classes = np.array(labels, object if isinstance(labels[0], str) else None)
        row_count = sum(class_counts)
        check_classes(self._classes, row_count, f"{self._source_name}: the label")
        self.summary = [
            self._describe_input(row_count),
            Message("classes", details=describe_classes(self._classes, np.array(class_counts))),
        ]
        return SvmlightFeatureEncoder(self._feature_count, self._index_base, self.arff_names), self._classes

    def _describe_input(self, row_count: int) -> Message:
        if self.arff_names:
            format_name = "sparse ARFF"
            details = f"with the label {self.arff_names.label_name!r}"
        else:
            format_name = "svmlight"
            details = f"from index {self._index_base}"
        return Message(
            "read_svmlight",
            row_count=row_count,
            rows=pluralize("row", row_count),
            format=format_name,
            feature_count=self._feature_count,
            features=pluralize("feature", self._feature_count),
            details=details,
        )

    def encode_block(self, block: SvmlightRows) -> Dataset:
        X = align_columns(block.X, self._index_base, self._feature_count)
        return make_unweighted_dataset(X, self.encode_block_labels(block), self._classes)

    def encode_block_labels(self, block: SvmlightRows) -> Array:
        """Return the class index of each row."""
        return encode_labels(block.labels, self._classes)

    def refit_encoder(self, blocks: list[SvmlightRows], row_masks: list[Array]) -> SvmlightFeatureEncoder:
        """Return the same encoder as `finish_fit`, since it does not depend on the feature values."""
        encoder, _ = self.finish_fit()
        return encoder

    def merge(self, other: SvmlightFitter) -> None:
        self._label_counts += other._label_counts
        self._index_stop = max(self._index_stop, other._index_stop)
        self._index_base = min(self._index_base, other._index_base)


def _reject_table_options(read_options: ReadOptions, has_named_label: bool) -> None:
    """Raise `InputError` for an option that needs a table. Only a sparse ARFF file has a named label."""
    column_options = {
        "label": None if has_named_label else read_options.label,
        "weights": read_options.weights,
        "groups": read_options.groups,
        "time": read_options.time,
        "numeric": read_options.numeric,
        "categorical": read_options.categorical,
        "text": read_options.text,
        "ignore": read_options.ignore,
    }
    for name, value in column_options.items():
        if value:
            raise InputError(f"An svmlight file has its label first and no named columns, so it takes no `{name}=`.")
    if read_options.multi_label or read_options.embedding:
        raise InputError("`multi_label=True` and `embedding=` need a table or lines of text, not an svmlight file.")


def _reject_labels_file(read_options: ReadOptions) -> None:
    if read_options.labels:
        raise InputError("An svmlight file contains its labels, so it takes no `labels=`.")


def _check_arff_names(source: InputFile, expected_names: SvmlightNames | None) -> None:
    """Raise `InputError` unless `source` has the expected ARFF attributes, or neither side has any."""
    if _get_attribute_names(source.svmlight_names) != _get_attribute_names(expected_names):
        raise InputError(f"{source.name} must be ARFF with the attributes of the first training file, in their order.")


def _get_attribute_names(arff_names: SvmlightNames | None) -> list[str] | None:
    return arff_names.feature_names if arff_names else None


def _decode_labels(raw_labels: Array, arff_names: SvmlightNames | None) -> Array:
    """Return the class of each parsed label. In a converted ARFF file, a label is an index into the classes."""
    if not arff_names:
        return cast_integral_labels(raw_labels)
    # As in a table, classes such as 0 and 1 are numbers.
    if all(_INTEGER_CLASS.fullmatch(name) for name in arff_names.classes):
        classes = np.array(list(map(int, arff_names.classes)))
    else:
        classes = np.array(arff_names.classes, object)
    return classes[raw_labels.astype(int)]
