"""Find and hash the n-grams of texts in compiled code: tokens, token bigrams, and character n-grams within words.

A token is a word, a punctuation mark, or one character of a script without spaces. So in Chinese the bigrams are of
characters, and trigrams are added. Saved models depend on these hashes, so they must never change.
"""

import unicodedata
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, to_int64
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count, split_range
from rosenblatt.preprocessing.text.characters import CharacterTable, is_unspaced, mix_hash
from rosenblatt.preprocessing.text.ngram_options import DEFAULT_NGRAM_OPTIONS, MAX_NGRAM_LENGTH, NgramOptions

NGRAM_HASH_BITS = 24
"""The size of a bucket, which is the hash of an n-gram."""

WORD_BUCKET_OFFSET = 2 ** (NGRAM_HASH_BITS - 1)
"""Token n-grams have the buckets from this one up, and character n-grams have those below it."""

_CHARACTERS_PER_BATCH = 2**17

# The character classes. The first two are not part of any token.
_END_OF_TEXT = 1
_WHITESPACE = 2
_PUNCTUATION = 3
_LETTER = 4
_UNSPACED_LETTER = 5

_MAX_UNSPACED_LENGTH = 3
"""In a script without spaces, the character n-grams are runs of tokens, up to this length."""

_TERMINATOR = "\0"
_SPACE_CODE_POINT = ord(" ")

_HASH_CONSTANT = np.uint64(0xD6E8FEB86659FD93)
"""Both the initial state of a hash and a multiplier."""

# The radix sort takes a bucket as three digits of one byte each.
_DIGIT_COUNT = 3
_DIGIT_BITS = 8
_RADIX = 256
_DIGIT_MASK = 255

_SPAN_FIELD_COUNT = 4
_NO_SPANS = np.empty((0, _SPAN_FIELD_COUNT), np.int64)


class NgramCounts(NamedTuple):
    """A CSR matrix of texts × buckets: each text's buckets in ascending order, and how often each occurs in it."""

    buckets: Array
    counts: Array
    indptr: Array


class NgramOccurrences(NamedTuple):
    """The occurrences of n-grams in some texts. Each array has one element per occurrence."""

    text_indices: Array
    buckets: Array
    phrases: list[str]
    """The spans of text from which the n-grams come. That of a character n-gram is its whole word."""
    phrase_indices: Array


def _classify_character(character: str) -> int:
    if character == _TERMINATOR:
        return _END_OF_TEXT
    category = unicodedata.category(character)
    if category[0] in "LMN" or character == "_":  # Letters, marks and numbers.
        return _UNSPACED_LETTER if is_unspaced(character) else _LETTER
    if category[0] == "Z" or category == "Cc":  # Separators and control characters.
        return _WHITESPACE
    return _PUNCTUATION


_CHARACTER_CLASSES = CharacterTable(_classify_character, np.uint8)


def _normalise_and_join_texts(texts: Sequence[str], lowercase: bool) -> str:
    """Return the texts as one NFKC string, in which `_TERMINATOR` ends each text and occurs nowhere else."""
    joined_text = _TERMINATOR.join([*texts, ""])
    if joined_text.count(_TERMINATOR) > len(texts):
        cleaned_texts = [text.replace(_TERMINATOR, " ") for text in texts]
        joined_text = _TERMINATOR.join([*cleaned_texts, ""])
    normalised_text = unicodedata.normalize("NFKC", joined_text)
    return normalised_text.lower() if lowercase else normalised_text


def _compute_max_ngram_count(character_count: int, options: NgramOptions) -> int:
    """Return an upper bound. With its padding, a word of one character has three n-grams of length 1."""
    min_words, max_words, min_characters, max_characters = options.length_bounds
    character_ngram_count = sum(max(1, 4 - length) for length in range(min_characters, max_characters + 1))
    return character_count * max(max_words - min_words + 1 + character_ngram_count, _MAX_UNSPACED_LENGTH)


def count_ngrams(
    texts: Sequence[str], n_jobs: int | None = None, options: NgramOptions = DEFAULT_NGRAM_OPTIONS
) -> list[NgramCounts]:
    """Return the counts for consecutive batches of the texts, which are hashed in parallel."""
    batch_count = 1 + sum(map(len, texts)) // _CHARACTERS_PER_BATCH
    if batch_count == 1:
        return [_count_batch(texts, options)]
    batches = [texts[start:stop] for start, stop in split_range(len(texts), batch_count)]
    return map_parallel(partial(_count_batch, options=options), batches, resolve_thread_count(n_jobs))


def _count_batch(texts: Sequence[str], options: NgramOptions) -> NgramCounts:
    code_points, character_classes = _CHARACTER_CLASSES.look_up_text(
        _normalise_and_join_texts(texts, options.lowercase)
    )
    buckets, counts, sort_buffer = np.empty((3, _compute_max_ngram_count(len(code_points), options)), np.uint32)
    indptr = np.zeros(len(texts) + 1, np.int64)
    history = np.empty((2, MAX_NGRAM_LENGTH), np.uint64)
    _hash_texts(code_points, character_classes, options.length_bounds, buckets, indptr, _NO_SPANS, history)
    digit_offsets = np.empty((_DIGIT_COUNT, _RADIX), np.int64)
    entry_count = _sort_and_count(buckets, indptr, counts, sort_buffer, digit_offsets)
    return NgramCounts(buckets[:entry_count].copy(), counts[:entry_count].astype(np.float32), indptr)


def _locate_ngrams(texts: Sequence[str], options: NgramOptions) -> tuple[str, Array, Array, Array]:
    """Return the normalised and joined texts, and the `buckets`, `spans` and `indptr` that `_hash_texts` writes."""
    joined_text = _normalise_and_join_texts(texts, options.lowercase)
    code_points, character_classes = _CHARACTER_CLASSES.look_up_text(joined_text)
    buckets = np.empty(_compute_max_ngram_count(len(code_points), options), np.uint32)
    spans = np.empty((len(buckets), _SPAN_FIELD_COUNT), np.int64)
    indptr = np.zeros(len(texts) + 1, np.int64)
    history = np.empty((2, MAX_NGRAM_LENGTH), np.uint64)
    _hash_texts(code_points, character_classes, options.length_bounds, buckets, indptr, spans, history)
    return joined_text, buckets[: indptr[-1]], spans[: indptr[-1]], indptr


def name_buckets(texts: Sequence[str], options: NgramOptions) -> dict[int, str]:
    """Return the first n-gram of each bucket. That of characters is written as "char: <lo", where < starts the word."""
    names: dict[int, str] = {}
    is_named = np.zeros(2**NGRAM_HASH_BITS, bool)
    for batch_start, batch_stop in split_range(len(texts), 1 + sum(map(len, texts)) // _CHARACTERS_PER_BATCH):
        joined_text, buckets, spans, _ = _locate_ngrams(texts[batch_start:batch_stop], options)
        is_new = ~is_named[buckets]
        new_buckets, indices = np.unique(buckets[is_new], return_index=True)
        is_named[new_buckets] = True
        for bucket, span in zip(new_buckets.tolist(), spans[is_new][indices].tolist(), strict=True):
            start, stop, character_start, character_stop = span
            name = " ".join(joined_text[start:stop].split())
            if bucket < WORD_BUCKET_OFFSET:
                name = "char: " + f"<{name}>"[character_start:character_stop]
            names[bucket] = name
    return names


def find_ngram_occurrences(texts: Sequence[str], options: NgramOptions = DEFAULT_NGRAM_OPTIONS) -> NgramOccurrences:
    """Return every occurrence of an n-gram in the texts, with the word or phrase from which it comes."""
    joined_text, buckets, spans, indptr = _locate_ngrams(texts, options)
    text_length = len(joined_text)
    span_keys = spans[:, 0] * text_length + spans[:, 1]
    distinct_keys, phrase_indices = np.unique(span_keys, return_inverse=True)
    distinct_spans = (divmod(key, text_length) for key in distinct_keys.tolist())
    phrases = [" ".join(joined_text[start:stop].split()) for start, stop in distinct_spans]
    text_indices = np.repeat(np.arange(len(texts)), np.diff(indptr))
    return NgramOccurrences(text_indices, buckets, phrases, phrase_indices)


@jit_inline
def _append_ngram(
    ngram_hash: np.uint64, bucket_offset: int, buckets: Array, spans: Array, count: int, start: int, stop: int
) -> int:
    """Write an n-gram at the index `count`, and return the new count. Its bucket is the offset plus 23 hash bits."""
    buckets[np.uintp(count)] = np.uint64(bucket_offset) + (
        (ngram_hash * _HASH_CONSTANT) >> np.uint64(65 - NGRAM_HASH_BITS)
    )
    if len(spans):
        spans[count, 0] = start
        spans[count, 1] = stop
    return count + 1


@jit_inline
def _record_character_span(spans: Array, index: int, start: int, stop: int) -> None:
    if len(spans):
        spans[index, 2] = start
        spans[index, 3] = stop


@jit_cached
def _hash_texts(
    code_points: Array,
    classes: Array,
    length_bounds: tuple[int, int, int, int],
    buckets: Array,
    indptr: Array,
    spans: Array,
    history: Array,
) -> None:
    """Write the bucket of every n-gram to `buckets`, and the end offset of each text to `indptr`.

    `classes` has the class of each character. `spans`, unless it is empty, receives the start and the stop of each
    n-gram's tokens in `code_points`, and then those of a character n-gram in its padded word.
    `history` is scratch space for the hash and the start of each token n-gram that
    ends at the current token.
    """
    min_words, max_words, min_characters, max_characters = length_bounds
    max_unspaced_words = max(max_words, min(max_characters, _MAX_UNSPACED_LENGTH))
    position = 0
    count = 0
    text_index = 0
    token_count = 0
    unspaced_count = 0  # The number of consecutive unspaced letters that end at the current token.
    while position < len(code_points):
        start = position
        token_class = classes[np.uintp(position)]
        token_hash = mix_hash(_HASH_CONSTANT, code_points[np.uintp(position)])
        position += 1
        if token_class == _END_OF_TEXT:
            text_index += 1
            token_count = 0
            unspaced_count = 0
            indptr[text_index] = count
        if token_class <= _WHITESPACE:
            continue

        while token_class == _LETTER and classes[np.uintp(position)] == _LETTER:
            token_hash = mix_hash(token_hash, code_points[np.uintp(position)])
            position += 1
        token_count += 1
        unspaced_count = unspaced_count + 1 if token_class == _UNSPACED_LETTER else 0
        max_length = max(min(token_count, max_words), min(unspaced_count, max_unspaced_words))
        for index in range(max_length - 1, 0, -1):
            history[0, index] = mix_hash(history[0, index - 1] * _HASH_CONSTANT, token_hash)
            history[1, index] = history[1, index - 1]
        history[0, 0] = token_hash
        history[1, 0] = start
        for index in range(min_words - 1, max_length):
            ngram_start = to_int64(history[1, index])
            count = _append_ngram(history[0, index], WORD_BUCKET_OFFSET, buckets, spans, count, ngram_start, position)

        # Only a word has character n-grams. It is padded with a space on either side, to mark its start and its end.
        for ngram_start in range(start - 1, position + 2 - min_characters if token_class == _LETTER else start - 1):
            ngram_hash = _HASH_CONSTANT
            for index in range(ngram_start, min(ngram_start + max_characters, position + 1)):
                code_point = code_points[np.uintp(index)] if start <= index < position else _SPACE_CODE_POINT
                ngram_hash = mix_hash(ngram_hash, code_point)
                if index - ngram_start >= min_characters - 1:
                    _record_character_span(spans, count, ngram_start - start + 1, index - start + 2)
                    count = _append_ngram(ngram_hash, 0, buckets, spans, count, start, position)


@jit_cached
def _sort_and_count(buckets: Array, indptr: Array, counts: Array, sort_buffer: Array, digit_offsets: Array) -> int:
    """Radix-sort and deduplicate each text's buckets in place, fill `counts`, and return the number of entries.

    `indptr` is updated to match. `sort_buffer` and `digit_offsets`, of shape 3 × 256, are scratch space.
    """
    entry_count = 0
    start = 0
    for text_index in range(1, len(indptr)):
        text_buckets = buckets[start : indptr[text_index]]
        start = indptr[text_index]

        for digit_index in range(_DIGIT_COUNT):
            for digit in range(_RADIX):
                digit_offsets[digit_index, digit] = 0
        for bucket in text_buckets:
            for digit_index in range(_DIGIT_COUNT):
                digit_offsets[digit_index, (bucket >> _DIGIT_BITS * digit_index) & _DIGIT_MASK] += 1

        # Replace the three histograms with their exclusive prefix sums.
        low_total = 0
        middle_total = 0
        high_total = 0
        for digit in range(_RADIX):
            low_count = digit_offsets[0, digit]
            digit_offsets[0, digit] = low_total
            low_total += low_count
            middle_count = digit_offsets[1, digit]
            digit_offsets[1, digit] = middle_total
            middle_total += middle_count
            high_count = digit_offsets[2, digit]
            digit_offsets[2, digit] = high_total
            high_total += high_count

        _scatter_by_digit(text_buckets, sort_buffer, digit_offsets[0], 0)
        _scatter_by_digit(sort_buffer[: len(text_buckets)], text_buckets, digit_offsets[1], 8)
        _scatter_by_digit(text_buckets, sort_buffer, digit_offsets[2], 16)

        for index in range(len(text_buckets)):
            if index and sort_buffer[np.uintp(index)] == sort_buffer[np.uintp(index - 1)]:
                counts[np.uintp(entry_count - 1)] += 1
            else:
                buckets[np.uintp(entry_count)] = sort_buffer[np.uintp(index)]
                counts[np.uintp(entry_count)] = 1
                entry_count += 1
        indptr[text_index] = entry_count
    return entry_count


@jit_inline
def _scatter_by_digit(source: Array, target: Array, offsets: Array, shift: int) -> None:
    """Copy `source` to `target`, stably sorted by the byte at bit `shift`. `offsets` has each digit's next index."""
    for bucket in source:
        digit = np.uintp((bucket >> shift) & _DIGIT_MASK)
        target[np.uintp(offsets[digit])] = bucket
        offsets[digit] += 1
