"""Read tagged files, and evaluate a tagger on them."""

from dataclasses import replace
from typing import Any, NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.description import FileDescription
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.formats.base import SentenceRequest
from rosenblatt.io.sentences.reader import TagSelection, read_segmented_sentences, read_tagged_sentences
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.metrics import TagEvaluation
from rosenblatt.tagging.tagger import Tagger


class TaggedCorpus(NamedTuple):
    """The sentences and tags of several files, with the tag column and description of the first."""

    sequences: FlatSequences
    tags: list[list[Any]]
    tag_column: str | None
    """None for segmented text, whose tags come from its spaces."""
    description: FileDescription


def build_sentence_request(read_options: ReadOptions, tagger: Tagger | None) -> SentenceRequest:
    """Return the request that reads a file against the training file of `tagger`, if there is one."""
    if not tagger:
        return SentenceRequest(read_options)
    return SentenceRequest(
        replace(read_options, expected_encodings=tagger.encodings), tagger.description, tagger.tokenizer
    )


def read_corpus(
    paths: list[str], read_options: ReadOptions, task: str, tag_column: str | None, tagger: Tagger | None
) -> TaggedCorpus:
    """Read tagged files. An existing `tagger` helps to detect their encoding, and their tag column if that is None."""
    request = build_sentence_request(read_options, tagger)
    selection = TagSelection(tag_column)
    if tagger:
        selection = TagSelection(tag_column, tagger.tag_column, tagger.scheme.tags)
    if task == "segment":
        files = [read_segmented_sentences(path, request) for path in paths]
    else:
        files = [read_tagged_sentences(path, request, selection) for path in paths]
    sentences = [sentence for file in files for sentence in file.sentences]
    tags = [sentence_tags for file in files for sentence_tags in file.tags]
    sequences = FlatSequences.from_nested(sentences, "tokens")
    return TaggedCorpus(sequences, tags, files[0].tag_column, files[0].description)


def evaluate_tagger(
    tagger: Tagger, paths: list[str], read_options: ReadOptions, tag_column: str | None
) -> TagEvaluation:
    """Return the metrics of `tagger` on tagged files."""
    corpus = read_corpus(paths, read_options, tagger.task, tag_column, tagger)
    true_tags = FlatSequences.from_nested(corpus.tags, "tags").items
    if set(true_tags).isdisjoint(tagger.scheme.tags):
        raise InputError(
            f"{', '.join(paths)} has none of the model's tags, {format_list(tagger.scheme.tags)}. "
            "Select the tag column with `tags=`."
        )
    predicted_tags = tagger.predict(corpus.sequences)
    has_spans = bool(tagger.scheme.prefixes)
    is_unseen = tagger.encoder.compute_unseen_mask(corpus.sequences)
    return TagEvaluation(corpus.sequences, true_tags, predicted_tags, has_spans, is_unseen)
