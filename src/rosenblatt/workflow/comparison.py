"""Train every algorithm on the same rows, and select the best."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.metrics.evaluation import ConfusionMatrix
from rosenblatt.core.metrics.probabilistic import ScoreRanking, compute_standard_error
from rosenblatt.core.metrics.thresholds import compute_one_vs_rest_scores
from rosenblatt.core.model_selection.duplicates import find_duplicate_group_ids, get_cluster_ids
from rosenblatt.core.models import margins
from rosenblatt.core.models.base import scores_to_labels
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.formatting import format_list
from rosenblatt.inspection.importances import build_display_model
from rosenblatt.io import output_kinds
from rosenblatt.io.archives import copy_pipes
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.parameters import SearchParameters
from rosenblatt.persistence.model_file import ModelArtifact, write_model
from rosenblatt.preprocessing.positive_class import resolve_positive_index
from rosenblatt.tasks.classification.fitting import fit_classifier
from rosenblatt.tasks.data_loading import Paths, TrainingData, read_training_data, to_path_list
from rosenblatt.tasks.options import OPTIONS_BY_ALGORITHM, TrainingConfig, build_solver_config, find_additive_conflict
from rosenblatt.workflow.splits import TEST_SPLIT, TRAINING_SPLIT, VALIDATION_SPLIT, assign_splits

# The training time of a kernel is quadratic in the number of rows, unless its support vectors have a budget.
_MAX_ROWS_WITHOUT_BUDGET = 50_000
_SUPPORT_VECTOR_BUDGET = 500
_MAX_UNSPLIT_ROWS = 20
_WARM_UP_ROW_COUNT = 8
_MAX_PLOT_DIMENSIONS = 3
_METRIC_NAMES = ("accuracy", "auc", "f1")


class _Comparison(NamedTuple):
    """The trained models, and what `compare` returns."""

    results_by_algorithm: dict[str, TrainingResult]
    summary: dict[str, Any]


@fork_safe
def compare(
    data: Paths,
    *,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    by: str = "accuracy",
    positive: Any = None,
    seed: int = SolverConfig.random_state,
    memory: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train each algorithm, select one on validation rows and test it on others, as `rosenblatt compare` does.

    Up to 20 rows are not split. The classic algorithms are then trained on all of them, in order and unscaled, and
    are listed with their weights, updates and loss.

    Parameters
    ----------
    data : path or list of paths
        The files, which are split 60/20/20 within each class, or by `time`. Duplicates and `groups` stay together.
    output : path, optional
        The model file in which to save the winner.
    plot : path, optional
        The plot of every algorithm's decision boundary and loss to write, as .png, .svg or .pdf.
    by : {"accuracy", "auc", "f1"}, default="accuracy"
        The validation metric that selects the winner. With more than two classes, AUC and F1 are macro averages.
    positive : optional
        Which of two classes is the positive one.
    seed : int
        The random seed for the split and the order of the rows.
    memory : str, optional
        The memory limit for rows, such as "500MB".
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    dict
        What `--json` prints.
    """
    paths = to_path_list(data)
    read_options = ReadOptions(finds_groups=True, marks_missing_values=True, **options)
    if by not in _METRIC_NAMES:
        raise InputError(f"`by=` must be one of {format_list(_METRIC_NAMES)}; got {by!r}.")
    outputs = [(output, output_kinds.MODEL_OUTPUT), (plot, output_kinds.PLOT_OUTPUT)]
    check_output_paths(outputs, [*paths, read_options.labels])
    read_options.pipe_copies = copy_pipes(paths)

    # The notes are deferred, because a small dataset is read again with other options.
    notes = list[str]()
    training_data, splits = _read_and_split(paths, replace(read_options, on_note=notes.append), memory, seed)
    if splits is None:
        unsplit_options = replace(read_options, marks_missing_values=False, scale=options.get("scale", False))
        training_data = read_training_data(paths, unsplit_options, memory, in_memory_operation="Comparing")
        positive_index = resolve_positive_index(positive, training_data.source.classes)
        results, summary = _compare_on_all_rows(training_data, positive_index)
    else:
        for note in notes:
            read_options.on_note(note)
        positive_index = resolve_positive_index(positive, training_data.source.classes)
        configs = _build_candidate_configs(training_data, splits, seed, read_options.on_note)
        results, summary = _compare_on_splits(configs, training_data, splits, positive_index, by)

    if output:
        winner = results[summary["winner"]]
        write_model(output, ModelArtifact(winner, features_header=training_data.features.to_header()))
        read_options.on_note(f"Saved the winner to {output}.")
    if plot:
        _plot_comparison(plot, training_data, results)
        read_options.on_note(f"Wrote the picture to {plot}.")
    return summary


def _read_and_split(
    paths: list[str], read_options: ReadOptions, memory: str | None, seed: int
) -> tuple[TrainingData, Array | None]:
    """Return the rows, encoded with the statistics of the training split only, and the split of each row.

    The splits are None if there are too few rows to split.
    """
    splits = None

    def select_training_rows(dataset: Dataset) -> Array:
        nonlocal splits
        if len(dataset.labels) <= _MAX_UNSPLIT_ROWS:
            return np.ones(len(dataset.labels), bool)
        splits = assign_splits(dataset, seed)
        return splits == TRAINING_SPLIT

    training_data = read_training_data(
        paths, read_options, memory, in_memory_operation="Comparing", select_encoder_rows=select_training_rows
    )
    return training_data, splits


def _compare_on_all_rows(training_data: TrainingData, positive_index: int) -> _Comparison:
    """Train each classic algorithm on all rows, in order. The winner has the fewest mistakes, then fewest updates."""
    dataset = training_data.in_memory_dataset
    options_by_algorithm = OPTIONS_BY_ALGORITHM | {"pocket": {"solver_type": "primal", "predictor": "pocket"}}
    results = {}
    records = []
    for algorithm, options in options_by_algorithm.items():
        config = build_solver_config({"shuffle": False, "predictor": "last"} | options)
        result = train_on_dataset(config, dataset)
        result.positive_index = positive_index
        results[algorithm] = result
        records.append({"algorithm": algorithm} | _describe_classic_result(result, training_data))

    winner = min(records, key=lambda record: (record["mistakes"], record["updates"]))["algorithm"]
    summary = {"rows": len(dataset.labels), "split": None, "results": records, "winner": winner, "test_accuracy": None}
    return _Comparison(results, summary)


def _describe_classic_result(result: TrainingResult, training_data: TrainingData) -> dict[str, Any]:
    """Return the JSON fields of a model: its counts, its weights in the file's units, and its training loss."""
    dataset = training_data.in_memory_dataset
    scores = result.model.compute_scores(dataset.X)
    display_model = build_display_model(result, training_data.features, np.arange(result.n_features))
    coef = display_model.coef
    intercept = display_model.intercept
    if dataset.output_count == 1:
        coef = coef[0]
        intercept = intercept[0]
    return {
        "epochs": len(result.history),
        "updates": result.n_updates,
        "converged": result.has_converged,
        "stop_reason": result.stop_reason,
        "coef": coef,
        "intercept": intercept,
        "mistakes": int(np.sum(margins.compute_margins(scores, dataset.labels, None) <= 0)),
        "loss": margins.compute_perceptron_loss(scores, dataset.labels, is_joint=True),
    }


def _build_candidate_configs(
    training_data: TrainingData, splits: Array, seed: int, on_note: Callable[[str], None]
) -> dict[str, TrainingConfig]:
    """Return the configuration of each algorithm by name, in the order that breaks ties."""
    budget = None
    if np.count_nonzero(splits == TRAINING_SPLIT) > _MAX_ROWS_WITHOUT_BUDGET:
        budget = _SUPPORT_VECTOR_BUDGET
        on_note(f"The RBF kernel keeps to {budget} support vectors.")

    configs: dict[str, TrainingConfig] = {}
    additive_parameters = SearchParameters(kernel="additive", random_state=seed)
    if not find_additive_conflict(additive_parameters, training_data.features, len(training_data.source.classes)):
        configs["additive"] = additive_parameters
    configs["cv"] = SearchParameters(random_state=seed)
    options_by_algorithm = OPTIONS_BY_ALGORITHM | {"rbf": {"solver_type": "dual", "kernel": "rbf", "budget": budget}}
    for algorithm, options in options_by_algorithm.items():
        configs[algorithm] = build_solver_config(options | {"random_state": seed})
    return configs


def _compare_on_splits(
    configs: dict[str, TrainingConfig], training_data: TrainingData, splits: Array, positive_index: int, by: str
) -> _Comparison:
    """Train each configuration, select the winner by the validation metric `by`, and evaluate it on the test split."""
    dataset = training_data.in_memory_dataset
    training_set = dataset.take_rows(splits == TRAINING_SPLIT)
    validation_set = dataset.take_rows(splits == VALIDATION_SPLIT)
    test_set = dataset.take_rows(splits == TEST_SPLIT)
    split_data = replace(training_data, source=InMemorySource(training_set))

    results = {}
    records = list[dict[str, Any]]()
    for algorithm, config in configs.items():
        result, seconds = _fit_with_timing(config, split_data, algorithm)
        result.positive_index = positive_index
        results[algorithm] = result
        record = {
            "algorithm": algorithm,
            "epochs": len(result.history),
            "updates": result.n_updates,
            "seconds": seconds,
            "converged": result.has_converged,
        }
        records.append(record | _compute_metrics(result, validation_set, "validation"))

    winner = max(records, key=lambda record: record[f"validation_{by}"])["algorithm"]
    summary = {
        "rows": len(splits),
        "split": {
            "train": len(training_set.labels),
            "validation": len(validation_set.labels),
            "test": len(test_set.labels),
        },
        "results": records,
        "by": by,
        "winner": winner,
        **_compute_metrics(results[winner], test_set, "test"),
        "test_accuracy_spread": _compute_accuracy_standard_error(results[winner], test_set),
    }
    return _Comparison(results, summary)


def _fit_with_timing(config: TrainingConfig, training_data: TrainingData, title: str) -> tuple[TrainingResult, float]:
    """Return the model and its training time in seconds. A warm-up run keeps loading compiled code out of that time."""
    warm_up_config = config
    if isinstance(config, SolverConfig):
        warm_up_config = replace(config, max_iter=1)
    warm_up_set = replace(sample_source(training_data.source, _WARM_UP_ROW_COUNT), groups=None, times=None)
    fit_classifier(warm_up_config, replace(training_data, source=InMemorySource(warm_up_set)), title)

    start_time = time.perf_counter()
    result = fit_classifier(config, training_data, title)
    return result, time.perf_counter() - start_time


def _compute_metrics(result: TrainingResult, dataset: Dataset, prefix: str) -> dict[str, float]:
    """Return the accuracy, AUC and F1 under keys with `prefix`. Multiclass AUC and F1 are macro averages."""
    confusion = ConfusionMatrix.from_source(result, InMemorySource(dataset))
    scores = result.model.compute_scores(dataset.X)
    f1_scores = [metrics["f1"] for metrics in confusion.compute_class_metrics()]
    if len(result.classes) == 2:
        rankings = [ScoreRanking(scores[:, 0], dataset.labels)]
        f1 = f1_scores[result.positive_index]
    else:
        class_scores = compute_one_vs_rest_scores(result, scores).T
        rankings = [ScoreRanking(column, dataset.labels == index) for index, column in enumerate(class_scores)]
        f1 = np.mean(f1_scores)
    aucs = [ranking.compute_auc() for ranking in rankings if ranking.has_both_classes]
    auc = np.mean(aucs) if aucs else 0.5
    return {f"{prefix}_accuracy": confusion.accuracy, f"{prefix}_auc": float(auc), f"{prefix}_f1": float(f1)}


def _compute_accuracy_standard_error(result: TrainingResult, dataset: Dataset) -> float:
    """Return the standard error of the accuracy, clustered by group and by duplicate row."""
    is_correct = scores_to_labels(result.model.compute_scores(dataset.X)) == dataset.labels
    cluster_ids = get_cluster_ids(dataset, find_duplicate_group_ids(dataset))
    return compute_standard_error(is_correct, np.ones(len(is_correct)), cluster_ids)


def _plot_comparison(path: StrPath, training_data: TrainingData, results: dict[str, TrainingResult]) -> None:
    from rosenblatt.viz.overlays import draw_comparison
    from rosenblatt.viz.plot_data import PlotData
    from rosenblatt.viz.style import save_figure

    dataset = training_data.in_memory_dataset
    dimension_count = min(_MAX_PLOT_DIMENSIONS, training_data.source.feature_count)
    feature_names = training_data.features.get_feature_names(range(dimension_count))
    plot_data = PlotData.from_rows(dataset.X, dataset.labels, dataset.classes, feature_names)
    save_figure(path, draw_comparison(plot_data, results))
