"""Draw the certificate that classes are or are not linearly separable."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from rosenblatt.core.data.matrix import Matrix, to_dense_array
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.geometry.result import Separability
from rosenblatt.viz.boundary import draw_boundary, draw_rings, draw_rows, scatter_points
from rosenblatt.viz.lines import draw_boundary_line, make_line_handle
from rosenblatt.viz.plot_data import MAX_PLOTTED_POINTS, PlotData, compute_hull_vertices
from rosenblatt.viz.style import FOREGROUND_COLOUR, add_legend, get_class_style, is_3d_axes, set_axis_labels


def draw_separability_certificate(
    ax: Axes, result: Separability, X: Matrix, labels: Array, feature_names: Sequence[str] | None
) -> None:
    """Draw the classes' convex hulls, with the separating hyperplane or the point that the hulls share."""
    certificate_rows = result.support
    if certificate_rows is None:
        certificate_rows = np.unique(np.nonzero(np.asarray(result.hull_weights))[0])
    shown_rows = certificate_rows[:MAX_PLOTTED_POINTS]
    data = PlotData.from_rows(X, labels, result.classes, feature_names, shown_rows)
    is_multiclass = len(result.classes) > 2
    if result.coef is not None and (is_multiclass or is_3d_axes(ax)):
        draw_boundary(ax, data, LinearModel(np.atleast_2d(result.coef), np.array(result.intercept, ndmin=1)))
        return

    directions, axis_labels = _choose_projection(data, result.coef)
    all_points = to_dense_array(X @ directions.T)
    entries = draw_rows(ax, data, data.X @ directions.T)
    for class_index in np.unique(labels[certificate_rows]) if is_multiclass else (0, 1):
        colour = get_class_style(class_index)["color"]
        vertices = compute_hull_vertices(all_points[labels == class_index])
        ax.fill(*vertices.T, facecolor=(colour, 0.15), edgecolor=colour, linewidth=1.5)
    entries.append((draw_rings(ax, all_points[shown_rows], 150, FOREGROUND_COLOUR, 0.8), "rows of the proof"))

    if result.coef is not None:
        limits = np.array([ax.get_xlim(), ax.get_ylim()])
        draw_boundary_line(ax, LinearModel((directions @ result.coef)[None], np.array([result.intercept])), limits)
        ax.set(xlim=limits[0], ylim=limits[1])
        entries.append((make_line_handle(), "separating plane"))
    elif result.hull_point is not None:
        shared_point = result.hull_point[None] @ directions.T
        star = scatter_points(ax, shared_point, s=220, marker="*", color=FOREGROUND_COLOUR, zorder=5)
        entries.append((star, "in both hulls"))
    set_axis_labels(ax, axis_labels)
    add_legend(ax, entries)
    ax.set_title(data.format_sample_caption(), loc="right", fontsize="small")


def _choose_projection(data: PlotData, normal: Array | None) -> tuple[Array, list[str]]:
    """Return two orthonormal directions and their labels. The first is the normal, so a separation stays visible."""
    if data.is_two_dimensional:
        return np.eye(2), data.feature_names
    if normal is None:
        first_direction = data.compute_principal_direction()
        first_label = "main direction"
    else:
        first_direction = normal / np.linalg.norm(normal)
        first_label = "along the normal"
    second_direction = data.compute_principal_direction([first_direction])
    return np.array([first_direction, second_direction]), [first_label, "main other direction"]
