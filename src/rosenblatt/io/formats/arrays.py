"""Read NumPy's .npy and .npz, and the IDX files of MNIST. All axes but the first are flattened into columns."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.table import CELL_BATCH_SIZE, MIN_BLOCK_ROWS, Table, make_table_from_frames

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_MAGIC_BYTES = 4
_NPZ_FEATURE_KEYS = ("x", "data", "features", "images", "arr_0")
_NPZ_LABEL_KEYS = ("y", "labels", "label", "target", "arr_1")
_SUPPORTED_DTYPE_KINDS = "biufU"
"""Booleans, signed and unsigned integers, floats and Unicode strings."""
_CELLS_PER_FRAME = 8 * CELL_BATCH_SIZE


def read_array(source: InputFile) -> Table:
    """Return the array as a table. The labels of an .npz file become a last column, "label"."""
    try:
        X, y = _load_arrays(source.content)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, SyntaxError) as error:
        raise InputError(f"{source.name} is not a readable array: {_describe_load_error(error)}") from None
    if not X.ndim or not X.size or X.dtype.kind not in _SUPPORTED_DTYPE_KINDS:
        raise InputError(f"{source.name} holds {X.dtype} of shape {X.shape}, not rows of numbers.")
    return make_table_from_frames(
        source.name,
        _iter_frames(X.reshape(len(X), -1), y),
        f"an array of shape {X.shape}",
        has_header=False,
        is_array=True,
        column_type_hints={} if y is None else {"label": "label"},
    )


def _describe_load_error(error: Exception) -> str:
    message = str(error)
    if "pickle" in message.lower() or "objects" in message.lower():
        return "it holds Python objects, which are not safe to load"
    return message


def _iter_frames(X: Array, y: Array | None) -> Iterator[pl.DataFrame]:
    row_count, column_count = X.shape
    column_names = [f"column {index + 1}" for index in range(column_count)]
    batch_size = max(MIN_BLOCK_ROWS, _CELLS_PER_FRAME // column_count)
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        frame = pl.DataFrame(_convert_to_native_dtype(X[rows]), column_names, orient="row")
        if y is not None:
            frame = frame.with_columns(label=_convert_to_native_dtype(y[rows]))
        yield frame


def _convert_to_native_dtype(array: Array) -> Array:
    """Return `array` in the native byte order, with float16 widened to float32."""
    if array.dtype == np.float16:
        return np.asarray(array, np.float32)
    return np.asarray(array, array.dtype.newbyteorder("="))


def _load_arrays(content: str | bytes) -> tuple[Array, Array | None]:
    """Return the features and any labels from a file's bytes, or from its path by memory mapping."""
    file_bytes = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else np.memmap(content, mode="r")
    if file_bytes[0] == 0:
        return _load_idx(file_bytes), None
    loaded = np.load(io.BytesIO(content)) if isinstance(content, bytes) else np.load(content, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return loaded, None
    with loaded:
        return _select_npz_arrays(loaded)


def _load_idx(file_bytes: Array) -> Array:
    """Return the array in an IDX file: two zero bytes, a type code, the number of axes, their lengths, the values."""
    shape = np.frombuffer(file_bytes.data, ">u4", count=file_bytes[3], offset=_IDX_MAGIC_BYTES)
    dtype = _IDX_DTYPES[file_bytes[2]]
    return np.frombuffer(file_bytes.data, dtype, offset=_IDX_MAGIC_BYTES + shape.nbytes).reshape(shape)


def _select_npz_arrays(archive: Mapping[str, Array]) -> tuple[Array, Array | None]:
    """Return the features and any labels of an .npz file, which are identified by their keys."""
    if "indptr" in archive:
        raise ValueError("it is a sparse matrix. Save that as svmlight.")
    keys = list(archive)
    if len(keys) == 1:
        return archive[keys[0]], None
    feature_keys = [key for key in keys if key.lower() in _NPZ_FEATURE_KEYS]
    label_keys = [key for key in keys if key.lower() in _NPZ_LABEL_KEYS]
    if len(feature_keys) != 1 or len(label_keys) > 1:
        raise ValueError(f"it holds {format_list(keys)}. Name the rows X, and their labels y.")

    X = archive[feature_keys[0]]
    if not label_keys:
        return X, None
    y = archive[label_keys[0]].squeeze()
    if y.shape != X.shape[:1] or y.dtype.kind not in _SUPPORTED_DTYPE_KINDS:
        raise ValueError(f"its rows have shape {X.shape}, but its labels are {y.dtype} of shape {y.shape}.")
    return X, y
