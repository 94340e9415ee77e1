"""Progress bars on standard error, which by default appear only after a short delay."""

import time
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

_DISPLAY_DELAY_SECONDS = 0.5

pre_compile_callbacks: list[Callable[[], None]] = []
"""Callbacks that run once, on the first miss in the disk cache of compiled code."""


class ProgressBar:
    """A context manager that displays one progress bar.

    By default the bar appears after `_DISPLAY_DELAY_SECONDS`, only on a terminal, and is erased on exit.
    With `starts_immediately` it appears on the first update, on any stream, and remains.
    """

    def __init__(self, title: str, starts_immediately: bool = False) -> None:
        self._title = title
        delay_seconds = 0 if starts_immediately else _DISPLAY_DELAY_SECONDS
        self._display_time = time.monotonic() + delay_seconds
        self._is_transient = not starts_immediately
        self._display: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._display:
            self._display.stop()

    def update_progress(self, fraction: float | None, detail: str = "") -> None:
        """Set the completed `fraction`, from 0 to 1 or None if it is unknown, and the text after the bar."""
        display = self._display
        if display is None:
            if time.monotonic() < self._display_time:
                return
            display = self._start_display()
        total = None if fraction is None else 1.0
        display.update(self._task_id, total=total, completed=fraction or 0.0, detail=detail)

    def update_epoch_progress(self, epoch_count: int, fraction: float, mistake_count: int) -> None:
        """Set the progress, and show the `mistake_count` of the last of `epoch_count` completed epochs."""
        detail = "first pass"
        if epoch_count:
            detail = f"{mistake_count:,} mistakes in pass {epoch_count:,}"
        self.update_progress(fraction or 1.0, detail)

    def _start_display(self) -> Progress:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        console = Console(stderr=True)
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeElapsedColumn(),
            console=console,
            transient=self._is_transient,
            disable=self._is_transient and not console.is_terminal,
        )
        self._task_id = self._display.add_task(self._title, total=None, detail="")
        self._display.start()
        return self._display
