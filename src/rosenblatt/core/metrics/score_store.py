"""Collect scores and outcomes batch by batch, in bounded memory."""

import numpy as np

from rosenblatt.core.metrics.probabilistic import ScoreRanking
from rosenblatt.core.runtime.jit import Array

_MAX_STORED_SCORES = 1_000_000
_MERGED_SCORE_RESOLUTION = 2**13
"""Beyond `_MAX_STORED_SCORES`, mantissas are rounded to multiples of the inverse of this: about four decimal digits."""


class ScoreStore:
    """The arguments of a `ScoreRanking`."""

    def __init__(self) -> None:
        self._batches: list[Array] = []
        self._entry_count = 0

    def add_scores(self, scores: Array, is_positive: Array, weights: Array) -> None:
        self._batches.append(np.array([scores, is_positive, weights]))
        self._entry_count += len(scores)
        if self._entry_count > _MAX_STORED_SCORES:
            self._batches = [_merge_close_scores(np.hstack(self._batches))]
            self._entry_count = self._batches[0].shape[1]

    def build_ranking(self) -> ScoreRanking | None:
        """Return the ranking, or None if there are no scores."""
        return ScoreRanking(*np.hstack(self._batches)) if self._entry_count else None


def _merge_close_scores(batch: Array) -> Array:
    """Return the batch with scores that agree to four digits merged into one entry."""
    scores, positive_fractions, weights = batch
    mantissas, exponents = np.frexp(scores)
    mantissas = np.round(mantissas * _MERGED_SCORE_RESOLUTION) / _MERGED_SCORE_RESOLUTION
    merged_scores, merged_indices = np.unique(np.ldexp(mantissas, exponents), return_inverse=True)
    merged_weights = np.bincount(merged_indices, weights)
    merged_fractions = np.bincount(merged_indices, positive_fractions * weights) / merged_weights
    return np.array([merged_scores, merged_fractions, merged_weights])
