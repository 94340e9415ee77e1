"""Joint linear separability of three or more classes."""

from dataclasses import replace

import numpy as np
import pytest
from samples import write_numbers
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_digits

from rosenblatt import Perceptron, separability
from rosenblatt.geometry import verifier
from rosenblatt.geometry.joint import JointProblem


def is_separable_by_linprog(X, y, fit_intercept=True):
    """Return whether the linear program of Kesler's construction is feasible."""
    one_hot = np.eye(y.max() + 1)
    constraints = np.array(
        [
            np.kron(one_hot[label] - one_hot[rival], [*row, fit_intercept])
            for row, label in zip(X, y, strict=True)
            for rival in set(y) - {label}
        ]
    )
    result = linprog(np.zeros(constraints.shape[1]), -constraints, -np.ones(len(constraints)), bounds=(None, None))
    return result.status == 0


def make_borderline_data(seed):
    """Return a small data set that is separable for some seeds. Every third seed gives integer features."""
    rng = np.random.default_rng(seed)
    class_count = rng.integers(3, 6)
    feature_count = rng.integers(1, 7)
    y = np.arange(rng.integers(class_count, 10 + 6 * feature_count)) % class_count
    X = rng.normal(size=(len(y), feature_count)) + 1.3 * rng.normal(size=(class_count, feature_count))[y]
    if seed % 3 == 0:
        X = X.round()
    return X, y


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_joint_result_matches_linear_program(fit_intercept):
    separable_count = 0
    for seed in range(150):
        X, y = make_borderline_data(seed)
        offset = 1000 if fit_intercept and seed % 3 != 0 else 0
        X_transformed = X * np.logspace(-3, 4, X.shape[1]) + offset
        if seed % 2:
            X_transformed = sparse.csr_array(X_transformed)
        result = separability(X_transformed, y, fit_intercept=fit_intercept)
        assert result.separable == is_separable_by_linprog(X, y, fit_intercept), seed
        assert result.verify(X_transformed, y), seed
        separable_count += result.separable
    assert 20 < separable_count < 130


@pytest.mark.parametrize("method_name", ["solve_with_newton", "solve_with_active_set"])
def test_each_solver_certifies_both_outcomes(method_name):
    for seed in range(1, 120, 3):
        X, y = make_borderline_data(seed)
        class_count = y.max() + 1
        problem = JointProblem(X, y, class_count, True)
        initial_weights = np.zeros((class_count, X.shape[1] + 1))
        # The last candidate is a separating model, or else the weights of a convex combination.
        *_, certificate = getattr(problem, method_name)(initial_weights)
        if is_separable_by_linprog(X, y):
            assert (certificate.compute_scores(X).argmax(axis=1) == y).all()
        else:
            assert verifier.certify_joint_margin_bound(X, y, certificate / certificate.sum(), True) < 1e-10


def test_pairwise_separable_classes_can_be_inseparable():
    # Each class is the same line segment, rotated by a multiple of 120 degrees.
    segment = np.array([[0.5, -3], [0.5, 0.5]])
    angles = np.arange(3) * 2 * np.pi / 3
    rotations = [np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) for angle in angles]
    X = np.vstack([segment @ rotation for rotation in rotations])
    y = np.repeat(range(3), 2)
    assert all(separability(X[y != omitted], y[y != omitted]) for omitted in range(3))

    result = separability(X, y)
    assert not result.separable
    assert result.hull_point is None
    assert result.verify(X, y)
    assert not is_separable_by_linprog(X, y)

    X_shifted = X.copy()
    X_shifted[y == 0, 0] += 0.1
    assert not result.verify(X_shifted, y)
    assert not replace(result, hull_weights=np.roll(result.hull_weights, 1, 0)).verify(X, y)


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-8])
def test_small_joint_margin_is_separable(distance):
    X = [[-1], [0], [distance], [1], [2], [30]]
    y = [0, 0, 1, 1, 2, 2]
    result = separability(X, y)
    assert result.separable
    assert result.verify(X, y)
    assert not result.verify(X, [0, 1, 0, 1, 2, 2])


def test_joint_mistake_bound_holds():
    X = [[-2], [1], [2]]
    y = [0, 1, 2]
    assert Perceptron().fit(X, y).n_updates_ <= separability(X, y).mistake_bound


def test_digits_are_separable_jointly_but_not_one_vs_rest(run_cli):
    write_numbers("digits.csv", *load_digits(return_X_y=True))
    result = run_cli("separable digits.csv --json --plot digits.png").json
    assert result["separable"] is True
    inseparable_digits = [digit for digit, entry in enumerate(result["by_class"]) if not entry["separable"]]
    assert inseparable_digits == [8, 9]
    assert "The 10 classes together: separable." in run_cli("separable digits.csv").stdout
