"""Predicted against observed rates, in bins of about equal weight."""

from typing import Any

import numpy as np

from rosenblatt.core.metrics.probabilistic import ScoreRanking
from rosenblatt.core.models.probabilities import compute_probabilities
from rosenblatt.core.runtime.jit import Array

_MAX_BIN_COUNT = 10
_MIN_ROWS_PER_BIN = 25


def compute_rate_error(rate: Array | float, effective_row_count: Array | float) -> Any:
    """Return the standard error of a proportion, or of each of an array. It is not 0 even if the rate is 0 or 1."""
    binomial_error = np.sqrt(np.maximum(0, rate * (1 - rate)) / effective_row_count)
    return np.hypot(binomial_error, 0.5 / effective_row_count)


def build_calibration_table(
    ranking: ScoreRanking, row_ranking: ScoreRanking, design_effect: float
) -> list[dict[str, Any]]:
    """Return the rates in each quantile of the log-odds, from the lowest. Tied rows share a bin.

    `ranking` has the rows' weights, and `row_ranking` counts each of the same rows once. `design_effect` is the factor
    by which unequal weights increase a variance.
    """
    row_counts = np.diff(row_ranking.predicted_positives, prepend=0)[::-1]
    weights = np.diff(ranking.predicted_positives, prepend=0)[::-1]
    positive_weights = np.diff(ranking.true_positives, prepend=0)[::-1]
    probabilities = compute_probabilities(ranking.thresholds[::-1, None])[:, 1]

    row_count = round(row_counts.sum())
    bin_count = int(np.clip(row_count // _MIN_ROWS_PER_BIN, 1, _MAX_BIN_COUNT))
    first_ranks = np.cumsum(row_counts) - row_counts
    bin_indices = np.maximum(np.ceil(first_ranks * bin_count / max(1, row_count - 1)) - 1, 0)
    starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))

    bin_rows = np.add.reduceat(row_counts, starts)
    bin_weights = np.add.reduceat(weights, starts)
    observed_rates = (np.add.reduceat(positive_weights, starts) / bin_weights).clip(0, 1)
    effective_rows = bin_rows / design_effect
    columns = {
        "predicted": np.add.reduceat(weights * probabilities, starts) / bin_weights,
        "observed": observed_rates,
        "observed_spread": compute_rate_error(observed_rates, effective_rows),
        "rows": np.rint(bin_rows).astype(int),
    }
    return [{name: column.item(index) for name, column in columns.items()} for index in range(len(starts))]
