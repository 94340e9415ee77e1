"""Text formatting that messages, summaries and reports share."""

import re
from collections.abc import Mapping, Sequence, Sized
from typing import Any, Protocol

_STOP_REASON_TEMPLATES = {
    "converged": "the last pass made no mistake",
    "plateau": "mistakes had stopped falling",
    "cycle": "the weights came back to earlier values, so {}",
    "max_iter": "that was the limit of passes",
    "max_updates": "that was the limit of updates",
    "budget": "going on within the budget would have taken longer than having none",
    "order": "the rows of the order made no more mistakes, though other rows would",
    "early_stopping": "errors on held-out rows had stopped falling",
    "partial_fit": "these were the rows last given",
}
_METRIC_DISPLAY_NAMES = {
    "precision_at_1": "precision at 1",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "accuracy": "accuracy",
    "unseen_accuracy": "accuracy on unseen words",
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
}
_SPLIT_DESCRIPTIONS = {
    "groups": ", by group",
    "time": ", forward in time",
    "copies": ", with the copies of a row kept together",
}
_BASELINE_AUC = 0.5
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")


# The core imports this module, so these protocols replace imports of its classes, which would form a cycle.
class _SolverConfig(Protocol):
    """The attributes of `core.config.SolverConfig` that this module reads."""

    @property
    def solver_type(self) -> str: ...
    @property
    def soft(self) -> bool: ...
    @property
    def fit_intercept(self) -> bool: ...
    @property
    def kernel(self) -> object: ...
    @property
    def budget(self) -> int | None: ...
    @property
    def multi_class(self) -> str: ...


class _SearchResult(Protocol):
    """The attributes of `TrainingResult.search` that this module reads."""

    @property
    def margin(self) -> float: ...
    @property
    def gamma(self) -> float | None: ...
    @property
    def metrics(self) -> Mapping[str, Any]: ...


class _TrainingResult(Protocol):
    """The attributes of `core.training.result.TrainingResult` that this module reads."""

    @property
    def config(self) -> _SolverConfig: ...
    @property
    def classes(self) -> Sized: ...
    @property
    def history(self) -> Sized: ...
    @property
    def n_updates(self) -> int: ...
    @property
    def stop_reason(self) -> str: ...
    @property
    def scaling(self) -> object: ...
    @property
    def search(self) -> _SearchResult | None: ...


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with its control characters escaped, so that a terminal does not interpret them."""
    return _CONTROL_CHARACTER_PATTERN.sub(_escape_match, str(text))


def _escape_match(match: re.Match[str]) -> str:
    return repr(match[0]).strip("'")


class FormattedList(str):
    """The text of a list, with the parts from which a report can format it in another language."""

    items: Sequence[object]
    omitted_count: int


def format_list(items: Sequence[object], max_items: int = 8) -> str:
    """Return the first `max_items` items, separated by commas, and the number of omitted items."""
    omitted_count = max(0, len(items) - max_items)
    text = ", ".join(map(truncate_text, items[:max_items]))
    formatted = FormattedList(f"{text} and {omitted_count:,} more" if omitted_count else text)
    formatted.items = items[:max_items]
    formatted.omitted_count = omitted_count
    return formatted


def truncate_text(item: object, max_length: int = 100) -> str:
    """Return `str(item)`, with its middle replaced by an ellipsis if it is longer than `max_length`."""
    text = str(item)
    if len(text) <= max_length:
        return text
    prefix = text[: max_length // 2]
    suffix = text[-max_length // 4 :]
    return f"{prefix}…{suffix}"


def pluralize(noun: str, count: int) -> str:
    """Return `noun` if `count` is 1, and otherwise its plural."""
    if count == 1:
        return noun
    if noun.endswith("s"):
        return f"{noun}es"
    return f"{noun}s"


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 row" or "1,200 rows"."""
    return f"{count:,} {pluralize(noun, count)}"


def describe_training_outcome(result: _TrainingResult) -> str:
    """Return the update and epoch counts, followed by the selected hyperparameters or the stop reason."""
    counts = f"{format_count(result.n_updates, 'update')} in {format_count(len(result.history), 'pass')}"
    search = result.search
    if search and result.config.solver_type == "newton":
        return f"{format_count(len(result.history), 'Newton step')} on the log loss, with an estimated penalty"
    if search:
        update_type = "soft steps at temperature" if result.config.soft else "hard steps at margin"
        hyperparameters = f"{update_type} {search.margin:g}"
        if search.gamma:
            hyperparameters += f" and gamma {search.gamma:.3g}"
        return f"{counts}, by {hyperparameters}, as cross-validation chose"
    if result.scaling:
        counts += " on standardised columns, as the raw ones differ too much in offset or scale"
    inseparability = _describe_inseparability(result.config, len(result.classes))
    stop_reason = _STOP_REASON_TEMPLATES[result.stop_reason].format(inseparability)
    return f"{counts}; {stop_reason}"


def _describe_inseparability(config: _SolverConfig, class_count: int) -> str:
    """Return what a cycle of the weights proves, which holds only for the model family in `config`."""
    model_family = "planes" if class_count > 2 else "plane"
    if not config.fit_intercept:
        model_family += " through the origin"
    if config.kernel != "linear":
        model_family += " in the kernel's space"
    if config.budget:
        model_family += " within the budget"
    if class_count > 2 and config.multi_class == "ovr":
        return f"no {model_family} can separate each class from the rest"
    return f"no {model_family} can separate the classes"


def format_metric(metrics: Mapping[str, float], name: str) -> str:
    """Return the metric `name`, followed by its standard error if `metrics` has one."""
    text = f"{metrics[name]:.4f}"
    standard_error_key = f"{name}_spread"
    if standard_error_key in metrics:
        text += f" ± {metrics[standard_error_key]:.4f}"
    return text


def format_metrics(metrics: Mapping[str, float], baselines: Mapping[str, float] | None = None) -> str:
    """Return a phrase such as "accuracy 0.9020 ± 0.0044 (baseline 0.8848), AUC 0.8911 ± 0.0069"."""
    phrases = []
    for name, display_name in _METRIC_DISPLAY_NAMES.items():
        if name not in metrics:
            continue
        phrase = f"{display_name} {format_metric(metrics, name)}"
        if baselines and name in baselines:
            phrase += f" (baseline {baselines[name]:.4f})"
        phrases.append(phrase)
    return ", ".join(phrases)


def format_cv_metrics(result: _TrainingResult, is_weighted: bool) -> str:
    """Return a sentence with the cross-validated metrics of a search, their baselines and the validation method."""
    assert result.search is not None
    metrics = result.search.metrics
    baselines = {"accuracy": metrics["baseline"], "auc": _BASELINE_AUC, "log_loss": metrics["baseline_log_loss"]}
    rows = format_count(metrics["rows"], "weighted row" if is_weighted else "row")
    if metrics.get("leave_one_out"):
        validation_method = f"on {rows}, each left out in turn"
    elif metrics["folds"] > 1:
        validation_method = f"in {metrics['folds']} folds of {rows}"
    else:
        validation_method = f"on {rows} that were held out"
    split_description = _SPLIT_DESCRIPTIONS.get(metrics["folds_by"], "")
    return f"Cross-validated {format_metrics(metrics, baselines)}, {validation_method}{split_description}."


def format_update_metrics(validation: Mapping[str, Any], separator: str) -> str:
    """Return a heading and the validation metrics before and after an update, joined by `separator`."""
    rows = format_count(validation["rows"], "new weighted row" if validation.get("weighted") else "new row")
    lines = [
        f"On {rows}, each scored by a model that had not learnt from it:",
        f"Before: {format_metrics(validation['before'])}.",
        f"After:  {format_metrics(validation['after'])}.",
    ]
    return separator.join(lines)


def format_numeric(value: Any, digits: int = 6, max_items: int = 12) -> str:
    """Return a number with `digits` significant digits, or the first `max_items` of an array in parentheses."""
    if isinstance(value, int):
        return str(value)
    if getattr(value, "ndim", 0) == 0:
        return f"{value + 0.0:.{digits}g}"  # Adding 0.0 turns -0.0 into 0.0.
    elements = [format_numeric(element, digits) for element in value[:max_items]]
    if len(value) > max_items:
        elements.append("…")
    return f"({', '.join(elements)})"


def format_table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table for a terminal, with the first column left-aligned and the others right-aligned."""
    from rich.cells import cell_len

    column_widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, column_widths, strict=True)]
        left_aligned = row[0] + paddings[0]
        right_aligned = [padding + cell for padding, cell in zip(paddings[1:], row[1:], strict=True)]
        lines.append("  ".join([left_aligned, *right_aligned]).rstrip())
    return lines
