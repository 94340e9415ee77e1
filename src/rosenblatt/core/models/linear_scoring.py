"""Compiled loops that compute a linear model's scores, w·x + b."""

import numpy as np

from rosenblatt.core.data.row_operations import (
    CompiledRows,
    CsrTuple,
    OutputRange,
    compute_dot_products,
    compute_ordered_dot,
    compute_ordered_dot_noinline,
    compute_rounding_bound,
    compute_single_dot,
    resolve_output_range,
)
from rosenblatt.core.runtime.jit import Array, dispatch_by_layout, jit_cached


def _compute_dense_products(
    X: Array, row: int, prefetch_row: int, weights: Array, output_range: OutputRange, out: Array
) -> float:
    """Write w·x for each output into `out`, and return ‖x‖²."""
    return compute_dot_products(X, row, prefetch_row, weights, output_range, out)


def _compute_sparse_products(
    X: CsrTuple, row: int, prefetch_row: int, weights: Array, output_range: OutputRange, out: Array
) -> float:
    """Write w·x for each output into `out`. The returned ‖x‖² is unused for sparse rows, so it may be 0."""
    if output_range is None:
        out[0] = compute_ordered_dot(X, row, weights, 0)
        return 0.0
    else:
        return compute_dot_products(X, row, prefetch_row, weights, output_range, out)


_compute_products = dispatch_by_layout(_compute_dense_products, _compute_sparse_products, _compute_dense_products)


@jit_cached
def score_row_major(
    X: CompiledRows,
    start: int,
    stop: int,
    prefetch_distance: int,
    weights: Array,
    dense_feature_count: int,
    intercept: Array,
    output_range: OutputRange,
    has_products: bool,
    scratch: Array,
    out: Array,
) -> int:
    """Write the scores of the rows in [start, stop) into `out`. Return the first row with a non-finite score, or -1.

    If rounding error could change the sign of a score or which output is highest, the row is summed again in column
    order, as in training. `dense_feature_count` is 0 for sparse rows, which are always summed in that order.
    If `has_products` is true, `out` already holds w·x.
    """
    first_output, stop_output = resolve_output_range(output_range)
    l1_norm = 0.0
    for output in range(first_output, stop_output):
        l1_norm += abs(intercept[output])
        for column in range(dense_feature_count):
            l1_norm += abs(weights[output, column])
    squared_error_bound = compute_rounding_bound(dense_feature_count, l1_norm) ** 2 if dense_feature_count else 0.0
    for row in range(start, stop):
        prefetch_row = min(row + prefetch_distance, stop - 1)
        if output_range is not None and has_products:
            squared_norm = compute_single_dot(X, row, prefetch_row, weights)[1]
            for output in range(first_output, stop_output):
                scratch[np.uintp(output)] = out[np.uintp(row), np.uintp(output)]
        else:
            squared_norm = _compute_products(X, row, prefetch_row, weights, output_range, scratch)
        max_score = -np.inf
        second_score = -np.inf
        min_abs_score = np.inf
        for output in range(first_output, stop_output):
            score = scratch[np.uintp(output)] + intercept[np.uintp(output)]
            out[np.uintp(row), np.uintp(output)] = score
            second_score = max(second_score, min(max_score, score))
            max_score = max(max_score, score)
            min_abs_score = min(min_abs_score, abs(score))
        decision_margin = min(min_abs_score, max_score - second_score)
        # The comparisons are negated so that NaN also enters this branch.
        if not decision_margin**2 > squared_error_bound * (squared_norm + 1) or not abs(max_score) < np.inf:
            for output in range(first_output, stop_output):
                out[row, output] = compute_ordered_dot_noinline(X, row, weights, output) + intercept[output]
                if not abs(out[row, output]) < np.inf:
                    return row
    return -1


@jit_cached
def score_column_major(
    X_transposed: Array, start: int, stop: int, coef: Array, intercept: Array, sums: Array, out: Array
) -> int:
    """Write the scores of the rows in [start, stop) into `out`. Return the first row with a non-finite score, or -1.

    Each score is summed in column order, as in `compute_ordered_dot_noinline`, but for a batch of rows at a time.
    `sums` is scratch space with shape (outputs, batch size).
    """
    for batch_start in range(start, stop, sums.shape[1]):
        row_count = min(sums.shape[1], stop - batch_start)
        for output in range(len(coef)):
            for row in range(row_count):
                sums[output, row] = 0.0
        for column in range(len(X_transposed)):
            values = X_transposed[column, batch_start:]
            for output in range(len(coef)):
                weight = coef[output, column]
                output_sums = sums[output]
                for row in range(row_count):
                    output_sums[row] += weight * values[row]
        for row in range(row_count):
            for output in range(len(coef)):
                score = sums[output, row] + intercept[output]
                out[batch_start + row, output] = score
                if not abs(score) < np.inf:
                    return batch_start + row
    return -1
