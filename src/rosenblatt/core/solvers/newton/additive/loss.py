"""The log loss of a two-class additive model, as a function of its points' scores."""

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.core.solvers.newton.additive.hessian import compute_bands, unpack_bands
from rosenblatt.core.solvers.newton.objectives import Evaluation, QuadraticLoss, build_targets, compute_row_losses


class PointLoss:
    """The weighted log loss of some rows, plus the expansion of the loss of any earlier rows."""

    def __init__(
        self, space: PointSpace, dataset: Dataset | None, weight_factor: float, earlier: QuadraticLoss | None = None
    ) -> None:
        """`dataset` has raw rows, whose weights are multiplied by `weight_factor`."""
        self.space = space
        self._earlier = earlier
        self._matrix: CsrMatrix = sparse.csr_array((0, space.point_count))
        self._targets = np.empty((1, 0), bool)
        self._weights = np.empty(0)
        if dataset is not None:
            self._matrix = space.build_matrix(dataset.X)
            self._targets = build_targets(dataset.labels, 1)
            self._weights = weight_factor * dataset.get_row_weights()

        self._transposed_matrix = self._matrix.T
        starts = np.array([*(term.start for term in space.terms), space.point_count - 1])
        self._block_sizes = np.diff(starts, append=space.point_count)
        self._block_stops = np.repeat(starts + self._block_sizes, self._block_sizes)

    @property
    def row_count(self) -> int:
        return len(self._weights)

    def evaluate(self, point_scores: Array) -> Evaluation:
        row_losses = compute_row_losses((self._matrix @ point_scores)[None], self._targets)
        gradient = self._transposed_matrix @ ((row_losses.probabilities - self._targets)[0] * self._weights)
        loss = float(row_losses.losses @ self._weights)
        evaluation = Evaluation(point_scores, loss, gradient, row_losses.mistake_count, row_losses.probabilities)
        return self._earlier.add_to_evaluation(evaluation) if self._earlier else evaluation

    def compute_row_curvatures(self, evaluation: Evaluation) -> Array:
        return evaluation.compute_curvatures()[0] * self._weights

    def multiply_hessian(self, row_curvatures: Array, vector: Array) -> Array:
        matrix = self._matrix
        product = self._earlier.hessian @ vector if self._earlier else np.zeros(len(vector))
        _add_hessian_product(matrix.data, matrix.indices, matrix.indptr, row_curvatures, vector, product)
        return product

    def compute_point_curvatures(self, row_curvatures: Array) -> Array:
        """Return the Hessian's row for the intercept."""
        curvatures = self._transposed_matrix @ row_curvatures
        return curvatures + self._earlier.hessian[-1] if self._earlier else curvatures

    def compute_term_hessians(self, row_curvatures: Array) -> list[Array]:
        """Return the Hessian's diagonal block for each term."""
        bands = compute_bands(self._matrix, row_curvatures, self._block_stops, int(self._block_sizes.max()))
        blocks = [unpack_bands(bands[term.points]) for term in self.space.terms]
        if self._earlier:
            for term, block in zip(self.space.terms, blocks, strict=True):
                block += self._earlier.hessian[term.points, term.points]
        return blocks


@jit_cached
def _add_hessian_product(
    data: Array, indices: Array, indptr: Array, row_curvatures: Array, vector: Array, product: Array
) -> None:
    """Add Xᵀ·diag(row_curvatures)·X·vector to `product`, in one pass over the CSR matrix X."""
    for row in range(len(row_curvatures)):
        start = np.uintp(indptr[row])
        stop = np.uintp(indptr[row + 1])
        factor = 0.0
        for entry in range(start, stop):
            factor += data[entry] * vector[np.uintp(indices[entry])]
        factor *= row_curvatures[row]
        for entry in range(start, stop):
            product[np.uintp(indices[entry])] += factor * data[entry]
