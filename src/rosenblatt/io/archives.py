"""Open a file as a byte stream, decompressed if necessary, and reject decompression bombs."""

import io
import os
import re
import shutil
import sys
import weakref
import zipfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, Literal

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.cache.spool import create_temporary_file, wrap_cache_write_errors

MAX_COMPRESSION_RATIO = 250
"""Real data has a ratio of about 10, and the most repetitive about 100."""
_EXEMPT_BYTES = 32 * 2**20
"""This many decompressed bytes do not count towards the ratio."""
_MAX_COMPRESSED_READ_BYTES = 2**15
"""A decompressor that read far ahead would understate the ratio so far."""

ZIP_MAGIC_NUMBER = b"PK\x03\x04"
_GZIP_MAGIC_NUMBER = b"\x1f\x8b"
_XZ_MAGIC_NUMBER = b"\xfd7zXZ\x00"
_BZIP2_MAGIC_NUMBERS = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_MAX_MAGIC_NUMBER_BYTES = 10

_IGNORED_MEMBER_PATTERN = r"/$|(^|/)(\.|__MACOSX)"
"""Matches the directories, hidden files and macOS metadata in a zip file."""
_WORKBOOK_MEMBER_NAMES = {"[Content_Types].xml", "mimetype"}


class _CountingReader(io.RawIOBase):
    """A reader that tracks its own offset in `file`, so that a pipe has one and readers can share a temporary copy.

    If `file` is a decompressor, `compressed_reader` counts its input, and the compression ratio is checked.
    """

    def __init__(
        self, file: Any, name: str, compressed_reader: _CountingReader | None = None, max_read_bytes: int | None = None
    ) -> None:
        self._file = file
        self._name = name
        self._compressed_reader = compressed_reader
        self._max_read_bytes = max_read_bytes
        self._seeks_before_read = compressed_reader is None and file.seekable() and file is not sys.stdin.buffer
        self.offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._seeks_before_read:
            self._file.seek(self.offset)
        try:
            byte_count = self._file.readinto(memoryview(buffer)[: self._max_read_bytes])
        except Exception as error:  # Each decompressor has its own exception types.
            if self._compressed_reader is None:
                raise
            raise InputError(f"{self._name} is a truncated or damaged archive: {error}") from None
        self.offset += byte_count
        if self._compressed_reader is not None:
            _check_compression_ratio(self._name, self._compressed_reader.offset, self.offset)
        return byte_count


class DecompressedFile:
    """A file's content as a peekable stream. A workbook or .npz file stays a zip container.

    `path` is "-" for standard input. `pipe_copy` is a temporary file from `copy_pipes` to read in its place.
    """

    def __init__(self, path: str, pipe_copy: IO[bytes] | None = None) -> None:
        self.name = "standard input" if path == "-" else path
        self.member_names: list[str] = []
        """The members of a workbook or .npz file."""
        is_regular_file = path != "-" and os.path.isfile(path)
        self.can_reopen = pipe_copy is not None or is_regular_file
        self.is_plain_file = pipe_copy is None and is_regular_file
        """Whether reading `path` directly gives the same bytes as `stream`."""

        file = pipe_copy or self._open_path(path)
        self._file_size = os.fstat(file.fileno()).st_size if self.can_reopen else 0
        self._raw_reader = _CountingReader(file, self.name)
        self.stream: io.BufferedReader[Any] = io.BufferedReader(self._raw_reader)

        prefix = self.stream.peek(_MAX_MAGIC_NUMBER_BYTES)
        compression = _detect_compression(prefix)
        if compression:
            from xopen import xopen

            compressed_file: Any = _CountingReader(self.stream, self.name, max_read_bytes=_MAX_COMPRESSED_READ_BYTES)
            self._attach_decompressor(xopen(compressed_file, "rb", threads=0, format=compression))
        elif prefix.startswith(ZIP_MAGIC_NUMBER):
            self._open_zip(self.stream.read())

    def get_read_fraction(self) -> float | None:
        """Return the fraction of the stored bytes that has been read, or None if the size is unknown."""
        if not self._file_size:
            return None
        return self._raw_reader.offset / self._file_size

    def _open_path(self, path: str) -> IO[bytes]:
        """Return standard input, or a file that is closed when this object is garbage collected."""
        if path == "-":
            return sys.stdin.buffer
        file = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _attach_decompressor(self, decompressor: IO[bytes]) -> None:
        self.stream = io.BufferedReader(_CountingReader(decompressor, self.name, self._raw_reader))
        self.is_plain_file = False

    def _open_zip(self, content: bytes) -> None:
        """Point `stream` at the container if it is a workbook or .npz file, and otherwise at its only member."""
        try:
            archive = zipfile.ZipFile(io.BytesIO(content))
            _check_compression_ratio(self.name, len(content), sum(member.file_size for member in archive.infolist()))
            names = [name for name in archive.namelist() if not re.search(_IGNORED_MEMBER_PATTERN, name)]
            is_workbook = not _WORKBOOK_MEMBER_NAMES.isdisjoint(names)
            if is_workbook or all(name.endswith(".npy") for name in names):
                self.stream = io.BufferedReader(io.BytesIO(content))
                self.member_names = names
            elif len(names) == 1:
                self._attach_decompressor(archive.open(names[0]))
            else:
                raise InputError(f"{self.name} holds several files: {format_list(names)}. Extract the one to read.")
        except (zipfile.BadZipFile, RuntimeError) as error:  # RuntimeError means encryption or an unknown method.
            raise InputError(f"{self.name} is not a readable zip file: {error}") from None


def _detect_compression(prefix: bytes) -> Literal["gz", "xz", "bz2"] | None:
    if prefix.startswith(_GZIP_MAGIC_NUMBER):
        return "gz"
    if prefix.startswith(_XZ_MAGIC_NUMBER):
        return "xz"
    if prefix.startswith(_BZIP2_MAGIC_NUMBERS):
        return "bz2"
    return None


def _check_compression_ratio(file_name: str, compressed_bytes: int, decompressed_bytes: int) -> None:
    if decompressed_bytes > _EXEMPT_BYTES + MAX_COMPRESSION_RATIO * compressed_bytes:
        raise InputError(
            f"{file_name} expands to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "Decompress it first."
        )


def copy_pipes(paths: Iterable[str]) -> dict[str, IO[bytes]]:
    """Return a temporary copy of standard input ("-") and of each named pipe among `paths`, by path."""
    pipe_paths = [path for path in paths if path == "-" or Path(path).is_fifo()]
    copies: dict[str, IO[bytes]] = {path: create_temporary_file() for path in pipe_paths}
    for path, copy in copies.items():
        with _open_pipe(path) as pipe, wrap_cache_write_errors():
            shutil.copyfileobj(pipe, copy)
            copy.flush()
    return copies


def _open_pipe(path: str) -> AbstractContextManager[IO[bytes]]:
    if path == "-":
        return nullcontext(sys.stdin.buffer)
    return open(path, "rb")
