"""Write the HTML report of a tagger."""

import os

from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath
from rosenblatt.tagging.metrics import TagEvaluation
from rosenblatt.tasks.requests import EvaluationRequest, TrainingRequest
from rosenblatt.viz.html import write_html
from rosenblatt.viz.language import Translator

_MAX_SENTENCE_COUNT = 15
_MAX_SENTENCE_TOKENS = 60
_MAX_EXAMPLE_TOKENS = 10


def write_tagger_report(
    path: StrPath, evaluation: TagEvaluation, request: EvaluationRequest | TrainingRequest, is_tested: bool
) -> None:
    """Write the report. `is_tested` is false if `evaluation` is of sentences that were held out of training."""
    metrics = evaluation.to_dict()
    write_html(
        path,
        output_kinds.REPORT_OUTPUT,
        "tagger.html",
        title=", ".join(map(os.path.basename, request.paths)),
        lang=request.lang,
        translate=Translator(request.lang),
        is_tested=is_tested,
        metrics=metrics,
        confusion_examples=[
            evaluation.find_confusion_example(confusion["true"], confusion["predicted"], _MAX_EXAMPLE_TOKENS)
            for confusion in metrics["confusions"]
        ],
        examples=evaluation.sample_error_sentences(_MAX_SENTENCE_COUNT, _MAX_SENTENCE_TOKENS),
    )
    request.read_options.on_note(f"Wrote the report to {path}.")
