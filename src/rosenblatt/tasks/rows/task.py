"""The base class of the tasks whose model is a `ModelArtifact`."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.io import output_kinds
from rosenblatt.io.description import FileDescription
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.persistence.features import load_features
from rosenblatt.persistence.model_file import ModelArtifact, read_model, write_model
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.tasks.base import Console, ModelInput, Task, get_path
from rosenblatt.tasks.requests import ModelRequest, PredictionRequest, TrainingRequest
from rosenblatt.tasks.rows.prediction import RowPredictor
from rosenblatt.tasks.rows.training_job import RowTrainingJob, open_training_job

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from rosenblatt.tasks.rows.updating import UpdatedModel


class RowTask(Task[ModelArtifact, RowTrainingJob]):
    """A task that predicts from encoded rows. A subclass trains, evaluates, and formats the predictions."""

    def matches_request(self, request: TrainingRequest) -> bool:
        """Return True, because the format of the files is detected, and validated, as they are read."""
        return True

    def open_training_job(self, request: TrainingRequest) -> AbstractContextManager[RowTrainingJob]:
        return open_training_job(request)

    @abstractmethod
    def create_predictor(self, artifact: ModelArtifact, request: PredictionRequest) -> RowPredictor:
        """Validate the options of `request` for this task, and return the predictor that applies them."""

    def predict(self, model: ModelInput, request: PredictionRequest) -> dict[str, Any]:
        input_paths = [get_path(model), *request.paths, request.read_options.labels]
        check_output_paths([(get_path(request.output), output_kinds.PREDICTIONS_OUTPUT)], input_paths)
        artifact = self.load_for_request(model, request, request.device)
        return self.create_predictor(artifact, request).predict_files()

    def explain(self, model: ModelInput, X: Any, top: int | None, supporting: bool) -> list[Any]:
        from rosenblatt.tasks.rows.explanation import explain_rows

        return explain_rows(model, X, top, supporting)

    @abstractmethod
    def compute_update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> UpdatedModel:
        """Return the updated model and its metrics, and leave `estimator` unchanged."""

    def update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> None:
        from rosenblatt.estimators.conversion import apply_external_transformers, apply_model_update

        estimator, X, _ = apply_external_transformers(estimator, X)
        updated = self.compute_update(estimator, X, y, sample_weight, force)
        apply_model_update(estimator, updated.artifact, updated.validation_metrics)

    def print_update(self, summary: dict[str, Any], console: Console) -> None:
        updates = format_count(summary["updates"], "update")
        rows = format_count(summary["rows"], "new row")
        new_classes = format_list(summary["new_classes"]) or "none"
        console.print_line(f"Made {updates} on {rows}.")
        console.print_line(f"New classes: {new_classes}. New categories and n-grams: {summary['new_categories']:,}.")

    def describe_training_file(self, model: ModelInput) -> FileDescription:
        return load_features(self.load_artifact(model)).describe_file()

    def export_terms(self, model: ModelInput, path: StrPath) -> dict[str, Any]:
        from rosenblatt.tasks.rows.term_export import write_term_table

        return write_term_table(self.load_artifact(model), path)

    def serialize(self, artifact: ModelArtifact, path: StrPath) -> None:
        write_model(path, artifact)

    def deserialize(self, path: StrPath) -> ModelArtifact:
        return read_model(path)

    def build_estimator(self, artifact: ModelArtifact) -> BaseEstimator:
        from rosenblatt.estimators.conversion import build_estimator

        return build_estimator(artifact)

    def build_artifact(self, estimator: BaseEstimator) -> ModelArtifact:
        from rosenblatt.estimators.conversion import build_artifact

        return build_artifact(estimator)

    def load_artifact(self, model: ModelInput, embedding: StrPath | None = None) -> ModelArtifact:
        artifact = super().load_artifact(model)
        if embedding is not None:
            _relocate_sentence_encoders(artifact, embedding)
        return artifact

    def load_for_request(self, model: ModelInput, request: ModelRequest, device: str = "cpu") -> ModelArtifact:
        """Return the artifact of `model`, to be scored on `device`. `request` must have no options of a tagger."""
        if request.task or request.tags is not None:
            raise InputError("`task=` and `tags=` apply only to a tagger; the model is a classifier.")
        artifact = self.load_artifact(model, request.read_options.embedding)
        return replace(artifact, device=device)


def _relocate_sentence_encoders(artifact: ModelArtifact, embedding: StrPath) -> None:
    """Modify the header of `artifact` so that its text columns load their sentence encoder from `embedding`."""
    features_header = artifact.features_header or {}
    text_headers = [header for header in features_header.get("texts") or [] if header and header["embedding"]]
    if not text_headers:
        raise InputError(
            f"{artifact.display_name} was trained without a sentence encoder, so `embedding=` does not apply."
        )
    for header in text_headers:
        encoder = SentenceEncoder.from_header(header["embedding"])
        header["embedding"] = encoder.reload_from(embedding).to_header()
