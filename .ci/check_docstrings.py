"""Check that every public name, and every method that we give a public class, has full numpydoc."""

import importlib
import inspect
import sys

from numpydoc.validate import validate

PACKAGES = ["rosenblatt", "rosenblatt.dask", "rosenblatt.io", "rosenblatt.viz", "rosenblatt.workflow"]
# These ask for a summary on a line of its own, and for sections that not every name has a use for.
WAIVED = {"GL01", "ES01", "SA01", "EX01"}
# Results and exceptions are not made by users, so their fields are attributes, not parameters.
NOT_CONSTRUCTED = {"rosenblatt.Separability", "rosenblatt.InputError", "rosenblatt.UndecidableError"}


def public_names():
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            if inspect.ismodule(getattr(package, name)):
                continue
            yield f"{package.__name__}.{name}"
            for method, function in inspect.getmembers(getattr(package, name), inspect.isfunction):
                if not method.startswith("_") and function.__module__.startswith("rosenblatt"):
                    yield f"{package.__name__}.{name}.{method}"


faults = [
    f"{name}: {code} {message}"
    for name in public_names()
    for code, message in validate(name)["errors"]
    if code not in WAIVED and not (code == "PR01" and name in NOT_CONSTRUCTED)
]
print(*faults or ["Every public name has full numpydoc."], sep="\n")
sys.exit(bool(faults))
