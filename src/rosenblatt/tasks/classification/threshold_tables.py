"""The thresholds that a report lists. Their counts are of real rows, and their rates use the rows' weights."""

from typing import Any, NamedTuple

from rosenblatt.core.metrics.evaluation import ClassificationEvaluation
from rosenblatt.core.metrics.thresholds import DEFAULT_THRESHOLD, ThresholdCurve, suggest_thresholds
from rosenblatt.core.training.result import TrainingResult

_MAIN_CAPACITY_PERCENTAGES = (1, 2, 5, 10, 15, 20, 25, 30, 40, 50)
_MIN_FLAGGED_ROWS = 20
_MIN_CLASS_ROWS = 10
_MIN_DECILE_ROWS = 20
_COUNT_KEYS = ("caught", "wrong", "missed")


class ThresholdTables(NamedTuple):
    """Each row has the keys of `ThresholdCurve.describe_threshold`. The thresholds decrease."""

    main_rows: list[dict[str, Any]]
    """A row's "aim" is "in use", "least cost" or empty."""
    percentile_rows: list[dict[str, Any]]
    top_decile: dict[str, Any] | None


def build_threshold_tables(
    result: TrainingResult, evaluation: ClassificationEvaluation, best_threshold: float | None
) -> ThresholdTables | None:
    """Return the tables, or None unless a calibrated model of two classes has enough rows of each."""
    ranking = evaluation.ranking
    row_ranking = evaluation.unweighted.ranking
    if not result.has_probabilities or len(result.classes) != 2 or ranking is None or row_ranking is None:
        return None
    if min(row_ranking.true_positives[-1], row_ranking.false_positives[-1]) < _MIN_CLASS_ROWS:
        return None
    weighted_curve = ThresholdCurve(ranking)
    row_curve = ThresholdCurve(row_ranking)

    def describe_threshold(threshold: float, aim: str = "") -> dict[str, Any]:
        counts = row_curve.describe_threshold(threshold)
        return weighted_curve.describe_threshold(threshold, aim) | {key: counts[key] for key in _COUNT_KEYS}

    percentiles = {
        percentage: describe_threshold(row_curve.find_capacity_threshold(percentage / 100))
        for percentage in range(1, 101)
    }
    _, *suggestions = suggest_thresholds(ranking, evaluation.threshold)
    rows = [describe_threshold(suggestion["threshold"]) for suggestion in suggestions]
    rows += [percentiles[percentage] for percentage in _MAIN_CAPACITY_PERCENTAGES]
    rows = [row for row in rows if _count_flagged(row) >= _MIN_FLAGGED_ROWS]
    if best_threshold is not None:
        rows.append(describe_threshold(best_threshold, "least cost"))
    rows.append(
        describe_threshold(DEFAULT_THRESHOLD if evaluation.threshold is None else evaluation.threshold, "in use")
    )
    top_decile = percentiles[10] if _count_flagged(percentiles[10]) >= _MIN_DECILE_ROWS else None
    percentile_rows = [row for row in percentiles.values() if _count_flagged(row)]
    return ThresholdTables(_sort_distinct(rows), _sort_distinct(percentile_rows), top_decile)


def _count_flagged(row: dict[str, Any]) -> int:
    return int(row["caught"] + row["wrong"])


def _sort_distinct(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rows by decreasing threshold. Of those that flag the same rows, only the last is kept."""
    return sorted({_count_flagged(row): row for row in rows}.values(), key=lambda row: -row["threshold"])
