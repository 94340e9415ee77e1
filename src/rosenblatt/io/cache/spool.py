"""Temporary files, and a queue that spills to one when it exceeds a memory limit."""

import io
import pickle
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PICKLE_PROTOCOL = 5


def create_temporary_file() -> io.BufferedRandom:
    """Return an unnamed file, which the operating system removes however the process ends."""
    return tempfile.TemporaryFile(prefix="rosenblatt-")


@contextmanager
def wrap_cache_write_errors() -> Iterator[None]:
    """Add the temporary directory and a remedy to an `OSError`."""
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}, while caching rows there. Set TMPDIR to another directory, or increase `memory=`"
        raise OSError(error.errno, cause, tempfile.gettempdir()) from None


class Spool:
    """A first-in, first-out queue that moves to a temporary file once its items exceed `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._remaining_bytes = max_bytes
        self._items: deque[Any] = deque()
        self._file: io.BufferedRandom | None = None
        self._spilled_count = 0

    @property
    def has_spilled(self) -> bool:
        return self._file is not None

    def add(self, item: Any, byte_count: int) -> None:
        """Append `item`, which must be picklable and occupies `byte_count` bytes of memory."""
        self._items.append(item)
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            self._spill_items()

    def drain(self) -> Iterator[Any]:
        """Yield each item once, in order, and keep no reference to it."""
        if self._file:
            with self._file as file:
                file.seek(0)
                for _ in range(self._spilled_count):
                    yield pickle.load(file)
        while self._items:
            yield self._items.popleft()

    def _spill_items(self) -> None:
        with wrap_cache_write_errors():
            if self._file is None:
                self._file = create_temporary_file()
            while self._items:
                pickle.dump(self._items.popleft(), self._file, protocol=_PICKLE_PROTOCOL)
                self._spilled_count += 1
            self._file.flush()
