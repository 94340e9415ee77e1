"""Build the basis from which a search starts."""

from itertools import pairwise

import numpy as np

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.model_selection.additive.distributions import Distribution, select_inliers
from rosenblatt.core.model_selection.additive.frequent_values import (
    build_code_effects,
    find_sentinel_codes,
)
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.models.additive.layout import AdditiveOptions
from rosenblatt.core.runtime.jit import Array


def build_finest_basis(
    sample: SearchSample, options: AdditiveOptions, distributions: list[Distribution], columns_with_missing: Array
) -> AdditiveBasis:
    """Return the basis with the maximum number of knots, from which each smoothness level is derived."""
    layout = options.layout
    nonzero_fractions = sample.column_statistics.nonzero_fractions
    is_used = (nonzero_fractions > 0) | sample.column_statistics.has_outliers
    for input_index, fractions in options.level_fractions.items():
        is_used[layout.input_offsets[input_index] :][: len(fractions)] = True
    nonempty_columns = np.flatnonzero(is_used)

    frequent_level_columns = {}
    for input_index, (start, stop) in enumerate(pairwise(layout.input_offsets)):
        if input_index >= layout.numeric_count:
            frequent_levels = np.argsort(-nonzero_fractions[start:stop], kind="stable")[: GRID_SIZE - 1]
            frequent_level_columns[input_index] = start + np.sort(frequent_levels)

    knots = []
    code_effects = {}
    constrained_columns = np.flatnonzero(options.monotonic_signs)
    for column, distribution in enumerate(distributions):
        fill_value = layout.fill_values[column]
        is_code = find_sentinel_codes(distribution, fill_value) & (column not in constrained_columns)
        bounds = sample.outlier_bounds.select_columns(column)
        knots.append(Knots.from_value_counts(*select_inliers(distribution.select_values(~is_code), bounds, fill_value)))
        if is_code.any():
            code_effects[column] = build_code_effects(distribution, is_code, float(np.ptp(knots[-1].locations)))
    passthrough_columns = nonempty_columns[nonempty_columns >= layout.numeric_count]
    interactions: list[tuple[int, int]] = []
    return AdditiveBasis(
        layout,
        knots,
        1.0,
        1.0,
        columns_with_missing,
        passthrough_columns,
        options.monotonic_signs,
        interactions,
        frequent_level_columns,
        value_effects=code_effects,
        level_fractions=options.level_fractions,
    )
