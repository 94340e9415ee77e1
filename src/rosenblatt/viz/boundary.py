"""Draw one model's decision boundary over its rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D
from matplotlib.text import Annotation

from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models import margins
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_model import get_alpha
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.viz.lines import LineStyle, draw_boundary_line, draw_normal, make_line_handle, shade_regions
from rosenblatt.viz.plot_data import (
    Hyperplane,
    PlotData,
    can_plot_without_projection,
    compute_axis_limits,
    get_hyperplane,
)
from rosenblatt.viz.projections import THREE_CLASS_PROJECTED_MODEL, make_single_feature_slice, project_rows
from rosenblatt.viz.style import (
    FOREGROUND_COLOUR,
    HIGHLIGHT_COLOUR,
    MUTED_COLOUR,
    LegendEntries,
    add_legend,
    get_class_style,
    is_3d_axes,
    set_axis_labels,
    set_axis_limits,
    set_literal_text,
    shorten_labels,
)

MAX_TITLE_LENGTH = 80
_MAX_ANNOTATED_ROWS = 12
_POINTS_PER_INCH = 72
# The width and height of a row's label, and its offsets from the row, in points.
_LABEL_SIZE = (32, 11)
_LABEL_OFFSETS = ((0, -18), (0, 18), (29, 0), (-29, 0), (-14, -18), (14, -18), (-14, 18), (14, 18), (0, 12), (0, -12))
_TICK_LABEL_INCHES = 0.17
_AXES_HEIGHT_FRACTION = 0.6
"""The legend and the labels take the rest of a figure."""
_MAX_TICK_LENGTH = 16
_MAX_VECTOR_POINTS = 60
"""An animation frame with more points rasterises them, which keeps an HTML file of many frames small."""
_MAX_EQUAL_ASPECT_RATIO = 4
_PREVIOUS_BOUNDARY_STYLE = LineStyle(MUTED_COLOUR, 1.3, "--")
_MARGIN_STYLE = LineStyle(FOREGROUND_COLOUR, 0.8, "--")
_MISTAKE_RING_WIDTH = 0.6
_CURRENT_ROW_RING_WIDTH = 2.5
# Marker sizes are areas in square points.
_TOTAL_MARKER_AREA = 4000
_MIN_MARKER_AREA = 6
_MAX_MARKER_AREA = 50
_MAX_ALPHA_MARKER_AREA = 130


@dataclass(slots=True)
class AnimationFrame:
    """The view that all the frames of an animation share, and the update that one frame shows."""

    axis_limits: Array
    vertical_direction: Array | None
    """The direction in feature space that the y axis of a projection shows."""
    max_alpha: float
    """The α that gets the largest marker."""
    previous_model: Model | None = None
    row_index: int | None = None
    """The row that caused the update."""
    is_final: bool = False
    """Whether the frame shows the last weights alone. All the other frames have the same legend."""


def draw_boundary(ax: Axes, data: PlotData, model: Model, frame: AnimationFrame | None = None) -> None:
    """Draw the rows, the model's boundary, and a ring around each mistake."""
    scores = model.compute_scores(data.X)
    functional_margins = margins.compute_margins(scores, data.labels, None)
    is_planar = can_plot_without_projection(data, model)
    shows_features = is_planar or is_3d_axes(ax)
    if shows_features:
        points = to_dense_array(data.X)
        axis_labels = data.feature_names
    else:
        points, axis_labels = project_rows(data, model, scores, frame.vertical_direction if frame else None)
    limits = frame.axis_limits if frame else compute_axis_limits(points)
    set_axis_limits(ax, limits)
    set_axis_labels(ax, axis_labels)
    ax.ticklabel_format(scilimits=(-3, 4), useOffset=False)

    if shows_features:
        line_entries = _draw_in_feature_space(ax, data, model, limits, functional_margins.min(), frame)
    else:
        line_entries = _draw_in_projection(ax, data, model, limits)
    marker_areas = _compute_marker_areas(data, model, frame)
    is_rasterised = frame is not None and len(points) > _MAX_VECTOR_POINTS
    class_entries = draw_rows(ax, data, points, marker_areas, is_rasterised)
    if not is_planar and len(data.classes) > 3:
        class_entries = []  # The y axis names the classes.
    is_mistake = functional_margins <= 0
    _draw_mistake_rings(ax, points[is_mistake], marker_areas[is_mistake], is_rasterised)

    shows_update = frame is not None and not frame.is_final
    if frame and shows_update:
        line_entries += _highlight_row(ax, data, points, frame.row_index)
    if shows_update or is_mistake.any():
        ring_label = data.translator("still wrong" if frame else "mistake")
        line_entries.append((_make_ring_handle(FOREGROUND_COLOUR, _MISTAKE_RING_WIDTH), ring_label))
    add_legend(ax, class_entries + line_entries)
    _set_caption(ax, data, model)


def _set_caption(ax: Axes, data: PlotData, model: Model) -> None:
    captions = [data.format_sample_caption()]
    if _get_row_alphas(data, model) is not None:
        captions.append(data.translator("points sized by α"))
    title = ax.set_title("", loc="right", fontsize="small")
    set_literal_text(title, ", ".join(filter(None, captions)), MAX_TITLE_LENGTH)


def _draw_in_feature_space(
    ax: Axes, data: PlotData, model: Model, limits: Array, min_functional_margin: float, frame: AnimationFrame | None
) -> LegendEntries:
    """Draw the boundary on axes that are the features themselves, and return its legend entries."""
    if not is_3d_axes(ax):
        aspect_ratio = np.divide(*np.ptp(limits, axis=1))
        if 1 / _MAX_EQUAL_ASPECT_RATIO < aspect_ratio < _MAX_EQUAL_ASPECT_RATIO:
            ax.set_aspect("equal")
        shade_regions(ax, model, limits)
    if frame and frame.previous_model:
        draw_boundary_line(ax, frame.previous_model, limits, _PREVIOUS_BOUNDARY_STYLE)
    if not draw_boundary_line(ax, model, limits):
        _annotate_missing_boundary(ax, data, model, "no boundary is in view")

    hyperplane = get_hyperplane(model)
    has_2d_normal = hyperplane is not None and hyperplane.normal.any() and not is_3d_axes(ax)
    if hyperplane and has_2d_normal:
        draw_normal(ax, hyperplane, limits, to_dense_array(data.X))
    if frame and not frame.is_final:
        before_entry = make_line_handle(_PREVIOUS_BOUNDARY_STYLE), data.translator("before")
        return [before_entry, (make_line_handle(), data.translator("after"))]
    entries: LegendEntries = [(make_line_handle(), "w·x + b = 0" if hyperplane else data.translator("boundary"))]
    if hyperplane and has_2d_normal and min_functional_margin > 0:
        entries += _draw_margin_lines(ax, data, hyperplane, limits, min_functional_margin)
    return entries


def _draw_margin_lines(
    ax: Axes, data: PlotData, hyperplane: Hyperplane, limits: Array, functional_margin: float
) -> LegendEntries:
    for sign in (1, -1):
        shifted_intercept = np.array([hyperplane.intercept + sign * functional_margin])
        draw_boundary_line(ax, LinearModel(hyperplane.normal[None], shifted_intercept), limits, _MARGIN_STYLE)
    geometric_margin = functional_margin / np.linalg.norm(hyperplane.normal)
    return [(make_line_handle(_MARGIN_STYLE), data.translator("margin {:.3g}", geometric_margin))]


def _draw_in_projection(ax: Axes, data: PlotData, model: Model, limits: Array) -> LegendEntries:
    """Draw the boundary in the coordinates of `project_rows`, and return its legend entry."""
    class_count = len(data.classes)
    has_one_feature = data.X.shape[1] == 1
    _annotate_missing_boundary(ax, data, model, "")
    if has_one_feature or class_count == 3:
        projected_model = make_single_feature_slice(model) if has_one_feature else THREE_CLASS_PROJECTED_MODEL
        shade_regions(ax, projected_model, limits)
        draw_boundary_line(ax, projected_model, limits)
    else:
        ax.axvline(0, color=FOREGROUND_COLOUR, linewidth=LineStyle().width)
    if class_count > 3 or has_one_feature:
        _set_class_ticks(ax, data.classes)
    return [(make_line_handle(), data.translator("boundary"))]


def _set_class_ticks(ax: Axes, classes: Array) -> None:
    """Name as many of the classes on the y axis as its height allows."""
    axes_inches = ax.figure.bbox.height / ax.figure.dpi * _AXES_HEIGHT_FRACTION
    class_indices = range(0, len(classes), math.ceil(len(classes) * _TICK_LABEL_INCHES / axes_inches))
    names = shorten_labels(classes[class_indices].tolist(), _MAX_TICK_LENGTH)
    ax.invert_yaxis()
    ax.set_yticks(class_indices, names, fontsize="small")
    for tick_label in ax.get_yticklabels():
        set_literal_text(tick_label, tick_label.get_text())


def _annotate_missing_boundary(ax: Axes, data: PlotData, model: Model, default_text: str) -> None:
    """Write on the axes that the model's weights are zero, or else `default_text` unless it is empty."""
    text = default_text
    alpha = get_alpha(model)
    if isinstance(model, SupportsLinearWeights) and not model.compute_normal_gram().any():
        text = "w = 0: there is no plane"
    elif alpha is not None and not alpha.any():
        text = "α = 0: there is no boundary"
    if text:
        box = {"facecolor": "white", "edgecolor": MUTED_COLOUR}
        annotation = ax.annotate("", (0.5, 0.92), xycoords="axes fraction", ha="center", bbox=box, zorder=7)
        set_literal_text(annotation, data.translator(text))


def _draw_mistake_rings(ax: Axes, points: Array, marker_areas: Array, is_rasterised: bool) -> None:
    rings = draw_rings(ax, points, 3 * marker_areas + 20, FOREGROUND_COLOUR, _MISTAKE_RING_WIDTH)
    rings.set_rasterized(is_rasterised and not is_3d_axes(ax))


def _highlight_row(ax: Axes, data: PlotData, points: Array, row_index: int | None) -> LegendEntries:
    """Ring and number the row that caused an update. If the data is tiny, number every row."""
    is_current = data.row_indices == row_index
    draw_rings(ax, points[is_current], 520, HIGHLIGHT_COLOUR, _CURRENT_ROW_RING_WIDTH, zorder=5)
    row_indices = np.flatnonzero(is_current).tolist()
    if data.total_row_count <= _MAX_ANNOTATED_ROWS:
        row_indices += np.flatnonzero(~is_current).tolist()
    for index in row_indices:
        text = data.translator("row {}", data.row_indices[index] + 1)
        _annotate_row(ax, points[index], text, numbered_points=points[row_indices])
    return [(_make_ring_handle(HIGHLIGHT_COLOUR, _CURRENT_ROW_RING_WIDTH), data.translator("this mistake"))]


def _annotate_row(ax: Axes, point: Array, text: str, numbered_points: Array) -> None:
    """Write `text` at the first position, if any, that is inside the axes, clear of text, and closest to its row."""
    if is_3d_axes(ax):
        set_literal_text(ax.text(*point, "", va="bottom", fontsize="small"), "   " + text)  # type: ignore[call-arg]
        return
    ax.apply_aspect()
    pixels_per_point = ax.figure.dpi / _POINTS_PER_INCH
    label_size = np.multiply(_LABEL_SIZE, pixels_per_point)
    centres = [_locate_annotation(ax, artist) for artist in ax.texts if isinstance(artist, Annotation)]
    for offset in _LABEL_OFFSETS:
        centre = ax.transData.transform(point) + np.multiply(offset, pixels_per_point)
        is_inside = ax.bbox.contains(*centre - label_size / 2) and ax.bbox.contains(*centre + label_size / 2)
        distances = np.linalg.norm(ax.transData.transform(np.vstack([point, numbered_points])) - centre, axis=1)
        is_closest = np.isclose(distances[0], distances.min())
        if is_inside and is_closest and not any((abs(centre - other) < label_size).all() for other in centres):
            annotation = ax.annotate("", tuple(point), offset, textcoords="offset points", fontsize="small", zorder=7)
            annotation.set(ha="center", va="center")
            set_literal_text(annotation, text)
            return


def _locate_annotation(ax: Axes, annotation: Annotation) -> Array:
    """Return the position of an annotation's text, in pixels."""
    if annotation.anncoords == "offset points":
        return ax.transData.transform(annotation.xy) + np.multiply(annotation.xyann, ax.figure.dpi / _POINTS_PER_INCH)
    transform = ax.transData if annotation.anncoords == "data" else ax.transAxes
    return transform.transform(annotation.xyann)


def _make_ring_handle(colour: str, width: float) -> Line2D:
    return Line2D([], [], linestyle="", marker="o", ms=10, mfc="none", mec=colour, mew=width)


def scatter_points(ax: Axes, points: Array, **properties: Any) -> PathCollection:
    """Call `ax.scatter` on two- or three-dimensional points, with the same colours at every depth."""
    if is_3d_axes(ax):
        properties["depthshade"] = False
    return ax.scatter(*points.T, **properties)


def draw_rings(
    ax: Axes, points: Array, areas: Array | float, colour: str, width: float, zorder: int = 4
) -> PathCollection:
    return scatter_points(ax, points, s=areas, facecolors="none", edgecolors=colour, linewidths=width, zorder=zorder)


def _compute_default_marker_area(data: PlotData) -> float:
    return float(np.clip(_TOTAL_MARKER_AREA / len(data.row_indices), _MIN_MARKER_AREA, _MAX_MARKER_AREA))


def _get_row_alphas(data: PlotData, model: Model) -> Array | None:
    """Return each plotted row's largest α, if the model is of the dual form and these are its training rows."""
    alpha = get_alpha(model)
    if alpha is None or alpha.shape[-1] != data.total_row_count:
        return None
    return np.atleast_2d(alpha).max(axis=0)[data.row_indices]


def _compute_marker_areas(data: PlotData, model: Model, frame: AnimationFrame | None) -> Array:
    default_area = _compute_default_marker_area(data)
    alphas = _get_row_alphas(data, model)
    if alphas is None:
        return np.full(len(data.row_indices), default_area)
    max_alpha = frame.max_alpha if frame else alphas.max()
    return default_area / 2 + _MAX_ALPHA_MARKER_AREA * alphas / (max_alpha or 1)


def draw_rows(
    ax: Axes, data: PlotData, points: Array, marker_areas: Array | None = None, is_rasterised: bool = False
) -> LegendEntries:
    """Draw each row at its point in its class's style, and return a legend entry for each class."""
    entries: LegendEntries = []
    for class_index, class_name in enumerate(data.classes.tolist()):
        is_in_class = data.labels == class_index
        areas = _compute_default_marker_area(data) if marker_areas is None else marker_areas[is_in_class]
        style = get_class_style(class_index)
        scatter_points(
            ax, points[is_in_class], s=areas, linewidths=0, alpha=0.85, zorder=3, rasterized=is_rasterised, **style
        )
        entries.append((Line2D([], [], linestyle="", **style), class_name))
    return entries
