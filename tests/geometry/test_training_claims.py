"""The stop reasons `converged` and `cycle` agree with `separability`."""

import numpy as np
import pytest
from samples import XOR_X, XOR_Y, write_numbers

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, separability


def is_separable(X, y, multi_class, fit_intercept):
    classes = np.unique(y)
    if len(classes) == 2 or multi_class == "ovr":
        return all(separability(X, y == label, fit_intercept=fit_intercept) for label in classes)
    # Kesler's construction: a joint model is one hyperplane through the origin with all these rows on one side.
    X_augmented = np.column_stack([X, np.full(len(X), fit_intercept)])
    one_hot = np.eye(len(classes))
    X_kesler = np.array(
        [
            np.kron(one_hot[label] - one_hot[rival], row)
            for row, label in zip(X_augmented, y, strict=True)
            for rival in classes
            if rival != label
        ]
    )
    return bool(separability(np.vstack([X_kesler, -X_kesler]), np.repeat([1, 0], len(X_kesler)), fit_intercept=False))


@pytest.mark.parametrize("estimator_type", [Perceptron, BatchPerceptron, DualPerceptron, "precomputed"])
@pytest.mark.parametrize("multi_class", ["joint", "ovr"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_stop_reason_matches_separability(estimator_type, multi_class, fit_intercept):
    rng = np.random.default_rng(0)
    parameters = {"multi_class": multi_class, "fit_intercept": fit_intercept}
    stop_reasons = set()
    for _ in range(150):
        class_count = rng.integers(2, 4)
        row_count = rng.integers(3, 7)
        feature_count = rng.integers(1, 3)
        X = rng.integers(-3, 4, (row_count, feature_count)).astype(float)
        y = np.arange(row_count) % class_count
        if estimator_type == "precomputed":
            model = DualPerceptron(kernel="precomputed", **parameters)
            X_input = X @ X.T
        else:
            model = estimator_type(**parameters)
            X_input = X
        model.fit(X_input, y)
        stop_reasons.add(model.stop_reason_)
        if model.stop_reason_ in ("cycle", "converged"):
            assert is_separable(X, y, **parameters) == model.converged_, (X, y)
        if model.converged_:
            assert model.score(X_input, y) == 1
    assert {"cycle", "converged"} <= stop_reasons


def test_permuted_intercepts_are_not_a_cycle():
    assert Perceptron().fit([[-2], [1], [2]], [0, 1, 2]).converged_


@pytest.mark.parametrize("estimator_class", [Perceptron, BatchPerceptron])
def test_updates_lost_to_rounding_are_not_a_cycle(estimator_class):
    model = estimator_class(fit_intercept=False).fit([[1], [-1]], [0, 1], coef_init=[[1e20]])
    assert model.stop_reason_ != "cycle"


def test_cycle_message_names_excluded_models(run_cli):
    write_numbers("xor.csv", XOR_X, XOR_Y)
    write_numbers("line.csv", [[1], [2]], [0, 1])
    assert "no plane can separate the classes" in run_cli("trace xor.csv").stdout
    assert "no plane through the origin can separate" in run_cli("trace line.csv --no-intercept").stdout
