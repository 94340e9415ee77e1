"""Checks for the libraries that are installed only with an extra, such as `rosenblatt[onnx]`."""

from importlib.util import find_spec


class MissingExtraError(ImportError):
    """A feature requires an optional dependency that is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `MissingExtraError`, with the command that installs `extra`, if any of `modules` is not installed."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(f"This needs {module}. Install it with: pip install 'rosenblatt[{extra}]'")
