"""The public `separability` function."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rosenblatt.core.data.dataset import encode_labels, find_classes
from rosenblatt.errors import InputError
from rosenblatt.geometry.binary import decide_binary_separability
from rosenblatt.geometry.multiclass import decide_multiclass_separability
from rosenblatt.geometry.result import Separability, validate_labelled_data


def separability(
    X: ArrayLike, y: ArrayLike, *, fit_intercept: bool = True, max_margin: bool = False, by_class: bool = False
) -> Separability:
    """Decide whether a hyperplane strictly separates the classes in y, and return a certificate of the answer.

    With more than two classes, this tests joint separability: whether there is a linear function for each class such
    that every row scores highest on that of its true class.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The feature matrix.
    y : array-like of shape (n_samples,)
        The labels.
    fit_intercept : bool, default=True
        If False, the hyperplane must pass through the origin.
    max_margin : bool, default=False
        Whether to find the maximum-margin hyperplane. With more than two classes, it applies to the `by_class` results.
    by_class : bool, default=False
        With more than two classes, whether to also test each class against the rest.

    Returns
    -------
    Separability
        The answer and its certificate.

    Raises
    ------
    UndecidableError
        If floating-point precision is insufficient to decide.

    Examples
    --------
    >>> from rosenblatt import separability
    >>> result = separability([[3, 3], [4, 3], [1, 1]], [1, 1, -1], max_margin=True)
    >>> result.separable, round(result.margin, 6), result.support
    (True, 1.414214, array([0, 2]))
    """
    matrix, labels = validate_labelled_data(X, y)
    classes = find_classes(labels)
    if classes.dtype.kind == "f" and np.isnan(classes).any():
        raise InputError("Input y contains NaN.")
    if len(classes) < 2:
        raise InputError(f"separability requires at least two classes; y has {len(classes)}.")
    if len(classes) == 2:
        return decide_binary_separability(matrix, labels == classes[1], classes, fit_intercept, max_margin)
    if max_margin and not by_class:
        raise InputError(
            f"max_margin=True requires two classes; got {len(classes):,}. "
            "Add by_class=True for each class's maximum-margin hyperplane against the rest."
        )
    one_vs_rest_results = []
    if by_class:
        binary_classes = np.array([False, True])
        one_vs_rest_results = [
            decide_binary_separability(matrix, labels == label, binary_classes, fit_intercept, max_margin)
            for label in classes
        ]
    class_indices = encode_labels(labels, classes)
    result = decide_multiclass_separability(matrix, class_indices, classes, fit_intercept, one_vs_rest_results)
    return replace(result, by_class=tuple(one_vs_rest_results))
