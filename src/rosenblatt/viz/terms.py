"""Draw each term of an additive model, over the distribution of the training rows.

The last point of a term's axis stands for a missing number, or for all the other categories.
"""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.inspection.terms import (
    MISSING_LABEL,
    OTHER_LABEL,
    UNSEEN_LABEL,
    Histogram,
    NamedAxis,
    NamedTerm,
    build_named_terms,
)
from rosenblatt.persistence.features import load_features
from rosenblatt.viz.language import ENGLISH_TRANSLATOR, Translator
from rosenblatt.viz.style import (
    FOREGROUND_COLOUR,
    INTERVAL_STANDARD_ERRORS,
    MUTED_COLOUR,
    PALETTE,
    add_legend,
    get_class_style,
    set_axis_labels,
    set_literal_text,
    shorten_labels,
)

_MAX_PLOTS_PER_ROW = 3
_MAX_SHOWN_POINTS = 12
_MAX_SHOWN_CLASSES = len(PALETTE) - 2
_MAX_TITLE_LENGTH = 34
_HISTOGRAM_COLOUR = "#e4e4e4"
_MIN_RELATIVE_RANGE = 1e-12
"""A column with a smaller range, relative to its values, is constant and has no histogram."""
_SCORE_PADDING = 1.1

_CLASS_ROW_HEIGHT = 0.6
_BAND_OPACITY = 0.25
# A point sets the shared score range, or its own plot's, only if it has more than this fraction of the rows.
_MIN_SHARED_RANGE_FRACTION = 0.05
_MIN_OWN_RANGE_FRACTION = 0.002
_MIN_SCORE_RANGE = 1e-3
_CENTRAL_QUANTILES = (0.02, 0.98)
_SECONDS_PER_DAY = 86400
# Positions in an ISO 8601 timestamp.
_TIME_CHARACTERS = slice(11, 16)
_DATE_CHARACTERS = slice(2, 10)


def plot_terms(model: Any, *, top: int = 12, of: Any = None) -> Figure:
    """Draw the terms of an additive model, from the most important down.

    Parameters
    ----------
    model : AdditivePerceptron or pipeline
        A fitted model.
    top : int, default=12
        The maximum number of terms to draw.
    of : optional
        Among many classes, the one whose scores an interaction shows. By default, the one that it changes most.

    Returns
    -------
    matplotlib.figure.Figure
        With a plot for each term. Of two classes, higher scores favour `positive_class_`. A band or a
        bar shows the 95% interval of each score.

    Examples
    --------
    >>> from rosenblatt import AdditivePerceptron, read_table
    >>> from rosenblatt.viz import plot_terms
    >>> plot_terms(AdditivePerceptron().fit(*read_table("examples/customers.csv"))).savefig("terms.png")
    """
    from matplotlib import pyplot

    from rosenblatt.estimators.conversion import build_artifact

    artifact = build_artifact(model)
    result = artifact.result
    features = load_features(artifact) if artifact.features_header else None
    _, terms = build_named_terms(result, features, 1 if result.positive_index else -1, with_errors=True)
    terms = terms[:top]
    if not terms:
        raise InputError(f"Only an additive model has terms to draw; got {result.model.description} and top={top}.")
    column_count = min(_MAX_PLOTS_PER_ROW, len(terms))
    row_count = math.ceil(len(terms) / column_count)
    figure = pyplot.figure(figsize=(4 * column_count, 3.1 * row_count), layout="constrained")
    score_limit = compute_score_limit(terms)
    for position, term in enumerate(terms, 1):
        ax = figure.add_subplot(row_count, column_count, position)
        draw_term(ax, term, result.classes, score_limit, ENGLISH_TRANSLATOR, of)
    return figure


def compute_score_limit(terms: list[NamedTerm]) -> float:
    """Return one bound on the score axis for all the terms, so that their sizes can be compared."""
    common_scores = (term.scores[term.row_fractions > _MIN_SHARED_RANGE_FRACTION] for term in terms)
    return _SCORE_PADDING * max(float(abs(scores).max(initial=_MIN_SCORE_RANGE)) for scores in common_scores)


def draw_term(
    ax: Axes, term: NamedTerm, classes: Array, score_limit: float, translate: Translator, shown_class: object = None
) -> None:
    """Draw a shape function, a category's scores or an interaction. `shown_class` selects an interaction's class."""
    term = term._replace(axes=tuple(_translate_axis(axis, translate) for axis in term.axes))
    set_literal_text(ax.set_title("", fontsize="medium"), term.name, _MAX_TITLE_LENGTH)
    if len(term.axes) == 2:
        output_index = int(np.einsum("ij,ijp->p", term.row_fractions, term.scores**2).argmax())
        if shown_class is not None and len(classes) > 2:
            output_index = classes.tolist().index(shown_class)
        colour_bar_label = translate("score") if len(classes) == 2 else classes[output_index]
        _draw_interaction(ax, term, output_index, score_limit, colour_bar_label)
        return

    visible_scores = term.scores[term.row_fractions > _MIN_OWN_RANGE_FRACTION]
    score_limit = max(score_limit, _SCORE_PADDING * abs(visible_scores).max(initial=0))
    # Of many classes, those whose scores the term changes most are drawn.
    output_indices = np.sort(np.argsort(-term.row_fractions @ term.scores**2)[:_MAX_SHOWN_CLASSES])
    knots = term.axes[0].knots
    if knots is None:
        lines = _draw_category_scores(ax, term, output_indices, score_limit, translate)
    else:
        lines = _draw_shape_function(ax, term, knots, output_indices, translate)
        ax.set_ylim(-score_limit, score_limit)
    ax.set(zorder=1, facecolor="none")  # The scores are drawn in front of the histogram's axes.
    if len(classes) > 2:
        add_legend(ax, list(zip(lines, classes[output_indices], strict=True)))


def _translate_axis(axis: NamedAxis, translate: Translator) -> NamedAxis:
    """Return the axis with the package's own words translated: special points, and the parts of a date."""
    is_date_part = axis.name != axis.source_column
    special_labels = (MISSING_LABEL, OTHER_LABEL, UNSEEN_LABEL)
    labels = [
        translate.translate_word(label) if is_date_part or label in special_labels else label for label in axis.labels
    ]
    return axis._replace(name=translate.translate_feature_name(axis.name) if is_date_part else axis.name, labels=labels)


def _draw_category_scores(
    ax: Axes, term: NamedTerm, output_indices: Array, score_limit: float, translate: Translator
) -> list[Line2D]:
    point_indices = _select_points(term.row_fractions)
    positions = range(len(point_indices))
    histogram_axes = ax.twiny()
    histogram_axes.barh(positions, term.row_fractions[point_indices], color=_HISTOGRAM_COLOUR)
    lines = []
    for rank, output_index in enumerate(output_indices):
        # Each class has its own line within a category's row, so that the intervals do not overlap.
        class_positions = np.add(positions, _CLASS_ROW_HEIGHT * ((rank + 0.5) / len(output_indices) - 0.5))
        style = get_class_style(output_index)
        lines += ax.plot(term.scores[point_indices, output_index], class_positions, ls="", **style)
        if term.standard_errors is not None:
            bounds = _compute_intervals(term, output_index)[:, point_indices]
            ax.hlines(class_positions, *bounds, color=style["color"], linewidth=1)
    ax.axvline(0, color=MUTED_COLOUR, linewidth=0.8)
    _set_point_ticks(ax.yaxis, term.axes[0], point_indices, max_length=16)
    ax.set(xlim=(-score_limit, score_limit), ylim=(len(point_indices) - 0.5, -0.5))
    histogram_axes.set(xticks=[], xlim=(0, max(0.5, term.row_fractions.max())))
    set_axis_labels(ax, [translate("adds to the log-odds")])
    return lines


def _draw_shape_function(
    ax: Axes, term: NamedTerm, knots: Array, output_indices: Array, translate: Translator
) -> list[Line2D]:
    knot_fractions = term.row_fractions[:-1]
    missing_fraction = term.row_fractions[-1]
    low, high = _compute_view_range(knots, knot_fractions)
    if term.histogram and np.ptp(term.histogram.edges) > _MIN_RELATIVE_RANGE * abs(term.histogram.edges).max():
        low, high = term.histogram.edges[[0, -1]]
        _draw_histogram(ax.twinx(), term.histogram)
    ax.axhline(0, color=MUTED_COLOUR, linewidth=0.8)
    lines = []
    for output_index in output_indices:
        colour = get_class_style(output_index)["color"]
        lines += ax.plot(knots, term.scores[:-1, output_index], color=colour, linewidth=2)
        if term.standard_errors is not None:
            bounds = _compute_intervals(term, output_index)[:, :-1]
            ax.fill_between(knots, *bounds, color=colour, alpha=_BAND_OPACITY, linewidth=0)
    if date_kind := term.axes[0].date_kind:
        _set_date_ticks(ax, date_kind, low, high)
    else:
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlim(low, high)

    x_label = ""
    if missing_fraction:
        x_label = translate("◆ missing ({:.0%} of the rows)", missing_fraction)
        for output_index in output_indices:
            colour = get_class_style(output_index)["color"]
            ax.plot([0.96], [term.scores[-1, output_index]], "D", color=colour, transform=ax.get_yaxis_transform())
    set_axis_labels(ax, [x_label, translate("adds to the log-odds")])
    return lines


def _compute_intervals(term: NamedTerm, output_index: int) -> Array:
    """Return the lower and the upper bounds of one output's scores, with shape (2, points)."""
    scores = term.scores[:, output_index]
    radii = INTERVAL_STANDARD_ERRORS * term.get_standard_errors()[:, output_index]
    return np.array([scores - radii, scores + radii])


def _compute_view_range(knots: Array, knot_fractions: Array) -> tuple[float, float]:
    """Return the x range to show. It omits a long, thin tail, which would squeeze the other rows into a corner."""
    knot_quantiles = np.cumsum(knot_fractions) / (knot_fractions.sum() or 1) - knot_fractions / 2
    low, high = np.interp(_CENTRAL_QUANTILES, knot_quantiles, knots)
    if high <= low:
        return knots[0], knots[-1]
    return max(knots[0], 2 * low - high), min(knots[-1], 2 * high - low)


def _draw_histogram(ax: Axes, histogram: Histogram) -> None:
    ax.stairs(histogram.counts, histogram.edges, fill=True, color=_HISTOGRAM_COLOUR)
    ax.set(yticks=[], ylim=(0, 2.5 * histogram.counts.max() or 1))


def _set_date_ticks(ax: Axes, date_kind: str, low: float, high: float) -> None:
    """Label three positions, which are days since 1970, with their dates or their times of day."""
    tick_days = np.linspace(low, high, 3)
    characters = _TIME_CHARACTERS if date_kind == "time" else _DATE_CHARACTERS
    timestamps = [str(np.datetime64(round(days * _SECONDS_PER_DAY), "s")) for days in tick_days]
    ax.set_xticks(tick_days, [timestamp[characters] for timestamp in timestamps])


def _draw_interaction(
    ax: Axes, term: NamedTerm, output_index: int, score_limit: float, colour_bar_label: object
) -> None:
    """Draw the scores as a heat map, with a circle in each cell whose area shows its fraction of the rows."""
    x_indices = _select_points(term.row_fractions.sum(axis=1))
    y_indices = _select_points(term.row_fractions.sum(axis=0))
    scores = term.scores[..., output_index][np.ix_(x_indices, y_indices)]
    row_fractions = term.row_fractions[np.ix_(x_indices, y_indices)]
    colour_limit = min(score_limit, abs(scores[row_fractions > 0]).max(initial=_MIN_SCORE_RANGE))
    positions = [np.arange(count) for count in scores.shape]
    heat_map = ax.pcolormesh(*positions, scores.T, cmap="PuOr_r", vmin=-colour_limit, vmax=colour_limit)
    x_grid, y_grid = np.indices(scores.shape)
    circle_areas = 150 * row_fractions / row_fractions.max()
    ax.scatter(x_grid, y_grid, s=circle_areas, facecolors="none", edgecolors=FOREGROUND_COLOUR, linewidths=0.5)
    _set_point_ticks(ax.xaxis, term.axes[0], x_indices, max_length=10)
    _set_point_ticks(ax.yaxis, term.axes[1], y_indices, max_length=10)
    ax.tick_params("x", labelrotation=90)
    set_axis_labels(ax, [axis.name for axis in term.axes])
    set_literal_text(ax.figure.colorbar(heat_map, ax=ax).ax.yaxis.label, colour_bar_label, max_length=20)


def _select_points(row_fractions: Array) -> Array:
    """Return the indices of an axis's most frequent points, in order. The last point is omitted if it has no rows."""
    point_indices = np.arange(len(row_fractions))
    if row_fractions[-1] < 1e-6:
        point_indices = point_indices[:-1]
    by_frequency = point_indices[np.argsort(-row_fractions[point_indices], kind="stable")]
    return np.sort(by_frequency[:_MAX_SHOWN_POINTS])


def _set_point_ticks(plot_axis: Axis, term_axis: NamedAxis, point_indices: Array, max_length: int) -> None:
    labels = list(term_axis.labels)
    if term_axis.knots is not None and not term_axis.date_kind:
        rounded_knots = [float(f"{knot:.4g}") for knot in term_axis.knots]
        labels[: len(rounded_knots)] = [f"{knot:,.10g}" for knot in rounded_knots]
    # The labels are set twice, because an axis keeps their text apart from the artists that show it.
    plot_axis.set_ticks(
        range(len(point_indices)), shorten_labels([labels[index] for index in point_indices], max_length)
    )
    for artist in plot_axis.get_ticklabels():
        set_literal_text(artist, artist.get_text())
