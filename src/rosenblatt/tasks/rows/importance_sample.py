"""Rank a saved linear model's weights on evaluated rows, since its training rows are not available."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rosenblatt.core.data.dataset import make_unweighted_dataset
from rosenblatt.core.data.matrix import as_matrix
from rosenblatt.core.data.sampling import sample_indices, sample_rows
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.inspection.importances import find_top_weights
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows, FeatureEncoder

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_SAMPLE_ROW_COUNT = 4000
_SAMPLE_TEXT_COUNT = 500


class ImportanceSample:
    """Retains some rows of the first batch."""

    def __init__(self, artifact: ModelArtifact) -> None:
        self._artifact = artifact
        self._source: InMemorySource | None = None
        self.features = _load_named_features(artifact)

    def add_batch(self, rows: EncodedRows) -> None:
        if self._source:
            return
        X = as_matrix(sample_rows(rows.X, _SAMPLE_ROW_COUNT))
        self._source = InMemorySource(make_unweighted_dataset(X, np.zeros(X.shape[0], np.int32), np.arange(2)))
        if self.features.has_text and rows.parsed_block:
            from rosenblatt.io.tables.cells import to_string_list

            features = cast("TableFeatureEncoder", self.features)
            indices = sample_indices(rows.X.shape[0], _SAMPLE_TEXT_COUNT)
            text_columns = rows.parsed_block.string_columns[len(features.category_encoders) :]
            features.text_samples = [to_string_list(texts.gather(indices)) for texts in text_columns]

    def find_top_weights(self) -> list[dict[str, Any]]:
        """Return `find_top_weights` on the retained rows."""
        result = self._artifact.result
        if self._source is None or not isinstance(result.model, SupportsLinearWeights):
            return []
        if scaling := load_scaling(self._artifact):
            result = replace(result, _model=result.model.absorb_scaling(scaling))
        return find_top_weights(result, self.features, self._source)


def _load_named_features(artifact: ModelArtifact) -> FeatureEncoder:
    """Return the model's encoder. That of a model of arrays has its column names, or x0, x1 and so on."""
    if artifact.features_header:
        return load_features(artifact)
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

    names = [f"x{index}" for index in range(artifact.result.n_features)]
    if artifact.feature_names is not None:
        names = list(map(str, artifact.feature_names))
    return TableFeatureEncoder.from_numeric_columns(names, has_header=True)
