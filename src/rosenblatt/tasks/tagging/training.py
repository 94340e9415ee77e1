"""Train or update a tagger on files."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rosenblatt.core.sequence.spans import TagSequences
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list, format_metrics
from rosenblatt.io.description import FileDescription
from rosenblatt.io.encodings import find_expected_encodings
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.reader import describe_layout
from rosenblatt.persistence.tagger_file import write_tagger
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.progress import ProgressBar
from rosenblatt.tagging.metrics import TagEvaluation
from rosenblatt.tagging.tagger import Tagger, validate_tags
from rosenblatt.tagging.training import train_tagger
from rosenblatt.tagging.updates import check_update_batch
from rosenblatt.tagging.validation import ValidationPredictions
from rosenblatt.tasks.base import Console, Training
from rosenblatt.tasks.requests import FileRequest, TrainingRequest, UpdateRequest
from rosenblatt.tasks.tagging.evaluation import TaggedCorpus, evaluate_tagger, read_corpus
from rosenblatt.tasks.tagging.options import TaggingJob, to_tag_column

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


@dataclass
class TaggerTraining(Training):
    """A tagger that was trained on files, and its metrics."""

    tagger: Tagger
    sentence_count: int
    token_count: int
    validation_evaluation: TagEvaluation | None
    """None if the sentences were too few to hold any out."""
    test_evaluation: TagEvaluation | None = None

    @property
    def model(self) -> BaseEstimator:
        return build_tagger_estimator(self.tagger)

    @property
    def description(self) -> FileDescription:
        return self.tagger.description or FileDescription()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "task": self.tagger.task,
            "sentences": self.sentence_count,
            "tokens": self.token_count,
            "classes": self.tagger.scheme.tags,
            "description": self.description.to_dict(),
            "cv": None,
        }
        validation = self.validation_evaluation
        if validation:
            fields["cv"] = {"tokens": len(validation.true_tags), **validation.compute_metrics()}
        if self.test_evaluation:
            for name, value in self.test_evaluation.compute_metrics().items():
                fields[f"test_{name}"] = value
        return fields

    def print_summary(self, console: Console) -> None:
        validation = self.validation_evaluation
        if validation:
            tokens = format_count(len(validation.true_tags), "token")
            console.print_line(f"On {tokens} that were held out: {format_metrics(validation.compute_metrics())}.")
        if self.test_evaluation:
            console.print_line(f"Test {format_metrics(self.test_evaluation.compute_metrics())}")


def build_tagger_estimator(tagger: Tagger) -> BaseEstimator:
    """Return the fitted `PerceptronTagger` that wraps `tagger`."""
    from rosenblatt.estimators.tagger import PerceptronTagger

    estimator = PerceptronTagger(**tagger.parameters)
    if embedding := tagger.encoder.embedding:
        estimator.set_params(embedding=embedding.source.name, embedding_layer=embedding.source.layer)
        estimator.set_params(device=embedding.source.device)
    return estimator._set_fitted_state(tagger)


def run_tagging_job(job: TaggingJob) -> TaggerTraining:
    """Train and save a tagger, then evaluate the test file and write the report if the request has them."""
    request = job.request
    read_options = request.read_options
    parameters = {"max_iter": job.epochs, "random_state": job.seed, "feature_options": job.feature_options}
    training = _train_on_files(request, job.task, job.tag_column, parameters)
    if request.output:
        write_tagger(request.output, training.tagger)
        read_options.on_note(f"Saved the model to {request.output}.")
    if request.test:
        test_paths = [os.fspath(request.test)]
        training.test_evaluation = evaluate_tagger(training.tagger, test_paths, read_options, job.tag_column)
    if request.report:
        _write_report(request.report, training, request)

    return training


def update_tagger(old_tagger: Tagger, request: UpdateRequest) -> dict[str, Any]:
    """Write the updated tagger to `request.output`, and return what `rosenblatt update --json` prints."""
    training = _train_on_files(request, old_tagger.task, to_tag_column(request.tags), old_tagger.parameters, old_tagger)
    tags = training.tagger.scheme.tags
    new_tags = [tag for tag in tags if tag not in old_tagger.scheme.tags]

    validation_metrics = None
    new_evaluation = training.validation_evaluation
    if new_evaluation:
        old_evaluation = replace(new_evaluation, predicted_tags=old_tagger.predict(new_evaluation.sequences))
        validation_metrics = {
            "rows": len(new_evaluation.sequences.sequence_offsets) - 1,
            "before": old_evaluation.compute_metrics(),
            "after": new_evaluation.compute_metrics(),
        }
    write_tagger(request.output, training.tagger)
    return {
        "sentences": training.sentence_count,
        "tokens": training.token_count,
        "classes": tags,
        "new_classes": new_tags,
        "held_out": validation_metrics,
        "output": os.fspath(request.output),
    }


def _train_on_files(
    request: FileRequest,
    task: str,
    tag_column: str | None,
    parameters: dict[str, Any],
    old_tagger: Tagger | None = None,
) -> TaggerTraining:
    """Train a new tagger, or continue from `old_tagger`. `parameters` are keyword arguments of `train_tagger`."""
    corpus = read_corpus(request.paths, request.read_options, task, tag_column, old_tagger)
    sequences = corpus.sequences
    tag_sequences = validate_tags(sequences, corpus.tags)
    _log_corpus(request, corpus, tag_sequences)
    if len(tag_sequences.tag_names) == 1 and not old_tagger:
        raise InputError(f"Training needs two tags or more, but there is only {tag_sequences.tag_names[0]!r}.")

    if old_tagger and isinstance(request, UpdateRequest) and not request.force:
        check_update_batch(old_tagger, sequences, tag_sequences)

    with ProgressBar("Training") as progress_bar:
        tagger, validation_predictions = train_tagger(
            sequences, tag_sequences, old_tagger, on_progress=progress_bar.update_progress, **parameters
        )
    if not old_tagger:
        words = (token for token in sequences.items if isinstance(token, str))
        assert corpus.description.layout
        encodings = find_expected_encodings(corpus.description.layout.encoding, words)
        tagger = replace(tagger, encodings=tuple(encodings), description=corpus.description)
    tagger = replace(tagger, task=task, tag_column=corpus.tag_column)

    validation_evaluation = None
    if validation_predictions:
        has_spans = bool(tagger.scheme.prefixes)
        validation_evaluation = _evaluate_predictions(validation_predictions, sequences, tag_sequences, has_spans)
    return TaggerTraining(tagger, len(corpus.tags), len(sequences.items), validation_evaluation)


def _log_corpus(request: FileRequest, corpus: TaggedCorpus, tag_sequences: TagSequences) -> None:
    """Note the size of the corpus, and the column from which its tags were read."""
    on_note = request.read_options.on_note
    token_unit = "token" if corpus.tag_column else "character"
    sentences = format_count(len(corpus.tags), "sentence")
    tokens = format_count(len(corpus.sequences.items), token_unit)
    on_note(f"Read {sentences} of {tokens} from {', '.join(request.paths)}: {describe_layout(corpus.description)}.")
    if corpus.tag_column:
        on_note(f"Tags, from column {corpus.tag_column} (see --tags): {format_list(sorted(tag_sequences.tag_names))}.")


def _evaluate_predictions(
    predictions: ValidationPredictions, sequences: FlatSequences, tag_sequences: TagSequences, has_spans: bool
) -> TagEvaluation:
    """Return the metrics of `predictions`, whose token indices refer to `sequences` and `tag_sequences`."""
    tokens = [sequences.items[index] for index in predictions.token_indices.tolist()]
    tag_ids = tag_sequences.tag_ids[predictions.token_indices].tolist()
    true_tags = [tag_sequences.tag_names[tag_id] for tag_id in tag_ids]
    validation_sequences = FlatSequences(tokens, predictions.sequence_offsets)
    return TagEvaluation(validation_sequences, true_tags, predictions.predicted_tags, has_spans)


def _write_report(path: StrPath, training: TaggerTraining, request: TrainingRequest) -> None:
    """Write the HTML report, about the test file if there is one and otherwise about the validation sentences."""
    from rosenblatt.tasks.tagging.report import write_tagger_report

    evaluation = training.test_evaluation or training.validation_evaluation
    if not evaluation:
        raise InputError("There are too few sentences for a validation set, so `report=` requires a `test=` file.")
    write_tagger_report(path, evaluation, request, is_tested=training.test_evaluation is not None)
