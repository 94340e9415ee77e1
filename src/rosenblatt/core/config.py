"""The configuration of each solver type, and the constraints on its parameters."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rosenblatt.errors import InputError
from rosenblatt.parameters import (
    BATCH_N_ITER_NO_CHANGE,
    DualParameters,
    PrimalParameters,
    RowOrderParameters,
    SolverParameters,
    StepParameters,
)

NO_SHUFFLE_SEED = -1
"""The seed that means no shuffle."""
# The string values of the `order` parameter.
RANDOM_CYCLE = "random-cycle"
RANDOM_MISTAKE = "random-mistake"

_MAX_INT32 = 2**31 - 1
_MAX_NEWTON_STEPS = 50
_CLASS_VARIABLES = frozenset({"solver_type", "is_full_batch"})
"""`__dataclass_fields__` lists these, although they are not constructor parameters."""


class _Constraint(NamedTuple):
    """The valid values of a parameter."""

    description: str
    """Completes the sentence "The parameter must be ..."."""
    is_satisfied_by: Callable[[Any], bool]


def _require_one_of(*options: str | None) -> _Constraint:
    return _Constraint("one of " + ", ".join(map(repr, options)), lambda value: value in options)


def _require_real(description: str, is_in_range: Callable[[Any], bool]) -> _Constraint:
    return _Constraint(description, lambda value: isinstance(value, (float, int, Real)) and is_in_range(value))


def _require_integer(description: str, is_in_range: Callable[[Any], bool]) -> _Constraint:
    return _Constraint(description, lambda value: isinstance(value, (int, Integral)) and is_in_range(value))


def _allow_none(constraint: _Constraint) -> _Constraint:
    return _Constraint(
        f"None or {constraint.description}", lambda value: value is None or constraint.is_satisfied_by(value)
    )


_POSITIVE_REAL = _require_real("a number above 0", lambda value: 0 < value < math.inf)
_NON_NEGATIVE_REAL = _require_real("a number of at least 0", lambda value: 0 <= value < math.inf)
_POSITIVE_INTEGER = _require_integer("an integer of at least 1", lambda value: value >= 1)
_BOOLEAN = _Constraint("True or False", lambda value: isinstance(value, (bool, np.bool_)))
_SEED = _require_integer("an integer from 0 to 2**63 - 1", lambda value: 0 <= value < 2**63)


def _is_valid_order(value: Any) -> bool:
    if isinstance(value, str):
        return value in (RANDOM_CYCLE, RANDOM_MISTAKE)
    is_sequence = isinstance(value, (list, tuple, range)) or np.ndim(value) == 1
    if not is_sequence or len(value) == 0:
        return False
    return all(isinstance(row, Integral) and not isinstance(row, bool) for row in value)


def _is_valid_class_weight(value: object) -> bool:
    return value is None or isinstance(value, dict) or value == "balanced"


def _is_valid_random_state(value: object) -> bool:
    return value is None or isinstance(value, np.random.RandomState) or _SEED.is_satisfied_by(value)


def _is_valid_kernel(value: object) -> bool:
    return callable(value) or value in ("linear", "poly", "rbf", "precomputed")


def _is_valid_gamma(value: object) -> bool:
    return value in ("scale", "auto") or _POSITIVE_REAL.is_satisfied_by(value)


def is_valid_device(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(torch:)?cpu|cuda(:\d+)?", value))


_PARAMETER_CONSTRAINTS: dict[str, _Constraint] = {
    "eta0": _require_real("a number from 1e-50 to 1e50", lambda value: 1e-50 <= value <= 1e50),
    "intercept_scaling": _POSITIVE_REAL,
    "max_iter": _POSITIVE_INTEGER,
    "max_updates": _allow_none(_POSITIVE_INTEGER),
    "order": _Constraint("None, 'random-cycle', 'random-mistake' or a list of row indices", _is_valid_order),
    "tol": _allow_none(_NON_NEGATIVE_REAL),
    "n_iter_no_change": _POSITIVE_INTEGER,
    "fit_intercept": _BOOLEAN,
    "margin": _NON_NEGATIVE_REAL,
    "class_weight": _Constraint("None, 'balanced' or a dict", _is_valid_class_weight),
    "n_jobs": _allow_none(_require_integer("an integer other than 0", lambda value: value != 0)),
    "verbose": _require_integer("an integer of at least 0", lambda value: value >= 0),
    "shuffle": _BOOLEAN,
    "random_state": _Constraint(f"None, a RandomState or {_SEED.description}", _is_valid_random_state),
    "multi_class": _require_one_of("joint", "ovr"),
    "predictor": _require_one_of("auto", "last", "average", "pocket", "vote"),
    "step": _require_one_of("constant", "adagrad"),
    "penalty": _require_one_of(None, "l2", "l1", "elasticnet"),
    "alpha": _NON_NEGATIVE_REAL,
    "l1_ratio": _require_real("a number from 0 to 1", lambda value: 0 <= value <= 1),
    "early_stopping": _BOOLEAN,
    "validation_fraction": _require_real("a number between 0 and 1", lambda value: 0 < value < 1),
    "warm_start": _BOOLEAN,
    "kernel": _Constraint("'linear', 'poly', 'rbf', 'precomputed' or a callable", _is_valid_kernel),
    "degree": _require_integer("an integer from 0 to 1000", lambda value: 0 <= value <= 1000),
    "gamma": _Constraint(f"'scale', 'auto' or {_POSITIVE_REAL.description}", _is_valid_gamma),
    "coef0": _require_real("a finite number", math.isfinite),
    "cache_size": _POSITIVE_REAL,
    "device": _Constraint("'cpu', 'cuda', 'cuda:N' or 'torch:cpu'", is_valid_device),
    "budget": _allow_none(_POSITIVE_INTEGER),
    "soft": _BOOLEAN,
    "max_squared_norm": _allow_none(_POSITIVE_REAL),
}


def check_device(device: str, kernel: object, is_voted: bool = False, budget: int | None = None) -> None:
    """Raise `InputError` if `device` is not "cpu" and the predictor, the kernel or the budget requires the CPU."""
    if device == "cpu":
        return
    if is_voted:
        cpu_only_option = "predictor='vote'"
    elif kernel not in ("poly", "rbf"):
        cpu_only_option = f"kernel={kernel!r}"
    elif budget:
        cpu_only_option = f"budget={budget}"
    else:
        return
    raise InputError(f"{cpu_only_option} runs only with device='cpu', not with {device!r}.")


class _SolverSpecificDefaults:
    """The values that shared code reads from a configuration whose solver type lacks the parameter.

    This class is not a dataclass, so these attributes are fields only in the subclasses that redeclare them.
    """

    uses_sparse_weights: bool = False
    step: str = "constant"
    early_stopping: bool = False
    kernel: str | Callable[..., Any] = "linear"
    device: str = "cpu"
    budget: int | None = None


@dataclass(kw_only=True)
class SolverConfig(RowOrderParameters, SolverParameters, _SolverSpecificDefaults):
    """The validated parameters that all solvers share. Each solver type's subclass adds its own."""

    solver_type: ClassVar[str]
    is_full_batch: ClassVar[bool] = False
    """Whether an epoch makes one update, from all the mistakes together."""

    intercept_scaling: float = 1.0
    """The intercept is updated as the weight of a constant feature with this value. The classic perceptron uses 1."""
    soft: bool = False
    """Whether to use the logistic update, for which `margin` is the temperature, instead of the hinge update."""
    log_priors: list[float] | None = None
    """The offset of each output's log-odds in the logistic update, so that zero weights predict the class priors."""
    max_squared_norm: float | None = None
    """A row with a greater ‖x‖² has its step size divided by ‖x‖² / `max_squared_norm`."""
    repeats_weighted_rows: bool = False
    """Whether a row with a large weight gets several steps in an epoch, instead of one large step."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_default = value is getattr(type(self), name)
            # A search and an update set eta0 to the inverse of the mean row weight, whatever its magnitude.
            is_derived = name == "eta0" and (self.repeats_weighted_rows or self.soft)
            if is_default or is_derived or name not in _PARAMETER_CONSTRAINTS:
                continue
            constraint = _PARAMETER_CONSTRAINTS[name]
            if not constraint.is_satisfied_by(value):
                raise InputError(f"The '{name}' parameter must be {constraint.description}. Got {value!r} instead.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Return a configuration from the `options` that are fields of this class, and ignore the others."""
        field_names = cls.__dataclass_fields__.keys() - _CLASS_VARIABLES
        return cls(**{name: options[name] for name in options.keys() & field_names})

    @property
    def intercept_rate(self) -> float:
        """The factor c in the intercept's update b ← b + c·ηy. It is 0 without `fit_intercept`."""
        return self.fit_intercept * self.intercept_scaling**2

    @property
    def is_averaged(self) -> bool:
        return self.predictor in ("auto", "average")

    @property
    def has_penalty(self) -> bool:
        return False

    @property
    def penalty_rates(self) -> tuple[float, float]:
        """The factor by which each step multiplies the weights (L2), and the amount by which it shrinks them (L1)."""
        return 1.0, 0.0

    def is_joint(self, output_count: int) -> bool:
        """Return whether the outputs are trained as one multiclass model, and not one-vs-rest."""
        return output_count > 1 and self.multi_class == "joint"

    def draw_order_seed(self) -> int:
        """Return the seed for shuffling the rows, or `NO_SHUFFLE_SEED` if `shuffle` is false."""
        if self.shuffle:
            return self.draw_seed()
        return NO_SHUFFLE_SEED

    def draw_seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a draw from it or from NumPy's global generator."""
        if self.random_state is None:
            return int(np.random.randint(_MAX_INT32))
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(_MAX_INT32))
        return int(self.random_state)


@dataclass(kw_only=True)
class PrimalConfig(PrimalParameters, SolverConfig):
    """The configuration of the primal solver, which updates the weights after each row."""

    solver_type = "primal"

    uses_sparse_weights: bool = False
    """Whether to store only the updated weights. The search sets it for multiclass hinge updates on sparse rows."""

    @property
    def has_penalty(self) -> bool:
        return self.penalty is not None and self.alpha > 0

    @property
    def penalty_rates(self) -> tuple[float, float]:
        l1_ratio = float(self.penalty == "l1")
        if self.penalty == "elasticnet":
            l1_ratio = self.l1_ratio
        alpha = self.alpha * self.has_penalty
        l2_factor = max(0.0, 1.0 - (1.0 - l1_ratio) * self.eta0 * alpha)
        l1_shrinkage = l1_ratio * self.eta0 * alpha
        return l2_factor, l1_shrinkage


@dataclass(kw_only=True)
class BatchConfig(StepParameters, SolverConfig):
    """The configuration of batch descent, which updates the weights once in each epoch."""

    solver_type = "batch"
    is_full_batch = True

    n_iter_no_change: int = BATCH_N_ITER_NO_CHANGE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictor == "vote":
            raise InputError(
                "The 'predictor' parameter of batch descent cannot be 'vote', which requires per-row updates."
            )


@dataclass(kw_only=True)
class NewtonConfig(SolverConfig):
    """The configuration of the second-order batch solver, which minimises the log loss."""

    solver_type = "newton"
    is_full_batch = True
    loss_tolerance: float = 0.1
    """Training ends with the first step that is predicted to lower the summed log loss by less than this."""

    @classmethod
    def from_config(cls, config: SolverConfig, loss_tolerance: float = 0.1) -> NewtonConfig:
        """Return the configuration that has the options of `config` that apply to every solver."""
        return cls(
            soft=True,
            margin=1.0,
            max_iter=_MAX_NEWTON_STEPS,
            predictor="last",
            fit_intercept=config.fit_intercept,
            class_weight=config.class_weight,
            random_state=config.random_state,
            n_jobs=config.n_jobs,
            loss_tolerance=loss_tolerance,
        )


@dataclass(kw_only=True)
class DualConfig(DualParameters, SolverConfig):
    """The configuration of the dual solver, which learns a coefficient for each support vector."""

    solver_type = "dual"

    nystroem_rank: int | None = None
    """If set, training is restricted from the start to the span of this many random rows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device(self.device, self.kernel, self.predictor == "vote", self.budget)


CONFIG_CLASSES: dict[str, type[SolverConfig]] = {
    config_class.solver_type: config_class for config_class in (PrimalConfig, BatchConfig, NewtonConfig, DualConfig)
}
