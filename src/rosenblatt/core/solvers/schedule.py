"""The rows of each epoch, in the default order or in the one that `config.order` specifies."""

from collections.abc import Sequence

import numpy as np

from rosenblatt.core.config import NO_SHUFFLE_SEED, RANDOM_CYCLE, RANDOM_MISTAKE, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.order import NO_REPEATED_ROWS, generate_epoch_order
from rosenblatt.errors import InputError

_MIN_SPLIT_STEP_SIZE = 1.5
"""The smallest `eta0 * weight` that rounds to two steps."""


def split_large_row_weights(config: SolverConfig, row_weights: Array) -> tuple[Array, Array]:
    """Return each row's weight per step, and the row index of each additional step of an epoch.

    One update of 1,000 times the typical size destabilises the model. 1,000 typical updates do not, and have the same
    total weight. So a row has one step for each multiple of the typical weight, which at most doubles an epoch.
    """
    if not config.repeats_weighted_rows or not len(row_weights):
        return row_weights, NO_REPEATED_ROWS
    if row_weights.max() * config.eta0 < _MIN_SPLIT_STEP_SIZE:
        return row_weights, NO_REPEATED_ROWS
    mean_weight = row_weights.sum() / np.count_nonzero(row_weights)
    typical_weight = max(1 / config.eta0, mean_weight)
    step_counts = np.maximum(1, np.rint(row_weights / typical_weight)).astype(np.intp)
    repeated_rows = np.repeat(np.arange(len(row_weights)), step_counts - 1)
    return row_weights / step_counts, np.random.default_rng(0).permutation(repeated_rows)


class RowSchedule:
    """The row order of every epoch of one training run."""

    def __init__(self, config: SolverConfig, dataset: Dataset) -> None:
        order = config.order
        self._row_count = len(dataset.labels)
        self._row_weights, self._repeated_rows = split_large_row_weights(config, dataset.weights)
        self._samples_with_replacement = False
        self._custom_rows: Array | None = None
        """The rows of an epoch, or None for the default order."""
        if isinstance(order, str):
            self._seed = config.draw_seed()
            self._samples_with_replacement = order == RANDOM_MISTAKE
            self._custom_rows = generate_epoch_order(self._row_count, NO_SHUFFLE_SEED, 0, self._row_weights)
            if order == RANDOM_CYCLE:
                np.random.default_rng(self._seed).shuffle(self._custom_rows)
        else:
            self._seed = config.draw_order_seed()
            if order is not None:
                self._custom_rows = self._select_active_rows(order)

    def _select_active_rows(self, order: Sequence[int] | Array) -> Array:
        """Validate an explicit list of row indices, and return those whose weight is not 0."""
        if min(order) < 0 or max(order) >= self._row_count:
            raise InputError(f"`order=` has a row index that is out of range for {self._row_count:,} rows.")
        rows = np.array(order, np.intp)
        if len(self._row_weights):
            rows = rows[self._row_weights[rows] > 0]
        if not len(rows):
            raise InputError("Every row in `order=` has a weight of zero.")
        return rows

    def get_epoch_order(self, epoch: int) -> Array:
        """Return the row index of each step of `epoch`. Every epoch has the same number of steps."""
        if self._custom_rows is None:
            return generate_epoch_order(self._row_count, self._seed, epoch, self._row_weights, self._repeated_rows)
        if self._samples_with_replacement:
            # With replacement, every misclassified row is equally likely to cause the next update.
            rng = np.random.default_rng([self._seed, epoch])
            return rng.choice(self._custom_rows, len(self._custom_rows))
        return self._custom_rows
