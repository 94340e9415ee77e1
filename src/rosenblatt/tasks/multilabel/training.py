"""Train a multilabel model on files."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rosenblatt.core.model_selection.multilabel.training import train_binary_relevance
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_metrics
from rosenblatt.inspection.importances import find_top_weights
from rosenblatt.io.description import FileDescription
from rosenblatt.messages import Message
from rosenblatt.parameters import SearchParameters
from rosenblatt.persistence.features import load_features
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.base import Console, Training
from rosenblatt.tasks.multilabel.evaluation import MultilabelEvaluation, evaluate_multilabel
from rosenblatt.tasks.options import AUTO_KERNEL
from rosenblatt.tasks.printing import format_row_count, format_weighting_suffix
from rosenblatt.tasks.rows.batches import get_stored_schema
from rosenblatt.tasks.rows.training_job import RowTrainingJob

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@dataclass
class MultilabelTraining(Training):
    """A multilabel model that was trained on files, and its metrics."""

    artifact: ModelArtifact
    summary: list[Message]
    """The notes about the data."""
    row_count: int
    strongest_weights: list[dict[str, Any]]
    test_evaluation: MultilabelEvaluation | None

    @property
    def model(self) -> BaseEstimator:
        from rosenblatt.estimators.conversion import build_estimator

        return build_estimator(self.artifact)

    @cached_property
    def description(self) -> FileDescription:
        return load_features(self.artifact).describe_file()

    def to_dict(self) -> dict[str, Any]:
        result = self.artifact.result
        assert result.search is not None
        threshold = result.threshold
        if threshold is None:
            threshold = result.search.metrics["threshold"]
        fields = {
            "rows": self.row_count,
            "weighted": bool(get_stored_schema(self.artifact)["weights"]),
            "features": result.n_features,
            "classes": result.classes,
            "multi_label": True,
            "cv": result.search.metrics,
            "threshold": threshold,
        }
        if self.test_evaluation:
            for name, value in self.test_evaluation.compute_metrics().items():
                fields[f"test_{name}"] = value
        fields["strongest_weights"] = self.strongest_weights
        fields["description"] = self.description.to_dict()
        return fields

    def print_summary(self, console: Console) -> None:
        fields = self.to_dict()
        rows = format_row_count(fields["cv"]["rows"], fields["weighted"])
        console.print_line(f"On {rows} that it was not trained on: {format_metrics(fields['cv'])}.")
        console.print_line(f"A row gets each label whose probability is at least {fields['threshold']:g}.")
        if self.test_evaluation:
            metrics = format_metrics(self.test_evaluation.compute_metrics())
            console.print_line(f"Test {metrics}{format_weighting_suffix(self.test_evaluation.is_weighted)}")


def train_multilabel(job: RowTrainingJob) -> MultilabelTraining:
    """Train and save one binary classifier for each label, then evaluate the test file if the request has one."""
    if job.positive is not None:
        raise InputError("`positive=` requires two classes and one label a row; these rows have several labels.")
    if job.additive_parameters:
        raise InputError("`monotonic=` and `interactions=` require one label a row; these rows have several labels.")
    training_data = job.training_data
    targets = training_data.multilabel_targets
    # `open_training_job` accepts multilabel data only for a search.
    assert isinstance(job.config, SearchParameters)
    assert targets is not None
    parameters = replace(job.config, class_weight=job.class_weight)
    if parameters.kernel == AUTO_KERNEL:
        parameters = replace(parameters, kernel="linear")

    with ProgressBar("Training") as progress_bar:
        result = train_binary_relevance(
            parameters, training_data.source, targets.labels, targets.membership, progress_bar.update_epoch_progress
        )
    artifact = ModelArtifact(result, features_header=training_data.features.to_header())
    job.save_model(artifact)

    test_evaluation = None
    if job.request.test:
        test_evaluation = evaluate_multilabel(artifact, job.build_test_request(job.request.test))
    top_weights = find_top_weights(result, training_data.features, training_data.source)
    if job.request.report:
        from rosenblatt.tasks.multilabel.report import write_multilabel_report

        test_metrics = test_evaluation.to_dict() if test_evaluation else None
        write_multilabel_report(
            job.request.report, artifact, job.request, test_metrics, top_weights, training_data.summary
        )
    row_count = training_data.source.active_row_count
    return MultilabelTraining(artifact, training_data.summary, row_count, top_weights, test_evaluation)
