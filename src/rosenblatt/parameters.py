"""The parameters of training, each with its default.

The estimators and the `SolverConfig` classes inherit their constructors from these dataclasses, and the command line's
help quotes the defaults. The estimators' docstrings describe each parameter. This module imports nothing slow, because
`--help` needs it.
"""

from dataclasses import dataclass
from typing import Any

BATCH_N_ITER_NO_CHANGE = 50
"""`n_iter_no_change` for batch descent, where an epoch makes only one update."""
INHOMOGENEOUS_COEF0 = 1.0
"""`coef0` on the command line and in `PerceptronCV`. Without it, a polynomial has no terms of lower degree."""
DEFAULT_CLI_TRACE_LIMIT = 1000
"""The default maximum number of updates that the `trace` command shows."""


@dataclass(kw_only=True, eq=False, repr=False)
class CommonParameters:
    """The parameters that the solvers and the cross-validated search share."""

    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    n_jobs: int | None = None
    verbose: int = 0


@dataclass(kw_only=True, eq=False, repr=False)
class SolverParameters(CommonParameters):
    """The learning rate, stopping criteria, margin and prediction method of every solver."""

    eta0: float = 1.0
    max_iter: int = 1000
    max_updates: int | None = None
    tol: float | None = 0.05
    n_iter_no_change: int = 5
    margin: float = 0.0
    predictor: str = "auto"
    multi_class: str = "joint"


@dataclass(kw_only=True, eq=False, repr=False)
class ShuffleParameters:
    """Whether the rows are shuffled, and with which seed."""

    shuffle: bool = True
    random_state: Any = 0


@dataclass(kw_only=True, eq=False, repr=False)
class RowOrderParameters(ShuffleParameters):
    """The shuffle parameters, and an explicit order of the rows."""

    order: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class StepParameters:
    """The learning-rate schedule of the primal and batch solvers."""

    step: str = "constant"


@dataclass(kw_only=True, eq=False, repr=False)
class PrimalParameters(StepParameters):
    """The regularisation, early stopping and warm start of the primal solver."""

    penalty: str | None = None
    alpha: float = 0.0001
    l1_ratio: float = 0.15
    early_stopping: bool = False
    validation_fraction: float = 0.1
    warm_start: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class KernelParameters:
    """The kernel function, its cache size and the device that evaluates it."""

    kernel: Any = "linear"
    degree: int = 3
    coef0: float = 0.0
    cache_size: float = 200
    device: str = "cpu"


@dataclass(kw_only=True, eq=False, repr=False)
class DualParameters(KernelParameters):
    """The kernel parameters of the dual solver, and its budget of support vectors."""

    gamma: float | str = "scale"
    budget: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class SearchParameters(KernelParameters, CommonParameters):
    """The parameters of `PerceptronCV`."""

    coef0: float = INHOMOGENEOUS_COEF0
    soft: bool | str = "auto"
    margins: Any = None
    gammas: Any = None
    cv: Any = 3
    scoring: Any = None
    threshold: float | None = None
    positive: Any = None
    random_state: Any = ShuffleParameters.random_state


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveParameters:
    """The training parameters of `AdditivePerceptron`."""

    interactions: Any = "auto"
    monotonic_cst: Any = None
    numeric: Any = None
    categorical: Any = None
    text: Any = None
    ignore: Any = None
    missing: Any = None
    class_weight: dict[Any, float] | str | None = CommonParameters.class_weight
    cv: Any = SearchParameters.cv
    threshold: float | None = SearchParameters.threshold
    positive: Any = SearchParameters.positive
    n_jobs: int | None = CommonParameters.n_jobs
    random_state: Any = SearchParameters.random_state
    verbose: int = CommonParameters.verbose
