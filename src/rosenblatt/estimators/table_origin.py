"""Link a matrix from `TableEncoder.fit_transform` to its table, for the estimator that follows it in a pipeline.

A pipeline passes only the matrix, which has neither the columns' names and types nor the rows' groups. The link is by
identity, so a copy or a subset of the matrix has none.
"""

import weakref
from typing import Any, NamedTuple

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.model_selection.folds import has_categorical_groups
from rosenblatt.core.runtime.jit import Array


class TableOrigin(NamedTuple):
    """The fitted encoder of a matrix, and the groups of its rows if an ID column repeats."""

    encoder: Any
    """A `TableEncoder`, whose module imports this one."""
    groups: Array | None

    def assign_groups(self, dataset: Dataset) -> None:
        """Set the groups of `dataset`, unless the ID is a feature that future rows will share, as a shop's is."""
        schema = self.encoder.features_.schema
        dataset.groups = self.groups
        if schema.group_column in schema.input_columns and has_categorical_groups(dataset):
            dataset.groups = None
            schema.group_column = None


_origins_by_id: dict[int, TableOrigin] = {}


def register_origin(X: Matrix, origin: TableOrigin) -> None:
    """Record the origin of `X` for as long as `X` exists."""
    _origins_by_id[id(X)] = origin
    weakref.finalize(X, _origins_by_id.pop, id(X))


def find_origin(X: object) -> TableOrigin | None:
    """Return the origin of `X`, or None if it has none or its encoder has since been fitted on other columns."""
    origin = _origins_by_id.get(id(X))
    if origin and getattr(X, "shape", ())[1:] == (origin.encoder.features_.feature_count,):
        return origin
    return None
