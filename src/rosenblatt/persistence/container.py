"""The container format of model files: safetensors, with one JSON header that has a version and a checksum."""

import hashlib
import json
import os
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rosenblatt.core.data.serialization import NamedArrays
from rosenblatt.errors import InputError
from rosenblatt.io.output import StrPath, write_atomically
from rosenblatt.io.output_kinds import MODEL_OUTPUT, OutputKind

type Header = dict[str, Any]
"""The JSON part of a file, by stored key."""

FORMAT_VERSION = 4
# The key of the header in the safetensors metadata.
_METADATA_KEY = "rosenblatt"
# safetensors limits its header to 100 MB, which a vocabulary can exceed. So a header entry whose JSON has more
# characters than this is stored as an array of bytes, whose name starts with `_JSON_ARRAY_PREFIX`.
_MAX_HEADER_ENTRY_LENGTH = 2**14
_JSON_ARRAY_PREFIX = "json."


def write_container(path: StrPath, header: Header, arrays: NamedArrays, kind: OutputKind = MODEL_OUTPUT) -> None:
    """Write `header` and `arrays` to `path` atomically, with the format version and a checksum."""
    # safetensors silently saves wrong values for arrays that are not C-contiguous.
    stored_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    stored_header = {}
    for key, value in (header | {"version": FORMAT_VERSION}).items():
        json_text = json.dumps(value, default=_convert_numpy_value)
        if len(json_text) > _MAX_HEADER_ENTRY_LENGTH:
            stored_arrays[_JSON_ARRAY_PREFIX + key] = np.frombuffer(json_text.encode(), np.uint8)
        else:
            stored_header[key] = json.loads(json_text)
    stored_header["sha256"] = _compute_checksum(stored_header, stored_arrays)
    metadata = {_METADATA_KEY: json.dumps(stored_header, sort_keys=True)}
    with write_atomically(path, kind) as file:
        file.write(save(stored_arrays, metadata))


def read_container(path: StrPath, only_header: bool = False) -> tuple[Header, NamedArrays]:
    """Return the header and the arrays of the file at `path`, after verifying its version and checksum.

    With `only_header`, no array is read, and only the version is verified.
    """
    header, arrays = _read_safetensors(path, only_header)
    if header["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has model format version {header['version']}, which is newer than this rosenblatt's "
            f"version {FORMAT_VERSION}. Upgrade rosenblatt to open it."
        )
    if only_header:
        return header, arrays

    stored_checksum = header.pop("sha256", None)
    if stored_checksum != _compute_checksum(header, arrays):
        raise InputError(f"{path} is damaged or was altered: its checksum does not match.")

    json_array_names = [name for name in arrays if name.startswith(_JSON_ARRAY_PREFIX)]
    for name in json_array_names:
        try:
            header[name.removeprefix(_JSON_ARRAY_PREFIX)] = json.loads(arrays.pop(name).tobytes())
        except ValueError:
            raise InputError(f"{path} is not a valid model: its array {name} is not JSON.") from None
    return header, arrays


def _read_safetensors(path: StrPath, only_header: bool) -> tuple[Header, NamedArrays]:
    """Return the header and the arrays as they are stored. The arrays of a newer format version are not read."""
    open(path, "rb").close()  # Unlike safetensors, Python raises errors that name the file.
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            if header["version"] > FORMAT_VERSION or only_header:
                return header, {}
            array_names = file.keys()
            return header, {name: file.get_tensor(name) for name in array_names}
    except SafetensorError, KeyError, TypeError, ValueError, AttributeError, OSError:
        raise InputError(f"{path} is not a rosenblatt model file, or is truncated or damaged.") from None


def _compute_checksum(header: Header, arrays: NamedArrays) -> str:
    """Return the hexadecimal SHA-256 of the header and of each array's name, dtype, shape and values."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _convert_numpy_value(value: object) -> object:
    """Return a NumPy scalar or array as Python values that JSON can encode. Raise InputError for any other value."""
    if isinstance(value, (np.generic, np.ndarray)) and value.dtype.kind in "biufUO" and value.dtype != np.longdouble:
        return value.tolist()
    raise InputError(f"A model file holds only numbers and text, so it cannot hold {value!r}.")
