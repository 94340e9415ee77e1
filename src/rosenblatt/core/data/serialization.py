"""Convert matrices and records to and from the named arrays of a model file, and validate their shapes."""

import math
import re

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rosenblatt.core.data.matrix import Matrix, as_matrix, check_value_range, is_sparse
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.stored_keys import StoredKeyMap

type NamedArrays = dict[str, Array]

_MIN_PACKED_SIZE = 1000
"""An array with fewer elements is stored unchanged."""
_FLOAT16_LIMIT = 6e4
"""Slightly below the largest finite float16, which is 65,504."""
_FLOAT16_PRECHECK_SIZE = 100
_FLOAT16_NAME_PATTERN = re.compile(r"(?P<name>.*)\.as_(?P<dtype>float32|float64)")
_BITS_PER_BYTE = 8


def get_checked_array(arrays: NamedArrays, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
    """Return `arrays[name]`, which must have this `dtype` and `shape`. None in `shape` matches any length."""
    array = arrays[name]
    if not _has_shape(array, shape) or array.dtype != dtype:
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}, not {np.dtype(dtype)} of {shape}")
    return array


def _has_shape(array: Array, shape: tuple[int | None, ...]) -> bool:
    if array.ndim != len(shape):
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))


def get_finite_array(arrays: NamedArrays, name: str, *shape: int | None) -> Array:
    """Return `arrays[name]`, which must be a finite float64 array of this `shape`."""
    array = get_checked_array(arrays, name, float, *shape)
    if not np.isfinite(array).all():
        raise InputError(f"a value of {name} is not finite")
    return array


def add_key_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Return the arrays under the keys "prefix.name"."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def extract_by_prefix(prefix: str, arrays: NamedArrays) -> NamedArrays:
    """Return the arrays whose keys start with `prefix`, without it. This is the inverse of `add_key_prefix`."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def downcast_integers(values: Array) -> Array:
    """Return non-negative integers in the smallest dtype that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))


def round_to_float16(values: Array) -> Array:
    """Return `values` rounded to float16 precision in their own dtype, or unchanged if any is too large for float16."""
    if abs(values).max(initial=0) < _FLOAT16_LIMIT:
        return values.astype(np.float16).astype(values.dtype)
    return values


def pack_float16(arrays: NamedArrays) -> NamedArrays:
    """Return the arrays, with each large one that float16 represents exactly converted, under "name.as_<dtype>"."""
    packed = {}
    for name, array in arrays.items():
        if _should_pack_float16(array):
            packed[f"{name}.as_{array.dtype}"] = array.astype(np.float16)
        else:
            packed[name] = array
    return packed


def _should_pack_float16(array: Array) -> bool:
    is_float32_or_float64 = array.dtype.char in "fd"
    if not is_float32_or_float64 or array.size < _MIN_PACKED_SIZE:
        return False
    # The first elements reject most arrays without a full scan.
    return _is_exact_in_float16(array.flat[:_FLOAT16_PRECHECK_SIZE]) and _is_exact_in_float16(array)


def _is_exact_in_float16(values: Array) -> bool:
    return bool(abs(values).max() < _FLOAT16_LIMIT) and np.array_equal(round_to_float16(values), values)


def unpack_float16(arrays: NamedArrays) -> NamedArrays:
    """Return the arrays with their original names and dtypes. This is the inverse of `pack_float16`."""
    unpacked = {}
    for name, array in arrays.items():
        if match := _FLOAT16_NAME_PATTERN.fullmatch(name):
            unpacked[match["name"]] = array.astype(match["dtype"])
        else:
            unpacked[name] = array
    return unpacked


def pack_sparse_arrays(arrays: NamedArrays) -> NamedArrays:
    """Return the arrays, with each large float64 one that is at least half zeros replaced by three arrays.

    Those are "name.shape", the bit mask of the nonzero elements "name.filled", and their values "name.cells".
    """
    packed = {}
    for name, array in arrays.items():
        if array.dtype != float or array.size < _MIN_PACKED_SIZE or 2 * np.count_nonzero(array) > array.size:
            packed[name] = array
            continue
        is_nonzero = array != 0
        components = {"shape": np.array(array.shape), "filled": np.packbits(is_nonzero), "cells": array[is_nonzero]}
        packed |= add_key_prefix(name, components)
    return packed


def unpack_sparse_arrays(arrays: NamedArrays) -> NamedArrays:
    """Return the arrays with their zeros restored. This is the inverse of `pack_sparse_arrays`."""
    unpacked = dict(arrays)
    packed_names = [key.removesuffix(".filled") for key in arrays if key.endswith(".filled")]
    for name in packed_names:
        bit_mask = unpacked.pop(f"{name}.filled")
        nonzero_values = unpacked.pop(f"{name}.cells")
        shape = unpacked.pop(f"{name}.shape")
        size = math.prod(shape.tolist())
        if len(bit_mask) != (size + _BITS_PER_BYTE - 1) // _BITS_PER_BYTE:
            raise InputError(
                f"the bit mask of {name} has {len(bit_mask)} bytes, which does not match its shape {shape.tolist()}"
            )
        array = np.zeros(shape)
        is_nonzero = np.unpackbits(bit_mask, count=size).view(bool).reshape(shape)
        array[is_nonzero] = nonzero_values
        unpacked[name] = array
    return unpacked


def pack_records(name: str, records: Array, keys: StoredKeyMap) -> NamedArrays:
    """Return one array for each field of the structured array `records`, under "name.<stored key>"."""
    fields = {field: records[field] for field in records.dtype.names or ()}
    return add_key_prefix(name, keys.to_stored(fields))


def unpack_records(arrays: NamedArrays, name: str, dtype: np.dtype, keys: StoredKeyMap) -> Array:
    """Return the structured array of `dtype` that `pack_records` stored under `name`."""
    assert dtype.names is not None
    array_names = {field: f"{name}.{keys.keys_by_attribute[field]}" for field in dtype.names}
    record_count = len(arrays[array_names[dtype.names[0]]])
    records = np.empty(record_count, dtype)
    for field, array_name in array_names.items():
        records[field] = get_checked_array(arrays, array_name, dtype[field], record_count)
    return records


def pack_matrix(name: str, X: Matrix) -> NamedArrays:
    """Return a dense matrix under `name`, or a CSR matrix's three arrays under that prefix."""
    if is_sparse(X):
        return add_key_prefix(name, {"values": X.data, "columns": X.indices, "starts": X.indptr})
    return {name: X}


def unpack_matrix(arrays: NamedArrays, name: str, column_count: int) -> Matrix:
    """Return the validated matrix that `pack_matrix` stored under `name`."""
    if name in arrays:
        X = as_matrix(get_checked_array(arrays, name, arrays[name].dtype, None, column_count))
    else:
        data = arrays[f"{name}.values"]
        indices = arrays[f"{name}.columns"]
        indptr = arrays[f"{name}.starts"]
        X = as_matrix(sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, column_count)))
    check_value_range(X)
    return X
