"""The values that the reports of classifiers and of multilabel models share."""

import os
from typing import Any

from rosenblatt.formatting import format_list
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath
from rosenblatt.messages import Message
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.tasks.printing import list_segment_metrics
from rosenblatt.tasks.rows.batches import get_stored_schema
from rosenblatt.viz.html import write_html
from rosenblatt.viz.language import Translator

_MAX_TITLE_FILES = 3


def write_row_report(
    path: StrPath,
    template: str,
    artifact: ModelArtifact,
    data_paths: list[str],
    translator: Translator,
    *,
    metrics: dict[str, Any],
    summary: list[Message],
    **values: object,
) -> None:
    """Render `template` with these values. A report may be shared, so it names files without their directories."""
    write_html(
        path,
        output_kinds.REPORT_OUTPUT,
        template,
        title=format_list([os.path.basename(data_path) for data_path in data_paths], _MAX_TITLE_FILES),
        label=get_stored_schema(artifact).get("label"),
        metrics=metrics,
        segment_metric_names=list_segment_metrics(metrics.get("segments", {})),
        summary=list(map(_remove_directory, summary)),
        translate=translator,
        lang=translator.lang,
        **values,
    )


def _remove_directory(message: Message) -> Message:
    if "source" not in message.values:
        return message
    return message.replace_values(source=os.path.basename(str(message.values["source"])))
