"""Convert the options of a workflow function to a solver configuration or to search parameters."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from rosenblatt.core.config import CONFIG_CLASSES, RANDOM_CYCLE, RANDOM_MISTAKE, SolverConfig, check_device
from rosenblatt.core.metrics.thresholds import NO_PROBABILITIES_MESSAGE
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.parameters import INHOMOGENEOUS_COEF0, SearchParameters, SolverParameters
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.preprocessing.positive_class import find_class

type TrainingConfig = SolverConfig | SearchParameters
"""The configuration of the classic perceptron, or of a cross-validated search."""


class _Prerequisite(NamedTuple):
    """An option that must have one of `values` for another option to be valid."""

    option: str
    values: list[str]


OPTIONS_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "sgd": {"solver_type": "primal"},
    "batch": {"solver_type": "batch"},
    "adagrad": {"solver_type": "batch", "step": "adagrad"},
    "dual": {"solver_type": "dual", "coef0": INHOMOGENEOUS_COEF0},
}
AUTO_KERNEL = "auto"
"""The kernel of a search that is additive for a table, and otherwise linear."""

_PARAMETER_BY_OPTION = {"eta": "eta0", "seed": "random_state", "intercept": "fit_intercept"}
_SEARCH_PARAMETERS = {"kernel", "degree", "coef0", "cache_size", "device", "fit_intercept", "random_state", "n_jobs"}
"""The parameters that `SearchParameters` shares with a solver configuration."""
_DUAL_PARAMETERS = ("kernel", "degree", "gamma", "coef0", "budget")
_PREREQUISITES = {
    "degree": _Prerequisite("kernel", ["poly"]),
    "coef0": _Prerequisite("kernel", ["poly"]),
    "gamma": _Prerequisite("kernel", ["poly", "rbf"]),
    "alpha": _Prerequisite("penalty", ["l1", "l2", "elasticnet"]),
    "l1_ratio": _Prerequisite("penalty", ["elasticnet"]),
}
_TEXT_EPOCH_COUNT = 10
_EXTRA_EPOCHS_PER_UPDATE = 10
"""With `max_updates`, the default `max_iter` is raised by this many epochs for each update."""
_MAX_ADDITIVE_CLASSES_WITH_TEXT = 10
"""An additive model has a weight for every class and n-gram, which for more classes would take gigabytes."""


def parse_training_options(**options: Any) -> TrainingConfig:
    """Return search parameters, unless an option applies only to the classic perceptron."""
    threshold = options.pop("threshold", None)
    kernel = options.get("kernel", AUTO_KERNEL)
    solver_options = dict(options)
    if kernel == "additive":
        del solver_options["kernel"]
    # This also validates the options of a search.
    config = parse_solver_options(**solver_options)

    parameters = _rename_options(options)
    classic_parameters = parameters.keys() - _SEARCH_PARAMETERS - {"gamma", "shuffle"}
    if classic_parameters or not config.shuffle:
        if kernel == "additive":
            raise InputError(
                "`kernel='additive'` is tuned by cross-validation, so it takes no options of the classic perceptron."
            )
        if threshold is not None:
            raise InputError(NO_PROBABILITIES_MESSAGE)
        return config

    search_parameters = {name: parameters[name] for name in parameters.keys() & _SEARCH_PARAMETERS}
    search_parameters["kernel"] = kernel
    if "gamma" in parameters:
        search_parameters["gammas"] = [parameters["gamma"]]
    return SearchParameters(threshold=threshold, **search_parameters)


def parse_solver_options(algorithm: str | None = None, epochs: int | None = None, **options: Any) -> SolverConfig:
    """Return the configuration of the classic perceptron. A kernel option makes "dual" the default `algorithm`."""
    parameters = _rename_options(options)
    if not algorithm:
        algorithm = "dual" if parameters.keys() & _DUAL_PARAMETERS else "sgd"
    _check_algorithm(algorithm, parameters)
    _check_prerequisites(parameters)

    if "order" in parameters:
        if OPTIONS_BY_ALGORITHM[algorithm]["solver_type"] == "batch":
            raise InputError(f"`order=` does not apply to `algorithm={algorithm!r}`, which uses all rows at once.")
        parameters["order"] = _parse_order(parameters["order"])
    if parameters.get("max_updates"):
        extra_epochs = _EXTRA_EPOCHS_PER_UPDATE * parameters["max_updates"]
        parameters.setdefault("max_iter", SolverParameters.max_iter + extra_epochs)
    if epochs:
        parameters["max_iter"] = epochs
        parameters["tol"] = None
    if algorithm != "dual":
        check_device(parameters.pop("device", "cpu"), "linear")
    return build_solver_config(OPTIONS_BY_ALGORITHM[algorithm] | parameters)


def _rename_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options under the names of the estimators' parameters."""
    return {_PARAMETER_BY_OPTION.get(name, name): value for name, value in options.items()}


def _check_algorithm(algorithm: str, parameters: dict[str, Any]) -> None:
    """Raise InputError if `algorithm` is unknown, or if a parameter belongs to another algorithm."""
    if algorithm not in OPTIONS_BY_ALGORITHM:
        raise InputError(f"`algorithm=` must be one of {format_list(list(OPTIONS_BY_ALGORITHM))}; got {algorithm!r}.")
    required_algorithms = dict.fromkeys(_DUAL_PARAMETERS, "dual") | {"penalty": "sgd"}
    for name, required_algorithm in required_algorithms.items():
        if name in parameters and algorithm != required_algorithm:
            raise InputError(f"`{name}=` belongs to `algorithm={required_algorithm!r}`; got `algorithm={algorithm!r}`.")


def _check_prerequisites(parameters: dict[str, Any]) -> None:
    """Raise InputError if a parameter has no effect with the others, as `degree` has without a polynomial kernel."""
    for name, prerequisite in _PREREQUISITES.items():
        if name in parameters and parameters.get(prerequisite.option) not in prerequisite.values:
            alternatives = " or ".join(f"`{prerequisite.option}={value!r}`" for value in prerequisite.values)
            raise InputError(f"`{name}=` requires {alternatives}.")


def _parse_order(order: str | Iterable[int]) -> str | list[int]:
    """Return the name of a random order unchanged, or 1-based row numbers as 0-based indices."""
    if not isinstance(order, str):
        row_numbers = [str(number) for number in order]
    elif order in (RANDOM_CYCLE, RANDOM_MISTAKE):
        return order
    else:
        row_numbers = re.split(r"[\s,，、]+", order.strip("()[] "))
    if not all(number.isdecimal() and int(number) for number in row_numbers):
        raise InputError(
            f"`order=` must be row numbers counted from 1, such as 1,3,2, or {RANDOM_CYCLE} or {RANDOM_MISTAKE}; "
            f"got {order!r}."
        )
    return [int(number) - 1 for number in row_numbers]


def build_solver_config(parameters: dict[str, Any]) -> SolverConfig:
    """Return the configuration for the "solver_type" in `parameters`. Every other key must be one of its fields."""
    config_class = CONFIG_CLASSES[parameters["solver_type"]]
    unknown_names = parameters.keys() - config_class.__dataclass_fields__.keys()
    if unknown_names:
        raise InputError(
            f"The {config_class.solver_type} solver has no parameter {format_list(sorted(unknown_names))}."
        )
    return config_class.from_options(parameters)


def resolve_auto_kernel(parameters: SearchParameters, features: FeatureEncoder, class_count: int) -> SearchParameters:
    """Return `parameters` with `AUTO_KERNEL` replaced by "additive" where that is possible, and else by "linear"."""
    if parameters.kernel not in (AUTO_KERNEL, "additive"):
        return parameters
    conflict = find_additive_conflict(parameters, features, class_count)
    if not conflict:
        return replace(parameters, kernel="additive")
    if parameters.kernel == "additive":
        raise InputError(f"The model cannot be additive, since {conflict}. Omit `kernel=`.")
    return replace(parameters, kernel="linear")


def find_additive_conflict(parameters: SearchParameters, features: FeatureEncoder, class_count: int) -> str | None:
    """Return the reason why the model cannot be additive, or None if it can."""
    from rosenblatt.core.model_selection.additive.basis_selection import MAX_SHAPE_FUNCTIONS

    layout = features.build_layout()
    if not layout.input_count:
        if features.has_text:
            return "the columns are free text"
        return "the rows are sparse"
    if layout.numeric_count > MAX_SHAPE_FUNCTIONS:
        return f"there are over {MAX_SHAPE_FUNCTIONS} numbers"
    if features.has_text and class_count > _MAX_ADDITIVE_CLASSES_WITH_TEXT:
        return "there is free text, and many classes"
    if not parameters.fit_intercept:
        return "it has no intercept"
    return None


def limit_epochs_for_text(config: SolverConfig) -> SolverConfig:
    """Return `config` with a fixed, small number of epochs, if it has the default stopping criterion.

    With so many features a linear model can memorise any rows, and test accuracy peaks long before it has.
    """
    has_default_stopping = config.tol is not None and config.max_iter == SolverParameters.max_iter
    if not has_default_stopping or config.is_full_batch or config.early_stopping:
        return config
    return replace(config, max_iter=_TEXT_EPOCH_COUNT, tol=None)


def parse_class_weight(class_weight: Any, classes: Array) -> Any:
    """Return a string of the form "CLASS=WEIGHT,CLASS=WEIGHT" as a dict, and any other value unchanged."""
    if not isinstance(class_weight, str) or class_weight == "balanced":
        return class_weight
    try:
        pairs = [pair.rsplit("=", 1) for pair in class_weight.split(",")]
        return {find_class(name, classes): float(weight) for name, weight in pairs}
    except ValueError as error:
        message = f"`class_weight=` must be balanced, or pairs such as yes=3,no=1; got {class_weight!r}."
        if isinstance(error, InputError):
            message += f" {error}"
        raise InputError(message) from None
