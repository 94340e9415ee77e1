"""The arguments that the workflow functions pass to a `Task`. `rosenblatt.workflow` documents each field."""

from dataclasses import dataclass
from typing import Any, BinaryIO

from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath


@dataclass(frozen=True, kw_only=True)
class FileRequest:
    """The data files of an operation, and how to read them."""

    paths: list[str]
    read_options: ReadOptions
    task: str | None = None
    """For a tagger, "tag" or "segment"."""


@dataclass(frozen=True, kw_only=True)
class TrainingRequest(FileRequest):
    """The arguments of `workflow.train`."""

    output: StrPath | None
    test: StrPath | None
    test_labels: StrPath | None
    report: StrPath | None
    lang: str
    memory: str | None
    checkpoint: StrPath | None
    cluster: str | None
    options: dict[str, Any]
    """The remaining keyword arguments, which the task validates."""


@dataclass(frozen=True, kw_only=True)
class ModelRequest(FileRequest):
    """The data files to which a trained model is applied."""

    tags: str | int | None = None
    """For a tagger, the name or 1-based position of the tag column."""


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest(ModelRequest):
    """The arguments of `workflow.evaluate`."""

    threshold: float | None
    device: str
    by: str | int | None = None
    """The column by whose values the rows are divided into segments."""
    costs: Any = None
    report: StrPath | None = None
    lang: str = "en"


@dataclass(frozen=True, kw_only=True)
class PredictionRequest(ModelRequest):
    """The arguments of `workflow.predict`."""

    output: StrPath | BinaryIO | None
    threshold: float | None
    top: int
    """The number of most probable classes to list for each row."""
    min_probability: float | None
    explain: int
    """The number of feature contributions to list for each row."""
    supporting: bool = False
    segmenter: Any = None
    """The model that splits raw text into words for a tagger."""
    dictionary: Any = None
    device: str


@dataclass(frozen=True, kw_only=True)
class UpdateRequest(ModelRequest):
    """The arguments of `workflow.update_file`."""

    output: StrPath
    force: bool
    memory_limit: int
    """In bytes."""
