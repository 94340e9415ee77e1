"""Write the HTML report of a multilabel model."""

from typing import Any

from rosenblatt.io.output import StrPath
from rosenblatt.messages import Message
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.tasks.requests import EvaluationRequest, TrainingRequest
from rosenblatt.tasks.rows.report import write_row_report
from rosenblatt.viz.language import Translator


def write_multilabel_report(
    path: StrPath,
    artifact: ModelArtifact,
    request: EvaluationRequest | TrainingRequest,
    test_metrics: dict[str, Any] | None,
    weights: list[dict[str, Any]],
    summary: list[Message],
) -> None:
    """Write the report, with the cross-validated metrics unless there are `test_metrics`."""
    assert artifact.result.search
    write_row_report(
        path,
        "multilabel.html",
        artifact,
        request.paths,
        Translator(request.lang),
        metrics=test_metrics or artifact.result.search.metrics,
        summary=summary,
        is_cross_validated=test_metrics is None,
        weights=weights,
        class_names={label: str(label) for label in artifact.result.classes.tolist()},
    )
    request.read_options.on_note(f"Wrote the report to {path}.")
