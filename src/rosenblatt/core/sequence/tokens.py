"""The features of the tokens of many sequences, in the layout that the compiled loops take."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array

UNKNOWN_FEATURE_ID = 0
"""The id of every feature that the model lacks. It never gets a weight."""


EMPTY_MATRIX = np.zeros((0, 0), np.float32)


class TokenFeatureMatrix(NamedTuple):
    """A CSR matrix with a row for each token and a column for each feature, and the boundaries of the sequences."""

    feature_ids: Array
    """The column index of each entry."""
    values: Array
    """The value of each entry, or an empty array if all are 1."""
    indptr: Array
    """The index of each token's first entry, followed by the entry count."""
    sequence_offsets: Array
    """The index of each sequence's first token, followed by the token count."""
    vectors: Array = EMPTY_MATRIX
    """Dense float32 features, such as those of a pretrained encoder. Tokens may share a row."""
    vector_indices: Array = np.zeros(0, np.int32)
    """Each token's row of `vectors`, or an empty array if there are none."""
    score_offsets: Array = EMPTY_MATRIX
    """A float32 amount to add to each emission score, of shape (tokens, tags), or an empty array."""


def concatenate_ranges(starts: Array, stops: Array) -> Array:
    """Return the concatenation of `np.arange(start, stop)` for each start and stop."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
