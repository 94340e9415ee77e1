"""The `Task` of single-label classification."""

from typing import TYPE_CHECKING, Any

from rosenblatt.io.output import StrPath
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.tasks.base import Console, ModelInput, Training
from rosenblatt.tasks.classification.prediction import ClassPredictor
from rosenblatt.tasks.requests import EvaluationRequest, PredictionRequest, UpdateRequest
from rosenblatt.tasks.rows.task import RowTask
from rosenblatt.tasks.rows.training_job import RowTrainingJob

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from rosenblatt.tasks.rows.updating import UpdatedModel


class ClassificationTask(RowTask):
    """Predicts one class for each row."""

    model_description = "a classifier"

    def matches_model(self, model: ModelInput) -> bool:
        """Return True. This is the default task, and loading the model reports anything that is not one."""
        return True

    def matches_job(self, job: object) -> bool:
        return isinstance(job, RowTrainingJob) and job.training_data.multilabel_targets is None

    def train(self, job: RowTrainingJob) -> Training:
        from rosenblatt.tasks.classification.training import train_classifier

        return train_classifier(job)

    def create_predictor(self, artifact: ModelArtifact, request: PredictionRequest) -> ClassPredictor:
        return ClassPredictor(artifact, request)

    def evaluate(self, model: ModelInput, request: EvaluationRequest) -> dict[str, Any]:
        from rosenblatt.tasks.classification.review import ClassifierReview

        artifact = self.load_for_request(model, request, request.device)
        if not request.report:
            return ClassifierReview(artifact, request).to_dict()
        from rosenblatt.tasks.classification.report import review_and_report  # Only a report needs Matplotlib.

        return review_and_report(artifact, request, request.report)

    def print_evaluation(self, evaluation: dict[str, Any], console: Console) -> None:
        from rosenblatt.tasks.classification.evaluation import print_evaluation

        print_evaluation(evaluation, console)

    def compute_update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> UpdatedModel:
        from rosenblatt.tasks.classification.updating import compute_estimator_update

        return compute_estimator_update(estimator, X, y, sample_weight, force)

    def update_file(self, model: ModelInput, request: UpdateRequest) -> dict[str, Any]:
        from rosenblatt.tasks.classification.updating import update_from_files

        return update_from_files(self.load_for_request(model, request), request)

    def export_onnx(self, model: ModelInput, path: StrPath) -> dict[str, Any]:
        from rosenblatt.tasks.classification.onnx_export import write_onnx

        return write_onnx(self.load_artifact(model), path)
