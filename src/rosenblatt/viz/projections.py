"""Project rows of many features to two dimensions, so that each stays on its true side of the boundary."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models import margins
from rosenblatt.core.models.base import Model, compute_normal_gram
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.viz.plot_data import PlotData, get_hyperplane

# Only the differences of three scores matter. In these coordinates, each class occupies a sector of 120 degrees.
_THREE_CLASS_PROJECTION = np.array([[-1, -(3**-0.5)], [1, -(3**-0.5)], [0, 2 * 3**-0.5]])
THREE_CLASS_PROJECTED_MODEL = LinearModel(_THREE_CLASS_PROJECTION, np.zeros(3))
"""The model that classifies projected points as any model of three classes does its rows."""
MAX_SLICE_FEATURES = 2000
_MAX_JITTER = 0.3


@dataclass(slots=True)
class ModelSlice:
    """A model restricted to the two-dimensional plane of the points `centre + (u, v) @ directions`."""

    model: Model
    centre: Array
    directions: Array

    def compute_scores(self, points: Array) -> Array:
        """Return the scores of points (u, v)."""
        if isinstance(self.model, SupportsLinearWeights):
            projected_coef = self.model.to_dense().coef @ self.directions.T
            return points @ projected_coef.T + self.model.compute_scores(self.centre[None])
        if len(self.centre) > MAX_SLICE_FEATURES:
            raise InputError(
                f"Nonlinear boundaries can be overlaid for at most {MAX_SLICE_FEATURES:,} features; "
                f"got {len(self.centre):,}."
            )
        return self.model.compute_scores(self.centre + points @ self.directions)


def make_single_feature_slice(model: Model) -> ModelSlice:
    """Return the slice that scores the points which `project_rows` gives for rows of one feature."""
    return ModelSlice(model, np.zeros(1), np.array([[1.0], [0.0]]))


def project_rows(
    data: PlotData, model: Model, scores: Array, vertical_direction: Array | None = None
) -> tuple[Array, list[str]]:
    """Return a two-dimensional point for each row, and the axis labels.

    For two classes, `vertical_direction` fixes the direction in feature space that the y axis shows.
    """
    translate = data.translator
    jittered_labels = data.labels + np.random.default_rng(0).uniform(-_MAX_JITTER, _MAX_JITTER, len(scores))
    if data.X.shape[1] == 1:
        return np.column_stack([to_dense_array(data.X), jittered_labels]), [data.feature_names[0], translate("class")]
    if scores.shape[1] == 3:
        axis_labels = [translate("second score less the first"), translate("third score above the others")]
        return scores @ _THREE_CLASS_PROJECTION, axis_labels

    x_values, x_label = _compute_signed_distances(model, scores, data.labels)
    if scores.shape[1] > 1:
        return np.column_stack([x_values, jittered_labels]), [translate(x_label), translate("class")]
    if vertical_direction is None:
        vertical_direction = _find_direction_along_boundary(data, model)
    points = np.column_stack([x_values, data.X @ vertical_direction])
    return points, [translate(x_label), translate("main other direction")]


def _compute_signed_distances(model: Model, scores: Array, labels: Array) -> tuple[Array, str]:
    """Return each row's distance from the boundary, or its score if the model has no distances, and the axis label."""
    is_binary = scores.shape[1] == 1
    try:
        gram = compute_normal_gram(model)
        if is_binary:
            return margins.compute_distances(scores, gram)[:, 0], "distance from the plane"
        return margins.compute_margins(scores, labels, gram), "distance into the row's own class"
    except InputError:  # A voted model has no hyperplane, and neither do weights of zero.
        if is_binary:
            return scores[:, 0], "score"
        return margins.compute_margins(scores, labels, None), "score"


def _find_direction_along_boundary(data: PlotData, model: Model) -> Array:
    hyperplane = get_hyperplane(model)
    if hyperplane is None or not hyperplane.normal.any():
        return data.compute_principal_direction()
    return data.compute_principal_direction([hyperplane.normal / np.linalg.norm(hyperplane.normal)])
