"""Validate the options of a request for a tagger."""

import os
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io import output_kinds
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import check_output_paths
from rosenblatt.tasks.base import get_path
from rosenblatt.tasks.requests import TrainingRequest

if TYPE_CHECKING:
    from rosenblatt.tagging.training import FeatureOptions

_SUPPORTED_READ_OPTIONS = (
    "encoding",
    "separator",
    "header",
    "on_note",
    "on_warning",
    "on_progress",
    "pipe_copies",
    "embedding",
)


@dataclass(frozen=True)
class TaggingJob:
    """A validated request to train a tagger."""

    request: TrainingRequest
    task: str
    """Either "tag" or "segment"."""
    tag_column: str | None
    epochs: int | None
    seed: int
    feature_options: FeatureOptions


def build_tagging_job(request: TrainingRequest) -> TaggingJob:
    """Return the job, after validating the options and paths of `request`."""
    from rosenblatt.tagging.tagger import check_tagging_task
    from rosenblatt.tagging.training import FeatureOptions

    task = request.task or "tag"
    check_tagging_task(task)
    options = dict(request.options)
    tag_column = to_tag_column(options.pop("tags", None))
    epochs = options.pop("epochs", None)
    seed = options.pop("seed", 0)

    feature_options = FeatureOptions(
        options.pop("dictionary", None),
        request.read_options.embedding,
        options.pop("embedding_layer", None),
        options.pop("device", "cpu"),
        request.read_options.on_note,
        request.read_options.on_warning,
    )
    unsupported_options = {
        "memory": request.memory,
        "test_labels": request.test_labels,
        "checkpoint": request.checkpoint,
        "cluster": request.cluster,
        **options,
    }
    is_set_by_name = {name: value is not None for name, value in unsupported_options.items()}
    check_tagging_options(request.read_options, **is_set_by_name)

    outputs = [(request.output, output_kinds.MODEL_OUTPUT), (request.report, output_kinds.REPORT_OUTPUT)]
    check_output_paths(outputs, [*request.paths, request.test, get_path(feature_options.dictionary)])
    if request.test and request.test != "-":
        # A missing test file should fail before training, not after it.
        os.stat(request.test)
    return TaggingJob(request, task, tag_column, epochs, seed, feature_options)


def to_tag_column(tags: str | int | None) -> str | None:
    """Return the name or 1-based position of the tag column as a string, as the sentence readers take it."""
    if tags is None:
        return None
    return str(tags)


def check_tagging_options(read_options: ReadOptions, **unsupported_options: object) -> None:
    """Raise InputError for options that apply only to tables, which would otherwise be silently ignored.

    Those are the table fields of `read_options` that differ from their defaults, and any truthy keyword argument.
    """
    defaults = ReadOptions()
    names = []
    for field in fields(read_options):
        is_default = getattr(read_options, field.name) == getattr(defaults, field.name)
        if not is_default and field.name not in _SUPPORTED_READ_OPTIONS:
            names.append(field.name)
    names += [name for name, value in unsupported_options.items() if value]
    if not names:
        return
    message = f"A tagger takes no {format_list([f'`{name}=`' for name in names])}."
    if "label" in names:
        message += " Select its tag column with `tags=`."
    raise InputError(message)
