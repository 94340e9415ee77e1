"""The command line. Its modules import lazily, so that `--help` loads neither Numba nor scikit-learn.

The docstring of each command function is its `--help` text.
"""

import gc
import os
import signal
import sys
import warnings
from functools import partial
from types import FrameType

import typer

from rosenblatt.cli import compare, demo, evaluate, export, predict, separable, trace, train, update
from rosenblatt.cli.console import log_message
from rosenblatt.core.runtime.limits import count_available_cores
from rosenblatt.errors import InputError
from rosenblatt.optional_dependencies import MissingExtraError
from rosenblatt.progress import pre_compile_callbacks

_ERROR_EXIT_STATUS = 2
_INTERNAL_ERROR_EXIT_STATUS = 1
_TRACEBACK_VARIABLE = "ROSENBLATT_TRACEBACK"
_SIGNAL_EXIT_STATUS_BASE = 128
"""By the shell's convention, a process that a signal ends exits with this plus the signal's number."""
_GC_THRESHOLD = 500_000
"""Imports create many long-lived objects. With the default threshold, scanning them takes a quarter of a short run."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("demo")(demo.run_demo)
app.command("train")(train.run_train)
app.command("predict")(predict.run_predict)
app.command("evaluate")(evaluate.run_evaluate)
app.command("update")(update.run_update)
app.command("separable")(separable.run_separable)
app.command("trace")(trace.run_trace)
app.command("compare")(compare.run_compare)
app.command("export")(export.run_export)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"rosenblatt {version('rosenblatt')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    """The perceptron, exact to the textbook and fast on real files. Start with: rosenblatt demo"""


def launch() -> None:
    """Configure a dedicated process, and run `main` in it. This is the entry point of the `rosenblatt` script."""
    gc.set_threshold(_GC_THRESHOLD)
    _install_signal_handlers()
    # Polars sizes its own thread pool, and does not read OMP_NUM_THREADS.
    os.environ.setdefault("POLARS_MAX_THREADS", str(count_available_cores()))
    pre_compile_callbacks.append(
        partial(log_message, "Compiling for this processor. That takes some seconds, and only the first time.")
    )
    try:
        main()
    except SystemExit, KeyboardInterrupt:
        raise
    except BaseException as error:  # A panic of a Rust library is not an Exception.
        if _received_signals:  # A library may convert the handler's SystemExit, as Polars does while it is imported.
            sys.exit(_SIGNAL_EXIT_STATUS_BASE + _received_signals[0])
        if os.environ.get(_TRACEBACK_VARIABLE):
            raise
        log_message(_format_internal_error(error))
        sys.exit(_INTERNAL_ERROR_EXIT_STATUS)
    finally:
        # This skips the collection at exit. Without that collection, PyTorch's extensions would print leak reports.
        if "torch" not in sys.modules:
            gc.freeze()


def _format_internal_error(error: BaseException) -> str:
    cause, _, _ = str(error).partition("\n")
    return (
        f"Internal error: {type(error).__name__}: {cause}. This is a bug in rosenblatt. "
        f"To print the traceback for a bug report, set {_TRACEBACK_VARIABLE}=1."
    )


def _install_signal_handlers() -> None:
    """Make termination signals raise SystemExit. Their default action would leave a partly written file behind."""
    for name in ("SIGTERM", "SIGHUP"):
        # Not every platform has both signals.
        signal_number = getattr(signal, name, None)
        if signal_number is not None and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _exit_on_signal)


_received_signals: list[int] = []


def _exit_on_signal(signal_number: int, frame: FrameType | None) -> None:
    _received_signals.append(signal_number)
    sys.exit(_SIGNAL_EXIT_STATUS_BASE + signal_number)


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`, and exit. An expected error prints one message."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: log_message(f"Warning: {message}")
    try:
        app(arguments, prog_name="rosenblatt")
    except (InputError, OSError, MemoryError, MissingExtraError) as error:
        log_message(f"Error: {_format_error(error)}")
        sys.exit(_ERROR_EXIT_STATUS)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return str(error)
