"""The public plots of boundaries, training histories and separability."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rosenblatt.core.data.dataset import encode_labels
from rosenblatt.core.models import margins
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.geometry.result import Separability, validate_labelled_data
from rosenblatt.viz.boundary import draw_boundary
from rosenblatt.viz.hulls import draw_separability_certificate
from rosenblatt.viz.overlays import draw_boundaries, draw_histories, draw_history
from rosenblatt.viz.plot_data import PlotData, should_plot_in_3d
from rosenblatt.viz.style import is_3d_axes

_SMALLEST_MARGIN_ROW_COUNT = 50
# These attributes of the user's axes hold state between calls.
_OVERLAYS_ATTRIBUTE = "_rosenblatt_overlays"
_LOSS_AXES_ATTRIBUTE = "_rosenblatt_loss_axes"


def _resolve_axes(ax: Axes | None, is_3d: bool = False) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(projection="3d" if is_3d else None)


def _add_overlay[Item](ax: Axes, label: str | None, estimator: object, item: Item) -> list[tuple[str, Item]]:
    """Record a model or a history on the axes, and return all those recorded. Any earlier plot is cleared."""
    overlays: list[tuple[str, Item]] = vars(ax).setdefault(_OVERLAYS_ATTRIBUTE, [])
    if not ax.has_data():  # The user has cleared the axes.
        overlays.clear()
    if overlays:
        title = ax.get_title()
        ax.clear()
        ax.set_title(title)
    overlays.append((label or f"{len(overlays) + 1}: {type(estimator).__name__}", item))
    return overlays


def plot_boundary(
    model: Any, X: Any, y: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Draw a fitted estimator's decision boundary over some rows, with its mistakes ringed.

    Two columns show the plane with its normal and margin, or the regions of a kernel or of many classes. Three
    show the plane in three dimensions. More are projected so that each row stays on its true side of the boundary.
    The dual form's training rows are sized by α. Of many rows a sample is drawn, with those of least margin.

    Parameters
    ----------
    model : estimator or pipeline
        A fitted model.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The labels.
    names : list of str, optional
        The names of the columns, for the axes.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure. Further calls on the same axes add their boundaries.
    label : str, optional
        The model's name among several.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    from rosenblatt.estimators.validation import validate_labels, validate_rows

    estimator = model
    if hasattr(model, "steps"):
        estimator = model[-1]
        X = model[:-1].transform(X)
    fitted_model = estimator._get_model()
    X = validate_rows(estimator, X)
    labels = encode_labels(validate_labels(y, X.shape[0]), estimator.classes_)
    required_rows = np.empty(0, int)
    if isinstance(fitted_model, SupportsLinearWeights):
        required_rows = find_smallest_margin_rows(fitted_model.compute_scores(X), labels)
    if names is None:
        names = getattr(estimator, "feature_names_in_", None)
    data = PlotData.from_rows(X, labels, estimator.classes_, names, required_rows)

    is_3d = should_plot_in_3d(X.shape[1], fitted_model)
    ax = _resolve_axes(ax, is_3d)
    if is_3d_axes(ax) and not is_3d:
        raise InputError("A 3D ax requires a linear model of two classes and three features. Use 2D axes for this one.")
    named_models = _add_overlay(ax, label, estimator, copy.deepcopy(fitted_model))
    if len(named_models) > 1:
        draw_boundaries(ax, data, named_models)
    else:
        draw_boundary(ax, data, fitted_model)
    return ax


def find_smallest_margin_rows(scores: Array, labels: Array) -> Array:
    """Return the indices of the rows with the smallest functional margins, which a sampled plot must show."""
    count = min(_SMALLEST_MARGIN_ROW_COUNT, len(labels) - 1)
    return np.argpartition(margins.compute_margins(scores, labels, None), count)[:count]


def plot_history(model: Any, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw a fitted estimator's mistakes and loss, by epoch.

    Parameters
    ----------
    model : estimator or pipeline
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure. With further calls on the same axes, they show each run's mistakes.
    label : str, optional
        The run's name among several.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    estimator = model[-1] if hasattr(model, "steps") else model
    ax = _resolve_axes(ax)
    loss_axes = vars(ax).pop(_LOSS_AXES_ATTRIBUTE, None)
    if loss_axes in ax.figure.axes:
        loss_axes.remove()
    named_histories = _add_overlay(ax, label, estimator, estimator.history_)
    if len(named_histories) > 1:
        draw_histories(ax, named_histories, "mistakes")
    else:
        vars(ax)[_LOSS_AXES_ATTRIBUTE] = draw_history(ax, estimator.history_)
    return ax


def plot_separability(
    answer: Separability, X: Any, y: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the two classes' convex hulls, with the plane between them or the point that they share.

    More than two columns are projected, which keeps a shared point shared, and a plane between the hulls. A
    plane among three columns is drawn in three dimensions, and a model of many classes as `plot_boundary` would.

    Parameters
    ----------
    answer : Separability
        What `separability` gave for these rows.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The labels.
    names : list of str, optional
        The names of the columns, for the axes.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if names is None and hasattr(X, "columns"):
        names = list(X.columns)
    X, y = validate_labelled_data(X, y)
    labels = encode_labels(y, answer.classes)
    ax = _resolve_axes(ax, is_3d=answer.coef is not None and answer.coef.shape == (3,))
    draw_separability_certificate(ax, answer, X, labels, names)
    return ax
