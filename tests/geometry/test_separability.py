"""Linear separability of two classes, and the certificates that prove each result."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import BOOK_X, BOOK_Y, XOR_X, XOR_Y, make_noisy_data, make_separable_data
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from rosenblatt import Perceptron, UndecidableError, separability
from rosenblatt.io import read_svmlight


def solve_and_verify(X, y, **options):
    """Return the result of `separability` after checking its certificate."""
    result = separability(X, y, **options)
    assert result.verify(X, y)
    if not result.separable:
        # Kirchberger's theorem bounds the number of rows that a certificate needs.
        assert np.count_nonzero(result.hull_weights) <= X.shape[1] + 2
    return result


def test_textbook_example():
    result = solve_and_verify(BOOK_X, BOOK_Y, max_margin=True)
    assert_allclose(result.coef, [0.5, 0.5])
    assert_allclose(result.intercept, -2)
    assert_allclose(result.margin, 2**0.5)
    assert_allclose(result.radius, 26**0.5)
    assert_allclose(result.mistake_bound, 117)
    assert result.support.tolist() == [0, 2]


def test_xor_is_inseparable():
    result = solve_and_verify(XOR_X, XOR_Y)
    assert_allclose(result.hull_weights, 0.5)
    assert_allclose(result.hull_point, 0.5)
    assert 0 < result.margin_ruled_out < 1e-14


@pytest.mark.parametrize("is_integer", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
@given(st.integers(2, 400), st.integers(1, 25), st.sampled_from([0, 0.01, 0.5]), st.integers(0, 999), st.booleans())
def test_result_matches_linear_program(is_integer, fit_intercept, row_count, feature_count, noise, seed, is_sparse):
    X, y = make_noisy_data(row_count, feature_count, 2, seed, is_integer, noise)
    constraints = (2 * y - 1)[:, None] * np.column_stack([X, np.full(row_count, fit_intercept)])
    solution = linprog(np.zeros(feature_count + 1), -constraints, -np.ones(row_count), bounds=(None, None))
    is_feasible = solution.status == 0
    if is_sparse:
        X = sparse.csr_array(X)
    assert solve_and_verify(X, y, fit_intercept=fit_intercept, max_margin=seed % 2).separable == is_feasible


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_novikoff_bound_holds(seed, max_margin, fit_intercept):
    X, y = make_separable_data(80, 4, 0.1, seed)
    if not fit_intercept:
        X = np.column_stack([X, np.ones(len(y))])
    model = Perceptron(tol=None, max_iter=10**5, random_state=seed, fit_intercept=fit_intercept).fit(X, y)
    assert model.n_updates_ <= solve_and_verify(X, y, max_margin=max_margin, fit_intercept=fit_intercept).mistake_bound


@pytest.mark.parametrize("seed", range(3))
def test_max_margin_matches_hard_margin_svm(seed):
    X, y = make_separable_data(900, 8, 0.05, seed)
    result = solve_and_verify(X + 50, y, max_margin=True)
    svm = SVC(kernel="linear", C=1e10, tol=1e-8).fit(X, y)
    assert_allclose(result.coef, svm.coef_[0], rtol=1e-3, atol=1e-3)
    assert result.support.tolist() == sorted(svm.support_)


ILL_CONDITIONED_TRANSFORMS = {
    "scales": lambda X: X * np.logspace(-4, 4, X.shape[1]),
    "offsets": lambda X: X + 1e9,
    "small values": lambda X: X * 1e-100,
    "collinear": lambda X: np.column_stack([X, X, np.full(len(X), 7.1), 0 * X, X[:, 0] + X[:, 1]]),
    "sparse offsets": lambda X: sparse.csr_array(X + 1e6),
    "float32": np.float32,
}


@pytest.mark.parametrize("transform", ILL_CONDITIONED_TRANSFORMS.values(), ids=ILL_CONDITIONED_TRANSFORMS)
@pytest.mark.parametrize("max_margin", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_ill_conditioning_preserves_result(transform, max_margin, seed):
    X, y = make_separable_data(900, seed=seed)
    assert solve_and_verify(transform(X), y, max_margin=max_margin)
    X, y = make_noisy_data(900, 5, seed=seed, is_integer=False)
    assert not solve_and_verify(transform(X), y, max_margin=max_margin)


def test_outlier_row_preserves_separability():
    X, y = make_separable_data(900)
    is_positive_direction = X[0] @ solve_and_verify(X, y).coef > 0
    # Scale the row only if that moves it away from the hyperplane.
    if is_positive_direction == y[0]:
        X[0] *= 1e12
    assert solve_and_verify(X, y)


@pytest.mark.parametrize("feature_count", [1, 2, 10])
@pytest.mark.parametrize("max_margin", [False, True])
@pytest.mark.parametrize("distance", [1e-9, 1e-11])
def test_small_margin_is_measured(feature_count, max_margin, distance):
    rng = np.random.default_rng(feature_count)
    X = rng.uniform(-1, 1, (600, feature_count))
    y = np.arange(600) % 2
    # Rows 0 to 100 lie exactly on the margin, at distance / 2 from the hyperplane.
    excess_distances = np.where(np.arange(600) > 100, abs(X[:, 0]), 0)
    X[:, 0] = (2 * y - 1) * (distance / 2 + excess_distances)
    rotation, _ = np.linalg.qr(rng.standard_normal((feature_count, feature_count)))
    result = solve_and_verify(X @ rotation, y, max_margin=max_margin)
    min_margin = distance / (2.01 if max_margin else 1000)
    assert min_margin < result.margin < distance / 1.99


def test_margin_below_float_resolution_is_undecidable():
    with pytest.raises(UndecidableError):
        separability([[0], [1], [np.nextafter(1, 2)], [2]], [0, 0, 1, 1])


@pytest.mark.parametrize(("layout", "feature_count"), [("dense", 2000), ("sparse", 200_000)])
def test_more_columns_than_rows(layout, feature_count):
    X = sparse.random_array((300, feature_count), density=0.002, rng=0, format="csr")
    X = sparse.hstack([X, sparse.eye_array(300)], format="csr")
    if layout == "dense":
        X = X.toarray()
    y = np.arange(300) % 2
    svm = SVC(kernel="precomputed", C=1e10, tol=1e-8).fit(sparse.csr_array(X @ X.T).toarray(), y)
    assert_allclose(solve_and_verify(X, y, max_margin=True).margin, abs(svm.dual_coef_).sum() ** -0.5, rtol=1e-5)

    # Row 300 duplicates row 8 with the opposite label.
    result = solve_and_verify(X[[*range(300), 8]], [*y, 1])
    assert np.flatnonzero(result.hull_weights).tolist() == [8, 300]


def test_verify_rejects_invalid_certificates():
    separable_result = separability(BOOK_X, BOOK_Y)
    assert not separable_result.verify(BOOK_X, [1, -1, -1])

    inseparable_result = separability(XOR_X, XOR_Y)
    assert not inseparable_result.verify(XOR_X, [0, 0, 1, 1])
    X_perturbed = XOR_X * [[1], [1], [1], [1 + 1e-9]] + [[0, 0], [0, 0], [0, 0], [1e-9, 0]]
    assert not inseparable_result.verify(X_perturbed, XOR_Y)

    # In floating point 0.1 + 0.2 exceeds 0.3 by twice the true amount, which puts this row on the wrong side.
    rounded_result = replace(separable_result, coef=np.array([1.0, 1, -1]), intercept=-4e-17)
    assert not rounded_result.verify([[0.1, 0.2, 0.3]], [1])
    assert replace(rounded_result, intercept=-2e-17).verify([[0.1, 0.2, 0.3]], [1])


@pytest.mark.parametrize(("X", "y", "message"), [(BOOK_X, [0, 0, 0], "two classes"), ([[np.nan], [1]], [0, 1], "NaN")])
def test_invalid_input_is_rejected(X, y, message):
    with pytest.raises(ValueError, match=message):
        separability(X, y)


@pytest.mark.parametrize("max_margin", [False, True])
def test_unscaled_breast_cancer_data_is_separable(max_margin):
    assert solve_and_verify(*load_breast_cancer(return_X_y=True), max_margin=max_margin)


def test_public_datasets_match_known_results(public_data):
    for name, expected in [("sonar.csv", True), ("banknote.csv", False), ("hw1_18_train.dat", False)]:
        table = np.loadtxt(public_data / "tables" / name, str, delimiter="," if "csv" in name else None)
        assert solve_and_verify(table[:, :-1].astype(float), table[:, -1], max_margin=True).separable == expected
    assert solve_and_verify(*read_svmlight(public_data / "svmlight" / "agaricus.txt.train"), max_margin=True)
    assert not solve_and_verify(*read_svmlight(public_data / "svmlight" / "a9a.gz"))


def test_float32_mistake_bound_is_not_rounded_down():
    # The square of 4097 is not representable in float32.
    assert separability(np.float32([[4097], [-4097]]), [1, 0], fit_intercept=False).mistake_bound >= 1


def test_integers_beyond_float64_are_undecidable():
    with pytest.raises(UndecidableError, match="would round"):
        separability(np.array([[2**53], [2**53 + 1]]), [0, 1])


def test_wide_sparse_data_with_offset_or_small_margin():
    X = sparse.random_array((400, 60_000), density=0.0015, rng=0, format="csr")
    y = np.arange(400) % 2
    X_offset = sparse.hstack([X, np.full((400, 1), 1e6)])
    assert_allclose(
        solve_and_verify(X_offset, y, max_margin=True).margin, solve_and_verify(X, y, max_margin=True).margin
    )
    near_duplicate = X[[0]] * (1 + 1e-9)
    assert solve_and_verify(sparse.vstack([X, near_duplicate]), [*y, 1])
