"""Decide where the second-order solver is affordable, scale the columns for it, and run it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import NewtonConfig, SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.duplicates import count_clusters
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.summary import MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.monotonicity import enforce_monotonicity
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.solvers.newton.additive.loss import PointLoss
from rosenblatt.core.solvers.newton.additive.solver import AdditiveNewtonSolver
from rosenblatt.core.solvers.newton.design import Design
from rosenblatt.core.solvers.newton.objectives import Objective
from rosenblatt.core.solvers.newton.solver import NewtonSolver
from rosenblatt.core.training.driver import run_training_loop
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import build_training_result

_MAX_HESSIAN_OPERATIONS = 4e8
"""Beyond this many multiplications for one Hessian and its inverse, the stochastic solver is faster."""

_INVERSE_COST_IN_ROWS = 4
"""Inverting a Hessian costs as much as computing it from this many rows per parameter."""

_ROWS_PER_TOLERANCE_UNIT = 2000
_MIN_LOSS_TOLERANCE = 0.1
"""A gain in log-likelihood that is far below the noise. The last step, which is not evaluated, removes most of it."""


_ADDITIVE_TOLERANCE_FACTOR = 5
"""An additive model's last step is evaluated, so its gain has been realised when it is compared with the tolerance."""
_MIN_DISTINCT_ROWS = 100
"""Duplicates count as at least this many rows, since a few distinct rows probably repeat by coincidence."""


def is_hessian_affordable(row_count: int, column_count: int, output_count: int) -> bool:
    """Return whether the second-order solver is faster than the stochastic one, for a Hessian of `row_count` rows."""
    parameter_count = output_count * (column_count + 1)
    return parameter_count**2 * (row_count + _INVERSE_COST_IN_ROWS * parameter_count) <= _MAX_HESSIAN_OPERATIONS


def build_design(statistics: ColumnStatistics, fit_intercept: bool, weight_factor: float) -> Design:
    """Return the standardisation in which a rare indicator has the scale of a frequent one."""
    scales = statistics.compute_scales(0.5)
    if not fit_intercept:
        scales = np.hypot(scales, statistics.means)
    scaling = Scaling(statistics.means * fit_intercept, scales)
    max_squared_norm = np.inf
    if statistics.has_outliers.any():
        max_squared_norm = MAX_SQUARED_NORM_RATIO * compute_mean_squared_norm(statistics, scaling)
    return Design(scaling, fit_intercept, weight_factor, max_squared_norm)


def compute_mean_squared_norm(statistics: ColumnStatistics, scaling: Scaling) -> float:
    """Return the mean ‖x‖² of the scaled rows without outliers, or 1 if that is 0."""
    root_moments = np.hypot(statistics.standard_deviations, statistics.means - scaling.centres) / scaling.scales
    return float(root_moments @ root_moments) or 1.0


class NewtonRun(NamedTuple):
    """A finished solver, and its result, whose model takes scaled rows."""

    solver: NewtonSolver
    result: TrainingResult


def run_newton(
    base_config: SolverConfig,
    objective: Objective,
    classes: Array,
    row_count: int,
    parameters: Array,
    prior_variance: float,
    on_progress: ProgressCallback | None = None,
) -> NewtonRun:
    """Return the minimisation of a loss of `row_count` rows, starting from `parameters` and `prior_variance`."""
    config = _build_config(base_config, row_count)
    solver = NewtonSolver(config, objective, parameters, prior_variance)
    history = run_training_loop(solver, config, on_progress=on_progress)
    column_count = len(parameters) // objective.output_count - 1
    return NewtonRun(solver, build_training_result(solver, config, classes, column_count, history, state=None))


class AdditiveNewtonRun(NamedTuple):
    """A finished solver, and its result, whose model takes the rows of its basis."""

    solver: AdditiveNewtonSolver
    result: TrainingResult

    @property
    def basis(self) -> AdditiveBasis:
        return self.solver.space.basis

    @property
    def weights(self) -> LinearModel:
        return self.result.linear_model.to_dense()


def run_additive_newton(
    base_config: SolverConfig,
    loss: PointLoss,
    classes: Array,
    start: AdditiveNewtonSolver | float,
    on_progress: ProgressCallback | None = None,
) -> AdditiveNewtonRun:
    """Return the minimisation of `loss`, with the basis's monotonic constraints enforced on its result."""
    config = _build_config(base_config, loss.row_count, _ADDITIVE_TOLERANCE_FACTOR)
    solver = AdditiveNewtonSolver(config, loss, start)
    history = run_training_loop(solver, config, on_progress=on_progress)
    basis = loss.space.basis
    result = build_training_result(solver, config, classes, basis.layout.feature_count, history, state=None)
    weights = enforce_monotonicity(basis, result.linear_model.to_dense())
    return AdditiveNewtonRun(solver, replace(result, _model=weights))


def _build_config(base_config: SolverConfig, row_count: int, tolerance_factor: float = 1.0) -> NewtonConfig:
    loss_tolerance = _MIN_LOSS_TOLERANCE * max(1, row_count / _ROWS_PER_TOLERANCE_UNIT)
    return NewtonConfig.from_config(base_config, tolerance_factor * loss_tolerance)


def compute_weight_factor(problem: SearchProblem) -> float:
    """Return the factor that makes the row weights add up to the effective number of independent rows (Kish)."""
    sample = problem.sample
    dataset = problem.source.in_memory_dataset if sample.is_subsample else sample.dataset
    assert dataset is not None
    factor = 1.0
    if len(dataset.weights):
        mean_weight = dataset.mean_weight
        weights = dataset.weights / mean_weight
        factor = float(weights.sum() / (weights @ weights)) / mean_weight
    if sample.duplicate_group_ids is not None:
        distinct_count = count_clusters(sample.dataset, sample.duplicate_group_ids)
        row_count = len(sample.duplicate_group_ids)
        if 2 * distinct_count < row_count:  # The sample then has nearly every distinct row.
            row_count = dataset.active_row_count
        factor *= min(1, max(distinct_count, _MIN_DISTINCT_ROWS) / row_count)
    return float(factor)
