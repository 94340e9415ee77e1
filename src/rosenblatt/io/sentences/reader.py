"""Read a file of sentences: detect its format, infer its layout, and then parse it."""

import itertools
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, truncate_text
from rosenblatt.io.archives import ZIP_MAGIC_NUMBER, DecompressedFile
from rosenblatt.io.description import FileDescription, describe_encoding, describe_separator
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.input_file import InMemoryTable
from rosenblatt.io.sentences.character_spans import AlignedSpans
from rosenblatt.io.sentences.document import EMPTY_TAG, JSON_FORMAT_NAMES, SentenceDocument, SentenceText, are_text_tags
from rosenblatt.io.sentences.formats.base import SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.formats.registry import SENTENCE_FORMATS, detect_sentence_format
from rosenblatt.io.sentences.segmented_text import build_segmentation_tags, extract_words, split_segmented_text
from rosenblatt.io.sentences.token_columns import SAMPLE_LINE_COUNT, sample_token_lines
from rosenblatt.io.text import TextFile

_BINARY_MAGIC_NUMBERS = (b"PAR1", ZIP_MAGIC_NUMBER)
_CONLL_EXTENSION = re.compile(r"(?i)\.(conll[ux]?|iob2?|bio|bioes|iobes|bmes|bilou)(\.\w+)?$")


class TaggedSentences(NamedTuple):
    """The tokens and tags of one file, as a list for each sentence."""

    sentences: list[list[Any]]
    tags: list[list[Any]]
    description: FileDescription
    tag_column: str | None
    """None for a segmenter's tags, which are derived from the words."""


class TagSelection(NamedTuple):
    """The arguments of `SentenceDocument.select_tag_column`."""

    requested_name: str | None = None
    training_name: str | None = None
    known_tags: Collection[Any] = ()


def has_conll_extension(path: str) -> bool:
    """Return whether `path` has an extension such as .conllu or .iob, which another such as .gz may follow."""
    return _CONLL_EXTENSION.search(path) is not None


def describe_layout(description: FileDescription) -> str:
    """Return the format, the encoding and the columns of a file of sentences, for the training summary."""
    layout = description.layout
    assert layout is not None
    sentence_format = SENTENCE_FORMATS.get(layout.format)
    details = [sentence_format.display_name if sentence_format else "segmented text"]
    if layout.encoding:
        details.append(describe_encoding(layout.encoding))
    if layout.separator:
        details.append(describe_separator(layout.separator))
    details += [f"tokens in column {name}" for name in description.select_columns("token")]
    details += [f"sentence ids in column {name}" for name in description.select_columns("sentence_id")]
    return ", ".join(details)


def read_raw_text(path: str, request: SentenceRequest) -> list[str]:
    """Return the lines of a plain text file that is to be segmented."""
    text = read_sentence_text(path, request)
    sentence_format = detect_sentence_format(_get_prefix(text))
    if sentence_format.name in (*JSON_FORMAT_NAMES, "conllu"):
        raise InputError(f"A segmenter takes plain text, and {text.name} is {sentence_format.display_name}.")
    return text.lines


def read_segmented_sentences(path: str, request: SentenceRequest) -> TaggedSentences:
    """Return the characters of a file, and the tags that mark the boundaries of its words."""
    text = read_sentence_text(path, request)
    prefix = _get_prefix(text)
    sentence_format = detect_sentence_format(prefix)
    if _holds_segmenter_tokens(sentence_format, prefix, request):
        document = sentence_format.open_document(text, request)
        document.parse_sentences()
        words = extract_words(document)
        description = document.describe_file(tag_column=None)
    else:
        words, layout = split_segmented_text(text, request)
        description = FileDescription(layout)
    characters, tags = build_segmentation_tags(text.name, words)
    return TaggedSentences(characters, tags, description, tag_column=None)


def _holds_segmenter_tokens(sentence_format: SentenceFormat, prefix: FilePrefix, request: SentenceRequest) -> bool:
    """Return whether a segmenter's corpus is a tagged file, rather than lines of words with separators."""
    if sentence_format.name in JSON_FORMAT_NAMES:
        return True
    if sentence_format.name == "word_tags":
        # Without spaces, as in 我们|喜欢|北京, the character separates words and not tags.
        return not request.user_separator and any(len(line.split()) > 1 for line in prefix.get_lines())
    return sentence_format.excludes_table(prefix)


def read_tagged_sentences(path: str, request: SentenceRequest, selection: TagSelection) -> TaggedSentences:
    """Return the tokens and tags of a file. A token whose tag is unspecified is omitted, with a warning."""
    document = _open_document(read_sentence_text(path, request), request)
    if len(document.column_types) == 1:
        raise InputError(
            f"{document.name} has no tags beside its tokens. "
            "If neither tabs nor spaces separate its columns, specify `separator=`."
        )
    document.parse_sentences()
    if document.aligned_spans:
        return _take_aligned_spans(document, document.aligned_spans, request)
    column = document.select_tag_column(*selection) or _find_fallback_column(document, selection)
    if not any(document.sentences) or column is None:
        raise InputError(f"{document.name} has no tokens with tags.")
    tags = document.read_tags(column)
    if all(tag in (EMPTY_TAG, None) for sentence_tags in tags for tag in sentence_tags):
        raise InputError(f"{document.name} has no tags in its column {column}, only _. Name another with `tags=`.")

    _check_single_tags(document.name, tags)
    tagged_sentences = TaggedSentences(document.sentences, tags, document.describe_file(column), column)
    if untagged_count := sum(sentence_tags.count(None) for sentence_tags in tags):
        message = f"{document.name}: skipped {format_count(untagged_count, 'token')} whose {column} is _."
        request.read_options.on_note(message)
        request.read_options.on_warning(message)
        return _drop_untagged_tokens(tagged_sentences)
    return tagged_sentences


def _take_aligned_spans(document: SentenceDocument, aligned: AlignedSpans, request: SentenceRequest) -> TaggedSentences:
    if not aligned.span_count:
        raise InputError(f"{document.name} has spans only in records that were rejected.")
    if adjustments := aligned.describe_adjustments():
        request.read_options.on_note(f"{document.name}: {adjustments}")
        request.read_options.on_warning(f"{document.name}: {adjustments}")
    (column,) = document.tag_columns
    return TaggedSentences(aligned.sentences, aligned.tags, document.describe_file(column), column)


def _check_single_tags(file_name: str, tags: list[list[Any]]) -> None:
    """Raise `InputError` if most of the first tags have three or more words, and so tag a whole sentence."""
    first_tags = list(map(str, itertools.islice(itertools.chain.from_iterable(tags), SAMPLE_LINE_COUNT)))
    tag_lists = [tag for tag in first_tags if tag.count(" ") > 1]
    if 2 * len(tag_lists) > len(first_tags):
        raise InputError(
            f"{file_name} has several tags in one cell, such as {truncate_text(tag_lists[0])!r}. "
            "Save a token in each row, or save the lists as JSON lines."
        )


def _drop_untagged_tokens(tagged_sentences: TaggedSentences) -> TaggedSentences:
    sentences = []
    tags = []
    for tokens, sentence_tags in zip(tagged_sentences.sentences, tagged_sentences.tags, strict=True):
        indices = [index for index, tag in enumerate(sentence_tags) if tag is not None]
        if indices:
            sentences.append([tokens[index] for index in indices])
            tags.append([sentence_tags[index] for index in indices])
    return tagged_sentences._replace(sentences=sentences, tags=tags)


def open_document_for_tagging(
    path: str, request: SentenceRequest, known_tags: Collection[Any], by_character: bool
) -> SentenceDocument | SentenceText:
    """Return a parsed file of tokens, which may already have tags, or else the lines of a file of raw text.

    `known_tags` are the model's tags, and `by_character` is whether its tokens are characters.
    """
    text = read_sentence_text(path, request)
    document = _open_document(text, request)
    # A tag such as "." also ends a line of prose.
    word_tags = [tag for tag in known_tags if any(map(str.isalnum, str(tag)))]
    is_declared_tokenized = has_conll_extension(path) or request.user_separator
    if not is_declared_tokenized and document.is_prose(word_tags, by_character):
        return text
    document.parse_sentences()
    if document.aligned_spans or _has_sentence_cells(document):
        raise InputError(f"{document.name} has raw text in a column. To tag it, name that column with `text=`.")
    return document


def _has_sentence_cells(document: SentenceDocument) -> bool:
    """Return whether the document is a table, most of whose rows have a cell of three or more words."""
    separator = document.layout.separator
    if document.layout.format not in ("conll", "token_csv") or separator in (None, " "):
        return False
    rows = [line.split(separator) for line in sample_token_lines(document.lines)]
    return 2 * sum(any(cell.strip().count(" ") > 1 for cell in row) for row in rows) > len(rows)


def read_sentence_text(path: str, request: SentenceRequest) -> SentenceText:
    if isinstance(path, InMemoryTable):
        raise InputError("A tagger reads sentences from files. For lists of tokens, call its own methods.")
    file = DecompressedFile(path)
    if file.stream.peek(len(ZIP_MAGIC_NUMBER)).startswith(_BINARY_MAGIC_NUMBERS):
        raise InputError(
            f"{file.name} is not text. Save its sentences as CSV, CoNLL columns or JSON lines. "
            "To tag a column of raw text, name it with `text=`."
        )
    read_options = request.read_options
    text_file = TextFile(file, read_options.encoding, expected_encodings=read_options.expected_encodings)
    lines = [line for block in text_file.iter_blocks() for line in block.decode().split("\n")[:-1]]
    if not any(map(str.strip, lines)):
        raise InputError(f"{file.name} is empty.")
    return SentenceText(file.name, lines, text_file.get_encoding())


def _get_prefix(text: SentenceText) -> FilePrefix:
    return FilePrefix(text.name, "\n".join([*text.lines[:SAMPLE_LINE_COUNT], ""]).encode())


def _open_document(text: SentenceText, request: SentenceRequest) -> SentenceDocument:
    """Return the unparsed document. The separator of training counts as given if the file has it."""
    separator = request.user_separator
    if not separator:
        non_blank_lines = list(filter(str.strip, text.lines[:SAMPLE_LINE_COUNT]))
        separator = request.find_training_separator("conll", non_blank_lines)
    return detect_sentence_format(_get_prefix(text), separator).open_document(text, request)


def _find_fallback_column(document: SentenceDocument, selection: TagSelection) -> str | None:
    """Return the column of training, or else the default one, when no column matches the model's tags."""
    training_name = selection.training_name
    if training_name:
        if not training_name.isdecimal() and not are_text_tags(selection.known_tags):
            raise InputError(
                f"{document.name} has no tags called {training_name!r}, which the model was trained on. "
                "Name its tags with `tags=`."
            )
        if column := document.find_column(training_name):
            return column
    return document.select_default_tag_column()
