"""Text output that several tasks share."""

from typing import Any

from rosenblatt.formatting import format_count, format_metric
from rosenblatt.tasks.base import Console

_SEGMENT_METRIC_NAMES = {
    "precision_at_1": "precision at 1",
    "micro_f1": "micro F1",
    "accuracy": "accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "predicted": "predicted rate",
    "observed": "observed rate",
}


def print_class_metrics(
    console: Console, class_metrics: list[dict[str, Any]], class_header: str = "class", count_header: str = "rows"
) -> None:
    """Print a blank line, then a table with the precision, recall, F1 and count of each class."""
    rows = []
    for metrics in class_metrics:
        ratios = [f"{metrics[name]:.4f}" for name in ("precision", "recall", "f1")]
        rows.append([metrics["class"], *ratios, metrics["rows"]])
    console.print_line()
    console.print_table([class_header, "precision", "recall", "F1", count_header], rows)


def list_segment_metrics(segments: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Return the display name of each metric to show for these segments, by key."""
    return {
        key: name for key, name in _SEGMENT_METRIC_NAMES.items() if any(key in metrics for metrics in segments.values())
    }


def print_segments(console: Console, evaluation: dict[str, Any]) -> None:
    """Print a blank line and the metrics of each segment, if the evaluation has any."""
    if "segments" not in evaluation:
        return
    metric_names = list_segment_metrics(evaluation["segments"])
    rows = [
        [value, metrics["rows"], *(format_metric(metrics, key) if key in metrics else "" for key in metric_names)]
        for value, metrics in evaluation["segments"].items()
    ]
    console.print_line()
    console.print_table([evaluation["by"], "rows", *metric_names.values()], rows)


def format_row_count(row_count: int, is_weighted: bool) -> str:
    """Return, for example, "3 rows" or "3 weighted rows"."""
    if is_weighted:
        return format_count(row_count, "weighted row")
    return format_count(row_count, "row")


def format_weighting_suffix(is_weighted: bool) -> str:
    """Return the end of a line of metrics, which is empty unless the rows were weighted."""
    if is_weighted:
        return ", on weighted rows"
    return ""
