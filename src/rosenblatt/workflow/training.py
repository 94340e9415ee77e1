"""Train a model on files."""

from typing import Any

from rosenblatt.forking import fork_safe
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.tasks.base import Training
from rosenblatt.tasks.data_loading import Paths, to_path, to_path_list
from rosenblatt.tasks.registry import select_task_for_job, select_task_for_request
from rosenblatt.tasks.requests import TrainingRequest


@fork_safe
def train(
    data: Paths,
    *,
    output: StrPath | None = None,
    test: StrPath | None = None,
    test_labels: StrPath | None = None,
    report: StrPath | None = None,
    lang: str = "en",
    memory: str | None = None,
    checkpoint: StrPath | None = None,
    cluster: str | None = None,
    task: str | None = None,
    **options: Any,
) -> Training:
    """Train a model on every row of the files, as `rosenblatt train` does.

    The model is that of `AdditivePerceptron` for a table, and otherwise that of `PerceptronCV`, unless an option
    applies only to the classic perceptron.

    Parameters
    ----------
    data : path or list of paths
        The training files.
    output : path, optional
        The model file to write.
    test : path, optional
        A file on which to evaluate the model.
    test_labels : path, optional
        The labels of `test`, if they are in a separate file.
    report : path, optional
        The HTML report to write.
    lang : {"en", "zh"}, default="en"
        The language of the report.
    memory : str, optional
        The memory limit for rows, such as "500MB". Larger data is streamed.
    checkpoint : path, optional
        The file in which to save each epoch, and from which to resume.
    cluster : str, optional
        The address of a Dask scheduler, or "local".
    task : {"tag", "segment"}, optional
        Train a `PerceptronTagger`: on tagged sentences, or on text with spaces between its words. The default is "tag"
        if the file name ends in .conllu, .conll, .iob or .bio.
    **options : dict
        The command's other flags, with underscores for dashes, such as `label="y"` or `shuffle=False`. `on_note` is
        called with each line that the command would print as a note.

    Returns
    -------
    Training
        Its `model` is the fitted estimator or pipeline, and `to_dict()` returns what `--json` prints.
    """
    read_options = ReadOptions.pop_from_options(options)
    request = TrainingRequest(
        paths=to_path_list(data),
        read_options=read_options,
        task=task,
        output=output,
        test=None if test is None else to_path(test),
        test_labels=test_labels,
        report=report,
        lang=lang,
        memory=memory,
        checkpoint=checkpoint,
        cluster=cluster,
        options=options,
    )
    # The request determines how the files are read, and their labels then determine the task that trains on them.
    with select_task_for_request(request).open_training_job(request) as job:
        return select_task_for_job(job).train(job)
