"""A second parameterisation of an additive model: the score at each point of each term.

A point is a knot of a shape function, or a basis feature of the sparse part: a level, a missing-value indicator, a
peak or a grid point. The intercept is the last point. A row has weights on at most two knots of each input, where the
basis has a value for every interval, so the Hessian of the points is much cheaper to compute.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rosenblatt.core.data.basis_rows import GRID_SIZE, CompiledBasisRows, expand_basis_row
from rosenblatt.core.data.matrix import CsrMatrix, Matrix
from rosenblatt.core.models.additive.basis import GRID_CELL_COUNT, AdditiveBasis
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline

MAX_POINT_COUNT = 2400
"""The limit for all the outputs together. The Hessian of this many points takes 12 MB in a model file."""
_MAX_POINTS_PER_TERM = 256


@dataclass
class TermPoints:
    """The consecutive points of one term: its knots, if it is a shape function, and then its `features`."""

    term_index: int
    """The term's index in `decompose_into_terms`."""
    start: int
    knot_count: int
    features: Array

    @property
    def knot_points(self) -> slice:
        return slice(self.start, self.start + self.knot_count)

    @property
    def points(self) -> slice:
        return slice(self.start, self.start + self.knot_count + len(self.features))


class PointSpace:
    """The points of a basis. It omits text columns, and the terms that would exceed a limit on the number of points."""

    def __init__(self, basis: AdditiveBasis, output_count: int = 1) -> None:
        self.basis = basis
        self.output_count = output_count
        self.terms: list[TermPoints] = []
        self.is_complete = not (basis.passthrough_columns >= basis.layout.input_offsets[-1]).any()
        """Whether the points determine all of a model's weights."""
        self.feature_points = np.full(basis.feature_count, -1)
        """The point of each basis feature, or -1."""
        start = 0
        for term_index, features in enumerate(_list_sparse_features(basis)):
            knot_count = len(basis.knots[term_index].locations) if term_index < len(basis.knots) else 0
            term = TermPoints(term_index, start, knot_count, features)
            stop = term.points.stop
            if stop - start > _MAX_POINTS_PER_TERM or output_count * (stop + 1) > MAX_POINT_COUNT:
                self.is_complete = False
            elif stop > start:
                self.terms.append(term)
                self.feature_points[features] = np.arange(start + knot_count, stop)
                start = stop
        self.point_count = start + 1
        self.shape_functions = [term for term in self.terms if term.knot_count]

    def build_matrix(self, X: Matrix) -> CsrMatrix:
        """Return the matrix whose product with the points' scores is the score of each raw row of X."""
        rows = self.basis.transform(X)
        compiled_rows = rows.make_compiled_rows()
        columns = [term.term_index for term in self.shape_functions]
        knots = np.zeros(self.point_count)
        for term in self.shape_functions:
            knots[term.knot_points] = self.basis.knots[term.term_index].locations
        knot_ranges = [(term.term_index, term.start, term.knot_count) for term in self.shape_functions]

        row_count = X.shape[0]
        capacity = rows.compute_max_sparse_entry_count(compiled_rows) + row_count * (2 * len(columns) + 1)
        data = np.empty(capacity)
        indices = np.empty(capacity, np.int32)
        indptr = np.zeros(row_count + 1, np.int32)
        knot_table = np.array(knot_ranges, np.intp).reshape(-1, 3)
        _write_point_rows(compiled_rows, knots, knot_table, self.feature_points, data, indices, indptr)
        return sparse.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), (row_count, self.point_count))

    def compute_point_scores(self, weights: LinearModel) -> Array:
        """Return the score at each point, for one output after another."""
        scores = np.empty((self.output_count, self.point_count))
        for term in self.shape_functions:
            scores[:, term.knot_points] = self.basis.compute_shape_function(term.term_index, weights.coef)
        has_point = self.feature_points >= 0
        scores[:, self.feature_points[has_point]] = weights.coef[:, has_point]
        scores[:, -1] = weights.intercept
        return scores.ravel()

    def build_weights(self, scores: Array) -> LinearModel:
        """Return the weights of the basis that give `scores`, which has shape (outputs, points)."""
        basis = self.basis
        coef = np.where(self.feature_points >= 0, scores[:, self.feature_points], 0)
        intercept = scores[:, -1].copy()
        for term in self.shape_functions:
            column = term.term_index
            increments = np.diff(scores[:, term.knot_points])
            amplitudes = basis.compute_amplitudes(column)
            if term.knot_count > 2:
                coef[:, basis.get_interval_features(column)] = increments / amplitudes.interval
            elif amplitudes.linear:
                coef[:, column] = increments[:, 0] / amplitudes.linear
            # The basis functions are centred.
            intercept += scores[:, term.start] + increments @ basis.knots[column].basis_means
        return LinearModel(np.ascontiguousarray(coef), intercept)


def _list_sparse_features(basis: AdditiveBasis) -> list[Array]:
    """Return each term's features in the sparse part of the basis. The grid points that no row reaches are omitted."""
    features = list(map(basis.list_sparse_features, range(basis.layout.input_count)))
    for index, pair in enumerate(basis.interactions):
        first_points, second_points = (basis.list_grid_points(input_index) for input_index in pair)
        cells = np.add.outer(GRID_SIZE * first_points, second_points).ravel()
        features.append(basis.interaction_offset + GRID_CELL_COUNT * index + cells)
    return features


@jit_cached
def _write_point_rows(
    X: CompiledBasisRows,
    knots: Array,
    knot_table: Array,
    feature_points: Array,
    data: Array,
    indices: Array,
    indptr: Array,
) -> None:
    """Write the CSR arrays, with sorted indices.

    `knots` holds the location of each point that is a knot. `knot_table` has each shape function's raw column, first
    point and number of knots.
    """
    for row in range(len(indptr) - 1):
        entry_count = expand_basis_row(X, row)
        start = np.intp(indptr[row])
        stop = start
        for index in range(len(knot_table)):
            value = X.numeric_values[knot_table[index, 0]]
            # A branchless binary search for the interval that contains the value, or is nearest to it.
            point = knot_table[index, 1]
            interval_count = knot_table[index, 2] - 1
            while interval_count > 1:
                half_count = interval_count // 2
                point += half_count * (knots[point + half_count] <= value)
                interval_count -= half_count
            fraction = min(1.0, max(0.0, (value - knots[point]) / (knots[point + 1] - knots[point])))
            stop = _insert_entry(data, indices, start, stop, point, 1 - fraction)
            stop = _insert_entry(data, indices, start, stop, point + 1, fraction)
        for entry in range(X.dense_values.shape[1], entry_count):
            stop = _insert_entry(data, indices, start, stop, feature_points[X.columns[entry]], X.values[entry])
        indptr[row + 1] = _insert_entry(data, indices, start, stop, len(knots) - 1, 1.0)


@jit_inline
def _insert_entry(data: Array, indices: Array, start: int, stop: int, point: int, value: float) -> int:
    """Insert a nonzero value of an existing point among the sorted entries [start, stop), and return the new stop."""
    if point < 0 or value == 0:
        return stop
    position = stop
    while position > start and indices[position - 1] > point:
        indices[position] = indices[position - 1]
        data[position] = data[position - 1]
        position -= 1
    indices[position] = point
    data[position] = value
    return stop + 1
