"""Convert rows to the log loss that the second-order solver minimises."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.solvers.newton.objectives import LogLoss


@dataclass
class Design:
    """The scaling of the columns, under which every weight has the same prior, and that of the row weights."""

    scaling: Scaling
    fit_intercept: bool
    weight_factor: float
    """See `Curvature.weight_factor`."""
    max_squared_norm: float
    """As in the stochastic solver, a row with a greater ‖x‖² has its weight divided by ‖x‖² / `max_squared_norm`."""

    def build_loss(self, dataset: Dataset) -> LogLoss:
        X = to_dense_array(dataset.X)
        design = np.empty((X.shape[1] + 1, len(X)))
        columns = design[:-1]
        np.subtract(X.T, self.scaling.centres[:, None], out=columns)
        columns /= self.scaling.scales[:, None]
        design[-1] = self.fit_intercept
        weights = self.weight_factor * dataset.get_row_weights()
        if self.max_squared_norm < np.inf:
            weights /= np.maximum(np.einsum("dn,dn->n", columns, columns) / self.max_squared_norm, 1)
        return LogLoss(design, dataset.labels, weights, dataset.output_count)
