"""Validate a training request, and read its rows locally or on a cluster."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from rosenblatt.core.config import DualConfig, PrimalConfig, SolverConfig
from rosenblatt.errors import InputError
from rosenblatt.io import output_kinds
from rosenblatt.io.archives import copy_pipes
from rosenblatt.io.input_file import InMemoryTable
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.messages import Message
from rosenblatt.parameters import AdditiveParameters, SearchParameters
from rosenblatt.persistence.checkpoint import get_checkpoint_paths
from rosenblatt.persistence.model_file import ModelArtifact, write_model
from rosenblatt.tasks.additive_options import pop_additive_parameters
from rosenblatt.tasks.data_loading import TrainingData, read_training_data
from rosenblatt.tasks.options import AUTO_KERNEL, TrainingConfig, parse_training_options
from rosenblatt.tasks.requests import EvaluationRequest, TrainingRequest


@dataclass(frozen=True)
class RowTrainingJob:
    """A validated training request, with its rows."""

    request: TrainingRequest
    read_options: ReadOptions
    """The request's options, with those that depend on `config` filled in."""
    config: TrainingConfig
    training_data: TrainingData
    class_weight: Any
    """As the user passed it. Parsing it requires the classes."""
    positive: Any
    """The user's label for the positive class, or None."""
    additive_parameters: AdditiveParameters | None = None
    """The user's constraints and interactions, if there are any."""

    def add_note(self, message: Message) -> None:
        """Log `message`, and append it to the summary for the report."""
        self.training_data.summary.append(message)
        self.read_options.on_note(message)

    def save_model(self, artifact: ModelArtifact) -> None:
        """Write the model file, if the request has an output path."""
        if self.request.output:
            write_model(self.request.output, artifact)
            self.read_options.on_note(f"Saved the model to {self.request.output}.")

    def build_test_request(self, path: StrPath) -> EvaluationRequest:
        """Return the request for a test file, whose label and weight columns are those that the model stores."""
        request = self.request
        return EvaluationRequest(
            paths=[os.fspath(path)],
            read_options=replace(self.read_options, label=None, weights=None, labels=request.test_labels),
            threshold=None,
            device=self.config.device,
            report=request.report,
            lang=request.lang,
        )


@contextmanager
def open_training_job(request: TrainingRequest) -> Iterator[RowTrainingJob]:
    """Yield the job for `request`. Its options and paths are validated before any row is read."""
    options = dict(request.options)
    class_weight = options.pop("class_weight", None)
    positive = options.pop("positive", None)
    additive_parameters = pop_additive_parameters(options)
    config = parse_training_options(**options)
    if additive_parameters and not may_be_additive(config):
        raise InputError("`monotonic=` and `interactions=` require an additive model, which the other options exclude.")
    read_options = _build_read_options(request, config)
    in_memory_operation = _find_in_memory_operation(config)
    _check_paths(request)
    _check_execution_options(request, in_memory_operation)

    read_options.pipe_copies = {} if request.cluster else copy_pipes(request.paths)
    with _open_training_data(request, read_options, config, in_memory_operation) as training_data:
        yield RowTrainingJob(request, read_options, config, training_data, class_weight, positive, additive_parameters)


def may_be_additive(config: TrainingConfig) -> bool:
    """Return whether `config` is a search that trains an additive model if the features allow one."""
    return config.kernel in (AUTO_KERNEL, "additive")


def _build_read_options(request: TrainingRequest, config: TrainingConfig) -> ReadOptions:
    """Return the request's read options, with group inference and missing-value marking set for `config`."""
    uses_folds = isinstance(config, SearchParameters) or bool(request.report)
    if (request.read_options.groups or request.read_options.time) and not uses_folds:
        raise InputError(
            "`groups=` and `time=` define cross-validation folds, and the classic perceptron has none "
            "without `report=`."
        )
    return replace(request.read_options, finds_groups=uses_folds, marks_missing_values=may_be_additive(config))


def _find_in_memory_operation(config: TrainingConfig) -> str | None:
    """Return the name of the part of `config` that cannot stream, or None if training can stream."""
    from rosenblatt.core.training.chunked import find_streaming_conflict

    if isinstance(config, SolverConfig):
        return find_streaming_conflict(config)
    if may_be_additive(config) or config.kernel == "linear":
        return None
    return "A kernel"


def _check_paths(request: TrainingRequest) -> None:
    """Raise if an output cannot be written or a test file does not exist, so that neither fails after training."""
    outputs = [(request.output, output_kinds.MODEL_OUTPUT), (request.report, output_kinds.REPORT_OUTPUT)]
    if request.checkpoint:
        for checkpoint_path in get_checkpoint_paths(os.fspath(request.checkpoint)):
            outputs.append((checkpoint_path, output_kinds.CHECKPOINT_OUTPUT))
    check_output_paths(outputs, [*request.paths, request.test, request.read_options.labels, request.test_labels])
    for test_path in (request.test, request.test_labels):
        if test_path is not None and test_path != "-" and not isinstance(test_path, InMemoryTable):
            os.stat(test_path)


def _check_execution_options(request: TrainingRequest, in_memory_operation: str | None) -> None:
    if request.cluster and (request.report or request.checkpoint or request.memory):
        raise InputError(
            "`cluster=` cannot be combined with `report=`, `checkpoint=` or `memory=`: the rows stay on the workers."
        )
    if request.checkpoint and in_memory_operation:
        raise InputError(f"{in_memory_operation} cannot stream, so it does not support `checkpoint=`.")


def _open_training_data(
    request: TrainingRequest, read_options: ReadOptions, config: TrainingConfig, in_memory_operation: str | None
) -> AbstractContextManager[TrainingData]:
    if request.cluster:
        from rosenblatt.dask.mixing import check_mixing_config
        from rosenblatt.tasks.cluster import read_on_cluster

        check_mixing_config(_select_solver_config(config, in_memory_operation))
        return read_on_cluster(request.cluster, request.paths, read_options)

    allow_multilabel = isinstance(config, SearchParameters) and not request.checkpoint
    training_data = read_training_data(
        request.paths,
        read_options,
        request.memory,
        in_memory_operation=in_memory_operation,
        allow_multilabel=allow_multilabel,
    )
    return nullcontext(training_data)


def _select_solver_config(config: TrainingConfig, in_memory_operation: str | None) -> SolverConfig:
    """Return `config`, or for a search the default configuration of the solver that it would run."""
    if isinstance(config, SolverConfig):
        return config
    if in_memory_operation:
        return DualConfig()
    return PrimalConfig()
