"""Describe how a file is read, or how a model's training file was."""

import os
from typing import Any

from rosenblatt.forking import fork_safe
from rosenblatt.io.description import FileDescription
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.reader import has_conll_extension
from rosenblatt.tasks.base import ModelInput
from rosenblatt.tasks.data_loading import fit_file_encoder, to_path_list
from rosenblatt.tasks.registry import select_task_for_model
from rosenblatt.tasks.tagging.options import to_tag_column


@fork_safe
def describe_file(
    path: StrPath, *, task: str | None = None, tags: str | int | None = None, **options: Any
) -> FileDescription:
    """Return how `train` reads a file: its format, encoding and layout, and the use of each column.

    Parameters
    ----------
    path : path
        A file in any format that the command line reads. All its rows are read.
    task : {"tag", "segment"}, optional
        Read the file as sentences, as in `train`.
    tags : str or int, optional
        The name or position of the tag column.
    **options : dict
        The flags of `rosenblatt train` for files and columns, such as `label="y"` or `separator=";"`.

    Returns
    -------
    FileDescription
        The description that a model of this file would store.

    Examples
    --------
    >>> from rosenblatt import describe_file
    >>> description = describe_file("examples/tickets.csv")
    >>> description.layout.separator, description.column_types
    (',', {'text': 'text', 'label': 'label'})
    """
    paths = to_path_list(path)
    if not (task or tags is not None or has_conll_extension(os.fspath(paths[0]))):
        return fit_file_encoder(paths, ReadOptions(finds_groups=True, **options)).describe_file()

    from rosenblatt.tagging.tagger import check_tagging_task
    from rosenblatt.tasks.tagging.evaluation import read_corpus

    check_tagging_task(task or "tag")
    return read_corpus(paths, ReadOptions(**options), task or "tag", to_tag_column(tags), tagger=None).description


@fork_safe
def describe_training_file(model: ModelInput) -> FileDescription:
    """Return the description that a model stores, against which it reads later files.

    Parameters
    ----------
    model : path, estimator or pipeline
        A model file, or anything that `save` takes.

    Returns
    -------
    FileDescription
        It has no layout and no columns if the model was fitted on a matrix or on lists of tokens.

    Examples
    --------
    >>> from rosenblatt import describe_training_file, workflow
    >>> model = workflow.train("examples/tickets.csv").model
    >>> describe_training_file(model).select_columns("text")
    ['text']
    """
    return select_task_for_model(model).describe_training_file(model)
