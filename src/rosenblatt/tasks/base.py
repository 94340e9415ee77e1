"""The interface of every task, and of its training result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

from rosenblatt.errors import InputError
from rosenblatt.io.description import FileDescription
from rosenblatt.io.output import StrPath
from rosenblatt.tasks.requests import EvaluationRequest, PredictionRequest, TrainingRequest, UpdateRequest

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

type ModelInput = StrPath | BaseEstimator
"""The path of a model file, or a fitted estimator or pipeline."""


class Console(Protocol):
    """The destination of a command's text output."""

    def print_line(self, line: str = "") -> None:
        """Print a line of the result."""

    def print_table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        """Print a table of the result."""

    def log_message(self, line: str) -> None:
        """Print a note, separately from the result."""


class Training(ABC):
    """The result of `workflow.train`: a model and its metrics."""

    @property
    @abstractmethod
    def model(self) -> BaseEstimator:
        """The fitted estimator or pipeline, as `load` would return it."""

    @property
    @abstractmethod
    def description(self) -> FileDescription:
        """How the training file was read."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return what `rosenblatt train --json` prints."""

    @abstractmethod
    def print_summary(self, console: Console) -> None:
        """Print the text output of `rosenblatt train`."""


class Task[Artifact, Job](ABC):
    """A type of prediction problem, with every operation that the workflow functions delegate to it.

    A task has no state. `Artifact` is its trained model without scikit-learn, as a model file stores it. `Job` is a
    validated training request. An optional operation that a task does not override raises InputError.

    The registry imports every task, so an implementation imports the modules of an operation when it is called.
    """

    model_description: ClassVar[str]
    """The task's model in an error message, such as "a tagger"."""

    @abstractmethod
    def matches_model(self, model: ModelInput) -> bool:
        """Return whether `model` belongs to this task."""

    @abstractmethod
    def matches_request(self, request: TrainingRequest) -> bool:
        """Return whether this task's `open_training_job` can read the files of `request`."""

    @abstractmethod
    def open_training_job(self, request: TrainingRequest) -> AbstractContextManager[Job]:
        """Validate `request`, and return a context manager that holds the job's resources, such as a cluster."""

    @abstractmethod
    def matches_job(self, job: object) -> bool:
        """Return whether this task trains `job`, which another task may have opened.

        Tasks that read the same files can be told apart only by the data, for example by its labels.
        """

    @abstractmethod
    def train(self, job: Job) -> Training:
        """Train a model, and write the model file and report that the job requests."""

    @abstractmethod
    def predict(self, model: ModelInput, request: PredictionRequest) -> dict[str, Any]:
        """Return the number of `rows` and the `output` path, and the predictions if `request.output` is None."""

    @abstractmethod
    def evaluate(self, model: ModelInput, request: EvaluationRequest) -> dict[str, Any]:
        """Return the metrics of `model` on labelled files."""

    @abstractmethod
    def print_evaluation(self, evaluation: dict[str, Any], console: Console) -> None:
        """Print the return value of `evaluate` as text."""

    @abstractmethod
    def explain(self, model: ModelInput, X: Any, top: int | None, supporting: bool) -> list[Any]:
        """Return the feature contributions for each item of `X`. `workflow.explain` documents the parameters."""

    @abstractmethod
    def describe_training_file(self, model: ModelInput) -> FileDescription:
        """Return the description that `model` stores, against which it reads later files."""

    def update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> None:
        """Update a fitted estimator or pipeline in place."""
        self._raise_update_unsupported()

    def update_file(self, model: ModelInput, request: UpdateRequest) -> dict[str, Any]:
        """Write an updated copy of `model` to `request.output`, and return a summary of the update."""
        self._raise_update_unsupported()

    def print_update(self, summary: dict[str, Any], console: Console) -> None:
        """Print the counts in the return value of `update_file` as text."""
        self._raise_update_unsupported()

    def export_onnx(self, model: ModelInput, path: StrPath) -> dict[str, Any]:
        """Write `model` to `path` as an ONNX graph, and return a summary of its inputs."""
        self._raise_export_unsupported()

    def export_terms(self, model: ModelInput, path: StrPath) -> dict[str, Any]:
        """Write the terms of an additive model to `path` as CSV, and return a summary."""
        self._raise_export_unsupported()

    @abstractmethod
    def serialize(self, artifact: Artifact, path: StrPath) -> None:
        """Write a model file."""

    @abstractmethod
    def deserialize(self, path: StrPath) -> Artifact:
        """Read a model file."""

    @abstractmethod
    def build_estimator(self, artifact: Artifact) -> BaseEstimator:
        """Return the fitted estimator or pipeline of `artifact`."""

    @abstractmethod
    def build_artifact(self, estimator: BaseEstimator) -> Artifact:
        """Return the artifact of a fitted estimator or pipeline."""

    def load_artifact(self, model: ModelInput, embedding: StrPath | None = None) -> Artifact:
        """Return the artifact of a model file or an estimator.

        `embedding` is the current location of the model's sentence encoder. A task without encoders ignores it.
        """
        if isinstance(model, str | os.PathLike):
            return self.deserialize(model)
        return self.build_artifact(model)

    def _raise_update_unsupported(self) -> NoReturn:
        raise InputError(f"{self.model_description.capitalize()} cannot be updated. Train it anew.")

    def _raise_export_unsupported(self) -> NoReturn:
        raise InputError(f"This needs a classifier, and the model is {self.model_description}.")


def get_path(value: object) -> StrPath | None:
    """Return `value` if it is a path, or None if it is anything else, such as an estimator or a stream."""
    if isinstance(value, str | os.PathLike):
        return value
    return None
