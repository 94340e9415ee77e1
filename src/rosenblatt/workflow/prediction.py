"""Predict and evaluate files with a trained model."""

from typing import Any, BinaryIO

from rosenblatt.forking import fork_safe
from rosenblatt.io import output_kinds
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.tasks.base import ModelInput, get_path
from rosenblatt.tasks.data_loading import Paths, resolve_memory_limit, to_path_list
from rosenblatt.tasks.registry import select_task_for_model
from rosenblatt.tasks.requests import EvaluationRequest, PredictionRequest


@fork_safe
def predict(
    model: ModelInput,
    data: Paths,
    *,
    output: StrPath | BinaryIO | None = None,
    threshold: float | None = None,
    top: int = 0,
    min_probability: float | None = None,
    explain: int = 0,
    supporting: bool = False,
    segmenter: ModelInput | None = None,
    dictionary: Any = None,
    device: str = "cpu",
    memory: str | None = None,
    task: str | None = None,
    tags: str | int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Predict each row of the files, as `rosenblatt predict` does.

    Parameters
    ----------
    model : path, estimator or pipeline
        A model file, or anything that `save` takes.
    data : path or list of paths
        The files.
    output : path or binary file, optional
        Where to write the predictions as CSV.
    threshold : float, optional
        The minimum probability at which the positive class is predicted. The default is the model's own.
    top : int, default=0
        The number of most probable classes to list for each row, with their probabilities.
    min_probability : float, optional
        A row whose prediction has a lower probability gets no prediction, and a tagger omits such a span.
    explain : int, default=0
        The number of largest feature contributions to list for each row.
    supporting : bool, default=False
        Whether `explain` lists only the contributions toward the predicted class.
    segmenter : path or PerceptronTagger, optional
        For a tagger of words, the model that splits raw text into them.
    dictionary : path, list of str or mapping, optional
        For a tagger, the words that must stay whole, with their labels if they have any.
    device : str, default="cpu"
        The device that evaluates a kernel, or runs a tagger's encoder.
    memory : str, optional
        Only validated, because the rows are scored in batches under any limit.
    task : {"tag", "segment"}, optional
        The task of a tagger, if it differs from the one that it was trained for.
    tags : str or int, optional
        For a tagger, the name or position of the tag column. The default is the column with the model's tags.
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    dict
        The number of `rows` and, without an `output`, a list for each column of the CSV.
    """
    request = PredictionRequest(
        paths=to_path_list(data),
        read_options=ReadOptions(**options),
        task=task,
        tags=tags,
        output=output,
        threshold=threshold,
        top=top,
        min_probability=min_probability,
        explain=explain,
        supporting=supporting,
        segmenter=segmenter,
        dictionary=dictionary,
        device=device,
    )
    _validate_memory(memory)
    return select_task_for_model(model).predict(model, request)


@fork_safe
def evaluate(
    model: ModelInput,
    data: Paths,
    *,
    by: str | int | None = None,
    costs: tuple[float, float] | str | None = None,
    report: StrPath | None = None,
    lang: str = "en",
    threshold: float | None = None,
    device: str = "cpu",
    memory: str | None = None,
    task: str | None = None,
    tags: str | int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate a model on labelled files, as `rosenblatt evaluate` does.

    Parameters
    ----------
    model : path, estimator or pipeline
        A model file, or anything that `save` takes.
    data : path, list of paths or data frame
        The rows with their labels. If the model was fitted in Python, `label=` names the label column of a frame.
    by : str or int, optional
        The name or position of a column. The result then has `segments`: the metrics for each of its values.
    costs : tuple of float, optional
        The costs of a false positive and of a false negative. The result then has the `best_threshold`, at which these
        rows have the least total cost.
    report : path, optional
        The HTML report to write.
    lang : {"en", "zh"}, default="en"
        The language of the report.
    threshold : float, optional
        The minimum probability at which the positive class is predicted. The default is the model's own.
    device : str, default="cpu"
        The device that evaluates a kernel.
    memory : str, optional
        Only validated, because the rows are scored in batches under any limit.
    task : {"tag", "segment"}, optional
        The task of a tagger, if it differs from the one that it was trained for.
    tags : str or int, optional
        For a tagger, the name or position of the tag column. The default is the column with the model's tags.
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    dict
        What `--json` prints. A model with probabilities also has `calibration`, the predicted and observed rates by
        decile; `drift`, the population stability index of each column since training; and `score_drift`.
    """
    _validate_memory(memory)
    request = EvaluationRequest(
        paths=to_path_list(data),
        read_options=ReadOptions(**options),
        task=task,
        tags=tags,
        threshold=threshold,
        device=device,
        by=by,
        costs=costs,
        report=report,
        lang=lang,
    )
    check_output_paths([(report, output_kinds.REPORT_OUTPUT)], [get_path(model), *request.paths, options.get("labels")])
    return select_task_for_model(model).evaluate(model, request)


def _validate_memory(memory: str | None) -> None:
    """Raise InputError if `memory` is set and is not a valid size."""
    if memory:
        resolve_memory_limit(memory)
