"""Update a calibrated model on a stream of chunks."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.data.matrix import check_value_range, compute_squared_norms
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.incremental.stream import train_on_chunk
from rosenblatt.core.incremental.update import prepare_calibrated_update
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.linear import class_logits_to_outputs
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.training.result import PrimalResult

_MIN_BATCH_ROWS = 100
"""This many rows distinguish a change in the columns' distribution from one or two outliers."""

_NORM_SAMPLE_SIZE = 4 * _MIN_BATCH_ROWS


def train_calibrated_on_chunk(dataset: Dataset, result: CalibratedResult) -> CalibratedResult:
    """Return the result after one step on each row of `dataset`, in order. It may be `result`, modified in place.

    The rows are processed as a batch instead if they outnumber all earlier rows, or if the scaling no longer fits them.
    """
    check_value_range(dataset.X)
    dataset = dataset.select_active_rows()
    if not dataset.active_row_count:
        return result

    old_summary = result.summary
    summary = old_summary.merge_batch(dataset)
    has_new_classes = bool(((old_summary.class_priors == 0) & (summary.class_priors > 0)).any())
    if dataset.active_row_count >= max(old_summary.row_count, _MIN_BATCH_ROWS):
        return _train_on_batch(result, dataset, has_new_classes)

    if has_new_classes:
        # The average restarts, since a class has almost no weight in an average over the steps before its first row.
        stream = _start_stream(result, step_count=0)
    else:
        stream = result.stream_result or _start_stream(result, old_summary.row_count)

    pending_chunks = result.pending_chunks
    if pending_chunks or _exceeds_scaling(dataset, stream):
        weighted_chunk = replace(dataset, weights=old_summary.resolve_row_weights(dataset))
        chunk_copy = weighted_chunk.take_rows(np.arange(len(dataset.labels)))
        pending_chunks = [*pending_chunks, chunk_copy]
        if sum(len(chunk.labels) for chunk in pending_chunks) >= _MIN_BATCH_ROWS:
            pending_dataset = concatenate_datasets(pending_chunks)  # This also empties `pending_chunks`.
            if _exceeds_scaling(pending_dataset, stream):
                return _train_on_batch(result, pending_dataset, has_new_classes)

    config = stream.config
    class_weight = result.search.parameters["class_weight"]
    if class_weight is not None:
        # Class weights only shift the log-odds. Subtracting that shift in training is safer than one very large step.
        log_class_weights = summary.compute_log_class_weights(class_weight, result.classes)
        config = replace(config, log_priors=class_logits_to_outputs(-log_class_weights).tolist())

    weights = dataset.weights
    if old_summary.mean_weight != 1:
        weights = old_summary.resolve_row_weights(dataset)
    stream = train_on_chunk(config, replace(dataset, weights=weights), stream)

    result.stream_result = stream
    result.summary = summary
    result.pending_chunks = pending_chunks
    result.history = stream.history
    result.stop_reason = stream.stop_reason
    result.n_updates += int(stream.history["mistakes"].sum())
    return result


def _train_on_batch(result: CalibratedResult, dataset: Dataset, has_new_classes: bool) -> CalibratedResult:
    update = prepare_calibrated_update(result, dataset, has_new_classes)
    delta, run_result = update.compute_delta(slice(None))
    return update.apply_delta(delta, run_result)


def _start_stream(result: CalibratedResult, step_count: float) -> PrimalResult:
    """Return a resumable run whose weight average counts the current model as `step_count` steps."""
    scaling, config = result.summary.build_scaling_and_config(result.config)
    scaled_model = result.linear_model.to_dense().to_scaled_space(scaling)
    state = PrimalState.from_model(config, scaled_model, round(step_count))
    return PrimalResult(config, result.classes, result.n_features, result.model, scaling=scaling, _state=state)


def _exceeds_scaling(dataset: Dataset, stream: PrimalResult) -> bool:
    """Return whether the scaled rows' mean ‖x‖² is over twice the value that the step size was chosen for.

    Each ‖x‖² is clipped to `max_squared_norm`, which bounds the influence of an outlier.
    """
    assert stream.scaling
    max_squared_norm = stream.config.max_squared_norm or np.inf
    X = stream.scaling.transform(sample_rows(dataset.X, _NORM_SAMPLE_SIZE))
    relative_norms = np.minimum(compute_squared_norms(X) / max_squared_norm, 1)
    return bool(relative_norms.mean() > 2 / MAX_SQUARED_NORM_RATIO)
