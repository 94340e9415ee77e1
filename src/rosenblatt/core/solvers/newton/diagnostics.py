"""Quantities that follow from the covariance of the parameters without further training."""

import numpy as np
from scipy import sparse

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.objectives import LogLoss, compute_row_losses, expand_by_outputs

_MAX_LEVERAGE = 0.999
_MIN_DIVISOR = 1e-300


def compute_leave_one_out_scores(loss: LogLoss, parameters: Array, covariance: Array, omitted_weights: Array) -> Array:
    """Return the scores, of shape (rows, outputs), after one Newton step that removes each row from the training rows.

    `omitted_weights` is the weight that is removed with each row, which includes that of its duplicates. With several
    outputs, the change of the Hessian is applied only along the direction of the step.
    """
    scores = loss.compute_scores(parameters)
    probabilities = compute_row_losses(scores, loss.targets).probabilities
    residuals = (probabilities - loss.targets) * omitted_weights
    changes = np.empty_like(scores)
    for rows in loss.list_blocks():
        design = loss.design[:, rows]
        steps = covariance @ expand_by_outputs(design, residuals[:, rows])
        changes[:, rows] = np.einsum("kdn,dn->kn", steps.reshape(loss.output_count, *design.shape), design)

    # The variance of the change under the row's probabilities is its own curvature along the step.
    weighted_changes = probabilities * changes
    curvatures = omitted_weights * ((weighted_changes * changes).sum(axis=0) - weighted_changes.sum(axis=0) ** 2)
    leverages = curvatures / np.maximum((changes * residuals).sum(axis=0), _MIN_DIVISOR)
    changes /= 1 - np.minimum(leverages, _MAX_LEVERAGE)
    return (scores + changes - _compute_prior_shifts(loss, probabilities, residuals)).T


def _compute_prior_shifts(loss: LogLoss, probabilities: Array, residuals: Array) -> Array | float:
    """Return the change of the intercepts that a row causes only by changing the frequency of its class.

    Stratified folds have no such change. It would rank every row against its own class, and so bias the AUC.
    """
    if not loss.design[-1, 0]:
        return 0.0
    weighted_probabilities = probabilities * loss.weights
    hessian = np.diag(weighted_probabilities.sum(axis=1) + 1) - weighted_probabilities @ probabilities.T
    return np.linalg.solve(hessian, residuals)


def estimate_dispersion(loss: LogLoss, parameters: Array, covariance: Array, cluster_ids: Array) -> float:
    """Return the ratio of the cluster-robust variance of the parameters to that for independent rows, or at least 1."""
    probabilities = compute_row_losses(loss.compute_scores(parameters), loss.targets).probabilities
    residuals = (probabilities - loss.targets) * loss.weights
    _, cluster_indices = np.unique(cluster_ids, return_inverse=True)
    row_count = len(cluster_indices)
    membership = sparse.csr_array((np.ones(row_count), (cluster_indices, np.arange(row_count))))
    cluster_sum = 0.0
    row_sum = _MIN_DIVISOR
    blocks = covariance.reshape(loss.output_count, len(loss.design), loss.output_count, -1)
    for output_index, output_residuals in enumerate(residuals):
        block = blocks[output_index, :, output_index]
        row_gradients = (loss.design * output_residuals).T
        cluster_gradients = membership @ row_gradients
        cluster_sum += np.vdot(cluster_gradients @ block, cluster_gradients)
        row_sum += np.vdot(row_gradients @ block, row_gradients)
    return max(1.0, float(cluster_sum / row_sum))
