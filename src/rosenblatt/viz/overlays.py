"""Draw the boundaries or the training histories of several models on the same axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.formatting import format_count
from rosenblatt.viz.boundary import draw_rows
from rosenblatt.viz.language import ENGLISH_TRANSLATOR, Translator
from rosenblatt.viz.lines import LineStyle, draw_boundary_line, make_line_handle
from rosenblatt.viz.plot_data import PlotData, Scorer, compute_axis_limits, get_hyperplane
from rosenblatt.viz.projections import MAX_SLICE_FEATURES, ModelSlice, make_single_feature_slice, project_rows
from rosenblatt.viz.style import (
    FOREGROUND_COLOUR,
    PALETTE,
    LegendEntries,
    add_legend,
    get_class_style,
    is_3d_axes,
    set_axis_labels,
    set_axis_limits,
)

_DASH_PATTERNS = ["-", "--", ":", "-.", (0, (1, 4))]
_MIN_LINE_WIDTH = 1.4
_LINE_WIDTH_RANGE = 2.6
_MAX_LINEAR_SCALE_RATIO = 20
"""If runs differ by more than this factor in length or in peak value, that axis is logarithmic."""
_MAX_MARKED_EPOCHS = 39


def _get_line_style(index: int, line_count: int) -> LineStyle:
    """Return the style of one of several lines. Earlier lines are wider, so they show beneath an identical one."""
    colour = get_class_style(index + 2)["color"]  # The first two colours belong to the classes.
    width = _MIN_LINE_WIDTH + _LINE_WIDTH_RANGE * (line_count - 1 - index) / max(1, line_count - 1)
    return LineStyle(colour, width, _DASH_PATTERNS[index % len(_DASH_PATTERNS)])


def draw_boundaries(ax: Axes, data: PlotData, named_models: list[tuple[str, Model]]) -> None:
    """Draw each model's boundary. With more features than axes, the view is the plane of greatest variance."""
    models = [model for _, model in named_models]
    scorers: Sequence[Scorer] = models
    axis_count = 3 if is_3d_axes(ax) else 2
    if data.X.shape[1] == axis_count:
        points = to_dense_array(data.X)
        axis_labels = data.feature_names
    elif data.X.shape[1] == 1:
        points, axis_labels = project_rows(data, models[0], models[0].compute_scores(data.X))
        scorers = [make_single_feature_slice(model) for model in models]
        ax.set_yticks([])
    else:
        first_direction = data.compute_principal_direction()
        directions = np.array([first_direction, data.compute_principal_direction([first_direction])])
        centre = np.asarray(data.X.mean(axis=0)).ravel()
        points = data.X @ directions.T - centre @ directions.T
        axis_labels = ["main direction", "main other direction"]
        scorers = [ModelSlice(model, centre, directions) for model in models]
        ax.set_title("one slice: a row off it may seem on the wrong side", loc="right", fontsize="small")

    limits = compute_axis_limits(points)
    entries = draw_rows(ax, data, points)
    set_axis_limits(ax, limits)
    for index, ((name, _), scorer) in enumerate(zip(named_models, scorers, strict=True)):
        style = _get_line_style(index, len(models))
        is_drawable = not is_3d_axes(ax) or get_hyperplane(scorer) is not None
        is_in_view = is_drawable and draw_boundary_line(ax, scorer, limits, style)
        entries.append((make_line_handle(style), name if is_in_view else f"{name} (not in view)"))
    set_axis_labels(ax, axis_labels)
    add_legend(ax, entries)


def draw_comparison(data: PlotData, results: dict[str, TrainingResult]) -> Axes:
    """Draw the boundaries and the loss histories side by side in a new figure, and return its first axes."""
    boundary_axes, history_axes = Figure((12.5, 4.6), layout="constrained").subplots(1, 2)
    named_models = [(name, result.model) for name, result in results.items()]
    if data.X.shape[1] > MAX_SLICE_FEATURES:
        named_models = [(name, model) for name, model in named_models if isinstance(model, SupportsLinearWeights)]
    draw_boundaries(boundary_axes, data, named_models)
    histories = [
        (f"{name}: {format_count(result.n_updates, 'update')}", result.history) for name, result in results.items()
    ]
    draw_histories(history_axes, histories, "loss")
    return boundary_axes


def draw_history(ax: Axes, history: Array, translate: Translator = ENGLISH_TRANSLATOR) -> Axes:
    """Draw one run's mistakes and loss by epoch, and return the secondary axes that hold the loss."""
    loss_axes = ax.twinx()
    _draw_metric(ax, history["mistakes"], LineStyle(PALETTE[0], 1.5, "-"), translate("mistakes"))
    _draw_metric(loss_axes, history["loss"], LineStyle(PALETTE[5], 1.5, "--"), translate("loss (dashed)"))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlabel(translate("pass"))
    return loss_axes


def _draw_metric(ax: Axes, values: Array, style: LineStyle, label: str) -> None:
    _draw_by_epoch(ax, values, style)
    ax.set_ylabel(label, color=style.colour)
    ax.set_ylim(0, 1.08 * (values.max() or 1))


def draw_histories(ax: Axes, named_histories: list[tuple[str, Array]], metric: str) -> None:
    """Draw one metric, "mistakes" or "loss", for each of several runs."""
    entries: LegendEntries = []
    for index, (name, history) in enumerate(named_histories):
        style = _get_line_style(index, len(named_histories))
        _draw_by_epoch(ax, history[metric], style)
        entries.append((make_line_handle(style), name))
    epoch_counts = [len(history) for _, history in named_histories]
    if max(epoch_counts) > _MAX_LINEAR_SCALE_RATIO * min(epoch_counts):
        ax.set_xscale("log")
    peaks = np.array([history[metric].max() for _, history in named_histories], float)
    min_peak = peaks[peaks > 0].min(initial=np.inf)
    if peaks.max() > _MAX_LINEAR_SCALE_RATIO * min_peak:
        ax.set_yscale("symlog", linthresh=min_peak / 10)
    ax.set_ylim(bottom=0)
    ax.set_ylabel(metric, color=FOREGROUND_COLOUR)
    add_legend(ax, entries)


def _draw_by_epoch(ax: Axes, values: Array, style: LineStyle) -> None:
    marker = "o" if len(values) <= _MAX_MARKED_EPOCHS else ""
    epochs = np.arange(len(values)) + 1
    ax.plot(epochs, values, color=style.colour, linewidth=style.width, linestyle=style.dashes, marker=marker, ms=4)
    ax.set_xlabel("pass")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
