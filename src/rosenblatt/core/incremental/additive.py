"""Update an additive model as the linear model of its basis functions.

Its interactions and value effects do not change. A column that was constant gets knots, and the second-order solver
also adds knots to a column that has few.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix, Matrix, drop_empty_columns, to_dense_array
from rosenblatt.core.data.outliers import OUTLIER_SAMPLE_SIZE, OutlierBounds
from rosenblatt.core.data.sampling import sample_indices, sample_rows
from rosenblatt.core.incremental.additive_newton import AdditiveNewtonUpdate
from rosenblatt.core.incremental.extension import extend_result, initialize_new_columns
from rosenblatt.core.incremental.update import UpdateResult, update_on_batch
from rosenblatt.core.model_selection.additive.distributions import Distribution, select_inliers
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.curvature import TermCurvature
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.monotonicity import enforce_monotonicity
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.simd import SIMD_WIDTH
from rosenblatt.core.solvers.newton.additive.expansion import measure_curvature, transfer_training_loss
from rosenblatt.core.training.result import TrainingResult

_MAX_NEWTON_CELL_COUNT = 2_000_000
"""A batch with more rows × terms than this is updated faster by the stochastic solver, and in far less memory."""
_CURVATURE_SAMPLE_SIZE = 5000
_MIN_ROWS_FOR_NEW_KNOTS = 50


def update_additive_on_batch(
    old_result: TrainingResult,
    dataset: Dataset,
    old_columns: Array,
    X_old_encoding: Matrix | None = None,
    initializer: CsrMatrix | None = None,
) -> UpdateResult:
    """Return the updated additive model. The parameters are those of `update_on_batch`.

    `X_old_encoding` is unused: a shape function is constant beyond its knots, so the old model gives later dates the
    same scores under either encoding.
    """
    old_model = old_result.model
    assert isinstance(old_model, AdditiveModel)
    X = dataset.X
    feature_count = X.shape[1]
    old_layout = old_model.basis.layout
    input_offsets = np.append(old_columns, feature_count)[old_layout.input_offsets]
    layout = replace(old_layout, input_offsets=input_offsets, feature_count=feature_count)
    _, nonempty_columns = drop_empty_columns(X)
    basis, old_features = old_model.basis.extend_columns(layout, old_columns, nonempty_columns)
    basis, feature_map = basis.add_knots(_find_initial_knots(basis, X))
    old_features = feature_map[old_features]
    linear_result = replace(old_result, _model=old_model.weights, n_features=old_model.basis.feature_count)
    if initializer is not None:
        initializer = _map_initializer(initializer, basis, old_layout)

    if _can_update_by_newton(old_result, dataset):
        extended_result = extend_result(linear_result, dataset.classes, old_features, basis.feature_count)
        if initializer is not None:
            weights = initialize_new_columns(extended_result.model, initializer)
            extended_result = replace(extended_result, _model=weights)
        if update := _update_by_newton(old_model, old_features, basis, extended_result, dataset):
            return update._replace(result=replace(update.result, n_features=feature_count))

    update = update_on_batch(linear_result, basis.transform_dataset(dataset), old_features, initializer=initializer)
    weights = enforce_monotonicity(basis, update.result.linear_model.to_dense())
    model = replace(old_model, basis=basis, weights=weights, curvature=None)
    if old_model.curvature and len(dataset.classes) == len(old_result.classes):
        model.curvature = _add_batch_curvature(old_model, model, old_features, dataset.select_active_rows())
    return update._replace(result=replace(update.result, _model=model, n_features=feature_count))


def _can_update_by_newton(result: TrainingResult, dataset: Dataset) -> bool:
    model = result.model
    assert isinstance(model, AdditiveModel)
    if model.curvature is None or model.curvature.gradient is None or not result.config.fit_intercept:
        return False
    term_count = model.basis.layout.input_count + len(model.basis.interactions)
    is_affordable = dataset.active_row_count * term_count <= _MAX_NEWTON_CELL_COUNT
    return is_affordable and dataset.output_count == 1 and dataset.groups is None


def _update_by_newton(
    old_model: AdditiveModel, old_features: Array, basis: AdditiveBasis, result: TrainingResult, dataset: Dataset
) -> UpdateResult | None:
    """Return the update in a basis with more knots, or None if that has too many points for the second-order solver.

    `result` is `old_model` as a linear model of `basis`, in which its feature i has the index `old_features[i]`.
    """
    fine_basis, feature_map = basis.add_knots(_find_finer_knots(basis, dataset.X))
    space = PointSpace(replace(fine_basis, linear_scale=1.0, nonlinear_scale=1.0))
    if not space.is_complete:
        return None
    weights = _refine_weights(basis, result.linear_model.to_dense(), space, feature_map)
    result = replace(extend_result(result, dataset.classes, feature_map, fine_basis.feature_count), _model=weights)
    prepare_update = partial(AdditiveNewtonUpdate, old_model, space, feature_map[old_features])
    return update_on_batch(result, space.basis.transform_dataset(dataset), prepare_update=prepare_update)


def _refine_weights(basis: AdditiveBasis, weights: LinearModel, space: PointSpace, feature_map: Array) -> LinearModel:
    """Return the same model in the basis of `space`, which has more knots. Feature i has the index `feature_map[i]`."""
    scores = np.zeros(space.point_count)
    for term in space.shape_functions:
        column = term.term_index
        knot_scores = basis.compute_shape_function(column, weights.coef)[0]
        scores[term.knot_points] = np.interp(
            space.basis.knots[column].locations, basis.knots[column].locations, knot_scores
        )
    points = space.feature_points[feature_map]
    scores[points[points >= 0]] = weights.coef[0, points >= 0]
    scores[-1] = weights.intercept[0]
    return space.build_weights(scores[None])


def _add_batch_curvature(
    old_model: AdditiveModel, model: AdditiveModel, old_features: Array, dataset: Dataset
) -> TermCurvature:
    """Return the curvature for the standard errors of `model`, which is `old_model` updated on `dataset`."""
    assert old_model.curvature
    weight_factor = old_model.curvature.weight_factor
    sample = dataset.take_rows(sample_indices(len(dataset.labels), _CURVATURE_SAMPLE_SIZE))
    weights = sample.get_row_weights()
    sample = replace(sample, weights=weights * dataset.get_row_weights().sum() / weights.sum())
    space = PointSpace(model.basis, dataset.output_count)
    earlier = transfer_training_loss(old_model, space, old_features, space.compute_point_scores(model.weights))
    return measure_curvature(space, model.weights, sample, weight_factor, is_exact=False, earlier=earlier)


def _estimate_distribution(basis: AdditiveBasis, X: Matrix, column: int) -> Distribution:
    """Return the distribution of a numeric column, without outliers, missing values and values with an effect."""
    cells = to_dense_array(X[:, column : column + 1])
    bounds = OutlierBounds.from_sample(sample_rows(cells, OUTLIER_SAMPLE_SIZE)).select_columns(0)
    distribution = Distribution.from_cells(cells)
    if effects := basis.value_effects.get(column):
        distribution = distribution.select_values(~np.isin(distribution.values, effects.locations))
    return select_inliers(distribution, bounds, basis.layout.fill_values[column])


def _find_initial_knots(basis: AdditiveBasis, X: Matrix) -> dict[int, Knots]:
    """Return the knots in `X` of each numeric column that has been constant until now."""
    new_knots = {}
    paired_inputs = basis.collect_paired_inputs()
    for column, knots in enumerate(basis.knots):
        if not knots.standard_deviation and column not in paired_inputs:
            column_knots = Knots.from_value_counts(*_estimate_distribution(basis, X, column))
            if column_knots.standard_deviation:
                new_knots[column] = column_knots.limit_intervals(SIMD_WIDTH if basis.nonlinear_scale else 1)
    return new_knots


def _find_finer_knots(basis: AdditiveBasis, X: Matrix) -> dict[int, Knots]:
    """Return more knots for the columns that have few, so that their shape functions can sharpen as rows accumulate."""
    if X.shape[0] < _MIN_ROWS_FOR_NEW_KNOTS:
        return {}
    new_knots = {}
    for column, knots in enumerate(basis.knots):
        interval_count = len(knots.basis_means)
        if knots.standard_deviation and interval_count <= SIMD_WIDTH:
            distribution = _estimate_distribution(basis, X, column)
            new_knots[column] = knots.add_quantiles(*distribution, 2 * SIMD_WIDTH - interval_count - 1)
    return new_knots


def _map_initializer(initializer: CsrMatrix, basis: AdditiveBasis, old_layout: ColumnLayout) -> CsrMatrix:
    """Return the initializer of the basis's columns, given that of the input columns."""
    shape_function_block = sparse.csr_array((basis.interaction_offset, basis.interaction_offset))
    grid_blocks = [_map_initializer_to_grid(initializer, basis, old_layout, pair) for pair in basis.interactions]
    passthrough_block = initializer[basis.passthrough_columns][:, basis.passthrough_columns]
    return sparse.block_diag([shape_function_block, *grid_blocks, passthrough_block], "csr")


def _map_initializer_to_grid(
    initializer: CsrMatrix, basis: AdditiveBasis, old_layout: ColumnLayout, interaction: tuple[int, int]
) -> CsrMatrix:
    """Return the initializer of an interaction's grid.

    New categories map to the last point of an axis, which the old model may not have used.
    """
    axis_maps = []
    for input_index in interaction:
        axis_map = np.eye(GRID_SIZE)
        old_column_count = old_layout.input_offsets[input_index + 1] - old_layout.input_offsets[input_index]
        start, stop = basis.layout.input_offsets[input_index : input_index + 2]
        if old_column_count < min(GRID_SIZE, stop - start):
            level_columns = basis.frequent_level_columns[input_index]
            axis_map[-1] = 0
            axis_map[-1, : len(level_columns)] = initializer[[stop - 1]][:, level_columns].toarray()
        axis_maps.append(axis_map)
    return sparse.csr_array(np.kron(*axis_maps) - np.eye(GRID_SIZE**2))
