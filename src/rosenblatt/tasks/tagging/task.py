"""The `Task` of sequence tagging."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list, format_metrics
from rosenblatt.io.description import FileDescription
from rosenblatt.io.output import StrPath
from rosenblatt.persistence.model_file import is_tagger_file
from rosenblatt.tasks.base import Console, ModelInput, Task, Training
from rosenblatt.tasks.printing import print_class_metrics
from rosenblatt.tasks.requests import (
    EvaluationRequest,
    ModelRequest,
    PredictionRequest,
    TrainingRequest,
    UpdateRequest,
)
from rosenblatt.tasks.tagging.options import TaggingJob, build_tagging_job, check_tagging_options, to_tag_column

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from rosenblatt.tagging.tagger import Tagger


class TaggingTask(Task["Tagger", TaggingJob]):
    """Predicts a tag for each token of a sentence. Its models cannot be exported."""

    model_description = "a tagger"

    def matches_model(self, model: ModelInput) -> bool:
        if isinstance(model, str | os.PathLike):
            return is_tagger_file(model)
        from rosenblatt.estimators.tagger import PerceptronTagger

        return isinstance(model, PerceptronTagger)

    def matches_request(self, request: TrainingRequest) -> bool:
        from rosenblatt.io.sentences.reader import has_conll_extension

        if request.task or "tags" in request.options:
            return True
        return bool(has_conll_extension(request.paths[0]))

    def open_training_job(self, request: TrainingRequest) -> AbstractContextManager[TaggingJob]:
        return nullcontext(build_tagging_job(request))

    def matches_job(self, job: object) -> bool:
        return isinstance(job, TaggingJob)

    def train(self, job: TaggingJob) -> Training:
        from rosenblatt.tasks.tagging.training import run_tagging_job

        return run_tagging_job(job)

    def predict(self, model: ModelInput, request: PredictionRequest) -> dict[str, Any]:
        from rosenblatt.tasks.tagging.prediction import tag_files

        tagger = self._load_for_request(model, request, request.device)
        check_tagging_options(
            replace(request.read_options, text=(), keep=(), sheet=None),
            explain=request.explain,
            supporting=request.supporting,
            threshold=request.threshold,
            top=request.top,
        )
        segmenter = None if request.segmenter is None else self.load_artifact(request.segmenter)
        return tag_files(tagger, segmenter, request)

    def evaluate(self, model: ModelInput, request: EvaluationRequest) -> dict[str, Any]:
        from rosenblatt.tasks.tagging.evaluation import evaluate_tagger

        tagger = self._load_for_request(model, request, request.device)
        check_tagging_options(request.read_options, threshold=request.threshold, by=request.by, costs=request.costs)
        evaluation = evaluate_tagger(tagger, request.paths, request.read_options, to_tag_column(request.tags))
        if request.report:
            from rosenblatt.tasks.tagging.report import write_tagger_report

            write_tagger_report(request.report, evaluation, request, is_tested=True)
        return evaluation.to_dict()

    def print_evaluation(self, evaluation: dict[str, Any], console: Console) -> None:
        tokens = format_count(evaluation["tokens"], "token")
        sentences = format_count(evaluation["sentences"], "sentence")
        console.print_line(f"On {tokens} in {sentences}: {format_metrics(evaluation)}.")
        has_spans = "f1" in evaluation
        if has_spans:
            print_class_metrics(console, evaluation["by_class"], "kind", "spans")
        else:
            print_class_metrics(console, evaluation["by_class"], "tag", "tokens")

    def explain(self, model: ModelInput, X: Any, top: int | None, supporting: bool) -> list[Any]:
        from rosenblatt.inspection.token_contributions import explain_tags
        from rosenblatt.inspection.top_contributions import REMAINDER_KEY

        if supporting:
            raise InputError("A tagger takes no `supporting=`.")
        return explain_tags(self.load_artifact(model), X, top, REMAINDER_KEY)

    def describe_training_file(self, model: ModelInput) -> FileDescription:
        return self.load_artifact(model).description or FileDescription()

    def update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> None:
        # This raises NotFittedError, where `partial_fit` would train a new tagger.
        tagger = self.load_artifact(estimator)
        if sample_weight is not None:
            raise InputError("A tagger takes no sample_weight.")
        if not force:
            from rosenblatt.preprocessing.tokens.encoder import FlatSequences
            from rosenblatt.tagging.tagger import validate_tags
            from rosenblatt.tagging.updates import check_update_batch

            X, y = (list(values) if isinstance(values, Iterator) else values for values in (X, y))
            sequences = FlatSequences.from_nested(X, "tokens")
            check_update_batch(tagger, sequences, validate_tags(sequences, y))
        estimator.partial_fit(X, y)

    def update_file(self, model: ModelInput, request: UpdateRequest) -> dict[str, Any]:
        from rosenblatt.tasks.tagging.training import update_tagger

        tagger = self._load_for_request(model, request)
        check_tagging_options(request.read_options)
        return update_tagger(tagger, request)

    def print_update(self, summary: dict[str, Any], console: Console) -> None:
        sentences = format_count(summary["sentences"], "sentence")
        new_tags = format_list(summary["new_classes"]) or "none"
        console.print_line(f"Updated the model with {sentences}. New tags: {new_tags}.")

    def serialize(self, artifact: Tagger, path: StrPath) -> None:
        from rosenblatt.persistence.tagger_file import write_tagger

        write_tagger(path, artifact)

    def deserialize(self, path: StrPath) -> Tagger:
        from rosenblatt.persistence.tagger_file import read_tagger
        from rosenblatt.tagging.tagger import check_tagging_task

        tagger = read_tagger(path)
        check_tagging_task(tagger.task)
        return tagger

    def build_estimator(self, artifact: Tagger) -> BaseEstimator:
        from rosenblatt.tasks.tagging.training import build_tagger_estimator

        return build_tagger_estimator(artifact)

    def build_artifact(self, estimator: BaseEstimator) -> Tagger:
        return estimator._get_fitted_tagger()

    def load_artifact(self, model: ModelInput, embedding: StrPath | None = None) -> Tagger:
        tagger = super().load_artifact(model)
        return tagger if embedding is None else tagger.configure_encoder(embedding, "cpu")

    def _load_for_request(self, model: ModelInput, request: ModelRequest, device: str = "cpu") -> Tagger:
        """Return the tagger on `device`, switched to `request.task` if that is set."""
        tagger = self.load_artifact(model).configure_encoder(request.read_options.embedding, device)
        if request.task:
            return tagger.replace_task(request.task)
        return tagger
