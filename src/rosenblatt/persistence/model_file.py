"""Write and read a trained model, without scikit-learn. docs/model-files.md specifies the format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rosenblatt.core.config import CONFIG_CLASSES, PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import count_outputs
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import (
    NamedArrays,
    add_key_prefix,
    extract_by_prefix,
    get_checked_array,
    pack_float16,
    pack_sparse_arrays,
    unpack_float16,
    unpack_records,
    unpack_sparse_arrays,
)
from rosenblatt.core.metrics.drift import TrainingDistributions
from rosenblatt.core.model_selection.multilabel.result import MultilabelResult, MultilabelSummary
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_model import DualModel
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.probabilities import check_threshold
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.models.voted import VotedModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.training.result import HISTORY_DTYPE, PrimalResult, SearchResult, TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.io.output import StrPath
from rosenblatt.parameters import SearchParameters
from rosenblatt.persistence.container import Header, read_container, write_container
from rosenblatt.persistence.migrations import migrate_model_format
from rosenblatt.stored_keys import HISTORY_KEYS, SEARCH_PARAMETER_KEYS, SEARCH_RESULT_KEYS, SOLVER_CONFIG_KEYS

TAGGER_KIND = "tagger"
"""The header's "kind" in a tagger's file, which `tagger_file` reads."""

MODEL_CLASSES: dict[str, type[Model]] = {
    LinearModel.type_name: LinearModel,
    SparseLinearModel.type_name: SparseLinearModel,
    AdditiveModel.type_name: AdditiveModel,
    VotedModel.type_name: VotedModel,
    DualModel.type_name: DualModel,
}
"""The registry of model classes, by the `type_name` that a file's header stores as "kind".

`read_model` looks up the class here, and calls its `from_arrays`. A new model type needs an entry to be loadable.
"""


@dataclass(slots=True)
class ModelArtifact:
    """The content of a model file: a training result, and the preprocessing that precedes its model."""

    result: TrainingResult
    feature_names: Array | None = None
    """The column names of the data frame that an estimator was fitted on."""
    features_header: Header | None = None
    """The serialised `FeatureEncoder`, which converts a file or a data frame to a feature matrix."""
    scaler_attributes: dict[str, Any] | None = None
    """The attributes of a `StandardScaler` that precedes the estimator."""
    step_names: list[str] | None = None
    """The names of a pipeline's steps. An empty list means that the estimator contains its encoder."""
    display_name: str = "The model"
    """The name of the model in error messages."""
    device: str = "cpu"
    """The device to predict on. It is not stored in the file."""


def write_model(path: StrPath, artifact: ModelArtifact) -> None:
    """Write `artifact` to a model file, atomically."""
    header = _build_header(artifact)
    arrays = artifact.result.to_arrays()
    if artifact.features_header and artifact.features_header.get("texts"):
        header["features"], text_arrays = _extract_text_arrays(artifact.features_header)
        arrays |= text_arrays
    write_container(path, header, pack_float16(pack_sparse_arrays(arrays)))


def _build_header(artifact: ModelArtifact) -> Header:
    result = artifact.result
    classes = result.classes
    if classes.dtype.kind == "T":  # NumPy's variable-width strings.
        classes = classes.astype(object)
    header = {
        "kind": result.model.type_name,
        "task": result.task,
        "form": result.config.solver_type,
        "settings": pack_config(result.config),
        "classes": {"values": classes, "dtype": classes.dtype.str},
        "n_features": result.n_features,
        "n_updates": result.n_updates,
        "stop_reason": result.stop_reason,
        "feature_names": artifact.feature_names,
        "features": artifact.features_header,
        "positive": result.positive_index,
        "search": _pack_search(result.search) if result.search else None,
        "scaler": artifact.scaler_attributes,
        "steps": artifact.step_names,
    }
    if isinstance(result, CalibratedResult) and result.stream_result:
        header["stream"] = pack_config(result.stream_result.config)
    return header


def _extract_text_arrays(features_header: Header) -> tuple[Header, NamedArrays]:
    """Return `features_header` without the text encoders' arrays, and those arrays, which are too large for JSON."""
    arrays: NamedArrays = {}
    text_headers = list(features_header["texts"])
    for index, text_header in enumerate(text_headers):
        if text_header:  # A hashing encoder has no header.
            arrays |= add_key_prefix(f"texts.{index}", text_header["arrays"])
            text_headers[index] = text_header | {"arrays": None}
    return features_header | {"texts": text_headers}, arrays


def _restore_text_arrays(features_header: Header, arrays: NamedArrays) -> None:
    """Put the arrays that `_extract_text_arrays` removed back into `features_header`."""
    for index, text_header in enumerate(features_header.get("texts") or []):
        if text_header:
            text_header["arrays"] = extract_by_prefix(f"texts.{index}", arrays)


def read_model(path: StrPath) -> ModelArtifact:
    """Return the content of a classifier's model file, of any format version. Raise InputError if it is invalid."""
    header, arrays = read_container(path)
    if "checkpoint" in header:
        raise InputError(f"{path} is a checkpoint, not a model. Run the same train command again to finish it.")
    with wrap_invalid_model_errors(path):
        arrays = unpack_sparse_arrays(unpack_float16(arrays))
        header, arrays = migrate_model_format(header, arrays)
        result = _unpack_result(header, arrays)
        if header["features"]:
            _restore_text_arrays(header["features"], arrays)
        feature_names = header["feature_names"]
        if feature_names is not None:
            feature_names = np.array(feature_names, object)
        return ModelArtifact(
            result,
            feature_names=feature_names,
            features_header=header["features"],
            scaler_attributes=header["scaler"],
            step_names=header["steps"],
            display_name=os.fspath(path),
        )


def is_tagger_file(path: StrPath) -> bool:
    """Return whether the model file holds a tagger. Only its header is read."""
    header, _ = read_container(path, only_header=True)
    return header.get("kind") == TAGGER_KIND


@contextmanager
def wrap_invalid_model_errors(path: StrPath) -> Iterator[None]:
    """Convert the exceptions that malformed file content causes to an InputError that names `path`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is not a valid model: it lacks {error}") from None
    except (IndexError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a valid model: {error}") from None


def _unpack_result(header: Header, arrays: NamedArrays) -> TrainingResult:
    """Return the training result, as the subclass that the header calls for."""
    feature_count = int(header["n_features"])
    model_class = MODEL_CLASSES[header["kind"]]
    classes = _unpack_classes(header["classes"])
    if feature_count < 1:
        raise InputError(f"n_features must be at least 1; got {feature_count}")
    config = _unpack_config(header["settings"], CONFIG_CLASSES[header["form"]])

    result: TrainingResult
    if header["task"] == MultilabelResult.task:
        model = model_class.from_arrays(arrays, config, len(classes), feature_count)
        history = _unpack_history(arrays)
        search = _unpack_search(header["search"])
        summary = None
        if summary_arrays := extract_by_prefix("label_summary", arrays):
            summary = MultilabelSummary.from_arrays(summary_arrays, len(classes), feature_count)
        result = MultilabelResult(config, classes, feature_count, model, history, search=search, summary=summary)
    elif header["task"] != TrainingResult.task:
        raise InputError(f"its task {header['task']!r} is unknown")
    elif "stream" in header:
        stream_config = _unpack_config(header["stream"], PrimalConfig)
        stream_arrays = extract_by_prefix("stream", arrays)
        stream_result = _unpack_solver_result(stream_arrays, stream_config, LinearModel, classes, feature_count)
        result = TrainingResult(config, classes, feature_count, stream_result.model, stream_result.history)
        result = _attach_search(result, header, arrays, cast(PrimalResult, stream_result))
    else:
        result = _unpack_solver_result(arrays, config, model_class, classes, feature_count)
        result = _attach_search(result, header, arrays)

    result.n_updates = int(header["n_updates"])
    result.stop_reason = str(header["stop_reason"])
    if header["positive"] not in (0, 1):
        raise InputError(f"its positive class index must be 0 or 1; got {header['positive']!r}")
    result.positive_index = int(header["positive"])
    return result


def _unpack_classes(stored_classes: Header) -> Array:
    classes = np.array(stored_classes["values"], stored_classes["dtype"])
    if classes.ndim != 1 or len(classes) < 2:
        raise InputError(f"it needs a list of at least two classes; got an array of shape {classes.shape}")
    label_types = {type(label) for label in classes.tolist()}
    if label_types not in ({str}, {int}, {float}, {bool}):
        raise InputError("its classes are malformed: they must all have one type, which is str, int, float or bool")
    return classes


def _unpack_history(arrays: NamedArrays) -> Array:
    return unpack_records(arrays, "history", HISTORY_DTYPE, HISTORY_KEYS)


def _unpack_solver_result(
    arrays: NamedArrays, config: SolverConfig, model_class: type[Model], classes: Array, feature_count: int
) -> TrainingResult:
    """Return the result of one solver run. It is a `PrimalResult` if `arrays` include the solver's state."""
    output_count = count_outputs(classes)
    _check_logistic_config(config, output_count)
    # A model that can be built from the state is not stored. "is_last" then tells which predictor builds it.
    model = None
    if "is_last" not in arrays:
        model = model_class.from_arrays(arrays, config, output_count, feature_count)
    history = _unpack_history(arrays)
    scaling = Scaling.from_arrays(extract_by_prefix("scaling", arrays), feature_count)
    state_arrays = extract_by_prefix("state", arrays)
    if model and not state_arrays:
        return TrainingResult(config, classes, feature_count, model, history, scaling=scaling)

    state = PrimalState(config, output_count, feature_count, has_sparse_layout=False)
    state.load_stored_arrays(state_arrays)
    result = PrimalResult(config, classes, feature_count, model, history, scaling=scaling, _state=state)
    if model is None:
        uses_last_weights = get_checked_array(arrays, "is_last", bool, 1).item()
        predictor = "last" if uses_last_weights else config.predictor
        with np.errstate(all="ignore"):
            model_arrays = result.build_model_from_state(predictor).to_dense().to_arrays()
        # `from_arrays` validates the weights, as it does those of a stored model.
        result.replace_state(state, LinearModel.from_arrays(model_arrays, config, output_count, feature_count))
    return result


def _check_logistic_config(config: SolverConfig, output_count: int) -> None:
    """Raise InputError if the parameters of the logistic update are invalid."""
    log_priors = np.array(config.log_priors or [0.0] * output_count, float)
    if log_priors.shape != (output_count,) or not np.isfinite(log_priors).all():
        raise InputError(f"its log priors must be {output_count} finite numbers; got {config.log_priors!r}")
    if config.soft and not config.margin:
        raise InputError(f"its logistic update requires a nonzero margin; got {config.margin!r}")


def _attach_search(
    result: TrainingResult, header: Header, arrays: NamedArrays, stream_result: PrimalResult | None = None
) -> TrainingResult:
    """Return `result` as a `CalibratedResult` if the header records a search, and otherwise unchanged."""
    if not header["search"]:
        return result
    search = _unpack_search(header["search"])
    class_count = len(result.classes)
    weight_count = result.n_features
    if isinstance(result.model, AdditiveModel):
        weight_count = result.model.basis.feature_count
    summary = TrainingSummary.from_arrays(extract_by_prefix("summary", arrays), class_count, weight_count)
    calibrated_result = CalibratedResult(**vars(result), search=search, summary=summary, stream_result=stream_result)
    distribution_arrays = extract_by_prefix("distributions", arrays)
    calibrated_result.distributions = TrainingDistributions.from_arrays(distribution_arrays, result.n_features)
    check_threshold(calibrated_result.threshold, class_count)
    return calibrated_result


def _pack_search(search: SearchResult) -> Header:
    stored_parameters = SEARCH_PARAMETER_KEYS.to_stored(_pack_parameters(search.parameters))
    return SEARCH_RESULT_KEYS.to_stored(vars(search)) | {"parameters": stored_parameters}


def _unpack_search(stored_search: Header) -> SearchResult:
    parameters = _unpack_parameters(SEARCH_PARAMETER_KEYS.from_stored(stored_search["parameters"]))
    fields = SEARCH_RESULT_KEYS.from_stored(stored_search)
    fields["parameters"] = parameters
    return SearchResult(**fields)


def pack_config(config: SolverConfig | SearchParameters) -> Header:
    """Return the parameters of `config` as values that a header can hold, by stored key."""
    key_map = SOLVER_CONFIG_KEYS if isinstance(config, SolverConfig) else SEARCH_PARAMETER_KEYS
    return key_map.to_stored(_pack_parameters(vars(config)))


def _unpack_config(stored_config: Header, config_class: type[SolverConfig]) -> SolverConfig:
    # Formats 1 and 2 store the parameters of every solver, whichever one was used.
    return config_class.from_options(_unpack_parameters(SOLVER_CONFIG_KEYS.from_stored(stored_config)))


def _pack_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `parameters` whose values a header can hold."""
    if callable(parameters.get("kernel")):
        raise InputError("A model with a callable kernel cannot be saved, because a model file holds no code.")
    packed = dict(parameters)
    for name, value in parameters.items():
        if callable(value):  # A scorer is not needed after fitting.
            packed[name] = None
        elif isinstance(value, range):
            packed[name] = list(value)
    if "device" in packed:
        packed["device"] = "cpu"  # A model must load and predict on a machine without a GPU.
    if isinstance(packed["class_weight"], dict):  # JSON would convert its keys to strings.
        packed["class_weight"] = list(packed["class_weight"].items())
    if isinstance(packed["random_state"], np.random.RandomState):
        packed["random_state"] = packed["random_state"].get_state(legacy=False)
    return packed


def _unpack_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters`, with `class_weight` and `random_state` restored in place to their original types."""
    if isinstance(parameters["class_weight"], list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    if isinstance(parameters["random_state"], dict):
        rng = np.random.RandomState()
        rng.set_state(parameters["random_state"])
        parameters["random_state"] = rng
    return parameters
