"""Validate, convert and combine feature matrices.

Compiled loops check no bounds, so every matrix from a user goes through `as_matrix`, which copies only if it must.
"""

from typing import Any, NamedTuple, NoReturn, TypeGuard, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.row_operations import CompiledRows
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached, select_index_dtype
from rosenblatt.core.runtime.threads import (
    MIN_OPERATIONS_PER_THREAD,
    map_parallel,
    map_row_ranges,
    resolve_thread_count,
)
from rosenblatt.errors import InputError

type CsrMatrix = sparse.csr_array
"""A CSR matrix whose rows have sorted, distinct column indices."""
type Matrix = Array | CsrMatrix
"""What `as_matrix` returns: a C-contiguous array, or a CSR matrix."""

MAX_ABSOLUTE_VALUE = 1e150
"""With larger values, a row's squared norm can overflow."""

_MAX_CONVERTED_INTEGER_SIZE = 4_000_000
"""Up to this many elements, a float64 copy costs less than compiling the loops for another integer dtype."""

# Copying a few rows at a time keeps a transposition inside the processor's cache.
_COPY_BATCH_ELEMENT_COUNT = 65536
_MIN_COPY_BATCH_ROWS = 64
_OPERATIONS_PER_COPIED_ELEMENT = 4

# The status of a CSR matrix's indices, in order of severity.
_CSR_CANONICAL = 0
_CSR_UNSORTED = 1
_CSR_INVALID = 2


class CsrParts(NamedTuple):
    """The arrays of a CSR matrix, without SciPy's constructor, whose validation takes longer than scoring."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]
    size: int
    """The number of stored entries."""

    def to_csr(self) -> CsrMatrix:
        return sparse.csr_array((self.data, self.indices, self.indptr), self.shape)


def as_matrix(X: Any, n_jobs: int | None = None) -> Matrix:
    """Return a two-dimensional numeric array or SciPy sparse matrix in a layout that compiled loops can read.

    The structure is validated here. The values are validated when they are used, or by `check_value_range`.
    """
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    if isinstance(X, np.ndarray):
        return _as_dense_matrix(X, n_jobs)
    X = to_csr(X)
    status = _get_csr_status(X, n_jobs)
    if status == _CSR_INVALID:
        raise InputError("X is not a valid CSR matrix: its indptr or its column indices are out of range.")
    if status == _CSR_UNSORTED or X.dtype not in (np.float64, np.float32):
        X = sparse.csr_array((X.data.astype(np.float64), X.indices.copy(), X.indptr.copy()), shape=X.shape)
        X.sum_duplicates()
    return X


def to_csr(X: Any) -> sparse.csr_array:
    """Return a SciPy sparse matrix in CSR format. Other formats are validated first, as conversion checks nothing."""
    if X.format in ("csc", "bsr"):
        X.check_format()
    elif X.format == "coo":  # COO and DIA matrices are validated only by their constructors.
        X = sparse.coo_array((X.data, X.coords), shape=X.shape)
    elif X.format == "dia":
        X = sparse.dia_array((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil" and (len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data))):
        raise InputError("X is not a valid LIL matrix: its rows and its data differ in length.")
    return X.tocsr()


def _as_dense_matrix(X: Array, n_jobs: int | None) -> Array:
    """Return `X` as an aligned, C-contiguous array. Floats and large integer arrays keep their dtype."""
    keeps_dtype = X.dtype in (np.float64, np.float32)
    if not keeps_dtype and X.size > _MAX_CONVERTED_INTEGER_SIZE and X.dtype.kind in "iub" and X.dtype.isnative:
        keeps_dtype = True
        if X.dtype.kind == "b":
            X = X.view(np.uint8)
    if keeps_dtype and X.flags.c_contiguous and X.flags.aligned:
        return X
    X_copy = np.empty(X.shape, X.dtype if keeps_dtype else np.float64)

    def copy_rows(start: int, stop: int) -> None:
        batch_size = max(_MIN_COPY_BATCH_ROWS, _COPY_BATCH_ELEMENT_COUNT // X.shape[1])
        for batch_start in range(start, stop, batch_size):
            batch = slice(batch_start, min(batch_start + batch_size, stop))
            X_copy[batch] = X[batch]

    map_row_ranges(copy_rows, len(X), _OPERATIONS_PER_COPIED_ELEMENT * X.size, n_jobs)
    return X_copy


def _get_csr_status(X: CsrMatrix, n_jobs: int | None) -> int:
    """Return the most severe `_CSR_*` status of any row."""
    data, indices, indptr = to_compiled_rows(X)
    if len(indptr) != X.shape[0] + 1 or indptr[0] != 0 or indices.dtype.kind != "i":
        return _CSR_INVALID
    if indptr[-1] > min(len(data), len(indices)) or (indptr[1:] < indptr[:-1]).any():
        return _CSR_INVALID

    def check_rows(start: int, stop: int) -> int:
        return _check_column_indices(indices, indptr[start : stop + 1], X.shape[1])

    return max(map_row_ranges(check_rows, X.shape[0], len(indices) // 2, n_jobs))


@jit_cached
def _check_column_indices(indices: Array, indptr: Array, column_count: int) -> int:
    """Return the `_CSR_*` status of the rows in `indptr`. A duplicate column index counts as unsorted."""
    start = np.intp(indptr[0])
    stop = np.intp(indptr[-1])
    if start == stop:
        return _CSR_CANONICAL
    # One loop over all the entries vectorises. It also counts inversions between rows, which are subtracted below.
    min_column = max_column = indices[start]
    inversion_count = 0
    for entry in range(start + 1, stop):
        column = indices[np.uintp(entry)]
        min_column = min(min_column, column)
        max_column = max(max_column, column)
        inversion_count += column <= indices[np.uintp(entry - 1)]
    if min_column < 0 or max_column >= column_count:
        return _CSR_INVALID
    for row in range(1, len(indptr)):
        if indptr[row - 1] < indptr[row] < stop:
            inversion_count -= indices[indptr[row]] <= indices[indptr[row] - 1]
    return _CSR_UNSORTED if inversion_count else _CSR_CANONICAL


def to_compiled_rows(X: Matrix) -> CompiledRows:
    """Return `X` in the representation that the functions of `row_operations` take."""
    if isinstance(X, np.ndarray):
        return as_read_only(X)
    if isinstance(X, BasisRows):
        return X.make_compiled_rows()
    return tuple(as_read_only(np.ascontiguousarray(array)) for array in (X.data, X.indices, X.indptr))


def is_sparse(X: Matrix) -> TypeGuard[CsrMatrix]:
    """Return whether `X` has CSR arrays. Unlike SciPy's `issparse`, this is also true of `CsrParts`."""
    return not isinstance(X, (np.ndarray, BasisRows))


def select_compute_dtype(X: Matrix) -> type[np.floating]:
    """Return float32 for dense float32 rows, whose products are then twice as fast, and otherwise float64."""
    if X.dtype == np.float32 and not is_sparse(X):
        return np.float32
    return np.float64


def to_dense_array(X: Matrix) -> Array:
    if sparse.issparse(X):
        return cast(CsrMatrix, X).toarray()
    return X


def compute_squared_norms(X: Matrix, dtype: Any = float) -> Array:
    """Return ‖x‖² for each row. `dtype` applies only to dense rows: sparse rows use float64."""
    if not is_sparse(X):
        return np.einsum("ij,ij->i", X, X, dtype=dtype)
    squared_norms = np.zeros(X.shape[0])
    row_starts = X.indptr[:-1]
    is_nonempty = row_starts < X.indptr[1:]
    squared_values = np.square(X.data[: X.indptr[-1]], dtype=float)
    squared_norms[is_nonempty] = np.add.reduceat(squared_values, row_starts[is_nonempty])
    return squared_norms


def subtract_centre(X: Matrix, centre: Array) -> Matrix:
    """Return X - centre. A sparse matrix stays sparse, except in the columns where `centre` is not zero."""
    if not is_sparse(X):
        return X - centre
    ones_column = sparse.csr_array(np.ones((X.shape[0], 1)))
    return sparse.csr_array(X - ones_column @ sparse.csr_array(centre[None]))


def scatter_values(values: Array, indices: Array, length: int, fill_value: float = 0) -> Array:
    """Return an array of `length` elements, with `values` at `indices` and `fill_value` elsewhere."""
    result = np.full(length, fill_value, values.dtype)
    result[indices] = values
    return result


def drop_empty_columns(X: Matrix, required_columns: Array | None = None) -> tuple[Matrix, Array]:
    """Return a sparse `X` without its empty columns, and the indices of the remaining columns.

    Most columns of hashed text are empty. `required_columns` remain even if they are empty. A dense or entirely empty
    matrix is returned unchanged.
    """
    column_count = X.shape[1]
    if not is_sparse(X) or not X.nnz:
        return X, np.arange(column_count)
    columns = np.flatnonzero(np.bincount(X.indices))
    if required_columns is not None:
        columns = np.union1d(columns, required_columns)
    if len(columns) == column_count:
        return X, columns
    new_column_indices = scatter_values(np.arange(len(columns), dtype=X.indices.dtype), columns, column_count)
    X_compact = sparse.csr_array((X.data, new_column_indices[X.indices], X.indptr), (X.shape[0], len(columns)))
    return X_compact, columns


def hstack_sparse(blocks: list[Any]) -> CsrParts:
    """Return the horizontal concatenation of `blocks`, each a SciPy sparse matrix or `CsrParts`."""
    matrices = [block.to_csr() if isinstance(block, CsrParts) else block for block in blocks]
    X = sparse.hstack(matrices, "csr")
    return CsrParts(X.data, X.indices, X.indptr, X.shape, X.size)


def vstack_matrices(blocks: list[Any]) -> Matrix:
    """Return the vertical concatenation of `blocks`. This empties the list, so that memory holds the rows only once."""
    if len(blocks) == 1:
        return blocks.pop()
    row_count = sum(block.shape[0] for block in blocks)
    column_count = max(block.shape[1] for block in blocks)
    if not any(map(is_sparse, blocks)):
        return _concatenate_and_release(blocks)
    blocks[:] = map(sparse.csr_array, blocks)
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]))
    index_dtype = select_index_dtype(max(indptr[-1], column_count))
    data_blocks = [block.data for block in blocks]
    index_blocks = [block.indices for block in blocks]
    blocks.clear()
    data = _concatenate_and_release(data_blocks)
    indices = _concatenate_and_release(index_blocks, index_dtype)
    return sparse.csr_array((data, indices, indptr.astype(index_dtype)), shape=(row_count, column_count))


def _concatenate_and_release(arrays: list[Any], dtype: DTypeLike | None = None) -> Array:
    """Return the concatenation of `arrays`, and drop the list's reference to each one as soon as it is copied."""
    stops = np.cumsum([len(array) for array in arrays])
    if dtype is None:
        dtype = np.result_type(*{array.dtype for array in arrays})
    result = np.empty((stops[-1], *arrays[0].shape[1:]), dtype)

    def move_array(index: int) -> None:
        start = stops[index] - len(arrays[index])
        result[start : stops[index]] = arrays[index]
        arrays[index] = None

    thread_count = 1
    if result.size > MIN_OPERATIONS_PER_THREAD:
        thread_count = resolve_thread_count(None)
    map_parallel(move_array, range(len(arrays)), thread_count)
    arrays.clear()
    return result


def check_value_range(X: Matrix) -> float:
    """Return the largest absolute value in `X`. Raise `InputError` for a value that would abort an epoch midway."""
    values = X.data[: X.indptr[-1]] if is_sparse(X) else X
    max_absolute_value = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if max_absolute_value < MAX_ABSOLUTE_VALUE:  # False for NaN.
        return max_absolute_value
    is_valid = np.abs(values, dtype=np.float64) < MAX_ABSOLUTE_VALUE
    first_invalid_entry = int(np.argmin(is_valid))
    if is_sparse(X):
        row = int(np.searchsorted(X.indptr, first_invalid_entry, "right")) - 1
    else:
        row = first_invalid_entry // X.shape[1]
    raise_invalid_row(X, row)


def raise_invalid_row(X: Matrix, row: int) -> NoReturn:
    """Raise an `InputError` that explains why the score of `row` is not finite."""
    if isinstance(X, BasisRows):
        X = X.raw_rows
    values = to_dense_array(X[row : row + 1])[0].astype(np.float64)
    column = int(np.argmax(np.abs(values)))
    value = values[column]
    location = f"in row {row}, column {column} (counting from 0)"
    if np.isnan(value):
        raise InputError(f"Input X contains NaN {location}. Impute or drop missing values.")
    if np.isinf(value):
        raise InputError(f"Input X contains infinity {location}.")
    if abs(value) >= MAX_ABSOLUTE_VALUE:
        raise InputError(f"Input X contains {value:g} {location}, so large that scores overflow. Scale the data.")
    raise InputError(
        f"The score of row {row} overflows, because the weights are too large. "
        "Scale the data, or lower eta0 or the sample weights."
    )
