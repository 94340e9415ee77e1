"""Newton's method for the log loss with a Gaussian prior, whose variance is estimated from the same rows.

It is batch descent with the inverse of the full Hessian where AdaGrad has a diagonal. After each step, the prior's
variance moves to MacKay's estimate ‖w‖² / edf, in which edf is the number of weights that the rows determine.
"""

from typing import override

import numpy as np

from rosenblatt.core.config import NewtonConfig
from rosenblatt.core.models.curvature import compute_prior_precisions, invert_penalised_hessian, parameters_to_model
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import Solver
from rosenblatt.core.solvers.newton.objectives import Evaluation, Objective, has_curvature_changed
from rosenblatt.core.solvers.stopping import CRITERION_BATCH, STOP_MAX_ITER, STOP_PLATEAU, StoppingRule, TrainingHistory

DEFAULT_PRIOR_VARIANCE = 0.3
"""One standard deviation of a typical column changes the log-odds by about 0.5."""

_DEFAULT_VARIANCE_WEIGHT = 1.0
"""The estimate of the prior's variance is shrunk toward the default, which counts as this many weights."""


_MAX_STEP_HALVINGS = 30


class NewtonSolver(Solver):
    """An epoch is one evaluation of the objective, followed by one step."""

    stopping_rule = StoppingRule(CRITERION_BATCH)

    def __init__(
        self,
        config: NewtonConfig,
        objective: Objective,
        parameters: Array,
        prior_variance: float = DEFAULT_PRIOR_VARIANCE,
    ) -> None:
        self._config = config
        self._objective = objective
        self._column_count = len(parameters) // objective.output_count - 1
        self._evaluation = objective.evaluate(parameters)
        self.parameters = parameters
        self.prior_variance = prior_variance
        self._precisions = compute_prior_precisions(prior_variance, objective.output_count, self._column_count)
        self._refresh_hessian()
        self.covariance = np.empty((0, 0))
        """The inverse of the penalised Hessian at the latest step."""

    def _refresh_hessian(self) -> None:
        self.hessian = self._objective.compute_hessian(self._evaluation)
        self._hessian_curvatures = self._evaluation.compute_curvatures()

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        epoch_metrics = history.epoch_log[history.n_iter]
        epoch_metrics["mistakes"] = self._evaluation.mistake_count
        epoch_metrics["loss"] = self._evaluation.loss
        history.stopping_state["n_iter"] += 1

        self.covariance = invert_penalised_hessian(self.hessian, self._precisions)
        gradient = self._compute_gradient()
        step = self.covariance @ gradient
        if gradient @ step / 2 < self._config.loss_tolerance and self._is_prior_converged(self.parameters - step):
            self.parameters = self.parameters - step
            history.stop_code = STOP_PLATEAU
            return
        if history.n_iter > 1:  # The first step from zero weights is too short to estimate their variance.
            step = self._update_prior(step)
        if not self._take_step(step):
            history.stop_code = STOP_PLATEAU
        elif history.n_iter >= self._config.max_iter:
            history.stop_code = STOP_MAX_ITER

    def _compute_gradient(self) -> Array:
        return self._evaluation.gradient + self._precisions * self.parameters

    def _estimate_prior_variance(self, parameters: Array) -> tuple[float, float]:
        """Return MacKay's estimate for the weights in `parameters`, and the number of weights that support it."""
        shape = (self._objective.output_count, -1)
        weights = parameters.reshape(shape)[:, :-1]
        variances = self.covariance.diagonal().reshape(shape)[:, :-1]
        degrees_of_freedom = weights.size - variances.sum() / self.prior_variance + _DEFAULT_VARIANCE_WEIGHT
        squared_norm = np.vdot(weights, weights) + _DEFAULT_VARIANCE_WEIGHT * DEFAULT_PRIOR_VARIANCE
        return float(squared_norm / degrees_of_freedom), float(degrees_of_freedom)

    def _is_prior_converged(self, parameters: Array) -> bool:
        """Return whether the variance is within half a standard error, √(2 / edf) in its logarithm, of its estimate."""
        variance, degrees_of_freedom = self._estimate_prior_variance(parameters)
        return bool(2 * degrees_of_freedom * np.log(variance / self.prior_variance) ** 2 < 1)

    def _update_prior(self, step: Array) -> Array:
        """Estimate the prior's variance from the weights after `step`, and return the step under the new prior."""
        self.prior_variance, _ = self._estimate_prior_variance(self.parameters - step)
        output_count = self._objective.output_count
        self._precisions = compute_prior_precisions(self.prior_variance, output_count, self._column_count)
        return np.linalg.solve(self.hessian + np.diag(self._precisions), self._compute_gradient())

    def _take_step(self, step: Array) -> bool:
        """Subtract `step`, halved until the penalised loss falls. Return False if it never does."""
        previous = self._evaluation
        previous_loss = self._compute_penalised_loss(previous)
        for halving_count in range(_MAX_STEP_HALVINGS):
            evaluation = self._objective.evaluate(previous.parameters - step / 2**halving_count)
            if self._compute_penalised_loss(evaluation) <= previous_loss:
                break
        else:
            return False

        self._evaluation = evaluation
        self.parameters = evaluation.parameters
        if has_curvature_changed(self._hessian_curvatures, evaluation.compute_curvatures()):
            self._refresh_hessian()
        else:
            self._apply_secant_update(previous)
        return True

    def _apply_secant_update(self, previous: Evaluation) -> None:
        """Correct the Hessian along the last step by the observed change of the gradient, as BFGS does."""
        step = self.parameters - previous.parameters
        observed_change = self._evaluation.gradient - previous.gradient
        predicted_change = self.hessian @ step
        observed_curvature = observed_change @ step
        predicted_curvature = predicted_change @ step
        if min(observed_curvature, predicted_curvature) > self._config.loss_tolerance:
            self.hessian += np.outer(observed_change, observed_change / observed_curvature)
            self.hessian -= np.outer(predicted_change, predicted_change / predicted_curvature)

    def _compute_penalised_loss(self, evaluation: Evaluation) -> float:
        return evaluation.loss + float(self._precisions @ evaluation.parameters**2) / 2

    @override
    def get_progress(self) -> float:
        return 0.0

    @override
    def build_model(self, predictor: str) -> LinearModel:
        return parameters_to_model(self.parameters, self._objective.output_count)
