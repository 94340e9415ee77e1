"""ROC, precision-recall, calibration and lift curves, each with a dashed reference line."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, MaxNLocator, PercentFormatter

from rosenblatt.core.metrics.probabilistic import ScoreRanking
from rosenblatt.core.runtime.jit import Array
from rosenblatt.viz.language import Translator
from rosenblatt.viz.style import INTERVAL_STANDARD_ERRORS, MUTED_COLOUR, PALETTE, set_axis_labels

_MAX_CURVE_POINTS = 300
_RANGE_PADDING = 1.1
# A rate that rests on only a few rows is mostly noise.

_MIN_LIFT_ROWS = 10
_MIN_LIFT_FRACTION = 0.02


def _draw_curve(
    ax: Axes, x: Array, y: Array, axis_labels: list[str], reference: tuple[float, float], marker: str | None = None
) -> None:
    """Draw a curve in the unit square. `reference` has the dashed line's heights at x = 0 and x = 1."""
    indices = np.unique(np.linspace(0, len(x) - 1, _MAX_CURVE_POINTS).round().astype(int))
    ax.plot([0, 1], reference, color=MUTED_COLOUR, linestyle="--", linewidth=1)
    ax.plot(x[indices], y[indices], color=PALETTE[0], linewidth=2, clip_on=False, marker=marker)
    ax.set(xlim=(0, 1), ylim=(0, 1), xticks=np.linspace(0, 1, 5), yticks=np.linspace(0, 1, 5))
    set_axis_labels(ax, axis_labels)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.grid(color="#eeeeee")


def draw_roc(ax: Axes, ranking: ScoreRanking, translate: Translator) -> None:
    false_positive_rates = np.append(0, ranking.false_positives / ranking.false_positives[-1])
    axis_labels = [translate("negatives flagged"), translate("positives found")]
    _draw_curve(ax, false_positive_rates, np.append(0, ranking.recalls), axis_labels, (0, 1))


def draw_precision_recall(ax: Axes, ranking: ScoreRanking, translate: Translator) -> None:
    prevalence = ranking.precisions[-1]
    is_shown = ranking.true_positives > 0
    axis_labels = [translate("recall"), translate("precision")]
    _draw_curve(ax, ranking.recalls[is_shown], ranking.precisions[is_shown], axis_labels, (prevalence, prevalence))


def draw_calibration(ax: Axes, calibration: list[dict[str, Any]], translate: Translator) -> None:
    """Draw the observed rates of `build_calibration_table` against the predicted ones, with their 95% intervals."""
    predicted, observed, errors = (
        np.array([rates[key] for rates in calibration]) for key in ("predicted", "observed", "observed_spread")
    )
    _draw_curve(ax, predicted, observed, [translate("predicted rate"), translate("observed rate")], (0, 1), marker="o")
    upper_bounds = observed + INTERVAL_STANDARD_ERRORS * errors
    ax.vlines(predicted, 2 * observed - upper_bounds, upper_bounds, color=PALETTE[0], linewidth=1)
    limit = min(1, _RANGE_PADDING * max(predicted.max(), upper_bounds.max()))
    ax.set(xlim=(0, limit), ylim=(0, limit))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))


def draw_lift(ax: Axes, ranking: ScoreRanking, translate: Translator) -> None:
    """Draw the recall of the top-scored rows, divided by their fraction of all the rows."""
    row_fractions = ranking.predicted_positives / ranking.predicted_positives[-1]
    lifts = ranking.recalls / row_fractions
    has_enough_rows = (ranking.predicted_positives >= _MIN_LIFT_ROWS) | (row_fractions == 1)
    is_shown = has_enough_rows & (row_fractions >= _MIN_LIFT_FRACTION)
    axis_labels = [translate("rows taken, best first"), translate("lift")]
    _draw_curve(ax, row_fractions[is_shown], lifts[is_shown], axis_labels, (1, 1))
    ax.set(ylim=(0, 1.1 * lifts[is_shown].max()))
    ax.yaxis.set(major_locator=AutoLocator(), major_formatter="{x:g}×")
