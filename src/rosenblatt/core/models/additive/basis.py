"""The basis in which an additive model is linear. `core.data.basis_rows` computes its features from the raw rows.

Each basis function of a numeric input is piecewise linear: constant, then rising over one interval, then constant.
The basis features are, in order:

1. a linear basis function for each numeric input, which rises from its first knot to its last;
2. for each numeric input with several intervals, an interval basis function for each interval between two knots;
3. a missing-value indicator for each of `columns_with_missing`;
4. a peak for each of the `value_effects`;
5. a grid of `GRID_SIZE` × `GRID_SIZE` features for each interaction;
6. the `passthrough_columns`.

The first two form the dense part, in which each group of features is padded to a multiple of `SIMD_WIDTH`.
"""

import functools
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.basis_rows import GRID_SIZE, BasisRows, CompiledBasisRows
from rosenblatt.core.data.column_statistics import ColumnStatistics, compute_column_sums
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse, scatter_values, to_compiled_rows
from rosenblatt.core.data.outliers import OutlierBounds
from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.models.additive.value_effects import ValueEffects
from rosenblatt.core.models.linear import allocate_weights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.simd import SIMD_WIDTH

GRID_CELL_COUNT = GRID_SIZE * GRID_SIZE
MAX_GRID_INTERVALS = GRID_SIZE - 2
MAX_SHAPE_FUNCTIONS = 300
"""With more numeric columns than this, a table is an image or an embedding, and every shape function is linear.

Nonlinear ones would be expensive and uninformative.
"""

_ESTIMATED_ENTRIES_PER_INTERACTION = 8
_SAMPLE_ENTRY_COUNT = 2**19
_MIN_SAMPLE_ROWS = 1000


class Amplitudes(NamedTuple):
    """The total rise of a numeric input's basis functions."""

    linear: float
    interval: float


class _LookupTables(NamedTuple):
    """The constant fields of `CompiledBasisRows`, in its order. It documents them."""

    block_parameters: Array
    block_input_columns: Array
    fill_values: Array
    missing_indicator_columns: Array
    raw_column_map: Array
    interactions: Array
    peak_ranges: Array
    peaks: Array


@dataclass
class AdditiveBasis:
    """The map from raw rows to basis features. An input is a numeric column, or one categorical's one-hot columns."""

    layout: ColumnLayout
    knots: list[Knots]
    """The knots of each numeric input."""
    linear_scale: float
    """The standard deviation of each linear basis function."""
    nonlinear_scale: float
    """The approximate L2 norm of all of an input's interval basis functions.

    The effective learning rate of a basis function is proportional to the square of its scale.
    """
    columns_with_missing: Array
    """The numeric columns that have missing values in the training data."""
    passthrough_columns: Array
    """The non-numeric raw columns that are used as features unchanged, in ascending order."""
    monotonic_signs: Array
    """See `AdditiveOptions.monotonic_signs`."""
    interactions: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of input indices."""
    frequent_level_columns: dict[int, Array] = field(default_factory=dict)
    """By categorical input index, the one-hot columns that have their own point on an interaction's grid axis."""

    value_effects: dict[int, ValueEffects] = field(default_factory=dict)
    """By numeric column, in ascending order."""
    level_fractions: dict[int, Array] = field(default_factory=dict)
    """See `AdditiveOptions.level_fractions`."""
    grid_knot_indices: dict[int, Array] = field(default_factory=dict)
    """By numeric column, which of its knots are the points of its grid axis. By default they are evenly spaced."""

    @functools.cached_property
    def interval_offsets(self) -> Array:
        """The feature index of each numeric input's first interval basis function, then the end of the dense part."""
        interval_counts = np.array([len(knots.basis_means) for knots in self.knots], np.intp)
        interval_counts[interval_counts <= 1] = 0  # The linear basis function covers a single interval.
        group_sizes = np.append(len(self.knots), interval_counts)
        block_counts = (group_sizes + SIMD_WIDTH - 1) // SIMD_WIDTH
        return np.cumsum(block_counts * SIMD_WIDTH)

    @functools.cached_property
    def value_effect_features(self) -> dict[int, slice]:
        """The features of each column's `value_effects`."""
        start = int(self.interval_offsets[-1]) + len(self.columns_with_missing)
        features = {}
        for column, effects in self.value_effects.items():
            features[column] = slice(start, start + len(effects.locations))
            start += len(effects.locations)
        return features

    @functools.cached_property
    def interaction_offset(self) -> int:
        peak_count = sum(len(effects.locations) for effects in self.value_effects.values())
        return int(self.interval_offsets[-1]) + len(self.columns_with_missing) + peak_count

    @property
    def passthrough_offset(self) -> int:
        return self.interaction_offset + GRID_CELL_COUNT * len(self.interactions)

    @property
    def feature_count(self) -> int:
        return self.passthrough_offset + len(self.passthrough_columns)

    def select_grid_knots(self, column: int) -> Knots:
        """Return a numeric column's knots on an interaction's grid axis, whose last point is for missing values."""
        if column in self.grid_knot_indices:
            return self.knots[column].select_subset(self.grid_knot_indices[column])
        return self.knots[column].limit_intervals(MAX_GRID_INTERVALS)

    def list_grid_points(self, input_index: int) -> Array:
        """Return the points that an input uses on a grid axis: its knots or frequent levels, and the last point."""
        if input_index < self.layout.numeric_count:
            point_count = len(self.select_grid_knots(input_index).locations)
        else:
            point_count = len(self.frequent_level_columns[input_index])
        return np.append(np.arange(point_count), GRID_SIZE - 1)

    def compute_amplitudes(self, column: int) -> Amplitudes:
        """Return the total rise of a numeric column's linear basis function, and of each interval basis function."""
        knots = self.knots[column]
        if len(knots.locations) == 2 and self.nonlinear_scale:
            linear_amplitude = 2**0.5 if knots.standard_deviation else 0.0
            return Amplitudes(linear_amplitude, 0.0)
        linear_amplitude = 0.0
        if knots.standard_deviation:
            value_range = knots.locations[-1] - knots.locations[0]
            linear_amplitude = self.linear_scale * value_range / knots.standard_deviation
        # A basis function at the quantile q has a variance of about q(1 - q), whose mean over q is 1/6.
        interval_amplitude = self.nonlinear_scale * (6 / len(knots.basis_means)) ** 0.5
        return Amplitudes(linear_amplitude, interval_amplitude)

    @functools.cached_property
    def _lookup_tables(self) -> _LookupTables:
        # Each input of any interaction has one grid axis. Sorting puts the numeric inputs first.
        axis_inputs = sorted({input_index for pair in self.interactions for input_index in pair})
        numeric_axis_inputs = [input_index for input_index in axis_inputs if input_index < self.layout.numeric_count]
        block_parameters, block_input_columns = self._build_blocks(numeric_axis_inputs)
        interactions = [
            (axis_inputs.index(first), axis_inputs.index(second), self.interaction_offset + GRID_CELL_COUNT * index)
            for index, (first, second) in enumerate(self.interactions)
        ]
        return _LookupTables(
            block_parameters,
            block_input_columns,
            self.layout.fill_values.copy(),
            self._build_missing_indicator_columns(),
            self._build_raw_column_map(axis_inputs),
            np.array(interactions, np.intp).reshape(-1, 3),
            *self._build_peak_tables(),
        )

    def _build_peak_tables(self) -> tuple[Array, Array]:
        ranges = []
        parts = [np.empty((4, 0))]
        first_peak = 0
        for column, effects in self.value_effects.items():
            peak_count = len(effects.locations)
            ranges.append((column, first_peak, peak_count, self.value_effect_features[column].start))
            slopes = effects.amplitudes / effects.half_widths
            starts = effects.locations - effects.half_widths
            parts.append(np.array([starts, effects.locations, slopes, effects.amplitudes]))
            first_peak += peak_count
        return np.array(ranges, np.intp).reshape(-1, 4), np.hstack(parts)

    def _build_blocks(self, numeric_axis_inputs: list[int]) -> tuple[Array, Array]:
        """Return the parameters of the basis functions, with shape (blocks, 4, SIMD_WIDTH), and each block's input.

        The four parameters define `clip(slope * x + intercept, minimum, maximum)`.
        """
        dense_count = int(self.interval_offsets[-1])
        function_count = dense_count + SIMD_WIDTH * len(numeric_axis_inputs)
        interval_starts = np.zeros(function_count)
        interval_lengths = np.ones(function_count)
        amplitudes = np.zeros(function_count)
        means = np.zeros(function_count)
        block_input_columns = np.zeros(function_count // SIMD_WIDTH, np.uintp)

        def add_functions(offset: int, knots: Knots, amplitude: float, column: int, is_centred: bool = True) -> None:
            stop = offset + len(knots.basis_means)
            interval_starts[offset:stop] = knots.locations[:-1]
            interval_lengths[offset:stop] = np.diff(knots.locations)
            amplitudes[offset:stop] = amplitude
            if is_centred:
                means[offset:stop] = knots.basis_means
            block_input_columns[offset // SIMD_WIDTH : (stop + SIMD_WIDTH - 1) // SIMD_WIDTH] = column

        for column, knots in enumerate(self.knots):
            column_amplitudes = self.compute_amplitudes(column)
            # A block of linear basis functions reads consecutive columns, so its input column is unused.
            add_functions(column, knots.limit_intervals(1), column_amplitudes.linear, column=0)
            if len(knots.basis_means) > 1:
                add_functions(self.interval_offsets[column], knots, column_amplitudes.interval, column)
        for axis, column in enumerate(numeric_axis_inputs):
            offset = dense_count + SIMD_WIDTH * axis
            add_functions(offset, self.select_grid_knots(column), amplitude=1.0, column=column, is_centred=False)

        slopes = amplitudes / interval_lengths
        minima = -amplitudes * means
        intercepts = minima - slopes * interval_starts
        parameters = np.array([slopes, intercepts, minima, minima + amplitudes]).reshape(4, -1, SIMD_WIDTH)
        return np.ascontiguousarray(parameters.swapaxes(0, 1)), block_input_columns

    def _build_missing_indicator_columns(self) -> Array:
        """Return each numeric column's indicator feature or -1. The array is empty if no column has an indicator."""
        features = int(self.interval_offsets[-1]) + np.arange(len(self.columns_with_missing))
        indicator_columns = scatter_values(features, self.columns_with_missing, self.layout.numeric_count, -1)
        return indicator_columns if len(features) else indicator_columns[:0]

    def _build_raw_column_map(self, axis_inputs: list[int]) -> Array:
        """Return each raw column's passthrough feature and its `GRID_SIZE * axis + point`. Either may be -1."""
        column_map = np.full((self.layout.feature_count, 2), -1, np.int32)
        column_map[self.passthrough_columns, 0] = self.passthrough_offset + np.arange(len(self.passthrough_columns))
        for axis, input_index in enumerate(axis_inputs):
            if input_index >= self.layout.numeric_count:
                level_columns = self.frequent_level_columns[input_index]
                column_map[level_columns, 1] = GRID_SIZE * axis + np.arange(len(level_columns))
        return column_map

    def _make_compiled_rows(self, X: Matrix, max_row_length: int) -> CompiledBasisRows:
        """Return the rows for compiled code, with newly allocated scratch arrays."""
        dense_count = int(self.interval_offsets[-1])
        values = allocate_weights(1, self.passthrough_offset + max_row_length + 1, for_sparse_rows=False)[0]
        max_axis_count = 2 * len(self.interactions)
        return CompiledBasisRows(
            to_compiled_rows(X),
            *self._lookup_tables,
            numeric_values=np.zeros(self.interval_offsets[0]),
            grid_positions=np.zeros(max_axis_count),
            point_weights=np.zeros(GRID_SIZE * max_axis_count),
            dense_values=values[None, :dense_count].reshape(1, -1),
            values=values,
            columns=np.arange(len(values)),
            cache_state=np.array([-1, 0, 0]),
        )

    def transform(self, X: Matrix) -> BasisRows:
        """Return the basis features of X, which compiled code evaluates lazily, one row at a time."""
        if isinstance(X, np.ndarray) and self.layout.feature_count > self.layout.numeric_count:
            X = sparse.csr_array(X)  # Dense raw rows may have only numeric columns.
        max_row_length = 0
        if is_sparse(X):
            max_row_length = int((X.indptr[1:] - X.indptr[:-1]).max(initial=0))
        entries_per_row = int(self.interval_offsets[-1]) + _ESTIMATED_ENTRIES_PER_INTERACTION * len(self.interactions)
        entry_count = X.size + X.shape[0] * entries_per_row
        shape = (X.shape[0], self.feature_count)
        return BasisRows(X, shape, entry_count, partial(self._make_compiled_rows, X, max_row_length), self.transform)

    def transform_dataset(self, dataset: Dataset) -> Dataset:
        return replace(dataset, X=self.transform(dataset.X))

    def compute_statistics(self, sample: Dataset, raw_statistics: ColumnStatistics) -> ColumnStatistics:
        """Return the features' statistics: `raw_statistics` for passthrough columns, and `sample`'s for the others.

        Only as many of the raw rows in `sample` are used as can be expanded cheaply.
        """
        entries_per_row = 1 + self.transform(sample.X).size // len(sample.labels)
        row_count = max(_SAMPLE_ENTRY_COUNT // entries_per_row, _MIN_SAMPLE_ROWS)
        if len(sample.labels) > row_count:
            sample = sample.take_rows(sample_indices(len(sample.labels), row_count))
        sample = replace(sample, X=self.transform(sample.X).to_csr())
        bounds = OutlierBounds.create_unbounded(self.feature_count)
        statistics = ColumnStatistics.from_sums(*compute_column_sums(bounds, 1, sample), bounds)
        features = slice(self.passthrough_offset, None)
        raw_columns = self.passthrough_columns
        statistics.means[features] = raw_statistics.means[raw_columns]
        statistics.standard_deviations[features] = raw_statistics.standard_deviations[raw_columns]
        statistics.nonzero_fractions[features] = raw_statistics.nonzero_fractions[raw_columns]
        statistics.has_outliers[features] = raw_statistics.has_outliers[raw_columns]
        return statistics

    def get_interval_features(self, column: int) -> slice:
        """Return the features of the interval basis functions of a column that has several intervals."""
        start = self.interval_offsets[column]
        return slice(start, start + len(self.knots[column].basis_means))

    def compute_shape_function(self, column: int, coef: Array) -> Array:
        """Return a numeric column's contribution to the scores at each of its knots, with shape (outputs, knots)."""
        knots = self.knots[column]
        amplitudes = self.compute_amplitudes(column)
        increments = np.outer(coef[:, column], amplitudes.linear * np.diff(knots.locations) / np.ptp(knots.locations))
        if len(knots.basis_means) > 1:
            increments += amplitudes.interval * coef[:, self.get_interval_features(column)]
        uncentred_values = np.zeros((len(coef), len(knots.locations)))
        np.cumsum(increments, axis=1, out=uncentred_values[:, 1:])
        return uncentred_values - (increments @ knots.basis_means)[:, None]

    def list_sparse_features(self, input_index: int) -> Array:
        """Return the features of one input's main effect that are not in the dense part."""
        if input_index >= self.layout.numeric_count:
            raw_range = self.layout.input_offsets[input_index : input_index + 2]
            return self.passthrough_offset + np.arange(*np.searchsorted(self.passthrough_columns, raw_range))
        indicators = self.interval_offsets[-1] + np.flatnonzero(self.columns_with_missing == input_index)
        return np.r_[indicators, self.value_effect_features.get(input_index, slice(0))].astype(np.intp)

    def collect_paired_inputs(self) -> set[int]:
        """Return the inputs that are in an interaction."""
        return {input_index for pair in self.interactions for input_index in pair}

    def add_knots(self, new_knots: dict[int, Knots]) -> tuple[AdditiveBasis, Array]:
        """Return the basis with more knots for some columns, and the new index of each feature.

        The weights of such a column's dense features are not valid in the new basis. Its grid axis does not change.
        """
        paired_inputs = self.collect_paired_inputs()
        grid_knot_indices = {
            column: np.searchsorted(knots.locations, self.select_grid_knots(column).locations)
            for column, knots in new_knots.items()
            if column in paired_inputs
        }
        basis = replace(
            self,
            knots=[new_knots.get(column, knots) for column, knots in enumerate(self.knots)],
            grid_knot_indices=self.grid_knot_indices | grid_knot_indices,
        )
        group_starts = np.append(0, self.interval_offsets)
        shifts = np.append(0, basis.interval_offsets - self.interval_offsets)
        group_sizes = np.diff(group_starts, append=self.feature_count)
        return basis, np.arange(self.feature_count) + np.repeat(shifts, group_sizes)

    def extend_columns(
        self, layout: ColumnLayout, column_map: Array, nonempty_columns: Array
    ) -> tuple[AdditiveBasis, Array]:
        """Return the basis for a wider `layout`, and the new index of each of this basis's features.

        `column_map` holds the new index of each existing raw column. The non-numeric `nonempty_columns` also become
        passthrough columns.
        """
        existing_columns = column_map[self.passthrough_columns]
        passthrough_columns = np.union1d(existing_columns, nonempty_columns[nonempty_columns >= layout.numeric_count])
        level_columns = {index: column_map[columns] for index, columns in self.frequent_level_columns.items()}
        feature_map = np.append(
            np.arange(self.passthrough_offset),
            self.passthrough_offset + np.searchsorted(passthrough_columns, existing_columns),
        )
        basis = replace(
            self, layout=layout, passthrough_columns=passthrough_columns, frequent_level_columns=level_columns
        )
        return basis, feature_map
