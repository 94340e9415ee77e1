"""Save and load estimators."""

from typing import Any

from rosenblatt.io.output import StrPath
from rosenblatt.tasks.registry import select_task_for_model


def save(model: Any, path: StrPath) -> None:
    """Write a fitted model to one file, atomically. The file contains no pickle, and therefore no code.

    Parameters
    ----------
    model : estimator or pipeline
        An estimator of this package, alone or in a pipeline after `TableEncoder` or `TextVectorizer`,
        `StandardScaler` or both.
    path : path
        The file to write. If it exists, it must be a model or empty.

    Examples
    --------
    >>> from rosenblatt import Perceptron, save
    >>> save(Perceptron().fit([[0], [1]], ["no", "yes"]), "small.model")
    """
    task = select_task_for_model(model)
    task.serialize(task.load_artifact(model), path)


def load(path: StrPath, *, embedding: Any = None) -> Any:
    """Read a model that `save` or the command line wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path
        The model file.
    embedding : str or path, optional
        The location of the sentence encoder that the model was trained with: a hub name, which is downloaded, or a
        directory. By default the encoder must be on this machine under the name that it had in training.

    Returns
    -------
    estimator or pipeline
        The saved model. One that the command line trained on a table is a pipeline that takes a data frame.

    Raises
    ------
    InputError
        If the file is truncated, altered, or from a later release.

    Examples
    --------
    >>> from rosenblatt import Perceptron, load, save
    >>> save(Perceptron().fit([[0], [1]], ["no", "yes"]), "small.model")
    >>> load("small.model").predict([[2]]).tolist()
    ['yes']
    """
    task = select_task_for_model(path)
    return task.build_estimator(task.load_artifact(path, embedding))
