"""Optional peers, which may have no build for this platform or be incompatible with the installed scikit-learn."""

import importlib
from importlib.metadata import version


def import_optional_estimator(module_name: str, class_name: str) -> tuple[type | None, str]:
    """Return (estimator class, "") if the class can be imported and can fit four rows, else (None, skip reason)."""
    try:
        estimator_class = getattr(importlib.import_module(module_name), class_name)
        estimator_class().fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])
    except Exception as error:  # An incompatible peer can raise any exception type.
        return None, format_skip_reason(error)
    return estimator_class, ""


def format_skip_reason(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"not run: {error.name} is not installed, as it has no build for this Python or processor"
    return f"not run: it does not start under scikit-learn {version('scikit-learn')}"
