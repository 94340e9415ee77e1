"""Parse the `monotonic` and `interactions` options of `workflow.train`, which may be strings from the command line."""

from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.parameters import AdditiveParameters

_SIGNS = {"1": 1, "+1": 1, "-1": -1, "0": 0}


def pop_additive_parameters(options: dict[str, Any]) -> AdditiveParameters | None:
    """Remove both options from `options`, and return them as an estimator takes them, or None if neither is set."""
    monotonic = options.pop("monotonic", None)
    interactions = options.pop("interactions", None)
    if monotonic is None and interactions is None:
        return None
    return AdditiveParameters(monotonic_cst=_parse_monotonic(monotonic), interactions=_parse_interactions(interactions))


def _parse_monotonic(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    constraints = {}
    for item in value.split(","):
        name, _, sign = item.rpartition("=")
        if not name.strip() or sign.strip() not in _SIGNS:
            raise InputError(f"`monotonic=` must be pairs such as age=1,debt=-1; got {value!r}.")
        constraints[name.strip()] = _SIGNS[sign.strip()]
    return constraints


def _parse_interactions(value: Any) -> Any:
    if value is None:
        return AdditiveParameters.interactions
    if not isinstance(value, str) or value == AdditiveParameters.interactions:
        return value
    if value.strip().isdecimal():
        return int(value)
    pairs = [tuple(name.strip() for name in item.split(":")) for item in value.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"`interactions=` must be a count, or pairs such as age:town,pay:town; got {value!r}.")
    return pairs
