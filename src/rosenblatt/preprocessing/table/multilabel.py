"""Detect, parse and write multilabel cells, such as ["a", "b"] or a,b."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.io.tables.nested import EMPTY_LABEL_SET
from rosenblatt.io.tables.spellings import find_canonical_spellings, normalise_word

_SEPARATORS = ",;|，、"
_DOCCANO_SEPARATOR = "#"
"""It also occurs in names, such as C#, so it separates labels only on request and between two other characters."""
_IN_BRACKETS = re.compile(r"""\[.*\]|\{(?!.*["']:).*\}|\((?:["'].*)?\)""", re.DOTALL)
"""A list, a PostgreSQL array or a Python set, or a tuple of strings."""
_QUOTED_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMBER_ITEM = r"-?\d+(?:\.\d*)?|[Tt]rue|[Ff]alse"
_ITEM = re.compile(rf"{_QUOTED_ITEM}|[^\s,\[\]][^,\]]*", re.DOTALL)
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED_ITEM})\s*,?\s*)*[\])}}]", re.DOTALL)
_NUMBER_LIST = re.compile(rf"\[\s*(?:(?:{_NUMBER_ITEM})(?:[\s,]+|(?=\])))+\]")
_INTERVAL = re.compile(r"\[\s*-?[\d.]+\s*,\s*-?[\d.]+\s*\]")
_INDICATOR_VALUES = {"0": False, "1": True, "false": False, "true": True}
_DECIMAL_COMMA_NUMBER = re.compile(r"-?\d+(,(0|5|25|50|75|00))?")
_INTEGER_LABEL = re.compile(r"0|-?[1-9]\d{0,15}")

_MIN_MULTILABEL_FRACTION = 0.01
"""If a smaller fraction of the rows, or only one, has a separator in its label, that is more likely a typing error."""


def split_labels(cell: str, separators: str) -> list[str]:
    """Return the distinct labels in a cell. If `separators` is not empty, a bracket may be part of a label."""
    list_pattern = _QUOTED_LIST if separators else _IN_BRACKETS
    if _NUMBER_LIST.fullmatch(cell):
        items = re.findall(_NUMBER_ITEM, cell)
    elif list_pattern.fullmatch(cell):
        items = [_unquote_item(item) for item in _ITEM.findall(cell[1:-1])]
    elif separators:
        items = re.split(f"[{re.escape(separators)}]", cell)
    else:
        items = [cell]
    labels = filter(None, map(str.strip, items))
    return list(dict.fromkeys(labels))


def _unquote_item(item: str) -> str:
    """Return the value of a JSON or Python string literal. Any other item is returned unchanged."""
    if not re.fullmatch(_QUOTED_ITEM, item, re.DOTALL):
        return item
    content = item[1:-1]
    if "\\" not in content:
        return content
    with suppress(ValueError):
        return str(json.loads(item, strict=False))
    return content.encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")


def join_labels(label_sets: list[list[Any]], labels: list[Any], separators: str) -> list[str]:
    """Return a cell for each set. If any of the model's `labels` contains the separator, the cells are JSON lists."""
    separator = separators[0] if separators else ","
    if any(separator in str(label) for label in labels):
        return [json.dumps(label_set, ensure_ascii=False) for label_set in label_sets]
    return [separator.join(map(str, label_set)) for label_set in label_sets]


def _parse_indicators(cell: str) -> list[bool] | None:
    """Return the values of a list such as [1, 0, 0], or None if the cell is anything else."""
    if not _IN_BRACKETS.fullmatch(cell):
        return None
    items = re.findall(r"[^\s,\"'\[\]]+", cell.lower())
    items = [re.sub(r"\.0*$", "", item) for item in items]
    if len(items) < 2 or not all(item in _INDICATOR_VALUES for item in items):
        return None
    return [_INDICATOR_VALUES[item] for item in items]


def _are_indicator_lists(distinct_cells: Collection[str]) -> bool:
    """Return whether the cells are lists of 0 and 1 of one length, with an entry for each label."""
    lengths = set()
    for cell in distinct_cells:
        indicators = _parse_indicators(cell)
        if indicators is None:
            return False
        lengths.add(len(indicators))
    # The same two values in every row are an interval, or the labels 0 and 1.
    return len(lengths) == 1 and len(distinct_cells) > 1


def read_label_set(cell: str, separators: str, labels: Array, has_indicators: bool) -> list[str]:
    """Return the labels in a cell of an input file. `has_indicators` is whether training had lists of 0 and 1."""
    indicators = _parse_indicators(cell)
    # Three or more indicators repeat a value, which a list of labels does not.
    if indicators is None or not (has_indicators or len(indicators) > 2):
        return [part for name in split_labels(cell, separators) for part in _split_unknown_label(name, labels)]
    if len(indicators) != len(labels):
        raise InputError(f"The label cell {cell!r} has {len(indicators)} entries; the model has {len(labels)} labels.")
    return [str(label) for label in itertools.compress(labels.tolist(), indicators)]


def _split_unknown_label(name: str, labels: Array) -> list[str]:
    """Return the parts of a name that joins some of `labels` by another separator than in training, or else itself."""
    if not any(separator in name for separator in _SEPARATORS):
        return [name]
    known_names = set(map(str, labels.tolist()))
    parts = split_labels(name, _SEPARATORS)
    return [name] if name in known_names or known_names.isdisjoint(parts) else parts


def find_label_separators(row_counts: Mapping[str, int], is_requested: bool, are_atomic: bool = False) -> str | None:
    """Return the characters that separate labels, "" for bracketed lists, or None if each cell is a single class.

    `row_counts` has the number of rows with each distinct cell. Brackets and commas may also be part of a name or a
    number. So unless the user requested multilabel parsing (`is_requested`), the parts must occur in other cells too.
    With `are_atomic`, a cell that is not a list is never split.
    """
    if _are_indicator_lists(row_counts) or _has_lists(row_counts, is_requested):
        return ""
    if are_atomic:
        return "" if is_requested else None
    if is_requested:
        has_separated_labels = any(_has_recurring_parts(row_counts, separator) for separator in _SEPARATORS)
        if EMPTY_LABEL_SET in row_counts and not has_separated_labels:
            return ""
        if not has_separated_labels and any(re.search(r"[^\s,;|]#[^\s,;|]", cell) for cell in row_counts):
            return _DOCCANO_SEPARATOR
        separators = [separator for separator in _SEPARATORS if any(separator in cell for cell in row_counts)]
        return "".join(separators) or " "
    if all(_DECIMAL_COMMA_NUMBER.fullmatch(cell) or _INTERVAL.fullmatch(cell) for cell in row_counts):
        return None
    for separator in ["", *_SEPARATORS]:
        if _has_recurring_parts(row_counts, separator):
            return separator
    return None


def _has_lists(row_counts: Mapping[str, int], is_requested: bool) -> bool:
    """Return whether any cell is a list of several quoted labels, or most rows are bracketed lists."""
    bracketed_cells = [cell for cell in row_counts if _IN_BRACKETS.fullmatch(cell)]
    if all(map(_INTERVAL.fullmatch, bracketed_cells)) and not is_requested:
        return False
    quoted_lists = [cell for cell in bracketed_cells if _QUOTED_LIST.fullmatch(cell)]
    if any(len(split_labels(cell, "")) > 1 for cell in quoted_lists):
        return True
    list_cells = bracketed_cells
    if not is_requested:
        list_cells = quoted_lists + [cell for cell in bracketed_cells if _NUMBER_LIST.fullmatch(cell)]
    return 2 * sum(row_counts[cell] for cell in list_cells) > sum(row_counts.values())


def _has_recurring_parts(row_counts: Mapping[str, int], separator: str) -> bool:
    """Return whether splitting the cells gives sets of varying size, whose parts occur in other cells too."""
    label_sets = {cell: split_labels(cell, separator) for cell in row_counts}
    multilabel_sets = {cell: labels for cell, labels in label_sets.items() if len(labels) > 1}
    multilabel_row_count = sum(row_counts[cell] for cell in multilabel_sets)
    if multilabel_row_count < max(2, _MIN_MULTILABEL_FRACTION * sum(row_counts.values())):
        return False
    cell_counts = Counter(label for labels in label_sets.values() for label in labels)
    recurring_count = sum(all(cell_counts[label] > 1 for label in labels) for labels in multilabel_sets.values())
    # A town and its state recur too, but always as a pair.
    sizes_vary = len(set(map(len, label_sets.values()))) > 1
    return 2 * recurring_count >= len(multilabel_sets) and (sizes_vary or not separator)


class MultilabelEncoding(NamedTuple):
    """The labels of a multilabel column, and the set of them that each distinct cell lists."""

    labels: Array
    membership: CsrMatrix
    """A 0/1 matrix of distinct cells × labels."""
    separators: str
    """The result of `find_label_separators`."""
    has_indicators: bool = False
    """Whether each cell is a list with a 0 or a 1 for every label."""

    @classmethod
    def from_cells(cls, cells: list[str], row_counts: list[int], separators: str) -> MultilabelEncoding:
        """Return the encoding of the distinct `cells`, which occur in `row_counts` rows each."""
        if _are_indicator_lists(cells):
            indicators = np.array([_parse_indicators(cell) for cell in cells], np.int8)
            return cls(np.arange(indicators.shape[1]), sparse.csr_array(indicators), separators, has_indicators=True)

        label_sets = [split_labels(cell, separators) for cell in cells]
        label_counts = Counter[str]()
        for label_set, row_count in zip(label_sets, row_counts, strict=True):
            label_counts.update(dict.fromkeys(label_set, row_count))
        names = sorted(set(find_canonical_spellings(label_counts, normalise_word).values()))
        if all(_INTEGER_LABEL.fullmatch(name) for name in names):
            labels = np.array(sorted(map(int, names)))
        else:
            labels = np.array(names, object)
        membership, _ = build_indicator_matrix(label_sets, labels)
        return cls(labels, membership, separators)


def build_indicator_matrix(label_sets: list[list[str]], labels: Array) -> tuple[CsrMatrix, list[list[str]]]:
    """Return a 0/1 matrix of `label_sets` × `labels`, and each set's names that match none of `labels`."""
    exact_indices = {str(label): index for index, label in enumerate(labels.tolist())}
    normalised_indices = {normalise_word(name): index for name, index in exact_indices.items()}
    index_by_name = {
        name: exact_indices.get(name, normalised_indices.get(normalise_word(name), -1))
        for name in set().union(*label_sets)
    }
    index_sets = [sorted({index_by_name[name] for name in names} - {-1}) for names in label_sets]
    unknown_names = [[name for name in names if index_by_name[name] < 0] for names in label_sets]

    indptr = np.cumsum([0, *map(len, index_sets)])
    indices = np.array([index for index_set in index_sets for index in index_set], int)
    matrix = sparse.csr_array((np.ones(len(indices), np.int8), indices, indptr), (len(label_sets), len(labels)))
    return matrix, unknown_names
