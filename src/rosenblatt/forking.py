"""Keep Polars usable after a fork.

A forked child inherits Polars' thread pool without its threads, so a query there waits forever, and Polars cannot
restart the pool. In such a child, a function that is marked `fork_safe` runs in a helper interpreter instead.
"""

import functools
import os
import sys
from collections.abc import Callable

_has_inherited_polars = False


def has_inherited_polars() -> bool:
    """Return whether this process was forked from one that had imported Polars."""
    return _has_inherited_polars


def fork_safe[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function that uses Polars. Its arguments and result are pickled, so it must not mutate arguments."""

    @functools.wraps(function)
    def dispatch(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if not _has_inherited_polars:
            return function(*arguments, **keywords)
        from rosenblatt.helper_process import call_in_helper

        # Pickle finds a function by its qualified name, which refers to this wrapper and not to `function`.
        return call_in_helper(dispatch, arguments, keywords)

    return dispatch


def _record_fork() -> None:
    global _has_inherited_polars
    _has_inherited_polars = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
