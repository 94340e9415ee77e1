"""Export the terms of an additive model as a table."""

from typing import Any

from rosenblatt.forking import fork_safe
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.tasks.base import ModelInput, get_path
from rosenblatt.tasks.registry import select_task_for_model


@fork_safe
def export_terms(model: ModelInput, path: StrPath) -> dict[str, Any]:
    """Write an additive model as a CSV table for scoring rows by hand, as `rosenblatt export --terms` does.

    A row's log-odds are the intercept plus one score from each term. The score of a numeric column is interpolated
    linearly between the two nearest values, and is constant beyond the first and the last. That of an interaction is
    interpolated in the same way along both axes.

    Parameters
    ----------
    model : path, estimator or pipeline
        A model file, or anything that `save` takes.
    path : path
        The file to write.

    Returns
    -------
    dict
        The `output`, and the number of `terms`.
    """
    check_output_paths([(path, output_kinds.TERMS_OUTPUT)], [get_path(model)])
    return select_task_for_model(model).export_terms(model, path)
