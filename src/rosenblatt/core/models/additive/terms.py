"""The terms of an additive model. Each is a table of scores at the points of one axis, or of two for an interaction.

A `table` argument has one row for each point of an axis.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from rosenblatt.core.data.matrix import Matrix, scatter_values, to_dense_array
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import SupportsLinearWeights, SupportsUpdates
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array

_MIN_MONOTONIC_FRACTION = 0.9
"""A shape function counts as monotonic if its net change is this fraction of its total variation."""


@dataclass
class NumericAxis:
    """An axis whose points are the knots, followed by a point for missing values. A term is linear between knots."""

    column: int
    knots: Array
    fill_value: float

    @property
    def point_count(self) -> int:
        return len(self.knots) + 1

    def locate_values(self, values: Array) -> Array:
        """Return each value's position on the axis, as a fractional point index."""
        positions = np.interp(values, self.knots, np.arange(len(self.knots)))
        is_missing = (values == self.fill_value) | np.isnan(values)
        return np.where(is_missing, self.point_count - 1, positions)

    def locate_rows(self, X: Matrix) -> Array:
        """Return each row's position on the axis, as a fractional point index."""
        values = to_dense_array(X[:, self.column : self.column + 1])[:, 0]
        return self.locate_values(values.astype(float))

    def evaluate_table(self, table: Array, X: Matrix) -> Array:
        """Return `table` linearly interpolated at each row of X."""
        return _interpolate_table(table, self.locate_rows(X))

    def interpolate_knots(self, knot_table: Array, values: Array) -> Array:
        """Return a table that has a row for each knot, linearly interpolated at `values`."""
        return _interpolate_table(knot_table, np.interp(values, self.knots, np.arange(len(self.knots))))

    def resample_table(self, table: Array, finer_axis: TermAxis) -> Array:
        """Return `table` at the points of a finer axis of the same input."""
        assert isinstance(finer_axis, NumericAxis)
        return _interpolate_table(table, self.locate_values(np.append(finer_axis.knots, np.nan)))

    def add_table_to_graph(self, table: Array, rows: OnnxRows) -> str:
        """Add the ONNX equivalent of `evaluate_table`, and return the name of its output."""
        add_node = rows.graph.add
        positions = self._add_positions(rows)
        fractions = add_node("Sub", positions, add_node("Floor", positions))
        lower_points = rows.graph.cast(add_node("Gather", positions, 0, axis=1), np.int64)
        slopes = np.diff(table, axis=0, append=table[-1:])
        increments = add_node("Mul", add_node("Gather", slopes, lower_points), fractions)
        return add_node("Add", add_node("Gather", table, lower_points), increments)

    def _add_positions(self, rows: OnnxRows) -> str:
        """Add the ONNX equivalent of `locate_rows`, and return the name of its output."""
        add_node = rows.graph.add
        values = rows.add_column_selection(self.column)
        relative_offsets = add_node("Div", add_node("Sub", values, self.knots[:-1]), np.diff(self.knots))
        interval_fractions = add_node("Clip", relative_offsets, 0.0, 1.0)
        is_missing = add_node("Or", add_node("IsNaN", values), add_node("Equal", values, self.fill_value))
        positions = add_node("MatMul", interval_fractions, np.ones((len(self.knots) - 1, 1)))
        return add_node("Where", is_missing, self.point_count - 1.0, positions)


@dataclass
class CategoricalAxis:
    """An axis whose points are some levels of a categorical input, followed by a point for all other levels."""

    column: int
    """The first of all the input's one-hot columns."""
    level_columns: Array
    """The one-hot column of each level that has its own point."""
    feature_count: int
    """The number of columns in an encoded row."""

    @property
    def point_count(self) -> int:
        return len(self.level_columns) + 1

    def evaluate_table(self, table: Array, X: Matrix) -> Array:
        """Return the row of `table` for each row of X. An imputed level gives a weighted mean of the table's rows."""
        return X[:, self.level_columns] @ (table[:-1] - table[-1]) + table[-1]

    def resample_table(self, table: Array, finer_axis: TermAxis) -> Array:
        """Return `table` at the points of a finer axis of the same input."""
        assert isinstance(finer_axis, CategoricalAxis)
        last_point = len(self.level_columns)
        point_by_column = scatter_values(np.arange(last_point), self.level_columns, self.feature_count, last_point)
        return table[np.append(point_by_column[finer_axis.level_columns], last_point)]

    def add_table_to_graph(self, table: Array, rows: OnnxRows) -> str:
        """Add the ONNX equivalent of `evaluate_table`, and return the name of its output."""
        coef = np.zeros((table.shape[1], self.feature_count))
        coef[:, self.level_columns] = (table[:-1] - table[-1]).T
        return rows.graph.add("Add", rows.add_dot_products(coef), table[-1])


type TermAxis = NumericAxis | CategoricalAxis


@dataclass
class Term:
    """The contribution of one input, or of one interaction, to the scores."""

    axes: tuple[TermAxis, ...]
    scores: Array
    """Shape (points, outputs), or (first axis points, second axis points, outputs) for an interaction."""
    row_fractions: Array
    """The fraction of the training rows at each point."""
    importance_scale: float = 1.0
    """The standard deviation over the training rows, divided by that over the points.

    `row_fractions` splits a row between two knots, which overstates the variance. See `measure_importance_scale`.
    """

    @property
    def importance(self) -> float:
        """The standard deviation of the term's contribution over the training rows."""
        return self.importance_scale * self._compute_point_deviation()

    def _compute_point_deviation(self) -> float:
        """Return the standard deviation of the zero-mean `scores`, with the points weighted by `row_fractions`."""
        return float(np.sqrt(np.sum(self.row_fractions * np.mean(self.scores**2, axis=-1))))

    def measure_importance_scale(self, X: Matrix, row_weights: Array) -> float:
        """Return the `importance_scale` of a sample of the training rows.

        It is 1 if every row lies on a point. `row_fractions` is then exact, even for values too rare to be sampled.
        """
        numeric_axes = [axis for axis in self.axes if isinstance(axis, NumericAxis)]
        point_deviation = self._compute_point_deviation()
        if not point_deviation or not any((axis.locate_rows(X) % 1).any() for axis in numeric_axes):
            return 1.0
        contributions = self.compute_contributions(X)
        contributions -= np.average(contributions, axis=0, weights=row_weights)
        variance = np.average(np.mean(contributions**2, axis=1), weights=row_weights)
        return float(np.sqrt(variance)) / point_deviation

    def compute_contributions(self, X: Matrix) -> Array:
        """Return the term's contribution to each score, with shape (rows, outputs)."""
        first_axis = self.axes[0]
        first_axis_scores = first_axis.evaluate_table(self.scores.reshape(first_axis.point_count, -1), X)
        if len(self.axes) == 1:
            return first_axis_scores
        second_axis = self.axes[1]
        point_weights = second_axis.evaluate_table(np.eye(second_axis.point_count), X)
        point_scores = first_axis_scores.reshape(-1, *self.scores.shape[1:])
        return np.einsum("nj,njp->np", point_weights, point_scores)

    def add_to_graph(self, rows: OnnxRows) -> str:
        """Add the ONNX equivalent of `compute_contributions`, and return the name of its output."""
        add_node = rows.graph.add
        first_axis = self.axes[0]
        first_axis_scores = first_axis.add_table_to_graph(self.scores.reshape(first_axis.point_count, -1), rows)
        if len(self.axes) == 1:
            return first_axis_scores
        second_axis = self.axes[1]
        point_weights = second_axis.add_table_to_graph(np.eye(second_axis.point_count), rows)
        point_weights = add_node("Unsqueeze", point_weights, [2])
        point_scores = add_node("Reshape", first_axis_scores, [-1, *self.scores.shape[1:]])
        return add_node("ReduceSum", add_node("Mul", point_weights, point_scores), [1], keepdims=0)


def find_directions(knot_scores: Array) -> Array:
    """Return, for each output, 1 if its scores at the knots only increase, -1 if they only decrease, and else 0."""
    steps = np.diff(knot_scores, axis=0)
    net_changes = steps.sum(axis=0)
    return np.sign(net_changes) * (abs(net_changes) >= _MIN_MONOTONIC_FRACTION * abs(steps).sum(axis=0))


def _interpolate_table(table: Array, positions: Array) -> Array:
    """Return the rows of `table` at fractional indices."""
    lower_points = positions.astype(np.intp)
    slopes = np.diff(table, axis=0, append=table[-1:])
    fractions = (positions - lower_points)[:, None]
    return table.take(lower_points, axis=0) + fractions * slopes.take(lower_points, axis=0)


class SupportsTerms(Model):
    """A model whose score is a sum of terms over one or two inputs, plus a linear function of the other inputs."""

    @abstractmethod
    def compute_terms(self, means: Array | None = None) -> tuple[Array, list[Term]]:
        """Return the intercepts and the terms. `means` are the training means of the basis features, or zeros."""

    @abstractmethod
    def extract_linear_model(self) -> SupportsUpdates:
        """Return the linear model that, added to the terms, gives this one."""


def is_additive(model: Model) -> bool:
    """Return whether a score is a sum of terms, each linear in the one-hot columns of a categorical input."""
    return isinstance(model, (SupportsLinearWeights, SupportsTerms))


def get_terms(model: Model, means: Array | None) -> tuple[Array, list[Term]]:
    """Return the model's intercepts and terms. A model without terms gives an intercept of zero."""
    if isinstance(model, SupportsTerms):
        return model.compute_terms(means)
    return np.zeros(1), []
