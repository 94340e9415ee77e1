"""Tag or segment files."""

import os
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.io.output import check_output_paths, write_atomically
from rosenblatt.io.sentences.document import SentenceText
from rosenblatt.io.sentences.formats.base import SentenceRequest
from rosenblatt.io.sentences.output import TAGGED_TEXT_OUTPUT, write_tagged_file
from rosenblatt.io.sentences.reader import open_document_for_tagging, read_raw_text
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.raw_text import TextTagger, apply_dictionary
from rosenblatt.tagging.segmentation import segment_texts
from rosenblatt.tagging.tagger import Tagger
from rosenblatt.tasks.base import get_path
from rosenblatt.tasks.requests import PredictionRequest
from rosenblatt.tasks.tagging.documents import build_records, format_records, tag_text_column
from rosenblatt.tasks.tagging.evaluation import build_sentence_request
from rosenblatt.tasks.tagging.options import to_tag_column

_TABLE_SUFFIXES = {".csv", ".tsv"}
_SENTENCE_ENDINGS = ("}\n", "\n\n", "\n\r\n")
"""The end of a JSON line, or a blank line."""


class _FilePredictions(NamedTuple):
    """The predictions for one file."""

    text: str
    """The file's content with the predictions added."""
    columns: dict[str, list[Any]]
    """The keys of the JSON result, each with one item per sentence."""


def tag_files(tagger: Tagger, segmenter: Tagger | None, request: PredictionRequest) -> dict[str, Any]:
    """Return the number of sentences as `rows` and the `output` path, and the predictions if there is no output."""
    output = request.output
    check_output_paths(
        [(get_path(output), TAGGED_TEXT_OUTPUT)],
        [*request.paths, get_path(request.segmenter), get_path(request.dictionary)],
    )
    tagger, segmenter = apply_dictionary(tagger, segmenter, request.dictionary)
    if request.read_options.text:
        return _tag_tables(TextTagger(tagger, segmenter, request.min_probability), request)
    if request.read_options.keep or request.read_options.sheet:
        raise InputError("For a tagger, `keep=` and `sheet=` apply to a table, so name its column with `text=`.")
    text, columns = _predict_files(tagger, segmenter, request)
    content = text.encode(errors="backslashreplace")
    sentence_count = len(next(iter(columns.values())))
    if isinstance(output, str | os.PathLike):
        write_tagged_file(output, content)
        return {"rows": sentence_count, "output": os.fspath(output)}
    if output:
        output.write(content)
        return {"rows": sentence_count, "output": None}
    return {"rows": sentence_count, "output": None, **columns}


def _tag_tables(text_tagger: TextTagger, request: PredictionRequest) -> dict[str, Any]:
    """Stream a record for each row to the output, or collect the records by key."""
    read_options = replace(request.read_options, expected_encodings=text_tagger.tagger.encodings)
    output_path = get_path(request.output)
    if output_path and Path(output_path).suffix.lower() in _TABLE_SUFFIXES:
        raise InputError(f"A tagger writes JSON lines, so `output=` must not be named like a table; got {output_path}.")
    output_context: AbstractContextManager[Any] = nullcontext(request.output)
    if output_path:
        output_context = write_atomically(output_path, TAGGED_TEXT_OUTPUT._replace(is_editable=True))
    row_count = 0
    columns = defaultdict[str, list[Any]](list)
    with output_context as file:
        for records in chain.from_iterable(tag_text_column(text_tagger, path, read_options) for path in request.paths):
            row_count += len(records)
            if file:
                file.write(format_records(records).encode(errors="backslashreplace"))
                continue
            for name in records[0]:
                columns[name] += [record[name] for record in records]
    return {**columns, "rows": row_count, "output": os.fspath(output_path) if output_path else None}


def _predict_files(tagger: Tagger, segmenter: Tagger | None, request: PredictionRequest) -> _FilePredictions:
    """Return the predictions of all the files, concatenated."""
    sentence_request = build_sentence_request(request.read_options, tagger)
    texts = []
    columns = defaultdict[str, list[Any]](list)
    for path in request.paths:
        if tagger.task == "segment":
            _check_no_span_options(request, "a segmenter's output")
            predictions = _segment_file(tagger, path, sentence_request)
            texts.append(predictions.text)
        else:
            predictions = _tag_file(tagger, segmenter, path, request)
            texts.append(predictions.text)
            # Without a blank line, this file's last sentence would merge with the next file's first.
            if path is not request.paths[-1] and not predictions.text.endswith(_SENTENCE_ENDINGS):
                texts.append("\n")
        for name, values in predictions.columns.items():
            columns[name] += values
    return _FilePredictions("".join(texts), columns)


def _segment_file(tagger: Tagger, path: str, request: SentenceRequest) -> _FilePredictions:
    separator = request.user_separator or " "
    lines = segment_texts(tagger, read_raw_text(path, request), separator=separator)
    text = "".join(f"{line}\n" for line in lines)
    return _FilePredictions(text, {"words": [line.replace(separator, " ").split() for line in lines]})


def _check_no_span_options(request: PredictionRequest, subject: str) -> None:
    if request.min_probability is not None or request.segmenter is not None:
        raise InputError(f"`min_probability=` and `segmenter=` apply to the spans of raw text, and not to {subject}.")


def _tag_lines(text_tagger: TextTagger, lines: list[str]) -> _FilePredictions:
    """Return a record for each line, with its offset in the file."""
    tagged_texts = text_tagger.tag_texts([line.removesuffix("\r") for line in lines])
    offsets = accumulate((len(line) + 1 for line in lines), initial=0)
    records = [
        {"text": record["text"], "offset": offset} | record
        for record, offset in zip(build_records(tagged_texts), offsets, strict=False)
    ]
    sequences = FlatSequences(tagged_texts.tokenized.tokens, tagged_texts.tokenized.sequence_offsets)
    columns = {
        "tokens": sequences.split_by_sequence(sequences.items),
        "tags": sequences.split_by_sequence(tagged_texts.tags),
    }
    return _FilePredictions(format_records(records), columns)


def _has_several_columns(lines: list[str]) -> bool:
    return any(separator in line for line in lines[:1] for separator in ",;\t")


def _tag_file(tagger: Tagger, segmenter: Tagger | None, path: str, request: PredictionRequest) -> _FilePredictions:
    known_tags = tagger.scheme.tags
    tag_column = to_tag_column(request.tags)
    sentence_request = build_sentence_request(request.read_options, tagger)
    if segmenter:
        return _tag_lines(TextTagger(tagger, segmenter, request.min_probability), read_raw_text(path, sentence_request))
    document = open_document_for_tagging(path, sentence_request, known_tags, tagger.encoder.is_character_level)
    if isinstance(document, SentenceText):
        if _TABLE_SUFFIXES.intersection(Path(path.lower()).suffixes) and _has_several_columns(document.lines):
            raise InputError(f"{document.name} is a table. Name its column of raw text with `text=`.")
        return _tag_lines(TextTagger(tagger, min_probability=request.min_probability), document.lines)

    _check_no_span_options(request, f"the tokens of {document.name}")
    output_column = None
    if any(document.sentences):
        output_column = document.select_tag_column(tag_column, tagger.tag_column, known_tags)
    sequences = FlatSequences.from_nested(document.sentences, "tokens")
    tags = sequences.split_by_sequence(tagger.predict(sequences))
    text = document.format_with_tags(tags, output_column)
    return _FilePredictions(text, {"tokens": document.sentences, "tags": tags})
