"""Rebuild the feature encoder and the scaling that precede a saved model."""

from typing import TYPE_CHECKING

import numpy as np

from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.additive.terms import is_additive
from rosenblatt.errors import InputError
from rosenblatt.io.input_file import InputFile, SvmlightNames
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.preprocessing.svmlight import SvmlightFeatureEncoder

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_MALFORMED_HEADER_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


def load_features(artifact: ModelArtifact, input_file: InputFile | None = None) -> FeatureEncoder:
    """Return the encoder that converts input to the model's features.

    A model that was fitted on arrays has no stored encoder. It gets one that passes the columns through unchanged,
    for the format of `input_file`, or for svmlight if that is None.
    """
    try:
        if _uses_svmlight_encoder(artifact, input_file):
            return _load_svmlight_encoder(artifact)
        return _load_table_encoder(artifact)
    except _MALFORMED_HEADER_ERRORS as error:
        raise InputError(f"{artifact.display_name} is not a valid model: {error}") from None


def _uses_svmlight_encoder(artifact: ModelArtifact, input_file: InputFile | None) -> bool:
    if artifact.features_header:
        return artifact.features_header["kind"] == "svmlight"
    return input_file is None or input_file.format == "svmlight"


def _load_svmlight_encoder(artifact: ModelArtifact) -> SvmlightFeatureEncoder:
    header = artifact.features_header
    feature_count = artifact.result.n_features
    if not header:
        return SvmlightFeatureEncoder(feature_count)
    arff_names = None
    if header.get("naming"):
        arff_names = SvmlightNames(*header["naming"])
        _check_feature_count(len(arff_names.feature_names), feature_count)
    index_base = int(bool(header["base"]))
    return SvmlightFeatureEncoder(feature_count, index_base, arff_names)


def _load_table_encoder(artifact: ModelArtifact) -> TableFeatureEncoder:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

    feature_count = artifact.result.n_features
    if artifact.features_header:
        encoder = TableFeatureEncoder.from_header(artifact.features_header)
        # A StandardScaler outputs only the mean-imputed rows, without their category draws.
        encoder.uses_category_draws = not (is_additive(artifact.result.model) or artifact.scaler_attributes)
    else:
        has_header = artifact.feature_names is not None
        encoder = TableFeatureEncoder.from_numeric_columns(_get_column_names(artifact), has_header)
    _check_feature_count(encoder.feature_count, feature_count)
    return encoder


def _get_column_names(artifact: ModelArtifact) -> list[str]:
    """Return the feature names of a model that was fitted on arrays, or else "column 1", "column 2" and so on."""
    if artifact.feature_names is None:
        return [f"column {index + 1}" for index in range(artifact.result.n_features)]
    return [str(name) for name in artifact.feature_names]


def _check_feature_count(encoder_feature_count: int, model_feature_count: int) -> None:
    if encoder_feature_count != model_feature_count:
        raise InputError(
            f"its encoder has {encoder_feature_count} features, but its weights have {model_feature_count}"
        )


def load_scaling(artifact: ModelArtifact) -> Scaling | None:
    """Return the scaling that the model's `StandardScaler` applies to encoded rows, or None if it has no scaler."""
    attributes = artifact.scaler_attributes
    if attributes is None:
        return None
    feature_count = artifact.result.n_features
    try:
        centres = attributes["mean_"] if attributes["with_mean"] else 0
        scales = attributes["scale_"] if attributes["with_std"] else 1
        scaling = Scaling(np.full(feature_count, centres, float), np.full(feature_count, scales, float))
        return scaling.validate_parameters()
    except _MALFORMED_HEADER_ERRORS as error:
        raise InputError(f"{artifact.display_name} is not a valid model: {error}") from None
