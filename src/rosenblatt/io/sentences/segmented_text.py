"""The words from which a segmenter is trained, and the character tags that mark their boundaries."""

from itertools import chain, islice, pairwise

import numpy as np

from rosenblatt.core.sequence.spans import build_tag_sequences, find_spans
from rosenblatt.errors import InputError
from rosenblatt.io.description import FileLayout
from rosenblatt.io.sentences.document import SentenceDocument, SentenceText
from rosenblatt.io.sentences.formats.base import SentenceRequest
from rosenblatt.io.sentences.graphemes import split_characters
from rosenblatt.io.sentences.line_ids import has_line_ids, is_markup_line

SEGMENTED_TEXT_FORMAT = "segmented_text"

_MAX_MEAN_WORD_LENGTH = 15
"""In every language, the mean word has fewer characters."""
_BOUNDARY_TAGS = set("BMIES")
_POSSIBLE_SEPARATORS = "/|\\_(#"
_MAX_MARKED_WORD_FRACTION = 0.3
_SAMPLE_WORD_COUNT = 5000


def split_segmented_text(text: SentenceText, request: SentenceRequest) -> tuple[list[list[str]], FileLayout]:
    """Return the words of each line, without any paragraph id, and the layout of the file."""
    lines = [line for line in text.lines if line.strip() and not is_markup_line(line)]
    separator = request.user_separator or request.find_training_separator(SEGMENTED_TEXT_FORMAT, lines) or " "
    lines = [line.replace(separator, " ") for line in lines]
    first_index = int(has_line_ids(lines))
    sentences = [line.split()[first_index:] for line in lines]
    _check_no_other_separator(text.name, sentences)
    return list(filter(None, sentences)), FileLayout(SEGMENTED_TEXT_FORMAT, text.encoding, separator)


def _check_no_other_separator(file_name: str, sentences: list[list[str]]) -> None:
    """Raise `InputError` if a character is so frequent that it must separate the words, or attach tags to them."""
    words = list(islice(chain.from_iterable(sentences), _SAMPLE_WORD_COUNT))
    for character in _POSSIBLE_SEPARATORS:
        marked_words = [word for word in words if character in word]
        if len(marked_words) > _MAX_MARKED_WORD_FRACTION * len(words) and len(words) > len(sentences):
            raise InputError(
                f"{file_name} has {character!r} in many of its words, such as {marked_words[0]!r}. If that separates "
                "the words, specify `separator=`. If it attaches tags, remove them or write them as word/TAG."
            )


def extract_words(document: SentenceDocument) -> list[list[str]]:
    """Return the words of a tagged file: its tokens, or the spans of characters whose tags are B, M, E and S."""
    sentences = [list(map(str, sentence)) for sentence in document.sentences]
    if not document.tag_columns or any(len(token) > 1 for sentence in sentences for token in sentence):
        return sentences
    tags = [str(tag)[:1].upper() for tag in chain.from_iterable(document.read_tags(document.tag_columns[0]))]
    if not set(tags) <= _BOUNDARY_TAGS:
        raise InputError(f"{document.name} has a character on each line, but its tags do not mark every word.")
    offsets = np.cumsum([0, *map(len, sentences)])
    spans = find_spans(build_tag_sequences(tags, offsets))
    characters = "".join(chain.from_iterable(sentences))
    words = [characters[start:stop] for start, stop in zip(spans.starts, spans.stops, strict=True)]
    word_offsets = np.searchsorted(spans.starts, offsets)
    return [words[start:stop] for start, stop in pairwise(word_offsets)]


def build_segmentation_tags(file_name: str, sentences: list[list[str]]) -> tuple[list[list[str]], list[list[str]]]:
    """Return the characters of each sentence of words, and their tags.

    A character begins a word (B), is in its middle (M), ends it (E), or is a single-character word (S).
    """
    character_sentences = [list(map(split_characters, sentence)) for sentence in sentences]
    word_lengths = [len(word) for sentence in character_sentences for word in sentence]
    if len(word_lengths) <= len(sentences) or sum(word_lengths) > _MAX_MEAN_WORD_LENGTH * len(word_lengths):
        raise InputError(
            f"{file_name} must have spaces between its words, to show where they end. "
            "If another character separates them, specify `separator=`."
        )
    tags_by_length = {length: _build_word_tags(length) for length in set(word_lengths)}
    characters = [list(chain.from_iterable(sentence)) for sentence in character_sentences]
    tags = [list("".join([tags_by_length[len(word)] for word in sentence])) for sentence in character_sentences]
    return characters, tags


def _build_word_tags(length: int) -> str:
    if length <= 1:
        return "S" * length
    return "B" + "M" * (length - 2) + "E"
