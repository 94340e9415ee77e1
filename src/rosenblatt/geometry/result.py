"""The result of a separability test, and the validation of its input."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rosenblatt.core.data.dataset import match_labels
from rosenblatt.core.data.matrix import Matrix, as_matrix, check_value_range, to_csr
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.geometry import verifier

UNDECIDABLE_MESSAGE = (
    "Floating point cannot decide whether these classes are separable: they come within rounding error of "
    "each other. Subtracting any large offset from the columns may help."
)
SUPPORT_TOLERANCE = 1e-6
"""A row is in `Separability.support` if its margin exceeds the minimum by at most this fraction."""
MISTAKE_BOUND_ROUNDING = 1e-12
"""`Separability.mistake_bound` is rounded up by this fraction, because a perceptron can attain the exact bound."""
_MAX_EXACT_INTEGER = 2**53
"""Above this magnitude, float64 cannot represent every integer."""


class UndecidableError(InputError, FloatingPointError):
    """The classes are so close that floating-point arithmetic can certify neither answer."""


@dataclass(frozen=True, eq=False)
class Separability:
    """Whether classes are linearly separable, with a certificate. The fields of the opposite answer are None.

    With more than two classes, `coef` and `intercept` have a row for each class, and y(w·x + b) is replaced by the
    true class's score minus the highest other score. `hull_weights[i, k]` is then the weight of row i's score
    difference against class k, such that the weighted differences sum to 0 under any model. There is a `hull_point`
    only if the certificate involves just two classes.

    Attributes
    ----------
    separable : bool
        The answer, which is also the truth value of this object.
    classes : ndarray of shape (n_classes,)
        The class labels. With two classes, `classes[1]` is the positive class.
    fit_intercept : bool
        Whether the hyperplane has an intercept. If False, it passes through the origin.
    coef : ndarray of shape (n_features,)
        The normal vector w of a separating hyperplane, scaled so that the nearest rows have y(w·x + b) = 1.
    intercept : float
        The hyperplane's intercept b.
    margin : float
        The distance from that hyperplane to the nearest row.
    support : ndarray of int
        The indices of the nearest rows.
    radius : float
        R, the largest L2 norm of a row, after appending a constant 1 if there is an intercept.
    mistake_bound : float
        Novikoff's bound (R/γ)² on a perceptron's updates, where γ is that hyperplane's margin on the augmented rows.
    hull_weights : ndarray of shape (n_samples,)
        Weights that sum to 1 in each class, and give both classes the same weighted mean. Without an intercept they
        sum to 1 over all rows, and the weighted mean of yx is the origin.
    hull_point : ndarray of shape (n_features,)
        That weighted mean.
    margin_ruled_out : float
        An upper bound on the margin of any hyperplane, which accounts for rounding error.
    by_class : tuple of Separability
        The result for each class against the rest, if `by_class=True` and there are more than two classes.
    """

    separable: bool
    classes: Array
    fit_intercept: bool
    coef: Array | None = None
    intercept: float | Array | None = None
    margin: float | None = None
    support: Array | None = None
    radius: float | None = None
    mistake_bound: float | None = None
    hull_weights: Array | None = field(default=None, repr=False)
    hull_point: Array | None = None
    margin_ruled_out: float | None = None
    by_class: tuple[Separability, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.separable

    def verify(self, X: ArrayLike, y: ArrayLike) -> bool:
        """Verify the certificate against data, with code that is independent of the solver.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The feature matrix.
        y : array-like of shape (n_samples,)
            The labels.

        Returns
        -------
        bool
            Whether the certificate is valid, with rounding error accounted for.
        """
        matrix, labels = validate_labelled_data(X, y)
        class_indices, is_known_label = match_labels(labels, self.classes)
        if not is_known_label.all():
            return False
        if len(self.classes) == 2:
            return verify_binary_certificate(self, matrix, class_indices == 1)
        return _verify_joint_certificate(self, matrix, class_indices)


def verify_binary_certificate(result: Separability, X: Matrix, is_positive: Array) -> bool:
    """Return whether the certificate of a two-class `result` is valid for validated data."""
    if result.separable:
        if result.coef is None or result.intercept is None or np.shape(result.coef) != X.shape[1:]:
            return False
        return verifier.verify_separation(X, is_positive, np.asarray(result.coef, float), float(result.intercept))
    if result.hull_weights is None or np.shape(result.hull_weights) != is_positive.shape:
        return False
    weights = np.array(result.hull_weights, float)
    return verifier.certify_margin_bound(X, is_positive, weights, result.fit_intercept) is not None


def _verify_joint_certificate(result: Separability, X: Matrix, labels: Array) -> bool:
    class_count = len(result.classes)
    if result.separable:
        coef = np.asarray(result.coef, float)
        intercept = np.asarray(result.intercept, float)
        if coef.shape != (class_count, X.shape[1]) or intercept.shape != (class_count,):
            return False
        return verifier.verify_joint_separation(X, labels, coef, intercept)
    weights = np.asarray(result.hull_weights, float)
    if weights.shape != (len(labels), class_count):
        return False
    return verifier.certify_joint_margin_bound(X, labels, weights, result.fit_intercept) is not None


def validate_labelled_data(X: Any, y: ArrayLike) -> tuple[Matrix, Array]:
    """Return a user's X as a `Matrix` and y as a 1-d array, or raise InputError if a shape or a value is invalid."""
    if not sparse.issparse(X):
        X = np.asarray(X)
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if X.ndim != 2 or not all(X.shape) or labels.shape != X.shape[:1]:
        raise InputError(
            "X must be a non-empty 2-d array, and y must have one label per row; "
            f"got shapes {X.shape} and {labels.shape}."
        )
    matrix = as_matrix(X)
    max_magnitude = check_value_range(matrix)
    if max_magnitude >= _MAX_EXACT_INTEGER and X.dtype.kind in "iu":
        values = to_csr(X).data if sparse.issparse(X) else X
        large_values = values[abs(values) >= _MAX_EXACT_INTEGER].tolist()
        if any(int(float(value)) != value for value in large_values):
            raise UndecidableError("X contains integers that float64 would round. Subtract an offset, or convert X.")
    return matrix, labels
