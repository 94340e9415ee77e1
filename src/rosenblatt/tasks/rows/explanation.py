"""Compute the feature contributions of rows that are in memory."""

import os
from dataclasses import replace
from typing import Any

from rosenblatt.core.runtime.jit import Array
from rosenblatt.estimators.conversion import (
    apply_external_transformers,
    build_artifact,
    build_estimator,
    encode_model_input,
)
from rosenblatt.forking import fork_safe
from rosenblatt.inspection.contributions import Explainer
from rosenblatt.inspection.top_contributions import RowContributions
from rosenblatt.persistence.features import load_features
from rosenblatt.persistence.model_file import read_model
from rosenblatt.tasks.base import ModelInput


def explain_rows(model: ModelInput, X: Any, top: int | None, supporting: bool) -> list[RowContributions]:
    """Return the `top` largest contributions of each row of `X`, after any transformers of other libraries."""
    model, X, feature_names = apply_external_transformers(model, X)
    return _compute_contributions(model, X, feature_names, top, supporting)


@fork_safe
def _compute_contributions(
    model: ModelInput, X: Any, feature_names: Array | None, top: int | None, supporting: bool
) -> list[RowContributions]:
    if isinstance(model, str | os.PathLike):
        artifact = read_model(model)
        estimator = build_estimator(artifact)
    else:
        artifact = build_artifact(model)
        estimator = model
    features = load_features(artifact)
    if feature_names is not None:
        artifact = replace(artifact, feature_names=feature_names)
    explainer = Explainer(artifact, features)

    contributions = list[RowContributions]()
    for rows in encode_model_input(estimator, X):
        contributions.extend(explainer.compute_contributions(rows, top, supporting))
    return contributions
