"""The rows that a plot shows, and the geometry of its view. Nothing here draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.models.kernel_model import DualModel
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.viz.language import ENGLISH_TRANSLATOR, Translator

MAX_PLOTTED_POINTS = 3000
_POWER_ITERATION_COUNT = 20
_PADDING_FRACTION = 0.1
_FEW_POINTS = 10
_FEW_POINTS_PADDING_FRACTION = 0.4


class Scorer(Protocol):
    """A model, or a two-dimensional slice of one."""

    def compute_scores(self, X: Matrix, /) -> Array: ...


@dataclass(slots=True)
class PlotData:
    """The labelled rows of a plot, which may be a sample."""

    X: Matrix
    labels: Array
    classes: Array
    feature_names: list[str]
    """The names of the first three features."""
    row_indices: Array
    """The index of each of these rows in the whole data."""
    total_row_count: int
    translator: Translator = ENGLISH_TRANSLATOR

    @classmethod
    def from_rows(
        cls,
        X: Matrix,
        labels: Array,
        classes: Array,
        feature_names: Sequence[str] | None,
        required_rows: Sequence[int] | Array = (),
        sample_size: int = MAX_PLOTTED_POINTS,
    ) -> PlotData:
        """Return all the rows, or a random sample with a row of each class and the `required_rows` added."""
        row_indices = np.arange(len(labels))
        if len(row_indices) > sample_size:
            sampled_rows = np.random.default_rng(0).choice(len(row_indices), sample_size, replace=False)
            _, first_row_by_class = np.unique(labels, return_index=True)
            row_indices = np.unique(np.concatenate([sampled_rows, first_row_by_class, np.asarray(required_rows, int)]))
        names = ["x1", "x2", "x3"] if feature_names is None else list(feature_names)[:3]
        return cls(X[row_indices].astype(np.float64), labels[row_indices], classes, names, row_indices, len(labels))

    @property
    def is_two_dimensional(self) -> bool:
        return bool(self.X.shape[1] == 2)

    def format_sample_caption(self) -> str:
        """Return a caption such as "3,000 of 8,000 rows", or an empty string if all the rows are shown."""
        if len(self.row_indices) == self.total_row_count:
            return ""
        return self.translator("{:,} of {:,} rows", len(self.row_indices), self.total_row_count)

    def compute_principal_direction(self, orthogonal_to: Sequence[Array] = ()) -> Array:
        """Return the unit vector of greatest variance among those orthogonal to the given unit vectors."""
        direction: Array = np.random.default_rng(len(orthogonal_to)).standard_normal(int(self.X.shape[1]))
        # Power iteration needs no dense copy of sparse rows.
        for _ in range(_POWER_ITERATION_COUNT):
            coordinates = self.X @ direction
            direction = (coordinates - coordinates.mean()) @ self.X
            for other in orthogonal_to:
                direction = direction - (direction @ other) * other
            direction /= np.linalg.norm(direction) or 1
        largest_component = direction[abs(direction).argmax()]
        return direction if largest_component > 0 else -direction


def compute_axis_limits(points: Array) -> Array:
    """Return a (low, high) row for each column of `points`, with padding around them."""
    extents = np.ptp(points, axis=0)
    extents = np.where(extents > 0, extents, extents.max() or 1)
    padding = extents * (_FEW_POINTS_PADDING_FRACTION if len(points) < _FEW_POINTS else _PADDING_FRACTION)
    return np.column_stack([points.min(axis=0) - padding, points.max(axis=0) + padding])


@dataclass(frozen=True, slots=True)
class Hyperplane:
    """The points at which normal·x + intercept is 0."""

    normal: Array
    intercept: float


def get_hyperplane(model: Scorer | None) -> Hyperplane | None:
    """Return the boundary of a linear model of two classes, or None for any other model."""
    if not isinstance(model, SupportsLinearWeights) or len(model.get_intercept()) != 1:
        return None
    weights = model.to_dense()
    return Hyperplane(weights.coef[0], weights.intercept[0])


def can_plot_without_projection(data: PlotData, model: Scorer) -> bool:
    """Return whether the plot's axes can be the two features. The columns of a precomputed kernel are no features."""
    is_precomputed = isinstance(model, DualModel) and model.kernel.kind == "precomputed"
    return data.is_two_dimensional and not is_precomputed


def should_plot_in_3d(feature_count: int, model: Scorer) -> bool:
    return feature_count == 3 and get_hyperplane(model) is not None


def compute_hull_vertices(points: Array) -> Array:
    """Return the vertices of the convex hull of two-dimensional points, in order."""
    from scipy.spatial import ConvexHull

    if len(np.unique(points, axis=0)) <= 2:
        return points
    # QJ perturbs the input, because Qhull rejects collinear points.
    return points[ConvexHull(points, qhull_options="QJ").vertices]
