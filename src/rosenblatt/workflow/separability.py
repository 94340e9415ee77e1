"""Decide whether the rows of files are linearly separable."""

from dataclasses import replace
from typing import Any

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.forking import fork_safe
from rosenblatt.geometry.result import Separability
from rosenblatt.geometry.separability import separability
from rosenblatt.io import output_kinds
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.preprocessing.positive_class import resolve_positive_index
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.data_loading import Paths, TrainingData, read_training_data, to_path_list

_MAX_PLOT_DIMENSIONS = 3


@fork_safe
def separable(
    data: Paths,
    *,
    max_margin: bool = False,
    plot: StrPath | None = None,
    positive: Any = None,
    memory: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Decide whether a hyperplane separates the classes of the files, as `rosenblatt separable` does.

    Parameters
    ----------
    data : path or list of paths
        The files. With more than two classes, the joint result also includes a one-vs-rest result for each class.
    max_margin : bool, default=False
        Whether to find the maximum-margin hyperplane; with more than two classes, for each class against the rest.
    plot : path, optional
        The plot of the certificate to write, as .png, .svg or .pdf.
    positive : optional
        Which of two classes is on the positive side of the hyperplane.
    memory : str, optional
        The memory limit for rows, such as "500MB".
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    dict
        What `--json` prints. Its row numbers count from 1.
    """
    paths = to_path_list(data)
    read_options = ReadOptions(scale=False, **options)
    check_output_paths([(plot, output_kinds.PLOT_OUTPUT)], [*paths, read_options.labels])
    training_data = read_training_data(paths, read_options, memory, in_memory_operation="Deciding separability")
    dataset = training_data.in_memory_dataset
    labels = dataset.labels
    classes = dataset.classes
    if resolve_positive_index(positive, classes) == 0:
        labels = 1 - labels
        classes = classes[::-1]

    with ProgressBar("Deciding"):
        result = separability(dataset.X, labels, max_margin=max_margin, by_class=True)
    if plot:
        _plot_certificate(plot, replace(result, classes=classes), training_data, labels)
        read_options.on_note(f"Wrote the picture to {plot}.")

    fields = {"rows": len(labels), "features": dataset.X.shape[1], "classes": dataset.classes.tolist()}
    if len(classes) == 2:
        return fields | _describe_one_vs_rest(result, classes.item(1), labels == 1)
    return fields | _describe_multiclass(result, classes, labels)


def _plot_certificate(path: StrPath, result: Separability, training_data: TrainingData, labels: Array) -> None:
    from rosenblatt.viz.hulls import draw_separability_certificate
    from rosenblatt.viz.style import create_axes, save_figure

    X = training_data.in_memory_dataset.X
    is_3d = result.coef is not None and result.coef.shape == (_MAX_PLOT_DIMENSIONS,)
    axes = create_axes(is_3d=is_3d)
    feature_names = training_data.features.get_feature_names(range(min(_MAX_PLOT_DIMENSIONS, X.shape[1])))
    draw_separability_certificate(axes, result, X, labels, feature_names)
    save_figure(path, axes)


def _describe_multiclass(result: Separability, classes: Array, labels: Array) -> dict[str, Any]:
    """Return the JSON fields of the joint certificate, and of each class against the rest."""
    fields = _describe_certificate(result)
    fields["by_class"] = [
        _describe_one_vs_rest(class_result, classes.item(class_index), labels == class_index)
        for class_index, class_result in enumerate(result.by_class)
    ]
    if result.hull_weights is not None:
        row_indices, rival_indices = np.nonzero(result.hull_weights)
        fields["hull_classes"] = classes[labels[row_indices]]
        fields["hull_rivals"] = classes[rival_indices]
    return fields


def _describe_one_vs_rest(result: Separability, label: Any, is_in_class: Array) -> dict[str, Any]:
    """Return the JSON fields for the class `label` against the rest. `is_in_class` is a mask of its rows."""
    fields = {"class": label} | _describe_certificate(result)
    if not result:
        fields["in_class"] = is_in_class[fields["hull_rows"] - 1]
    return fields


def _describe_certificate(result: Separability) -> dict[str, Any]:
    """Return the JSON fields of the separating hyperplane or of the convex combination, with rows counted from 1."""
    fields = {"separable": result.separable, "margin": result.margin}
    if result.support is not None:
        return fields | {
            "support_rows": result.support + 1,
            "coef": result.coef,
            "intercept": result.intercept,
            "radius": result.radius,
            "mistake_bound": result.mistake_bound,
        }
    assert result.hull_weights is not None
    nonzero_indices = np.nonzero(result.hull_weights)
    return fields | {
        "hull_rows": nonzero_indices[0] + 1,
        "hull_weights": result.hull_weights[nonzero_indices],
        "hull_point": result.hull_point,
        "margin_ruled_out": result.margin_ruled_out,
    }
