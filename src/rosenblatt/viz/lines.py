"""Draw a model's boundary: a line, a contour, shaded regions, or a plane in three dimensions.

`limits` is always an array with a (low, high) row for each axis.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from rosenblatt.core.runtime.jit import Array
from rosenblatt.viz.plot_data import Hyperplane, Scorer, get_hyperplane
from rosenblatt.viz.style import FOREGROUND_COLOUR, get_class_style

_GRID_SIZE = 160
_NORMAL_OFFSETS = (0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.4, -0.4)
"""The positions along the boundary that are tried for the arrow, as fractions of the view from its centre."""
_SUFFICIENT_CLEARANCE = 0.25
_NORMAL_ARROW_FRACTION = 0.18
"""The length of the arrow of w, as a fraction of the view."""


class LineStyle(NamedTuple):
    """How a boundary or a curve is drawn."""

    colour: str = FOREGROUND_COLOUR
    width: float = 1.6
    dashes: Any = "-"
    """A Matplotlib line style."""


DEFAULT_LINE_STYLE = LineStyle()


def compute_grid_scores(model: Scorer, limits: Array) -> tuple[Array, Array, Array]:
    """Return the x and y coordinates of a square grid, and its scores with shape (rows, columns, outputs)."""
    x_grid, y_grid = np.meshgrid(*(np.linspace(low, high, _GRID_SIZE) for low, high in limits))
    scores = model.compute_scores(np.column_stack([x_grid.ravel(), y_grid.ravel()]))
    return x_grid, y_grid, scores.reshape(_GRID_SIZE, _GRID_SIZE, -1)


def shade_regions(ax: Axes, model: Scorer, limits: Array) -> None:
    """Tint each class's decision region with its colour."""
    x_grid, y_grid, scores = compute_grid_scores(model, limits)
    if not scores.any():
        return
    class_count = max(2, scores.shape[2])
    colours = [get_class_style(class_index)["color"] for class_index in range(class_count)]
    if class_count == 2:
        score_bound = abs(scores).max() * 2
        ax.contourf(x_grid, y_grid, scores[..., 0], [-score_bound, 0, score_bound], colors=colours, alpha=0.12)
        return
    ax.imshow(
        scores.argmax(axis=2),
        ListedColormap(colours),
        vmin=-0.5,
        vmax=class_count - 0.5,
        alpha=0.15,
        extent=tuple(limits.ravel()),
        origin="lower",
        aspect=ax.get_aspect(),
        interpolation="nearest",
    )


def draw_boundary_line(ax: Axes, model: Scorer, limits: Array, style: LineStyle = DEFAULT_LINE_STYLE) -> bool:
    """Draw the decision boundary, and return whether any of it is in view."""
    if hyperplane := get_hyperplane(model):
        return _draw_hyperplane(ax, hyperplane, limits, style)
    return _draw_contours(ax, model, limits, style)


def _draw_hyperplane(ax: Axes, hyperplane: Hyperplane, limits: Array, style: LineStyle) -> bool:
    vertices = _intersect_with_box(hyperplane, limits)
    if not len(vertices):
        return False
    if len(limits) == 3:
        polygon = Poly3DCollection(
            [vertices], facecolor=(style.colour, 0.18), edgecolor=style.colour, linestyle=style.dashes
        )
        ax.add_collection3d(polygon)  # type: ignore[attr-defined]
    else:
        ax.plot(*vertices.T, color=style.colour, linewidth=style.width, linestyle=style.dashes)
    return True


def _draw_contours(ax: Axes, model: Scorer, limits: Array, style: LineStyle) -> bool:
    x_grid, y_grid, scores = compute_grid_scores(model, limits)
    output_count = scores.shape[2]
    surfaces = [scores[..., 0]] if output_count == 1 else []
    # Each class is compared only with the later ones, because a dashed edge that is drawn twice looks solid.
    for class_index in range(output_count - 1):
        score_differences = scores[..., class_index] - scores[..., class_index + 1 :].max(axis=2)
        surfaces.append(np.ma.masked_where(scores.argmax(axis=2) < class_index, score_differences))
    crossing_surfaces = [surface for surface in surfaces if np.ma.any(surface < 0) and np.ma.any(surface > 0)]
    for surface in crossing_surfaces:
        ax.contour(x_grid, y_grid, surface, [0], colors=style.colour, linewidths=style.width, linestyles=[style.dashes])
    return bool(crossing_surfaces)


def _intersect_with_box(hyperplane: Hyperplane, limits: Array) -> Array:
    """Return the points at which a line or a plane crosses the edges of the view, in their order around it."""
    normal = hyperplane.normal
    points = []
    for axis in np.flatnonzero(normal):
        for other_coordinates in itertools.product(*np.delete(limits, axis, 0)):
            coordinate = -(hyperplane.intercept + np.delete(normal, axis) @ other_coordinates) / normal[axis]
            if limits[axis, 0] <= coordinate <= limits[axis, 1]:
                points.append(np.insert(other_coordinates, axis, coordinate))
    vertices = np.unique(points, axis=0)
    if len(vertices) < len(limits):
        return np.empty((0, len(limits)))
    # Dropping the normal's largest coordinate projects the polygon without changing the order of its vertices.
    projected = np.delete(vertices - vertices.mean(axis=0), abs(normal).argmax(), 1)
    return vertices[np.argsort(np.arctan2(projected[:, 0], projected[:, -1]))]


def draw_normal(ax: Axes, hyperplane: Hyperplane, limits: Array, points: Array) -> None:
    """Draw w as an arrow from the boundary, where it fits in the view and is clear of the rows at `points`."""
    norm = np.linalg.norm(hyperplane.normal)
    unit_normal = hyperplane.normal / norm
    centre = limits.mean(axis=1)
    extents = np.ptp(limits, axis=1)
    tangent = unit_normal[::-1] * [-1, 1]
    offsets = np.outer(_NORMAL_OFFSETS, tangent / np.linalg.norm(tangent / extents))
    bases = centre - (centre @ hyperplane.normal + hyperplane.intercept) / norm * unit_normal + offsets
    tips = bases + unit_normal * _NORMAL_ARROW_FRACTION / np.linalg.norm(unit_normal / extents)
    fits = np.all([(limits[:, 0] < ends) & (ends < limits[:, 1]) for ends in (bases, tips)], axis=(0, 2))
    if not fits.any():
        return
    clearances = np.linalg.norm((tips[:, None] - points) / extents, axis=2).min(axis=1)
    index = (np.minimum(clearances, _SUFFICIENT_CLEARANCE) + fits).argmax()
    arrow = {"arrowstyle": "<|-", "color": FOREGROUND_COLOUR, "shrinkB": 0}
    ax.annotate("w", tuple(bases[index]), tuple(tips[index]), arrowprops=arrow, ha="center", va="center", zorder=6)


def make_line_handle(style: LineStyle = DEFAULT_LINE_STYLE) -> Line2D:
    """Return a legend handle for a line."""
    return Line2D([], [], color=style.colour, linewidth=style.width, linestyle=style.dashes)
