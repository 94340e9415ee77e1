"""The recorded steps of a training run, without any way to display them."""

import functools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from rosenblatt.core.models.kernel_functions import KernelEvaluator
from rosenblatt.core.models.kernel_model import DualModel
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.tracing import TraceRecorder, TraceStep
from rosenblatt.viz.language import Translator

_RELATIVE_ROUNDING_ERROR = 1e-13


class TraceRecord(Sequence[TraceStep]):
    """A sequence of `TraceStep`s, with the data and the result of their run."""

    def __init__(
        self,
        recorder: TraceRecorder,
        result: TrainingResult,
        feature_names: Sequence[str] | None,
        translator: Translator,
    ) -> None:
        self._steps = recorder.steps
        self.result = result
        self.result.positive_index = recorder.positive_index
        self.feature_names = feature_names
        self.translator = translator
        self.dataset = recorder.dataset
        self.initial_model = recorder.initial_model
        self.is_cut = recorder.is_truncated
        """Whether training made more updates than were recorded."""

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> TraceStep: ...
    @overload
    def __getitem__(self, index: slice) -> list[TraceStep]: ...
    def __getitem__(self, index: int | slice) -> TraceStep | list[TraceStep]:
        return self._steps[index]

    def get_model_after(self, update_count: int) -> LinearModel | DualModel:
        return self[update_count - 1].model if update_count else self.initial_model

    @property
    def summary(self) -> str:
        """A sentence on how training ended."""
        summary = self.translator.describe_training_outcome(self.result)
        if self.is_cut:
            summary += " " + self.translator("Cut short: only the first {:,} can be shown.", len(self))
        return summary

    @property
    def gram(self) -> Array | None:
        """The Gram matrix of the dual form, computed on demand."""
        if not isinstance(self.initial_model, DualModel):
            return None
        all_rows = np.arange(len(self.dataset.labels))
        return self.compute_gram_block(all_rows, all_rows)

    def compute_gram_block(self, row_indices: Array, column_indices: Array) -> Array:
        """Return part of the Gram matrix of the dual form."""
        assert isinstance(self.initial_model, DualModel)
        X = self.dataset.X
        evaluator = KernelEvaluator(self.initial_model.kernel, X[column_indices], column_indices, X)
        return evaluator.compute_block(X[row_indices])

    @functools.cached_property
    def _max_magnitudes(self) -> dict[str, Any]:
        """The largest absolute value that each weight, each intercept and the margin have had."""
        model = self.initial_model
        initial_coef = model.to_dense().coef if isinstance(model, SupportsLinearWeights) else 0.0
        magnitudes: dict[str, Any] = {"w": abs(initial_coef), "b": abs(model.intercept), "margin": 0.0}
        for step in self:
            for name, value in ("w", step.coef), ("b", step.intercept), ("margin", step.margin):
                if value is not None:
                    magnitudes[name] = np.maximum(magnitudes[name], np.abs(value))
        magnitudes["margin"] += magnitudes["b"].max()
        return magnitudes

    def zero_rounding_error(self, name: str, value: Any) -> Any:
        """Return a "w", "b" or "margin" for display, with 0 in place of a rounding residue such as 2.8e-17."""
        if value is None or name not in self._max_magnitudes:
            return value
        tolerance = _RELATIVE_ROUNDING_ERROR * np.reshape(self._max_magnitudes[name], np.shape(value))
        return np.where(abs(value) <= tolerance, 0.0, value)
