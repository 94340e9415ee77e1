"""Encoded rows inside an ONNX graph, and the operations that models need on them: dot products and norms."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.runtime.jit import Array


class OnnxGraph(Protocol):
    """The methods of `preprocessing.onnx.graph.OnnxGraphBuilder` that models use."""

    def add(self, operator: str, *operands: object, **attributes: object) -> str:
        """Add a node, and return the name of its output. An operand is a tensor's name or a constant."""

    def cast(self, tensor: str, dtype: DTypeLike, /) -> str:
        """Add a Cast node, and return the name of its output."""


@dataclass
class OnnxRows:
    """A batch of encoded rows: numeric columns, followed by the one-hot columns of each categorical input.

    The one-hot columns are never materialised. Instead, an integer code selects a row of a lookup table.
    Each `add_*` method adds nodes to `graph`, and returns the name of their output.
    """

    graph: OnnxGraph
    numeric_tensor: str | None
    """The name of the tensor of numeric columns, with shape (rows, numeric columns)."""
    category_codes: list[tuple[str, Array]]
    """For each categorical input, the name of its tensor of codes, and the one-hot values imputed for an unseen level.

    An unseen level's code is the number of levels.
    """
    scaling: Scaling
    """The scaling of all the columns that the graph has yet to apply."""

    @classmethod
    def from_tensor(cls, graph: OnnxGraph, numeric_tensor: str, feature_count: int) -> OnnxRows:
        """Return rows that have only numeric columns."""
        return cls(graph, numeric_tensor, [], Scaling.identity(feature_count))

    def apply_scaling(self, scaling: Scaling | None) -> OnnxRows:
        """Return the rows transformed by `scaling`. Only a projection adds nodes; the rest is deferred."""
        if scaling is None:
            return self
        centres = self.scaling.centres + self.scaling.scales * scaling.centres
        scales = self.scaling.scales * scaling.scales
        scaled_rows = replace(self, scaling=Scaling(centres, scales))
        if scaling.projection_axes is None:
            return scaled_rows
        axes = scaling.projection_axes.T
        return self.from_tensor(self.graph, scaled_rows.add_dot_products(axes), len(axes))

    def add_dot_products(self, vectors: Array) -> str:
        """Add x·v for each row x and each row v of `vectors`, with shape (rows, vectors)."""
        return self._add_weighted_sums(vectors.T, power=1)

    def add_column_selection(self, column: int) -> str:
        """Add one column, with shape (rows, 1), such that a NaN in another column does not propagate to it."""
        if column >= self._count_numeric_columns():
            return self.add_dot_products(np.eye(1, len(self.scaling.scales), column))
        values = self.graph.add("Gather", self.numeric_tensor, [column], axis=1)
        centred_values = self.graph.add("Sub", values, self.scaling.centres[column])
        return self.graph.add("Div", centred_values, self.scaling.scales[column])

    def add_squared_norms(self) -> str:
        """Add ‖x‖², with shape (rows, 1)."""
        return self._add_weighted_sums(np.ones((len(self.scaling.scales), 1)), power=2)

    def _count_numeric_columns(self) -> int:
        one_hot_count = sum(len(imputed_values) for _, imputed_values in self.category_codes)
        return len(self.scaling.scales) - one_hot_count

    def _add_weighted_sums(self, weights: Array, power: int) -> str:
        """Add Σ weights[j]·xⱼ**power. `weights` has shape (columns, outputs), and `power` is 1 or 2.

        Inputs whose weights are all zero are omitted, except that the Sum node needs at least one operand.
        """
        summands = []
        numeric_count = self._count_numeric_columns()
        if self.numeric_tensor and (weights[:numeric_count].any() or not self.category_codes):
            centred_values = self.graph.add("Sub", self.numeric_tensor, self.scaling.centres[:numeric_count])
            values = self.graph.add("Div", centred_values, self.scaling.scales[:numeric_count])
            if power == 2:
                values = self.graph.add("Mul", values, values)
            summands.append(self.graph.add("MatMul", values, weights[:numeric_count]))
        start = numeric_count
        for codes, imputed_values in self.category_codes:
            columns = slice(start, start + len(imputed_values))
            is_last_input = columns.stop == len(self.scaling.scales)
            if weights[columns].any() or (is_last_input and not summands):
                table = self._build_lookup_table(weights[columns], columns, imputed_values, power)
                summands.append(self.graph.add("Gather", table, codes))
            start = columns.stop
        return self.graph.add("Sum", *summands)

    def _build_lookup_table(self, weights: Array, columns: slice, imputed_values: Array, power: int) -> Array:
        """Return one categorical input's part of the weighted sums for each code, with shape (levels + 1, outputs)."""
        centres = self.scaling.centres[columns]
        scales = self.scaling.scales[columns]
        scaled_zeros = ((0 - centres) / scales) ** power
        scaled_ones = ((1 - centres) / scales) ** power
        scaled_imputed_values = ((imputed_values - centres) / scales) ** power
        level_deltas = weights * (scaled_ones - scaled_zeros)[:, None]
        unseen_delta = (scaled_imputed_values - scaled_zeros) @ weights
        return np.vstack([level_deltas, unseen_delta]) + scaled_zeros @ weights
