"""Update a trained model with new rows."""

import os
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.io import output_kinds
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.tasks.data_loading import Paths, resolve_memory_limit, to_path_list
from rosenblatt.tasks.registry import select_task_for_model
from rosenblatt.tasks.requests import UpdateRequest


def update(model: Any, X: Any, y: Any, *, sample_weight: Any = None, force: bool = False) -> Any:
    """Update a linear model, an additive model or a tagger with new rows, adding any new classes and categories.

    The new rows are weighted by their fraction of all the rows so far, and the probabilities are recalibrated. If they
    include a new class, they must also include most old classes. The estimator's `update_scores_` then holds its
    metrics `before` and `after` on held-out new rows, or None if there are fewer than 20 rows.

    Parameters
    ----------
    model : estimator or pipeline
        A fitted model, which is modified in place.
    X : table, array-like or sparse matrix
        The rows, in the form that the model takes.
    y : array-like of shape (n_samples,)
        The labels.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row. The default is the weight column that the model was trained with, if any.
    force : bool, default=False
        Whether to update even if the model gets clearly worse. Otherwise that is an error, and the model is unchanged.

    Returns
    -------
    estimator or pipeline
        The same model.

    Examples
    --------
    >>> from rosenblatt import Perceptron, update
    >>> model = Perceptron().fit([[1, 0], [-1, 0]], ["east", "west"])
    >>> update(model, [[0, 1], [1, 0], [-1, 0]], ["north", "east", "west"]).classes_.tolist()
    ['east', 'north', 'west']
    """
    select_task_for_model(model).update(model, X, y, sample_weight, force)
    return model


@fork_safe
def update_file(
    model: StrPath,
    data: Paths,
    *,
    output: StrPath,
    force: bool = False,
    memory: str | None = None,
    task: str | None = None,
    tags: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Update a saved model with the rows of the files, as `rosenblatt update` does.

    Parameters
    ----------
    model : path
        The model file, which is not modified.
    data : path or list of paths
        The files, whose rows must fit in memory.
    output : path
        The new model file to write.
    force : bool, default=False
        Whether to save the new model even if it is clearly worse.
    memory : str, optional
        The memory limit for rows, such as "500MB".
    task : {"tag", "segment"}, optional
        The task of a tagger, if it differs from the one that it was trained for.
    tags : str or int, optional
        For a tagger, the name or position of the tag column. The default is the column with the model's tags.
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    dict
        What `--json` prints.
    """
    if not isinstance(model, str | os.PathLike):
        raise InputError("update_file takes the path of a saved model. For a model in memory, call update.")
    request = UpdateRequest(
        paths=to_path_list(data),
        read_options=ReadOptions(**options),
        task=task,
        tags=tags,
        output=output,
        force=force,
        memory_limit=resolve_memory_limit(memory),
    )
    check_output_paths([(output, output_kinds.MODEL_OUTPUT)], [model, *request.paths, request.read_options.labels])
    return select_task_for_model(model).update_file(model, request)
