"""Detect whether an output file was edited, without changing its content or writing a second file.

A CSV or CoNLL file cannot hold a signature of its own content, and extended attributes are not portable. So a checksum
is stored in the digits of the file's modification time below 10 ms. Saving the file sets another time, and changes the
checksum.
"""

import hashlib
import os

_TICK_NANOSECONDS = 100
"""The resolution of NTFS, which is the coarsest among the common file systems of system disks."""
_STAMP_COUNT = 100_000
_PERIOD_NANOSECONDS = _TICK_NANOSECONDS * _STAMP_COUNT


def stamp_file(path: str | os.PathLike[str]) -> None:
    """Store the checksum of a closed file in its modification time, which moves by less than 10 ms."""
    status = os.stat(path)
    period_start = status.st_mtime_ns - status.st_mtime_ns % _PERIOD_NANOSECONDS
    os.utime(path, ns=(status.st_atime_ns, period_start + _compute_stamp(path)))


def is_unedited(path: str | os.PathLike[str]) -> bool:
    """Return whether the file is as `stamp_file` left it."""
    return os.stat(path).st_mtime_ns % _PERIOD_NANOSECONDS == _compute_stamp(path)


def _compute_stamp(path: str | os.PathLike[str]) -> int:
    """Return the file's checksum in nanoseconds. It is never 0, which a coarse file system gives every file."""
    with open(path, "rb") as file:
        checksum = int.from_bytes(hashlib.file_digest(file, "sha256").digest())
    return _TICK_NANOSECONDS * (1 + checksum % (_STAMP_COUNT - 1))
