"""Convert between fitted estimators or pipelines and the `ModelArtifact` that a model file holds.

A `model` here is an estimator or a `Pipeline` that ends with one. Before the estimator, a pipeline that can be saved
has an optional `TableEncoder` or `TextVectorizer`, and then an optional `StandardScaler`.
"""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from rosenblatt.core.model_selection.multilabel.result import MultilabelResult
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.estimators.additive import AdditivePerceptron
from rosenblatt.estimators.base import BasePerceptron
from rosenblatt.estimators.batch import BatchPerceptron
from rosenblatt.estimators.cv import PerceptronCV
from rosenblatt.estimators.dual import DualPerceptron
from rosenblatt.estimators.perceptron import Perceptron
from rosenblatt.estimators.pipeline import TablePipeline
from rosenblatt.estimators.update_guard import revise_estimator
from rosenblatt.estimators.validation import validate_rows
from rosenblatt.estimators.vectorizer import TextVectorizer
from rosenblatt.formatting import format_list
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows

if TYPE_CHECKING:
    from rosenblatt.estimators.encoder import TableEncoder
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_ESTIMATORS_BY_SOLVER_TYPE: dict[str, type[BasePerceptron]] = {
    Perceptron._solver_type: Perceptron,
    BatchPerceptron._solver_type: BatchPerceptron,
    DualPerceptron._solver_type: DualPerceptron,
}
_SCALER_PARAMETERS = ("with_mean", "with_std")
_SCALER_FITTED_ATTRIBUTES = ("mean_", "var_", "scale_", "n_samples_seen_")


def build_artifact(model: Any) -> ModelArtifact:
    """Return the artifact of a fitted estimator or pipeline. Raise TypeError if a model file cannot hold it."""
    steps = _get_steps(model)
    *transformers, estimator = steps
    if not isinstance(estimator, BasePerceptron):
        raise TypeError(f"The model must be a rosenblatt estimator, not a {type(estimator).__name__}.")
    artifact = ModelArtifact(
        _copy_result(estimator),
        feature_names=getattr(steps[0], "feature_names_in_", None),
        features_header=estimator._features_header,
    )

    if isinstance(estimator, AdditivePerceptron) and estimator.encoder_:
        if transformers:
            raise TypeError("An AdditivePerceptron that was fitted on a table can be saved only without earlier steps.")
        features_header = estimator.encoder_.features_.to_header()
        return replace(artifact, feature_names=None, features_header=features_header, step_names=[])
    if not transformers:
        return artifact

    artifact.step_names = [name for name, _ in model.steps]
    if type(transformers[-1]) is StandardScaler:
        scaler = transformers.pop()
        attribute_names = _SCALER_PARAMETERS + _SCALER_FITTED_ATTRIBUTES
        artifact.scaler_attributes = {name: getattr(scaler, name) for name in attribute_names}
    if transformers:
        artifact.features_header = _get_sole_encoder(transformers).features_.to_header()
        artifact.feature_names = None
    return artifact


def _get_steps(model: Any) -> list[Any]:
    """Return the steps of a pipeline, or a list of the one estimator."""
    if isinstance(model, Pipeline):
        return [step for _, step in model.steps]
    return [model]


def _copy_result(estimator: BasePerceptron) -> TrainingResult:
    """Return a shallow copy of the estimator's result, with its current `classes_` and `threshold`."""
    estimator._get_model()  # This validates weights that were set manually.
    result = copy.copy(estimator._get_result())
    result.classes = np.asarray(estimator.classes_)
    threshold = estimator._get_threshold()
    if isinstance(result, CalibratedResult | MultilabelResult) and threshold != result.threshold:
        return result.replace_threshold(threshold)
    return result


def _get_sole_encoder(transformers: list[Any]) -> TableEncoder | TextVectorizer:
    """Return the only transformer, or raise TypeError if there are several or it is not one of our encoders."""
    from rosenblatt.estimators.encoder import TableEncoder

    if len(transformers) == 1 and isinstance(transformers[0], TableEncoder | TextVectorizer):
        return transformers[0]
    class_names = format_list([type(transformer).__name__ for transformer in transformers])
    raise TypeError(
        f"A model file can hold a TableEncoder or a TextVectorizer, and then a StandardScaler, but not {class_names}."
    )


def build_estimator(artifact: ModelArtifact) -> Any:
    """Return the artifact as a fitted estimator, or as a pipeline if it has preprocessing steps."""
    encoder = _build_encoder(artifact)
    steps: dict[str, Any] = {}
    if encoder:
        steps["features"] = encoder
    if artifact.scaler_attributes and load_scaling(artifact):  # `load_scaling` validates the attributes.
        steps["scaler"] = _build_scaler(artifact.scaler_attributes, artifact)

    # Only the first step has the feature names.
    feature_names = None if steps else artifact.feature_names
    estimator = _select_estimator_class(artifact.result)._from_result(artifact.result, feature_names)
    if not encoder:
        estimator._features_header = artifact.features_header
    elif isinstance(estimator, AdditivePerceptron):
        table_encoder = cast("TableEncoder", encoder)
        if artifact.step_names == []:  # The encoder belongs to the estimator, and is not a pipeline step.
            estimator._set_encoder(table_encoder)
            return estimator._set_fitted_state(artifact.result, feature_names=None)
        estimator._naming_encoder = table_encoder
    if not steps:
        return estimator

    steps["perceptron"] = estimator
    step_names = artifact.step_names or list(steps)
    pipeline_class = TablePipeline if encoder else Pipeline
    return pipeline_class(list(zip(step_names, steps.values(), strict=True)))


def _build_encoder(artifact: ModelArtifact) -> TableEncoder | TextVectorizer | None:
    """Return the fitted encoder of a model of tables or texts, or None for a model of arrays or svmlight files."""
    features = load_features(artifact)  # This validates a header of any kind.
    if not artifact.features_header or artifact.features_header["kind"] != "table":
        return None
    table_features = cast("TableFeatureEncoder", features)
    if table_features.schema.is_vectorizer:
        return TextVectorizer._from_features(table_features)
    from rosenblatt.estimators.encoder import TableEncoder

    return TableEncoder._from_features(table_features)


def _build_scaler(attributes: dict[str, Any], artifact: ModelArtifact) -> StandardScaler:
    scaler = StandardScaler(**{name: attributes.get(name) for name in _SCALER_PARAMETERS})
    for name in _SCALER_FITTED_ATTRIBUTES:
        value = attributes.get(name)
        if value is not None:
            value = np.array(value)[()]  # A list becomes an array, and a number becomes a NumPy scalar.
        setattr(scaler, name, value)
    scaler.n_features_in_ = artifact.result.n_features
    if artifact.feature_names is not None:
        scaler.feature_names_in_ = artifact.feature_names
    return scaler


def _select_estimator_class(result: TrainingResult) -> type[BasePerceptron]:
    if not result.has_probabilities:
        return _ESTIMATORS_BY_SOLVER_TYPE[result.config.solver_type]
    if isinstance(result.model, AdditiveModel):
        return AdditivePerceptron
    return PerceptronCV


def apply_external_transformers(model: Any, X: Any) -> tuple[Any, Any, Array | None]:
    """Return a pipeline's estimator, the transformed X and its feature names, if a model file cannot hold its steps.

    For any other model, return `model`, X and None.
    """
    transformers = _get_steps(model)[:-1]
    if transformers and type(transformers[-1]) is StandardScaler:
        transformers.pop()
    if not transformers or (len(transformers) == 1 and _is_fitted_encoder(transformers[0])):
        return model, X, None
    try:
        feature_names = model[:-1].get_feature_names_out()
    except AttributeError:  # Not every transformer names its output columns.
        feature_names = None
    return model[-1], model[:-1].transform(X), feature_names


def _is_fitted_encoder(step: object) -> bool:
    """Return whether `step` is a fitted `TableEncoder` or `TextVectorizer`, without importing the former."""
    return hasattr(step, "features_")


def _get_input_step(model: Any) -> Any:
    """Return the encoder, scaler or estimator that receives the user's input."""
    first_step = _get_steps(model)[0]
    if isinstance(first_step, AdditivePerceptron) and first_step.encoder_:
        return first_step.encoder_
    return first_step


def encode_model_input(model: Any, X: Any, extends_model: bool = False) -> list[EncodedRows]:
    """Return X, in blocks, as the input of the model's scaler or, without a scaler, of its estimator.

    `extends_model` is the `ReadOptions` field that is set for the rows of an update.
    """
    input_step = _get_input_step(model)
    if not _is_fitted_encoder(input_step):
        X = validate_rows(input_step, X)
        if input_step is model and isinstance(model._result.model, AdditiveModel):
            X = model._result.model.basis.layout.impute_missing(X)
        return [EncodedRows(X, y=None)]

    encoded_blocks = []
    for block in input_step._parse_blocks(X, extends_model):
        # Encoding modifies the numeric values in place, and the caller also needs the original ones.
        block_copy = replace(block, numeric_values=block.numeric_values.copy())
        encoded_blocks.append(EncodedRows(input_step.features_.encode_block(block_copy), y=None, parsed_block=block))
    return encoded_blocks


def apply_model_update(model: Any, artifact: ModelArtifact, update_scores: dict[str, Any] | None) -> None:
    """Replace the model's weights and encoding, in place, with those of `artifact`, which is its updated version.

    `update_scores` are the metrics on held-out rows, which become the estimator's `update_scores_`.
    """
    estimator: BasePerceptron = _get_steps(model)[-1]
    input_step = _get_input_step(model)
    features = load_features(artifact) if _is_fitted_encoder(input_step) else None
    feature_names = None
    if artifact.result.n_features == estimator.n_features_in_:
        feature_names = getattr(estimator, "feature_names_in_", None)
    features_header = estimator._features_header
    with revise_estimator(estimator):
        if features:
            input_step._set_fitted_state(features)
        estimator._set_fitted_state(artifact.result, feature_names)
        estimator._features_header = features_header
    estimator.update_scores_ = update_scores
    if isinstance(estimator, PerceptronCV):
        estimator._clear_warmup_buffer()
