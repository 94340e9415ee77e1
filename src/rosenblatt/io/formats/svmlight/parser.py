"""Parse one block of svmlight lines: `label [qid:n] index:value ... [# comment]`."""

import math
import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import MAX_ABSOLUTE_VALUE, CsrMatrix
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, to_int64
from rosenblatt.io.decimals import parse_decimal, parse_digits

MAX_FEATURE_INDEX = 2**31 - 2
_MAX_INDEX_DIGITS = 18
"""An index with more digits could overflow 64 bits."""
_MAX_QUOTED_TOKEN_LENGTH = 40

_SPACE = ord(" ")
_TAB = ord("\t")
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")
_HASH = ord("#")
_COLON = ord(":")
_LETTER_Q = ord("q")
_LETTER_I = ord("i")
_LETTER_D = ord("d")


class SvmlightLineError(Exception):
    """An invalid line. The arguments are its number within the block, from 1, and the cause."""


@dataclass(slots=True)
class SvmlightRows:
    """The rows of one block."""

    X: CsrMatrix
    """The features. The column indices are those in the file."""
    labels: Array
    """Each row's label, or NaN for a row that starts with a feature."""
    line_count: int
    has_index_zero: bool


def parse_svmlight_block(block: bytes, require_labels: bool, finite: bool) -> SvmlightRows:
    """Return the rows of `block`, which must end in a line feed.

    With `finite`, a value that is NaN or reaches `MAX_ABSOLUTE_VALUE` raises `SvmlightLineError`.
    """
    text = np.frombuffer(block, np.uint8)
    line_count, carriage_return_count, colon_count = _count_delimiters(text)
    max_row_count = line_count + carriage_return_count
    labels = np.empty(max_row_count)
    row_offsets = np.empty(max_row_count, np.int32)
    values = _allocate_mapped_array(colon_count, np.float64)
    indices = _allocate_mapped_array(colon_count, np.int32)
    indptr = np.zeros(max_row_count + 1, np.int32)
    deferred_tokens = np.empty((max_row_count + colon_count, 3), np.int32)

    row_count, deferred_count, is_sorted, error_offset = _parse_rows(
        text, labels, row_offsets, values, indices, indptr, deferred_tokens
    )
    for target, start, stop in deferred_tokens[:deferred_count].tolist():
        if target < 0:
            labels[~target] = _parse_deferred_label(block, start, stop, require_labels)
        else:
            values[target] = _parse_deferred_number(block, start, stop, "value", finite)
    if error_offset >= 0:
        raise _make_line_error(block, error_offset, _describe_invalid_entry(block, error_offset))

    labels = labels[:row_count]
    indptr = indptr[: row_count + 1]
    values = values[: indptr[-1]]
    indices = indices[: indptr[-1]]
    if require_labels and np.isnan(labels).any():
        raise _make_line_error(block, row_offsets[np.isnan(labels).argmax()], "the row has no label")

    def make_entry_error(entry_index: int, cause: str) -> SvmlightLineError:
        row = np.searchsorted(indptr, entry_index, "right") - 1
        return _make_line_error(block, row_offsets[row], cause)

    if finite and len(values) and max(values.max(), -values.min()) >= MAX_ABSOLUTE_VALUE:
        raise make_entry_error(int(np.abs(values).argmax()), f"a value is beyond the limit of {MAX_ABSOLUTE_VALUE:g}")
    X = sparse.csr_array((values, indices, indptr), shape=(row_count, int(indices.max(initial=0)) + 1))
    if not is_sorted:
        X.sort_indices()
        repeated_entries = np.flatnonzero(X.indices[1:] == X.indices[:-1]) + 1
        duplicates = np.setdiff1d(repeated_entries, indptr)  # The first entry of a row duplicates nothing.
        if len(duplicates):
            raise make_entry_error(duplicates[0], f"the index {X.indices[duplicates[0]]} appears twice")
    return SvmlightRows(X, labels, line_count, has_index_zero=indices.min(initial=1) == 0)


def _parse_deferred_label(block: bytes, start: int, stop: int, require_labels: bool) -> float:
    token = block[start:stop]
    if not require_labels and b"," not in token and b":" not in token:
        return np.nan  # Files to predict often have a placeholder such as "?".
    return _parse_deferred_number(block, start, stop, "label", finite=True)


def _parse_deferred_number(block: bytes, start: int, stop: int, field_name: str, finite: bool) -> float:
    """Return `block[start:stop]` as Python's `float` parses it. `field_name` is "label" or "value"."""
    token = block[start:stop].decode(errors="replace")
    try:
        number = float(token)
    except ValueError:
        cause = "is not a number"
        if field_name == "label" and "," in token:
            cause = "is a list, but a row can have only one label"
        raise _make_line_error(block, start, f"the {field_name} {token[:_MAX_QUOTED_TOKEN_LENGTH]!r} {cause}") from None
    if finite and not math.isfinite(number):
        raise _make_line_error(block, start, f"{token[:_MAX_QUOTED_TOKEN_LENGTH]!r} is not a finite number")
    return number


def _make_line_error(block: bytes, offset: int, cause: str) -> SvmlightLineError:
    line_number = len(block[: offset + 1].splitlines())
    return SvmlightLineError(line_number, cause)


def _describe_invalid_entry(block: bytes, offset: int) -> str:
    token = block[offset : offset + _MAX_QUOTED_TOKEN_LENGTH].split()[0].decode(errors="replace")
    index, colon, _ = token.partition(":")
    if colon and index.isascii() and index.isdigit():
        return f"the index {index} is above the limit of {MAX_FEATURE_INDEX:,}"
    return f"expected index:value with an index of 0 or more, but found {token!r}"


def _allocate_mapped_array(length: int, dtype: type[np.generic]) -> Array:
    """Return an array whose memory returns to the system when it is freed. The allocator would retain it."""
    pages = mmap.mmap(-1, max(1, length * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Huge pages are faster to fill, where the system has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, length)


@jit_cached
def _count_delimiters(text: Array) -> tuple[int, int, int]:
    """Return the numbers of line feeds, carriage returns and colons."""
    line_feed_count = 0
    carriage_return_count = 0
    colon_count = 0
    for offset in range(len(text)):
        line_feed_count += text[offset] == _LINE_FEED
        carriage_return_count += text[offset] == _CARRIAGE_RETURN
        colon_count += text[offset] == _COLON
    return line_feed_count, carriage_return_count, colon_count


@jit_inline
def _is_line_end(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _CARRIAGE_RETURN)


@jit_inline
def _find_token_end(text: Array, offset: int) -> int:
    while True:
        byte = text[np.uintp(offset)]
        if (byte == _SPACE) | _is_line_end(byte) | (byte == _TAB) | (byte == _HASH):
            return offset
        offset += 1


@jit_cached
def _parse_rows(  # noqa: C901, PLR0912, PLR0915
    text: Array, labels: Array, row_offsets: Array, values: Array, indices: Array, indptr: Array, deferred_tokens: Array
) -> tuple[int, int, bool, int]:
    """Fill `labels`, each row's offset in `text`, and the CSR arrays `values`, `indices` and `indptr`.

    A number that Python must parse gets a row of `deferred_tokens`: its index in `values`, or the complement of its
    index in `labels`, and then its start and stop offsets in `text`.

    Return the row count, the deferred token count, whether the indices increase within every row, and the offset of
    an invalid entry or -1.
    """
    offset = 0
    row_count = 0
    entry_count = 0
    deferred_count = 0
    is_sorted = True
    is_in_row = False
    previous_index = -1
    while offset < len(text):
        byte = text[np.uintp(offset)]
        if (byte == _SPACE) | (byte == _TAB):
            offset += 1
        elif _is_line_end(byte):
            offset += 1
            row_count += is_in_row
            indptr[row_count] = entry_count
            is_in_row = False
            previous_index = -1
        elif byte == _HASH:
            while not _is_line_end(text[offset]):
                offset += 1
        elif (
            byte == _LETTER_Q
            and text[offset + 1] == _LETTER_I
            and text[offset + 2] == _LETTER_D
            and text[offset + 3] == _COLON
        ):
            offset = _find_token_end(text, offset)
        else:
            index, index_stop = parse_digits(text, offset, np.uint64(0))
            is_entry = text[np.uintp(index_stop)] == _COLON
            if not is_in_row:
                labels[row_count] = np.nan
                row_offsets[row_count] = offset
            if is_entry:
                if not 0 < index_stop - offset <= _MAX_INDEX_DIGITS or index > MAX_FEATURE_INDEX:
                    return row_count, deferred_count, is_sorted, offset
                offset = index_stop + 1
            elif is_in_row:
                return row_count, deferred_count, is_sorted, offset
            value, number_stop = parse_decimal(text, offset)
            token_stop = _find_token_end(text, number_stop)
            if value != value or token_stop != number_stop:
                deferred_tokens[deferred_count, 0] = entry_count if is_entry else ~row_count
                deferred_tokens[deferred_count, 1] = offset
                deferred_tokens[deferred_count, 2] = token_stop
                deferred_count += 1
            if is_entry:
                values[np.uintp(entry_count)] = value
                indices[np.uintp(entry_count)] = index
                is_sorted &= to_int64(index) > previous_index
                entry_count += 1
                previous_index = to_int64(index)
            else:
                labels[row_count] = value
            offset = token_stop + (text[np.uintp(token_stop)] == _SPACE)
            is_in_row = True
    return row_count, deferred_count, is_sorted, -1
