"""The result of a search: a model whose scores are log-odds, how it was selected, and a training summary."""

from dataclasses import dataclass, field, replace
from typing import Any

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.serialization import NamedArrays, add_key_prefix
from rosenblatt.core.metrics.drift import TrainingDistributions
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.probabilities import check_threshold
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import PrimalResult, SearchResult, TrainingResult


@dataclass(kw_only=True)
class CalibratedResult(TrainingResult):
    """A model whose scores are log-odds, with the state that incremental training needs."""

    search: SearchResult = field()  # `field()` stops the base class's attribute from becoming the default.
    summary: TrainingSummary
    distributions: TrainingDistributions | None = None
    """None for a model from a file that has none."""
    stream_result: PrimalResult | None = None
    """The run of `partial_fit`, which owns the weights while it is set."""
    pending_chunks: list[Dataset] = field(default_factory=list)
    """The latest chunks of the stream, retained while their norms suggest that its scaling is out of date."""

    has_probabilities = True

    @property
    def model(self) -> Model:
        if self.stream_result:
            return self.stream_result.model
        return super().model

    @property
    def is_standardised(self) -> bool:
        return self.search.is_standardised

    @property
    def feature_means(self) -> Array:
        return self.summary.column_statistics.means

    @property
    def threshold(self) -> float | None:
        return self.search.parameters.get("threshold")

    def replace_threshold(self, threshold: float | None) -> CalibratedResult:
        """Return a copy with another probability threshold for the positive class."""
        check_threshold(threshold, len(self.classes))
        return replace(self, search=self.search.replace_threshold(threshold))

    def expose_model(self) -> Any:
        if self.stream_result:
            return self.stream_result.expose_model()
        return super().expose_model()

    def set_weights(self, name: str, values: Array) -> None:
        self._model = self.model
        self.stream_result = None
        super().set_weights(name, values)

    def _weights_to_arrays(self) -> NamedArrays:
        if self.stream_result:
            weights = add_key_prefix("stream", self.stream_result.to_arrays())
        else:
            weights = self.model.to_arrays()
        if self.distributions:
            weights |= add_key_prefix("distributions", self.distributions.to_arrays())
        return weights | add_key_prefix("summary", self.summary.to_arrays())
