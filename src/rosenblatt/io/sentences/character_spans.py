"""Convert spans with character offsets to a tag for each token."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, truncate_text
from rosenblatt.io.sentences.raw_text import TokenizedTexts, split_at_offsets
from rosenblatt.io.sentences.tokenizer import Tokenizer

_MAX_CHARACTER_LEVEL_TOKEN_FRACTION = 0.2
"""If fewer of the tokens have several characters, as in Chinese, each character becomes a token."""
_UTF16_UNIT_BYTES = 2


class CharacterSpan(NamedTuple):
    start: int
    end: int
    label: str


class AlignedSpans(NamedTuple):
    """Sentences with IOB2 tags."""

    sentences: list[list[str]]
    tags: list[list[str]]
    span_count: int
    overlapping_count: int
    """The spans that were omitted, because they share a token with a longer one."""
    misaligned_count: int
    """The spans that were extended to whole tokens."""

    def describe_adjustments(self) -> str | None:
        """Return a warning about the spans that are not learnt as given, or None if there are none."""
        if not (self.overlapping_count or self.misaligned_count):
            return None
        return (
            f"Of {format_count(self.span_count, 'span')}, skipped {self.overlapping_count:,} that overlap a longer "
            f"one, and extended {self.misaligned_count:,} that begin or end inside a token."
        )


def parse_spans(text: str, spans: Any, location: str) -> list[CharacterSpan]:
    """Return the validated spans of `text`, each of which is a dict or (start, end, label)."""
    if isinstance(spans, str | Mapping) or not hasattr(spans, "__iter__"):
        raise InputError(f"{location}: the spans must be a list; got {truncate_text(spans)}.")
    return [_parse_span(text, span, location) for span in spans]


def _parse_span(text: str, span: Any, location: str) -> CharacterSpan:
    expected_text = None
    try:
        if isinstance(span, Mapping):
            start = span["start" if "start" in span else "start_offset"]
            end = span["end" if "end" in span else "end_offset"]
            label = span["label"] if "label" in span else span["labels"][0]
            expected_text = span.get("text")
        else:
            start, end, label = span
        parsed = CharacterSpan(operator.index(start), operator.index(end), str(label))
    except LookupError, TypeError, ValueError:
        raise InputError(
            f"{location}: a span must have an integer start and end, and a label; got {truncate_text(span)}."
        ) from None
    if isinstance(expected_text, str):
        parsed = _match_span_text(text, parsed, expected_text, location)
    if not 0 <= parsed.start < parsed.end <= len(text) or text[parsed.start : parsed.end].isspace():
        raise InputError(f"{location}: the span {tuple(parsed)} is blank, or not within {len(text)} characters.")
    if label is None or not parsed.label:
        raise InputError(f"{location}: the span from {start} to {end} has no label.")
    return parsed


def _match_span_text(text: str, span: CharacterSpan, expected_text: str, location: str) -> CharacterSpan:
    """Return the span that covers `expected_text`. A browser's offsets count UTF-16 units: two for an emoji."""

    def has_expected_text(candidate: CharacterSpan) -> bool:
        # Label Studio writes a line break in a span's text as a backslash and an n.
        spellings = (text[candidate.start : candidate.end], expected_text)
        return len({"".join(spelling.replace("\\n", "").split()) for spelling in spellings}) == 1

    if has_expected_text(span):
        return span
    units = text.encode("utf-16-le", "surrogatepass")
    start, end = (len(units[: _UTF16_UNIT_BYTES * offset].decode("utf-16-le", "ignore")) for offset in span[:2])
    if has_expected_text(converted := CharacterSpan(start, end, span.label)):
        return converted
    raise InputError(
        f"{location}: the span from {span.start} to {span.end} should be {truncate_text(expected_text)!r}, but the "
        f"text there is {truncate_text(text[span.start : span.end])!r}."
    )


def align_spans(texts: list[str], spans: Sequence[list[CharacterSpan]], tokenizer: Tokenizer | None) -> AlignedSpans:
    """Return the tagged sentences of the texts. Without a model's `tokenizer`, a default one is selected."""
    tokens = (tokenizer or Tokenizer.create_default()).split_texts(texts)
    if not tokenizer and sum(len(token) > 1 for token in tokens) < _MAX_CHARACTER_LEVEL_TOKEN_FRACTION * len(tokens):
        tokens = Tokenizer(by_character=True).split_texts(texts)
    tokenized = TokenizedTexts.locate_tokens(texts, tokens)

    tags = ["O"] * len(tokens)
    overlapping_count = 0
    misaligned_count = 0
    for text_index, text_spans in enumerate(spans):
        offset, stop_offset = tokenized.text_offsets[text_index : text_index + 2].tolist()
        starts = tokenized.starts[offset:stop_offset]
        ends = tokenized.ends[offset:stop_offset]
        for span in sorted(dict.fromkeys(text_spans), key=lambda span: span.start - span.end):
            first = int(ends.searchsorted(span.start, "right"))
            stop = int(starts.searchsorted(span.end))
            token_range = slice(offset + first, offset + stop)
            if set(tags[token_range]) != {"O"}:
                overlapping_count += 1
                continue
            misaligned_count += bool(starts[first] < span.start or ends[stop - 1] > span.end)
            tags[token_range] = [f"B-{span.label}"] + [f"I-{span.label}"] * (stop - first - 1)

    # No sentence begins inside a span.
    offsets = np.array([index for index in tokenized.sequence_offsets[:-1] if tags[index][0] != "I"] + [len(tokens)])
    sentences = split_at_offsets(tokens, offsets)
    return AlignedSpans(
        sentences, split_at_offsets(tags, offsets), sum(map(len, spans)), overlapping_count, misaligned_count
    )
