"""Colours, fonts, legends and figure output. Text from users is always drawn literally."""

import colorsys
import functools
import html
import io
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from rosenblatt.core.runtime.jit import Array
from rosenblatt.formatting import escape_control_characters, truncate_text
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, write_atomically

type LegendEntries = list[tuple[Artist, object]]
"""The handle and the label of each line of a legend."""

PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442"]
"""Okabe and Ito's palette. Markers differ too, so that colour never distinguishes classes alone."""
MARKERS = "os^DvPX<>"
FOREGROUND_COLOUR = "#222222"
MUTED_COLOUR = "#999999"
HIGHLIGHT_COLOUR = "#D55E00"
INTERVAL_STANDARD_ERRORS = 1.96
"""The half-width of a 95% interval."""
MOBILE_FIGURE_WIDTH = 3.3
"""In inches. A figure of this width fits a phone's screen without scaling, so its text stays legible."""

_INVERSE_GOLDEN_RATIO = 0.618
_EXTRA_COLOUR_SATURATION = 0.75
_EXTRA_COLOUR_BRIGHTNESSES = (0.55, 0.8, 0.95)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_CHINESE_CHARACTER = re.compile("[\u2e80-\u9fff\uff00-\uffef]")
_CHINESE_FONT_NAME = re.compile(
    r"CJK|Source Han|Noto Sans SC|WenQuanYi|PingFang|Heiti|Hiragino Sans GB|YaHei|SimHei|Fallback"
)
_CHINESE_FONT_PATH = re.compile("(?i)cjk|wqy|han|hei|msyh|pingfang|fallback")

_MAX_LABEL_LENGTH = 40
_KEPT_PREFIX_LENGTH = 4
_MAX_MOBILE_AXIS_LABEL_LENGTH = 28
_MAX_MOBILE_LEGEND_LABEL_LENGTH = 16
_MAX_MOBILE_LEGEND_ENTRIES = 12
_LEGEND_ENTRIES_PER_COLUMN = 25
_LEGEND_MARKER_AREA = 80


def get_class_style(class_index: int) -> dict[str, Any]:
    """Return a class's `color` and `marker`. Beyond the palette, hues step by the golden ratio and never repeat."""
    if class_index < len(PALETTE):
        colour = PALETTE[class_index]
    else:
        hue = class_index * _INVERSE_GOLDEN_RATIO % 1
        brightness = _EXTRA_COLOUR_BRIGHTNESSES[class_index % len(_EXTRA_COLOUR_BRIGHTNESSES)]
        colour = to_hex(colorsys.hsv_to_rgb(hue, _EXTRA_COLOUR_SATURATION, brightness))
    return {"color": colour, "marker": MARKERS[class_index % len(MARKERS)]}


def create_axes(width: float = 6.4, height: float = 4.8, is_3d: bool = False) -> Axes:
    """Return the axes of a new figure, sized in inches. It bypasses pyplot, which would retain it."""
    return Figure((width, height), layout="constrained").add_subplot(projection="3d" if is_3d else None)


def is_3d_axes(ax: Axes) -> bool:
    return ax.name == "3d"


def _is_mobile_figure(ax: Axes) -> bool:
    return bool(ax.figure.bbox.width / ax.figure.dpi <= MOBILE_FIGURE_WIDTH)


@functools.cache
def _find_chinese_fonts() -> list[str]:
    """Return the name of one installed Chinese font, preferably a simplified one, or an empty list."""
    manager = font_manager.fontManager
    # Matplotlib's font list dates from its first use, and lacks any font that was installed since.
    unlisted_paths = set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}
    for path in filter(_CHINESE_FONT_PATH.search, unlisted_paths):
        manager.addfont(path)
    names = {font.name for font in manager.ttflist if _CHINESE_FONT_NAME.search(font.name)}
    return sorted(names, key=lambda name: ("SC" not in name, name))[:1]


def set_literal_text(artist: Text, value: object, max_length: int = _MAX_LABEL_LENGTH) -> None:
    """Set the artist's text, without maths markup or control characters, in a font that has its glyphs."""
    text = _CONTROL_CHARACTER.sub(" ", str(value))
    has_chinese = _CHINESE_CHARACTER.search(text)
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    artist.set(text=text, parse_math=False, usetex=False)
    if not has_chinese:
        return
    if not _find_chinese_fonts():
        warnings.warn(
            "No Chinese font was found for images. Install Noto Sans CJK (on Debian and Ubuntu: fonts-noto-cjk).",
            stacklevel=2,
        )
    artist.set_fontfamily([*matplotlib.rcParams["font.family"], *_find_chinese_fonts()])


def shorten_labels(labels: Sequence[object], max_length: int) -> list[str]:
    """Return the labels without control characters, in about `max_length` characters. Distinct ones stay distinct."""
    texts = list(map(escape_control_characters, labels))
    texts_by_abbreviation = defaultdict[str, list[str]](list)
    for text in dict.fromkeys(texts):
        texts_by_abbreviation[truncate_text(text, max_length)].append(text)

    abbreviations: dict[str, str] = {}
    for abbreviation, group in texts_by_abbreviation.items():
        is_common = [len(set(characters)) == 1 for characters in zip(*group, strict=False)]
        common_length = [*is_common, False].index(False)
        for text in group:
            candidate = abbreviation
            if len(group) > 1:  # The part that differs is shown.
                candidate = (
                    f"{text[:_KEPT_PREFIX_LENGTH]}…{text[common_length:][: max_length - _KEPT_PREFIX_LENGTH - 1]}"
                )
            if candidate in abbreviations.values():
                candidate += f" ({len(abbreviations) + 1})"
            abbreviations[text] = candidate
    return [abbreviations[text] for text in texts]


def set_axis_labels(ax: Axes, names: Sequence[object]) -> None:
    """Label the x, y and z axes, as far as there are axes and names."""
    axis_length = _MAX_MOBILE_AXIS_LABEL_LENGTH if _is_mobile_figure(ax) else _MAX_LABEL_LENGTH
    for axis, name in zip((ax.xaxis, ax.yaxis, getattr(ax, "zaxis", None)), names, strict=False):
        if not axis:
            continue
        # A Chinese character is twice as wide as a Latin one.
        character_width = 2 if _CHINESE_CHARACTER.search(str(name)) else 1
        set_literal_text(axis.label, name, axis_length // character_width)


def set_axis_limits(ax: Axes, limits: Array) -> None:
    """Set the x, y and z limits from an array with one (low, high) row for each axis."""
    ax.set(**dict(zip(("xlim", "ylim", "zlim"), limits, strict=False)))


def add_legend(ax: Axes, entries: LegendEntries) -> None:
    """Add a legend beside the axes, or below them in a mobile figure."""
    placement = _get_legend_placement(ax, len(entries))
    if _is_mobile_figure(ax):
        if len(entries) > _MAX_MOBILE_LEGEND_ENTRIES:
            entries = entries[-2:]  # The classes come first, and are omitted.
        labels = shorten_labels([label for _, label in entries], _MAX_MOBILE_LEGEND_LABEL_LENGTH)
        entries = [(handle, label) for (handle, _), label in zip(entries, labels, strict=True)]
    # The labels are set afterwards, because a legend hides those that start with an underscore.
    handles = [handle for handle, _ in entries]
    legend = ax.legend(handles, ["label"] * len(entries), frameon=False, fontsize="small", **placement)
    for legend_handle in legend.legend_handles:
        if isinstance(legend_handle, PathCollection):
            legend_handle.set_sizes([_LEGEND_MARKER_AREA])
    for artist, (_, label) in zip(legend.get_texts(), entries, strict=True):
        set_literal_text(artist, label)


def _get_legend_placement(ax: Axes, entry_count: int) -> dict[str, Any]:
    if _is_mobile_figure(ax):
        below_x_label = ax.transAxes + ScaledTranslation(0, -0.48, ax.figure.dpi_scale_trans)
        return {"loc": "upper center", "bbox_to_anchor": (0.45, 0), "bbox_transform": below_x_label, "ncols": 2}
    if not is_3d_axes(ax):
        left_edge = 1.01
    elif ax.figure.get_layout_engine():
        left_edge = 0.98
    else:
        left_edge = 1.2  # Without a layout engine, the legend must clear the labels of the z axis.
    column_count = 1 + entry_count // _LEGEND_ENTRIES_PER_COLUMN
    return {"loc": "upper left", "bbox_to_anchor": (left_edge, 1), "ncols": column_count}


def save_figure(path: StrPath, ax: Axes) -> None:
    """Write the axes' figure in the format that the path's three-letter extension names."""
    file_format = os.fspath(path)[-3:].lower()
    producer_key = "Software" if file_format == "png" else "Creator"
    with write_atomically(path, output_kinds.PLOT_OUTPUT) as file:
        figure = cast(Figure, ax.figure)
        figure.savefig(file, format=file_format, dpi=120, metadata={producer_key: output_kinds.PRODUCER_NAME})


def render_svg(ax: Axes, description: str) -> str:
    """Return the axes' figure as an SVG element with selectable text, and `description` as its alternative text.

    Its ids are random, as a page may hold many.
    """
    buffer = io.StringIO()
    empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": None}):
        cast(Figure, ax.figure).savefig(buffer, format="svg", dpi=130, metadata=empty_metadata)
    return f'<svg role="img" aria-label="{html.escape(description)}"' + buffer.getvalue().split("<svg", 1)[1]
