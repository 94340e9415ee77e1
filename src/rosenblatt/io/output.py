"""Write a file atomically, and never overwrite a file that this package did not write."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from rosenblatt.errors import InputError
from rosenblatt.io.edit_stamp import is_unedited, stamp_file
from rosenblatt.io.output_kinds import OutputKind

type StrPath = str | os.PathLike[str]

_SIGNATURE_SEARCH_BYTES = 2**16
"""A file's signature is within this many bytes of its start or, in a PDF, of its end."""


@contextmanager
def write_atomically(path: StrPath, kind: OutputKind) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and synced. A stream is written directly."""
    check_replaceable(path, kind)
    if _is_stream(path):
        with _open_stream(path) as stream:
            yield stream
        return

    target_path = os.path.realpath(path)
    temporary_path = os.path.join(os.path.dirname(target_path), f".rosenblatt-{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if kind.is_editable:
            with suppress(PermissionError):  # Some network file systems do not let a client set times.
                stamp_file(temporary_path)
        os.replace(temporary_path, target_path)
    except OSError as error:
        if error.errno and error.filename in (None, temporary_path):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            os.remove(temporary_path)


def _is_stream(path: StrPath) -> bool:
    """Return whether `path` is a device, a pipe or an open file descriptor, none of which can be replaced."""
    if not os.path.exists(path):
        return False
    return not os.path.isfile(path) or _find_file_descriptor(path) is not None


def _open_stream(path: StrPath) -> BinaryIO:
    descriptor = _find_file_descriptor(path)
    if descriptor is None:
        return open(path, "wb")
    # Reopening /dev/stdout would truncate a log that the shell has opened for appending.
    return open(os.dup(descriptor), "wb")


def _find_file_descriptor(path: StrPath) -> int | None:
    """Return the descriptor of this process to which a path such as /dev/stdout refers, or None."""
    directory, name = os.path.split(os.path.abspath(path))
    if name.isdecimal() and os.path.realpath(directory) == os.path.realpath("/dev/fd"):
        return int(name)
    if os.path.islink(path) and os.path.exists(path):
        return _find_file_descriptor(os.path.join(directory, os.readlink(path)))
    return None


def check_replaceable(path: StrPath, kind: OutputKind) -> None:
    """Raise if the suffix of `path` does not suit `kind`, or if `path` is a file of another kind or has been edited.

    For example, in `-o part*.csv` with the output name omitted, the shell makes a data file the output.
    """
    suffix = os.path.splitext(path)[1].lower()
    if not re.fullmatch(kind.suffix_pattern, suffix):
        subject = kind.description[0].upper() + kind.description[1:]
        raise InputError(f"{subject} is written {kind.format_hint}, not as {path}.")
    if _is_stream(path) or not os.path.exists(path):
        return
    head_and_tail = _read_head_and_tail(path)
    if not head_and_tail:
        return
    if not kind.matches_signature(head_and_tail):
        raise InputError(
            f"{path} exists and is not {kind.description} of rosenblatt's, so it is not replaced. "
            "Name another file, or remove it."
        )
    if kind.is_editable and not is_unedited(path):
        raise InputError(
            f"{path} exists and was edited, copied or written by another program, so it is not replaced. "
            "Name another file, or remove it."
        )


def _read_head_and_tail(path: StrPath) -> bytes:
    """Return the first and last `_SIGNATURE_SEARCH_BYTES` of a file, concatenated without overlap."""
    with open(path, "rb") as file:
        head = file.read(_SIGNATURE_SEARCH_BYTES)
        file_size = os.fstat(file.fileno()).st_size
        file.seek(max(len(head), file_size - _SIGNATURE_SEARCH_BYTES))
        return head + file.read()


def check_output_paths(outputs: Iterable[tuple[StrPath | None, OutputKind]], inputs: Sequence[StrPath | None]) -> None:
    """Raise, before any long computation, if an output cannot be written or would destroy another file."""
    # Standard input may be a file that the shell has opened.
    used_paths = ["/dev/stdin" if path == "-" else path for path in inputs if path]
    for output_path, kind in outputs:
        if not output_path:
            continue
        if os.path.isdir(os.path.realpath(output_path)):
            raise InputError(f"{output_path} is a directory. Name a file to write.")
        if os.path.isfile(output_path) or not os.path.exists(output_path):
            _check_writable(output_path, used_paths)
            used_paths.append(output_path)
        check_replaceable(output_path, kind)


def _check_writable(output_path: StrPath, used_paths: list[StrPath]) -> None:
    """Raise if the directory of `output_path` is not writable, or the file is one of `used_paths`."""
    target_path = os.path.realpath(output_path)
    if not os.access(os.path.dirname(target_path), os.W_OK):
        raise InputError(f"{output_path} cannot be written: its directory is missing or read-only.")
    for used_path in used_paths:
        both_exist = os.path.exists(used_path) and os.path.exists(target_path)
        if os.path.realpath(used_path) == target_path or (both_exist and os.path.samefile(used_path, target_path)):
            raise InputError(f"Writing {output_path} would overwrite {used_path}, which this command also uses.")
