"""Export a model as ONNX."""

from typing import Any

from rosenblatt.forking import fork_safe
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.tasks.base import ModelInput, get_path
from rosenblatt.tasks.registry import select_task_for_model


@fork_safe
def to_onnx(model: ModelInput, path: StrPath) -> dict[str, Any]:
    """Write a model as an ONNX graph, as `rosenblatt export` does.

    A model with categories or dates has one input for each column, under its name. Any other has one matrix input, X.
    The outputs are `label`, `scores` and, if the model has them, `probabilities`.

    Parameters
    ----------
    model : path, estimator or pipeline
        A model file, or anything that `save` takes.
    path : path
        The file to write. If it exists, it must be empty or an earlier export.

    Returns
    -------
    dict
        The `output`, the `classes`, the names of the `inputs`, the number of `features`, and the first few `columns`.

    Examples
    --------
    >>> from rosenblatt import Perceptron, to_onnx
    >>> to_onnx(Perceptron().fit([[0], [1]], ["no", "yes"]), "small.onnx")["features"]
    1
    """
    check_output_paths([(path, output_kinds.ONNX_OUTPUT)], [get_path(model)])
    return select_task_for_model(model).export_onnx(model, path)
