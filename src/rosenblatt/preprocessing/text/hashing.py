"""The text encoding of model formats 1 and 2: hashed tokens and bigrams.

A token is a word, a punctuation mark, or one character of a script without spaces.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.runtime.jit import Array

if TYPE_CHECKING:
    import polars as pl

_BUCKET_BITS = 18
LEGACY_BUCKET_COUNT = 2**_BUCKET_BITS

UNSPACED_SCRIPT_CLASSES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
"""The scripts that put no spaces between words, as the contents of a character class in a Polars regex."""

_TOKEN_PATTERN = rf"[\w--[{UNSPACED_SCRIPT_CLASSES}]]+|\S"
_CRC_BITS = np.uint64(32)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _HashedNgrams(NamedTuple):
    """The tokens of some texts, and three arrays with one element per n-gram: all the unigrams, then the bigrams."""

    tokens: pl.Series
    text_indices: Array
    buckets: Array
    first_token_indices: Array


def _hash_ngrams(texts: Sequence[str]) -> _HashedNgrams:
    import polars as pl

    from rosenblatt.io.tables.cells import find_value_indices

    token_lists = pl.Series(texts, dtype=pl.String).str.to_lowercase().str.extract_all(_TOKEN_PATTERN)
    token_counts = token_lists.list.len()
    text_indices = np.repeat(np.arange(len(texts)), token_counts.to_numpy())
    tokens = token_lists.filter(token_counts > 0).explode().drop_nulls()

    # Saved models depend on these numbers, so they must not come from a hash that a library may change.
    distinct_tokens = tokens.unique().to_list()
    distinct_checksums = np.array([zlib.crc32(token.encode()) for token in distinct_tokens], np.uint64)
    unigram_keys = distinct_checksums[find_value_indices(tokens, distinct_tokens)]
    bigram_starts = np.flatnonzero(text_indices[:-1] == text_indices[1:])
    bigram_keys = (unigram_keys[bigram_starts] << _CRC_BITS) + unigram_keys[bigram_starts + 1]
    hashes = np.concatenate([unigram_keys, bigram_keys]) * _HASH_MULTIPLIER
    return _HashedNgrams(
        tokens,
        text_indices=np.concatenate([text_indices, text_indices[bigram_starts]]),
        buckets=(hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64),
        first_token_indices=np.concatenate([np.arange(len(text_indices)), bigram_starts]),
    )


def hash_texts(texts: Sequence[str]) -> CsrMatrix:
    """Return an indicator matrix of texts × buckets, with each row scaled to an L2 norm of 1."""
    ngrams = _hash_ngrams(texts)
    entry_keys = np.unique(ngrams.text_indices * LEGACY_BUCKET_COUNT + ngrams.buckets)
    text_indices, buckets = np.divmod(entry_keys, LEGACY_BUCKET_COUNT)
    entry_counts = np.bincount(text_indices, minlength=len(texts))
    indptr = np.concatenate([[0], np.cumsum(entry_counts)]).astype(np.int32)
    values = entry_counts[text_indices] ** -0.5
    return sparse.csr_array((values, buckets.astype(np.int32), indptr), shape=(len(texts), LEGACY_BUCKET_COUNT))


def map_buckets_to_ngrams(texts: Sequence[str]) -> list[dict[int, str]]:
    """Return, for each text, a mapping from each of its buckets to the first n-gram that hashes to it."""
    ngrams = _hash_ngrams(texts)
    tokens = ngrams.tokens.to_list()
    mappings: list[dict[int, str]] = [{} for _ in texts]
    occurrences = zip(
        ngrams.text_indices.tolist(), ngrams.buckets.tolist(), ngrams.first_token_indices.tolist(), strict=True
    )
    for ngram_index, (text_index, bucket, start) in enumerate(occurrences):
        token_count = 1 if ngram_index < len(tokens) else 2
        mappings[text_index].setdefault(bucket, _join_tokens(tokens[start : start + token_count]))
    return mappings


def _join_tokens(tokens: list[str]) -> str:
    """Return the tokens joined by spaces, or directly if they are single characters and not all ASCII."""
    concatenated = "".join(tokens)
    if max(map(len, tokens)) > 1 or concatenated.isascii():
        return " ".join(tokens)
    return concatenated
