"""Write the terms of an additive model as a CSV table."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.errors import InputError
from rosenblatt.inspection.term_tables import list_score_columns
from rosenblatt.inspection.terms import NamedTerm, build_named_terms
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, write_atomically
from rosenblatt.io.predictions import PredictionWriter
from rosenblatt.persistence.features import load_features
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_AXIS_COLUMNS = ("column", "value", "column_2", "value_2")
"""The input column and its value on each axis of a term. Only an interaction has a second axis."""


def write_term_table(artifact: ModelArtifact, path: StrPath) -> dict[str, Any]:
    """Write the intercept and every point of every term, and return the `output` path and the number of `terms`."""
    if not _is_sum_of_terms(artifact):
        raise InputError("Only an additive model of numbers, categories and dates, without text, has a table of terms.")
    result = artifact.result
    features = load_features(artifact) if artifact.features_header else None
    positive_sign = 1 if result.positive_index else -1
    intercept, terms = build_named_terms(result, features, positive_sign, with_errors=True)

    missing_markers = features.schema.missing_markers if isinstance(features, TableFeatureEncoder) else []
    empty_axis_cells = [None] * len(_AXIS_COLUMNS)
    empty_error_cells = [None] * len(intercept)
    rows: list[tuple[Any, ...]] = [("(intercept)", *empty_axis_cells, 1.0, *intercept.tolist(), *empty_error_cells)]
    for term in terms:
        rows.extend(_iterate_term_rows(term))
        rows.extend(_iterate_marker_rows(term, missing_markers))

    number_columns = ["share", *list_score_columns(result.classes)]
    schema = dict.fromkeys(["term", *_AXIS_COLUMNS], str) | dict.fromkeys(number_columns, float)
    table = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    with write_atomically(path, output_kinds.TERMS_OUTPUT) as file:
        PredictionWriter(file, for_excel=True).write(table)
    return {"output": os.fspath(path), "terms": len(terms)}


def _is_sum_of_terms(artifact: ModelArtifact) -> bool:
    """Return whether the terms alone give the score: there is no scaler, and no linear weight as text has."""
    model = artifact.result.model
    if not isinstance(model, SupportsTerms) or artifact.scaler_attributes:
        return False
    return not model.extract_linear_model().compute_normal_gram().any()


def _iterate_term_rows(term: NamedTerm) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each point of `term`: its name, axis cells, fraction of the rows, scores and standard error."""
    errors = term.get_standard_errors()
    for point in np.ndindex(term.row_fractions.shape):
        axis_cells: list[str | None] = []
        for axis, index in zip(term.axes, point, strict=True):
            axis_cells += [axis.name, axis.labels[index]]
        axis_cells += [None] * (len(_AXIS_COLUMNS) - len(axis_cells))
        yield (
            term.name,
            *axis_cells,
            term.row_fractions[point],
            *term.scores[point].tolist(),
            *errors[point].tolist(),
        )


def _iterate_marker_rows(term: NamedTerm, missing_markers: list[str]) -> Iterator[tuple[Any, ...]]:
    """Yield a copy of a shape function's row for missing values, for each of the user's `missing_markers`."""
    axis, *other_axes = term.axes
    if other_axes or axis.knots is None:
        return
    numbers = [*term.scores[-1].tolist(), *term.get_standard_errors()[-1].tolist()]
    for marker in missing_markers:
        yield term.name, axis.name, f"(missing: {marker})", None, None, 0.0, *numbers
