"""Write a trace as a GIF, or as an HTML page with a slider."""

import itertools
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_model import get_alpha
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.formatting import format_numeric
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, check_replaceable, write_atomically
from rosenblatt.viz.arithmetic import describe_kernel, describe_weights, explain_update
from rosenblatt.viz.boundary import MAX_TITLE_LENGTH, AnimationFrame, draw_boundary
from rosenblatt.viz.html import suppress_font_warnings, write_html
from rosenblatt.viz.plot_data import (
    Hyperplane,
    PlotData,
    can_plot_without_projection,
    compute_axis_limits,
    get_hyperplane,
    should_plot_in_3d,
)
from rosenblatt.viz.projections import project_rows
from rosenblatt.viz.style import MOBILE_FIGURE_WIDTH, render_svg, set_literal_text
from rosenblatt.viz.trace_record import TraceRecord

_MAX_FRAME_COUNT = 100
_MAX_POINT_COUNT = 400
_MAX_HTML_BYTES = 4_500_000
_MAX_BOUNDARY_DISTANCE = 4
"""In units of the view's size. Widening the view to a boundary further away would shrink the rows to a dot."""
_BOUNDARY_PADDING = 0.12

_GIF_DURATION_MS = 12_000
_MIN_FRAME_DURATION_MS = 120
_MAX_FRAME_DURATION_MS = 1200
_LAST_FRAME_DURATION_MS = 2500
_GIF_PALETTE_SIZE = 256
_RGB_SHIFTS = np.array([16, 8, 0])


class _FigureLayout(NamedTuple):
    """A fixed layout. One that adapted to the legend would make the axes jump between frames."""

    size: tuple[float, float]
    """The width and the height in inches."""
    axes_rectangle: tuple[float, float, float, float]
    """The left, bottom, width and height of the axes, as fractions of the figure."""


_GIF_LAYOUT = _FigureLayout((6.8, 4.6), (0.11, 0.12, 0.64, 0.76))


def write_animation(trace: TraceRecord, path: StrPath, data_name: str | None) -> None:
    """Write evenly spaced updates of the trace, as HTML if `path` has that extension and otherwise as a GIF."""
    check_replaceable(path, output_kinds.ANIMATION_OUTPUT)
    update_numbers = np.unique(np.linspace(0, len(trace), _MAX_FRAME_COUNT).round().astype(int)).tolist()
    if os.fspath(path).lower().endswith((".html", ".htm")):
        _write_html(trace, path, update_numbers, data_name or trace.translator("{:,} rows", len(trace.dataset.labels)))
    else:
        _write_gif(trace, path, update_numbers)


def _write_gif(trace: TraceRecord, path: StrPath, update_numbers: list[int]) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Another warning has named the font to install.
        update_frames = itertools.islice(_draw_frames(trace, update_numbers, _GIF_LAYOUT), len(update_numbers))
        images = _apply_shared_palette([_render_image(ax) for ax in update_frames])
    frame_duration = int(np.clip(_GIF_DURATION_MS / len(images), _MIN_FRAME_DURATION_MS, _MAX_FRAME_DURATION_MS))
    durations = [frame_duration] * (len(images) - 1) + [_LAST_FRAME_DURATION_MS]
    with write_atomically(path, output_kinds.ANIMATION_OUTPUT) as file:
        images[0].save(
            file,
            "GIF",
            save_all=True,
            loop=0,
            comment=output_kinds.PRODUCER_NAME,
            append_images=images[1:],
            duration=durations,
        )


def _write_html(trace: TraceRecord, path: StrPath, update_numbers: list[int], data_name: str) -> None:
    translate = trace.translator
    height = 4.2 + 0.1 * min(8, len(trace.dataset.classes))  # The legend below the axes grows with the classes.
    layout = _FigureLayout((MOBILE_FIGURE_WIDTH, height), (0.23, 1 - 2.95 / height, 0.73, 2.5 / height))
    with suppress_font_warnings():
        frame_axes = _draw_frames(trace, update_numbers, layout)
        *update_plots, final_plot = (render_svg(ax, ax.figure.texts[0].get_text()) for ax in frame_axes)
    frames = [
        {"plot": plot, **explain_update(trace, number)}
        for number, plot in zip(update_numbers, update_plots, strict=True)
    ]
    # Drop a fifth of the frames at a time until the file is small enough.
    while len(frames) > 2 and len(str(frames).encode()) > _MAX_HTML_BYTES:
        indices = np.linspace(0, len(frames) - 1, len(frames) * 4 // 5).round().astype(int)
        frames = [frames[index] for index in indices]
    summary = trace.summary
    if len(frames) <= len(trace):
        summary += " " + translate("{:,} of the updates are drawn.", len(frames) - 1)
    final_lines = [translate("The end"), *describe_weights(trace, update_numbers[-1]), trace.summary]
    frames.append({"plot": final_plot, "lines": final_lines, "gram": None})
    write_html(
        path,
        output_kinds.ANIMATION_OUTPUT,
        "animation.html",
        title=translate("{} on {}", _describe_algorithm(trace), data_name),
        summary=summary,
        frames=frames,
        kernel=describe_kernel(trace),
        translate=translate,
        lang=translate.lang,
    )


def _describe_algorithm(trace: TraceRecord) -> str:
    config = trace.result.config
    translate = trace.translator
    if config.is_full_batch:
        return translate("Batch descent with AdaGrad" if config.step == "adagrad" else "Batch descent")
    if isinstance(config, PrimalConfig):
        return translate("The pocket algorithm" if config.predictor == "pocket" else "The primal form")
    kernel_name = getattr(config.kernel, "__name__", config.kernel)
    if kernel_name == "linear":
        return translate("The dual form")
    return translate("The dual form with the {} kernel", kernel_name)


def _draw_frames(trace: TraceRecord, update_numbers: list[int], layout: _FigureLayout) -> Iterator[Axes]:
    """Yield the same axes, redrawn for each update and then for the last weights alone. Update 0 is the start."""
    dataset = trace.dataset
    row_indices = [trace[number - 1].row if number else None for number in update_numbers]
    required_rows = [index for index in row_indices if index is not None]
    data = PlotData.from_rows(
        dataset.X, dataset.labels, dataset.classes, trace.feature_names, required_rows, _MAX_POINT_COUNT
    )
    data.translator = trace.translator
    models = [_get_display_model(trace, number) for number in update_numbers]
    update_count = trace.result.n_updates if trace.is_cut else len(trace)
    is_3d = should_plot_in_3d(dataset.X.shape[1], trace.initial_model)
    shared_frame = _compute_shared_frame(data, models, is_3d)

    ax = _create_frame_axes(layout, is_3d)
    width, height = layout.size
    is_wide = width > MOBILE_FIGURE_WIDTH
    title = ax.figure.text(0.03, 1 - 0.2 / height, "", fontsize="large" if is_wide else None)
    for number, row_index, model in zip(update_numbers, row_indices, models, strict=True):
        ax.clear()
        previous_model = _get_display_model(trace, number - 1) if number else None
        draw_boundary(ax, data, model, replace(shared_frame, previous_model=previous_model, row_index=row_index))
        text = trace.translator("update {:,} of {:,}", number, update_count) if number else trace.translator("start")
        if is_wide:
            text += _format_weights(model)
        set_literal_text(title, text, MAX_TITLE_LENGTH)
        yield ax
    ax.clear()
    draw_boundary(ax, data, models[-1], replace(shared_frame, is_final=True))
    text = trace.translator("after {:,} of {:,} updates", update_numbers[-1], update_count)
    set_literal_text(title, text, MAX_TITLE_LENGTH)
    yield ax


def _create_frame_axes(layout: _FigureLayout, is_3d: bool) -> Axes:
    figure = Figure(layout.size, dpi=90)
    if not is_3d:
        return figure.add_axes(layout.axes_rectangle)
    left, bottom, width, height = layout.axes_rectangle
    return figure.add_axes((left - 0.1, bottom, width, height), projection="3d")


def _format_weights(model: Model) -> str:
    """Return w and b for a title, or an empty string unless the model is a hyperplane in at most three dimensions."""
    hyperplane = get_hyperplane(model)
    if hyperplane is None or len(hyperplane.normal) > 3:
        return ""
    return f":  w = {format_numeric(hyperplane.normal, 3)},  b = {format_numeric(hyperplane.intercept, 3)}"


def _get_display_model(trace: TraceRecord, update_count: int) -> Model:
    """Return the model after some updates. Rounding residues become 0, since they would give a meaningless line."""
    model = trace.get_model_after(update_count)
    if not isinstance(model, SupportsLinearWeights):
        return model
    weights = model.to_dense()
    coef = trace.zero_rounding_error("w", weights.coef)
    return model.replace_weights(LinearModel(coef, trace.zero_rounding_error("b", weights.intercept)))


def _compute_shared_frame(data: PlotData, models: list[Model], is_3d: bool) -> AnimationFrame:
    """Return the view that contains every row, and part of every boundary that is near enough."""
    max_alpha = max((float(alpha.max()) for alpha in map(get_alpha, models) if alpha is not None), default=0.0)
    if not (is_3d or can_plot_without_projection(data, models[0])):
        direction = data.compute_principal_direction()
        points = [project_rows(data, model, model.compute_scores(data.X), direction)[0] for model in models]
        return AnimationFrame(compute_axis_limits(np.vstack(points)), direction, max_alpha)
    row_limits = compute_axis_limits(to_dense_array(data.X))
    limits = row_limits
    for hyperplane in filter(None, map(get_hyperplane, models)):
        point = _find_point_beyond_boundary(hyperplane, row_limits)
        if point is not None:
            limits = np.column_stack([np.minimum(limits[:, 0], point), np.maximum(limits[:, 1], point)])
    return AnimationFrame(limits, None, max_alpha)


def _find_point_beyond_boundary(hyperplane: Hyperplane, limits: Array) -> Array | None:
    """Return a point just past the boundary, as seen from the centre of `limits`, unless the boundary is too far."""
    normal = hyperplane.normal
    if not normal.any():
        return None
    centre = limits.mean(axis=1)
    extents = np.ptp(limits, axis=1)
    # This is the shortest displacement in the maximum norm, in units of the extents, from the centre to the boundary.
    displacement = -(centre @ normal + hyperplane.intercept) * np.sign(normal) / (abs(normal) @ extents)
    if abs(displacement).max() >= _MAX_BOUNDARY_DISTANCE:
        return None
    return centre + (displacement + _BOUNDARY_PADDING * np.sign(displacement)) * extents


def _render_image(ax: Axes) -> Image.Image:
    canvas = FigureCanvasAgg(cast(Figure, ax.figure))
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _pack_rgb(pixels: Array) -> Array:
    return pixels @ (1 << _RGB_SHIFTS)


def _unpack_rgb(packed_colours: Array) -> Array:
    return (packed_colours[:, None] >> _RGB_SHIFTS) & 0xFF


def _apply_shared_palette(images: list[Image.Image]) -> list[Image.Image]:
    """Return the images in one palette of their most frequent colours. A palette for each frame would flicker."""
    sampled_images = images[:: 1 + len(images) // 8]
    pixels = np.vstack([np.asarray(image).reshape(-1, 3) for image in sampled_images])
    packed_colours, counts = np.unique(_pack_rgb(pixels), return_counts=True)
    palette = _unpack_rgb(packed_colours[np.argsort(-counts)[:_GIF_PALETTE_SIZE]])
    paletted_images = []
    for image in images:
        image_colours, colour_indices = np.unique(_pack_rgb(np.asarray(image)), return_inverse=True)
        nearest_indices = abs(_unpack_rgb(image_colours)[:, None] - palette).sum(axis=2).argmin(axis=1)
        paletted_image = Image.fromarray(nearest_indices[colour_indices].reshape(image.height, -1).astype(np.uint8))
        paletted_image.putpalette(palette.ravel().tolist())
        paletted_images.append(paletted_image)
    return paletted_images
