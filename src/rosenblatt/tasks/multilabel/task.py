"""The `Task` of multilabel classification."""

import os
from typing import TYPE_CHECKING, Any

from rosenblatt.core.model_selection.multilabel.result import MultilabelResult
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_metrics
from rosenblatt.io.output import StrPath
from rosenblatt.persistence.container import read_container
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.tasks.base import Console, ModelInput, Training
from rosenblatt.tasks.multilabel.prediction import LabelSetPredictor
from rosenblatt.tasks.printing import format_row_count, print_class_metrics, print_segments
from rosenblatt.tasks.requests import EvaluationRequest, PredictionRequest, UpdateRequest
from rosenblatt.tasks.rows.task import RowTask
from rosenblatt.tasks.rows.training_job import RowTrainingJob

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from rosenblatt.tasks.rows.updating import UpdatedModel


class MultilabelTask(RowTask):
    """Predicts a set of labels for each row. Its models cannot be exported."""

    model_description = "a model of several labels a row"

    def matches_model(self, model: ModelInput) -> bool:
        if isinstance(model, str | os.PathLike):
            header, _ = read_container(model, only_header=True)
            return header.get("task") == MultilabelResult.task
        from sklearn.pipeline import Pipeline

        from rosenblatt.estimators.base import BasePerceptron

        estimator = model[-1] if isinstance(model, Pipeline) else model
        return isinstance(estimator, BasePerceptron) and isinstance(estimator._get_result(), MultilabelResult)

    def matches_job(self, job: object) -> bool:
        return isinstance(job, RowTrainingJob) and job.training_data.multilabel_targets is not None

    def train(self, job: RowTrainingJob) -> Training:
        from rosenblatt.tasks.multilabel.training import train_multilabel

        return train_multilabel(job)

    def create_predictor(self, artifact: ModelArtifact, request: PredictionRequest) -> LabelSetPredictor:
        return LabelSetPredictor(artifact, request)

    def evaluate(self, model: ModelInput, request: EvaluationRequest) -> dict[str, Any]:
        from rosenblatt.tasks.multilabel.evaluation import evaluate_multilabel

        artifact = self.load_for_request(model, request, request.device)
        if not request.report:
            return evaluate_multilabel(artifact, request).to_dict()
        from rosenblatt.tasks.multilabel.report import write_multilabel_report
        from rosenblatt.tasks.rows.importance_sample import ImportanceSample

        sample = ImportanceSample(artifact)
        metrics = evaluate_multilabel(artifact, request, sample.add_batch).to_dict()
        write_multilabel_report(request.report, artifact, request, metrics, sample.find_top_weights(), summary=[])
        return metrics

    def print_evaluation(self, evaluation: dict[str, Any], console: Console) -> None:
        rows = format_row_count(evaluation["rows"], evaluation["weighted"])
        console.print_line(f"On {rows}: {format_metrics(evaluation)}.")
        print_class_metrics(console, evaluation["by_class"])
        print_segments(console, evaluation)

    def compute_update(self, estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> UpdatedModel:
        from rosenblatt.tasks.multilabel.updating import compute_estimator_update

        return compute_estimator_update(estimator, X, y, sample_weight, force)

    def update_file(self, model: ModelInput, request: UpdateRequest) -> dict[str, Any]:
        from rosenblatt.tasks.multilabel.updating import update_from_files

        return update_from_files(self.load_for_request(model, request), request)

    def export_onnx(self, model: ModelInput, path: StrPath) -> dict[str, Any]:
        raise InputError("Only a model of one class a row can be exported.")
