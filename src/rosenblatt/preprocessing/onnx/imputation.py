"""The ONNX counterpart of `ImputedRows.compute_mean_scores`."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.preprocessing.table.imputation import IMPUTATION_DRAW_COUNT


def add_mean_scores(rows: OnnxRows, drawn_codes: list[Array], add_scores: Callable[[OnnxRows], str]) -> str:
    """Add the nodes that score `rows`, averaging over `drawn_codes` where a category is unseen. Return their output.

    A row with an unseen category is scored once per draw, and any other row is scored once.
    """
    add = rows.graph.add
    unseen_masks = [add("Equal", codes, len(imputed_vector)) for codes, imputed_vector in rows.category_codes]
    has_unseen = functools.reduce(functools.partial(add, "Or"), unseen_masks)
    is_first_draw = np.arange(IMPUTATION_DRAW_COUNT) == 0
    is_scored = add("Or", add("Unsqueeze", has_unseen, [1]), is_first_draw)  # Its shape is rows × draws.

    scores = add_scores(_add_repeated_rows(rows, is_scored, unseen_masks, drawn_codes))

    # Each (row, draw) pair takes the most recent score, so a row that is scored once has that score for every draw.
    flat_is_scored = rows.graph.cast(add("Reshape", is_scored, [-1]), np.int64)
    flat_score_indices = add("Sub", add("CumSum", flat_is_scored, 0), 1)
    score_indices = add("Reshape", flat_score_indices, [-1, IMPUTATION_DRAW_COUNT])
    scores_by_draw = add("Gather", scores, score_indices)
    score_sums = add("ReduceSum", scores_by_draw, [1], keepdims=0)
    return str(add("Div", score_sums, float(IMPUTATION_DRAW_COUNT)))


def _add_repeated_rows(rows: OnnxRows, is_scored: str, unseen_masks: list[str], drawn_codes: list[Array]) -> OnnxRows:
    """Return a row for each true (row, draw) pair of `is_scored`, with its unseen categories replaced by the draw."""
    add = rows.graph.add
    scored_pairs = add("NonZero", is_scored)
    row_indices = add("Gather", scored_pairs, 0)
    draw_indices = add("Gather", scored_pairs, 1)

    repeated_codes = []
    for (codes, imputed_vector), is_unseen, draws in zip(rows.category_codes, unseen_masks, drawn_codes, strict=True):
        row_codes = add("Gather", codes, row_indices)
        if len(draws):
            replacement_codes = add("Gather", draws, draw_indices)
            row_codes = add("Where", add("Gather", is_unseen, row_indices), replacement_codes, row_codes)
        repeated_codes.append((row_codes, imputed_vector))

    repeated_numbers = None
    if rows.numeric_tensor:
        repeated_numbers = add("Gather", rows.numeric_tensor, row_indices)
    return replace(rows, numeric_tensor=repeated_numbers, category_codes=repeated_codes)
