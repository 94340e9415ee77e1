"""Find a separating hyperplane, or a point in both classes' convex hulls, by constraint generation.

Each round solves for a working set of rows, scores all the rows, and adds those with the lowest margins.
"""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import make_unweighted_dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.geometry.active_set import INFEASIBLE, ITERATION_LIMIT
from rosenblatt.geometry.coordinates import DenseCoordinates, GramCoordinates, is_wide_and_sparse

_MAX_ROUNDS = 500
_REFERENCE_ROWS_PER_CLASS = 64
_PERCEPTRON_EPOCHS = 200
_DENSE_FALLBACK_SIZE_FACTOR = 4
"""After Gram coordinates have failed, dense coordinates may exceed their usual size limit by this factor."""

# The solver aims for a minimum functional margin of 1. The search stops above the target margin. If it stalls before
# that, it accepts a hyperplane above the lower threshold.
_TARGET_MARGIN = 0.01
_MAX_MARGIN_TARGET = 1 - 1e-9
_MAX_MARGIN_ACCEPTANCE = 1 - 1e-3


@dataclass(slots=True)
class Hyperplane:
    """The hyperplane `coef @ x + intercept = 0`."""

    coef: Array
    intercept: float
    margins: Array
    """The functional margin of every row."""


@dataclass(slots=True)
class HullIntersection:
    """Row weights that show the classes to be inseparable."""

    row_indices: Array
    weights: Array
    """Σ weights·y·x is zero, and with an intercept so is Σ weights·y."""


class HyperplaneSearch:
    """Searches for a certificate of separability or inseparability. `signs` holds each row's y, which is 1 or -1."""

    def __init__(self, X: Matrix, signs: Array, fit_intercept: bool) -> None:
        self._X = X
        self._signs = signs
        self._fit_intercept = fit_intercept
        self._positive_rows = np.flatnonzero(signs > 0)
        self._negative_rows = np.flatnonzero(signs < 0)
        self.uses_gram_coordinates = is_wide_and_sparse(X)

    def find_certificate(
        self,
        max_margin: bool = False,
        reference_rows: Array | None = None,
        initial_hyperplane: Hyperplane | None = None,
    ) -> Hyperplane | HullIntersection | None:
        """Return an unverified certificate, or None if rounding error prevents one.

        The coordinates are fitted to `reference_rows`, by default a sample of each class. The first working set is
        those rows, or the rows with the lowest margins under `initial_hyperplane`.
        """
        if reference_rows is None:
            reference_rows = self._sample_reference_rows()
        coordinates_class = GramCoordinates if self.uses_gram_coordinates else DenseCoordinates
        coordinates = coordinates_class(self._X, self._signs, reference_rows, self._fit_intercept, max_margin)
        batch_size = coordinates.row_batch_size
        if len(self._signs) <= batch_size:
            row_indices = np.arange(len(self._signs))
        elif initial_hyperplane is not None:
            row_indices = self._select_lowest_margins(initial_hyperplane.margins, batch_size)
        else:
            row_indices = reference_rows

        target_margin = _MAX_MARGIN_TARGET if max_margin else _TARGET_MARGIN
        acceptable_margin = _MAX_MARGIN_ACCEPTANCE if max_margin else 0
        previous_coef = np.empty(0)
        for _ in range(_MAX_ROUNDS):
            status = coordinates.add_constraints(row_indices)
            if status == INFEASIBLE:
                return HullIntersection(*coordinates.solver.compute_dual_weights())
            if status == ITERATION_LIMIT:
                return None
            coef, intercept = coordinates.compute_hyperplane()
            margins = self._compute_margins(coef, intercept)
            hyperplane = self._centre_hyperplane(coef, intercept, margins)
            min_margin = hyperplane.margins.min()
            if min_margin > target_margin or np.array_equal(coef, previous_coef):
                return hyperplane if min_margin > acceptable_margin else None
            row_indices = self._select_lowest_margins(margins, batch_size)
            previous_coef = coef
        return None

    def try_dense_coordinates(self) -> bool:
        """Switch from Gram coordinates, which halve the precision, if dense ones fit. Return whether it switched."""
        if not self.uses_gram_coordinates or is_wide_and_sparse(self._X, _DENSE_FALLBACK_SIZE_FACTOR):
            return False
        self.uses_gram_coordinates = False
        return True

    def train_perceptron(self) -> Hyperplane:
        """Return a perceptron's hyperplane. This is the fastest proof for wide data, whose margin is usually large."""
        from rosenblatt.core.training.run import train_on_dataset

        labels = (self._signs > 0).astype(np.int32)
        dataset = make_unweighted_dataset(self._X, labels, np.arange(2))
        config = PrimalConfig(max_iter=_PERCEPTRON_EPOCHS, fit_intercept=self._fit_intercept)
        model = train_on_dataset(config, dataset).linear_model.to_dense()
        coef = model.coef[0]
        intercept = model.intercept[0]
        return self._centre_hyperplane(coef, intercept, self._compute_margins(coef, intercept))

    def _sample_reference_rows(self) -> Array:
        positive_sample = sample_rows(self._positive_rows, _REFERENCE_ROWS_PER_CLASS)
        negative_sample = sample_rows(self._negative_rows, _REFERENCE_ROWS_PER_CLASS)
        return np.concatenate([positive_sample, negative_sample])

    def _compute_margins(self, coef: Array, intercept: float) -> Array:
        """Return each row's functional margin."""
        if self._X.dtype == np.float64 or is_sparse(self._X):
            return self._signs * (self._X @ coef + intercept)
        model = LinearModel(coef[None], np.array([intercept]))  # NumPy's product would copy X to float64.
        return self._signs * model.compute_scores(self._X)[:, 0]

    def _centre_hyperplane(self, coef: Array, intercept: float, margins: Array) -> Hyperplane:
        """Return the hyperplane with its intercept, if it has one, shifted to halfway between the classes."""
        shift = 0.0
        if self._fit_intercept:
            shift = (margins[self._negative_rows].min() - margins[self._positive_rows].min()) / 2
        return Hyperplane(coef, float(intercept + shift), margins + shift * self._signs)

    def _select_lowest_margins(self, margins: Array, row_count: int) -> Array:
        """Return the indices of the rows with the lowest margins, at most `row_count // 2` from each class."""
        rows_per_class = row_count // 2
        selected_rows = []
        for class_rows in (self._positive_rows, self._negative_rows):
            if len(class_rows) > rows_per_class:
                class_rows = class_rows[np.argpartition(margins[class_rows], rows_per_class)[:rows_per_class]]
            selected_rows.append(class_rows)
        return np.concatenate(selected_rows)
