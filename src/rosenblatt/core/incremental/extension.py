"""Add classes and features to a trained model, without changing the scores of its existing classes."""

import copy
from dataclasses import replace

import numpy as np

from rosenblatt.core.data.dataset import count_outputs, encode_labels
from rosenblatt.core.data.matrix import CsrMatrix, scatter_values
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.newton_setup import is_hessian_affordable
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel, require_updatable
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.primal.state import BIAS_FIELDS, PrimalState
from rosenblatt.core.training.result import PrimalResult, TrainingResult
from rosenblatt.errors import InputError

_UNSIGNED_STATE_ARRAYS = ("squared_gradient_sums", "bias_squared_gradient_sum")
"""The arrays of a `PrimalState` that keep their sign when an output is negated."""


def extend_result(
    result: TrainingResult, classes: Array, columns: Array | None = None, feature_count: int = 0
) -> TrainingResult:
    """Return a copy of `result` that has `classes`, and no solver state.

    If `columns` is given, the copy has `feature_count` features, and the old feature i has the index `columns[i]`.
    """
    result.check_updatable()
    if columns is None:
        feature_count = result.n_features
        columns = np.arange(feature_count)
    model = require_updatable(result.model).extend(_build_output_map(result, classes), columns, feature_count)
    if result.threshold is not None and len(classes) > 2:
        raise InputError(
            f"A model with `threshold={result.threshold}` has two classes and cannot add a third; "
            f"got {len(classes)} classes. Train a new model."
        )
    extended_result = TrainingResult(
        config=replace(result.config, log_priors=None),
        classes=classes,
        n_features=feature_count,
        _model=model,
        history=result.history,
        n_updates=result.n_updates,
        stop_reason=result.stop_reason,
        scaling=_extend_scaling(result.scaling, columns, feature_count),
        positive_index=result.positive_index if len(classes) == 2 else 1,
    )
    if not isinstance(result, CalibratedResult):
        return extended_result
    summary = _extend_summary(result, classes, columns, feature_count)
    return CalibratedResult(**vars(extended_result), search=result.search, summary=summary)


def _extend_scaling(scaling: Scaling | None, columns: Array, feature_count: int) -> Scaling | None:
    """Return the scaling with centre 0 and scale 1 for each new feature."""
    if scaling is None:
        return None
    centres = scatter_values(scaling.centres, columns, feature_count)
    scales = scatter_values(scaling.scales, columns, feature_count, 1)
    return Scaling(centres, scales)


def _extend_summary(result: CalibratedResult, classes: Array, columns: Array, feature_count: int) -> TrainingSummary:
    """Return the training summary with the new features, and with a prior of 0 for each new class."""
    summary = result.summary
    curvature = None
    is_affordable = is_hessian_affordable(0, feature_count, count_outputs(classes))
    if summary.curvature and is_affordable and len(classes) == len(result.classes):
        curvature = summary.curvature.expand_columns(columns, feature_count)
    return replace(
        summary,
        curvature=curvature,
        class_priors=scatter_values(summary.class_priors, encode_labels(result.classes, classes), len(classes)),
        column_statistics=summary.column_statistics.expand_columns(columns, feature_count),
        batch_statistics=summary.batch_statistics.expand_columns(columns, feature_count),
    )


def initialize_new_columns(model: Model, initializer: CsrMatrix) -> Model:
    """Return the model with `initializer @ weights` added to its weights."""
    target_columns = np.flatnonzero(np.diff(initializer.indptr))
    source_columns = np.unique(initializer.indices)
    model = require_updatable(model)
    source_weights = model.to_dense(source_columns)
    coef = source_weights.coef @ initializer[target_columns][:, source_columns].T
    return model.add_weights(LinearModel(coef, np.zeros_like(source_weights.intercept)), target_columns)


def extend_classes(result: TrainingResult, classes: Array) -> TrainingResult:
    """Return a copy of `result` that has `classes`, with its solver state extended too so that a stream can resume.

    With predictor="auto" the state is dropped and the average restarts, because a new class would have almost no
    weight in an average over all the steps. With "pocket" it is dropped as well.
    """
    extended_result = extend_result(result, classes)
    if result.state is None or result.config.predictor in ("auto", "pocket"):
        return extended_result
    output_map = _build_output_map(result, classes)
    arrays = copy.deepcopy(result.state).get_arrays()
    state = PrimalState(extended_result.config, len(output_map), extended_result.n_features, has_sparse_layout=False)
    for name in (*state.weight_buffers, *BIAS_FIELDS):
        array_map = abs(output_map) if name in _UNSIGNED_STATE_ARRAYS else output_map
        arrays[name] = array_map @ arrays[name]
    state.set_arrays(arrays)
    return PrimalResult(**vars(extended_result), _state=state)


def _build_output_map(result: TrainingResult, classes: Array) -> Array:
    """Return the matrix of shape (new outputs, old outputs) that maps the old weights to the new ones."""
    if len(classes) == 2:
        return np.ones((1, 1))
    class_map = np.eye(len(classes))[:, encode_labels(result.classes, classes)]
    if len(result.classes) > 2:
        return class_map
    # The single output of a binary model becomes two opposite outputs.
    output_map = class_map @ [[-1], [1]]
    if result.config.multi_class == "joint":
        return output_map / 2  # A joint model decides by their difference, which must equal the old score.
    return output_map
