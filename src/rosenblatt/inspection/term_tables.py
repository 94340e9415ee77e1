"""One term of an additive model as a data frame."""

from typing import cast

import numpy as np
import polars as pl

from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.formatting import format_list
from rosenblatt.inspection.terms import NamedAxis, NamedTerm, build_named_terms
from rosenblatt.preprocessing.base import FeatureEncoder


@fork_safe
def build_term_table(
    result: TrainingResult, features: FeatureEncoder | None, key: str | tuple[str, ...]
) -> pl.DataFrame:
    """Return the frame that `AdditivePerceptron.get_term_table` documents."""
    _, terms = build_named_terms(result, features, 1 if result.positive_index else -1, with_errors=True)
    term = _find_term(terms, list(key) if isinstance(key, tuple | list) else [key])

    values_by_output = np.concatenate([term.scores, term.get_standard_errors()], axis=-1)
    statistics = {
        name: values_by_output[..., index].ravel() for index, name in enumerate(list_score_columns(result.classes))
    }
    row_count = cast(CalibratedResult, result).summary.row_count
    statistics["row_count"] = np.rint(row_count * term.row_fractions.ravel()).astype(np.int64)

    values = {}
    for axis, point_indices in zip(term.axes, np.indices(term.row_fractions.shape), strict=True):
        name = f"input {axis.name}" if axis.name in statistics else axis.name
        values[name] = _list_axis_values(axis).gather(point_indices.ravel())
    return pl.DataFrame(values | statistics).fill_nan(None)


def list_score_columns(classes: Array) -> list[str]:
    """Return the names of the columns of each output's score, followed by those of their standard errors."""
    suffixes = [""] if len(classes) == 2 else [f"_{label}" for label in classes.tolist()]
    return [prefix + suffix for prefix in ("score", "standard_error") for suffix in suffixes]


def _find_term(terms: list[NamedTerm], names: list[str]) -> NamedTerm:
    """Return the term whose axes have `names`, or else the most important one that derives from those columns."""
    for get_name in (lambda axis: axis.name, lambda axis: axis.source_column):
        for term in terms:
            if sorted(map(get_name, term.axes)) == sorted(map(str, names)):
                return term
    term_names = format_list([term.name for term in terms])
    raise InputError(
        f"The model has no table for the term {' × '.join(map(str, names))!r}. Its terms are {term_names}."
    )


def _list_axis_values(axis: NamedAxis) -> pl.Series:
    if axis.knots is None or axis.date_kind:
        return pl.Series(axis.labels)
    return pl.Series([*axis.knots.tolist(), None], dtype=pl.Float64)
