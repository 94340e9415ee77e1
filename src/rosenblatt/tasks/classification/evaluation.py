"""Evaluate a classifier on labelled files, and print its metrics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rosenblatt.core.metrics.evaluation import ClassificationEvaluation
from rosenblatt.core.metrics.thresholds import resolve_threshold
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_metric, format_metrics
from rosenblatt.io.options import ReadOptions
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.base import Console
from rosenblatt.tasks.printing import format_row_count, print_class_metrics, print_segments
from rosenblatt.tasks.rows.batches import compute_batch_scores, read_batches

_MAX_CONFUSION_MATRIX_CLASSES = 30
_MAX_PRINTED_DRIFTS = 10


def evaluate_classifier(
    artifact: ModelArtifact,
    paths: list[str],
    read_options: ReadOptions,
    *,
    threshold: float | None = None,
    on_batch: Callable[[EncodedRows, Array], None] | None = None,
    uses_micro_average: bool = False,
) -> ClassificationEvaluation:
    """Return the metrics on labelled files. A label that is not one of the model's classes counts as an error.

    `threshold` overrides the model's own. `on_batch` is called with each batch and its scores.
    With `uses_micro_average`, a multiclass model also gets a ranking, of all pairs of a row and a class.
    """
    result = artifact.result
    evaluation = ClassificationEvaluation(result, resolve_threshold(result, threshold), uses_micro_average)
    with ProgressBar("Testing") as progress_bar:
        batch_options = replace(read_options, on_progress=progress_bar.update_progress)
        for rows in read_batches(artifact, paths, batch_options, result.classes):
            assert rows.y is not None
            scores = compute_batch_scores(artifact, rows)
            evaluation.add_scores(rows.y, scores, rows.weights)
            evaluation.is_weighted |= rows.weights is not None
            if on_batch:
                on_batch(rows, scores)

    file_names = ", ".join(paths)
    unseen_row_count = evaluation.unseen_label_counts.total()
    if not evaluation.row_count:
        raise InputError(f"{file_names} has no row with a label.")
    if unseen_row_count == evaluation.row_count:
        raise InputError(f"{file_names} has only {evaluation.describe_unseen_labels()}.")
    if not evaluation.known_label_weight:
        raise InputError(f"{file_names} has a weight of 0 in every row of the model's classes.")
    if unseen_row_count:
        unseen_rows = format_count(unseen_row_count, "row")
        read_options.on_note(f"Counted as wrong: {unseen_rows} with {evaluation.describe_unseen_labels()}.")
    return evaluation


def print_evaluation(evaluation: dict[str, Any], console: Console) -> None:
    """Print the return value of `ClassificationEvaluation.to_dict` as text."""
    _print_overall_metrics(evaluation, console)
    print_class_metrics(console, evaluation["by_class"])
    _print_confusion_matrix(evaluation, console)
    _print_threshold_table(evaluation, console)
    _print_least_cost(evaluation, console)
    _print_abstention_table(evaluation, console)
    _print_calibration(evaluation, console)
    print_segments(console, evaluation)
    _print_drift(evaluation, console)


def format_threshold_suffix(threshold: float | None) -> str:
    """Return the phrase that follows the name of the positive class, which is empty without a threshold."""
    if threshold is None:
        return ""
    return f", from a probability of {threshold:g}"


def _print_overall_metrics(evaluation: dict[str, Any], console: Console) -> None:
    accuracy = format_metric(evaluation, "accuracy")
    rows = format_row_count(evaluation["rows"], evaluation["weighted"])
    console.print_line(f"Accuracy {accuracy} on {rows}; the majority baseline is {evaluation['baseline']:.4f}.")
    other_metrics = format_metrics({name: value for name, value in evaluation.items() if name != "accuracy"})
    if other_metrics:
        console.print_line(other_metrics[0].upper() + other_metrics[1:] + ".")
    if "positive" in evaluation:
        threshold_suffix = format_threshold_suffix(evaluation["threshold"])
        console.print_line(f"The positive class is {evaluation['positive']}{threshold_suffix}.")


def _print_confusion_matrix(evaluation: dict[str, Any], console: Console) -> None:
    classes = evaluation["classes"].tolist()
    console.print_line()
    if len(classes) > _MAX_CONFUSION_MATRIX_CLASSES:
        console.print_line("The confusion matrix is too wide to show; --json prints it.")
        return
    rows = [[label, *map(round, counts)] for label, counts in zip(classes, evaluation["confusion"], strict=True)]
    console.print_table(["true \\ predicted", *classes], rows)


def _print_threshold_table(evaluation: dict[str, Any], console: Console) -> None:
    """Print the suggested thresholds, if any, with their true positives, false positives and false negatives."""
    count_keys = ("caught", "wrong", "missed")
    rows = []
    for suggestion in evaluation.get("thresholds", ()):
        ratios = [f"{suggestion[key]:.3f}" for key in ("recall", "precision", "flagged")]
        counts = [suggestion[key] for key in count_keys]
        rows.append([suggestion["aim"], suggestion["threshold"], *ratios, *counts])
    if rows:
        console.print_line()
        console.print_table(["to reach", "--threshold", "recall", "precision", "share flagged", *count_keys], rows)


def _print_abstention_table(evaluation: dict[str, Any], console: Console) -> None:
    """Print the coverage and accuracy at each minimum probability that at least one row reaches."""
    headers = ["--min-probability", "rows kept", "share", "right", "accuracy"]
    unseen_count = sum(label["rows"] for label in evaluation["unseen"])
    if unseen_count:
        headers.append("unknown classes rejected")
    rows = []
    for level in evaluation.get("abstention", ()):
        if level["kept"]:
            coverage = level["kept"] / evaluation["rows"]
            accuracy = level["accuracy"]
            rows.append([level["min_probability"], level["kept"], f"{coverage:.3f}", level["right"], f"{accuracy:.4f}"])
            if unseen_count:
                rows[-1].append(f"{level['unseen_rejected']:,} of {unseen_count:,}")
    if rows:
        console.print_line()
        console.print_table(headers, rows)


def _print_least_cost(evaluation: dict[str, Any], console: Console) -> None:
    if "best_threshold" in evaluation:
        console.print_line(
            f"The least cost is {evaluation['best_cost']:.4g} a row, at --threshold {evaluation['best_threshold']}. "
            f"The current threshold costs {evaluation['cost']:.4g}."
        )


def _print_calibration(evaluation: dict[str, Any], console: Console) -> None:
    bins = evaluation.get("calibration", ())
    if len(bins) > 1:
        rows = [[f"{rates['predicted']:.4f}", format_metric(rates, "observed"), rates["rows"]] for rates in bins]
        console.print_line()
        console.print_table(["predicted rate", "observed rate", "rows"], rows)


def _print_drift(evaluation: dict[str, Any], console: Console) -> None:
    if "drift" not in evaluation:
        return
    largest_drifts = list(evaluation["drift"].items())[:_MAX_PRINTED_DRIFTS]
    rows = [["(score)", f"{evaluation['score_drift']:.3f}", ""]]
    rows += [[name, f"{index:.3f}", "shifted" * (name in evaluation["shifted"])] for name, index in largest_drifts]
    console.print_line()
    console.print_table(["drift since training", "stability index", ""], rows)
