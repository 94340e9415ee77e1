"""`DualPerceptron`: its kernels, kernel cache and support vector budget."""

import tracemalloc

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import BOOK_X, BOOK_Y, XOR_X, XOR_Y, make_noisy_data
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from rosenblatt import DualPerceptron, Perceptron, load, save
from rosenblatt.core.solvers.order import generate_epoch_order

# Values of `cache_size`, in megabytes, that hold all, part and none of the Gram matrix.
FULL_CACHE = 200
PARTIAL_CACHE = 0.3
NO_CACHE = 1e-6
KERNEL_PARAMETERS = {"linear": {}, "poly": {"degree": 2, "gamma": 1, "coef0": 1}, "rbf": {"gamma": 0.05}}


@pytest.mark.parametrize(("kernel", "X"), [("linear", BOOK_X), ("precomputed", [[18, 21, 6], [21, 25, 7], [6, 7, 2]])])
def test_textbook_example(kernel, X):
    model = DualPerceptron(kernel=kernel, shuffle=False).fit(X, BOOK_Y)
    assert model.alpha_.tolist() == [2, 0, 5]
    assert model.intercept_.tolist() == [-3]
    assert model.n_updates_ == 7
    assert model.support_.tolist() == [0, 2]
    assert model.dual_coef_.tolist() == [[2, -5]]
    assert_allclose(model.distance(X), np.array([3, 4, -1]) / 2**0.5)
    assert hasattr(model, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("is_integer", [True, False])
@pytest.mark.parametrize("class_count", [2, 3])
def test_linear_kernel_matches_primal(is_integer, class_count):
    X, y = make_noisy_data(700, class_count=class_count, is_integer=is_integer)
    primal = Perceptron().fit(X, y)
    linear = DualPerceptron().fit(X, y)
    precomputed = DualPerceptron(kernel="precomputed").fit(X @ X.T, y)
    assert_array_equal(get_weights(linear), get_weights(primal))
    assert_array_equal(precomputed.history_.mistakes, primal.history_.mistakes)
    assert_allclose(precomputed.dual_coef_ @ X[precomputed.support_], primal.coef_, atol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cache_size", [FULL_CACHE, PARTIAL_CACHE, NO_CACHE])
@pytest.mark.parametrize(
    ("kernel", "class_count", "multi_class"), [("poly", 3, "joint"), ("rbf", 2, "joint"), ("poly", 3, "ovr")]
)
def test_predictors_match_reference(convert, cache_size, kernel, class_count, multi_class):
    X, y = make_noisy_data(600, class_count=class_count, is_integer=kernel == "poly")
    X_test = np.random.default_rng(1).standard_normal((20, 7))
    train_gram = pairwise_kernels(X, X, kernel, **KERNEL_PARAMETERS[kernel])
    test_gram = pairwise_kernels(X_test, X, kernel, **KERNEL_PARAMETERS[kernel])
    parameters = {"margin": 0.01, "multi_class": multi_class}
    orders = [generate_epoch_order(600, 0, epoch) for epoch in range(3)]
    history = reference.train_dual(train_gram, y, orders, **parameters)
    parameters |= {"kernel": kernel, "cache_size": cache_size, "max_iter": 3, "tol": None, **KERNEL_PARAMETERS[kernel]}
    for predictor, expected in [
        ("last", reference.append_intercept_column(test_gram) @ history[-1].T),
        ("average", reference.append_intercept_column(test_gram) @ history.mean(axis=0).T),
        ("vote", reference.compute_votes(history, test_gram, multi_class)),
    ]:
        model = DualPerceptron(predictor=predictor, **parameters).fit(convert(X), y)
        assert_allclose(model.decision_function(convert(X_test)), expected.squeeze(), atol=1e-8)
    pocket = DualPerceptron(predictor="pocket", **parameters | {"max_iter": 1}).fit(convert(X), y)
    min_error_count = min(reference.count_errors(coefficients, train_gram, y) for coefficients in history[:600])
    assert np.count_nonzero(pocket.predict(X) != y) == min_error_count


def test_quadratic_kernel_solves_xor():
    model = DualPerceptron(kernel="poly", degree=2).fit(XOR_X, XOR_Y)
    assert model.converged_
    assert model.predict(XOR_X).tolist() == XOR_Y.tolist()


def test_wide_sparse_input_matches_dense():
    X = sparse.random_array((400, 9000), density=0.01, rng=0, format="csr")
    y = np.arange(400) % 2
    sparse_model = DualPerceptron(kernel="rbf", max_iter=3).fit(X, y)
    dense_model = DualPerceptron(kernel="rbf", max_iter=3).fit(X.toarray(), y)
    assert_allclose(sparse_model.decision_function(X.toarray()), dense_model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("predictor", ["last", "average", "vote"])
def test_kernel_values_are_computed_once(predictor):
    evaluation_counts = []

    def compute_kernel(X_left, X_right):
        evaluation_counts.append(len(X_left) * len(X_right))
        return rbf_kernel(X_left, X_right, gamma=0.1)

    X, y = make_noisy_data(500, is_integer=False)
    model = DualPerceptron(kernel=compute_kernel, max_iter=20, tol=None, predictor=predictor).fit(X, y)
    assert sum(evaluation_counts) <= 500**2
    assert_allclose(model.alpha_, clone(model).set_params(kernel="rbf", gamma=0.1).fit(X, y).alpha_)


@pytest.mark.parametrize(
    ("transform", "gamma"),
    [
        (lambda X: np.float32(X + 5000), 2),
        (lambda X: np.float32(X + 5000 * (np.arange(400) % 2)[:, None]), 2),
        (lambda X: np.float32(X * 1e-20), 2e40),
        (lambda X: sparse.csr_array(np.column_stack([X, np.full(400, 1.7e9), np.zeros((400, 20))])), 2),
    ],
)
def test_rbf_is_accurate_under_offsets_and_scaling(transform, gamma):
    X, y = make_moons(400, noise=0.05, random_state=0)
    assert DualPerceptron(kernel="rbf", gamma=gamma).fit(transform(X), y).score(transform(X), y) == 1


def test_cache_size_bounds_peak_memory():
    X, y = make_moons(120_000, noise=0.1, random_state=0)
    # A first fit keeps JIT compilation out of the measurement.
    DualPerceptron(kernel="rbf", cache_size=NO_CACHE, max_iter=1).fit(X[:600], y[:600])
    tracemalloc.start()
    model = DualPerceptron(kernel="rbf", cache_size=20, max_iter=2).fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50 * 2**20
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("predictor", ["auto", "pocket", "vote"])
@pytest.mark.parametrize("cache_size", [FULL_CACHE, NO_CACHE])
def test_budget_limits_support_vectors(predictor, cache_size):
    X, y = make_moons(2500, noise=0.25, random_state=0)
    model = DualPerceptron(kernel="rbf", budget=40, predictor=predictor, cache_size=cache_size).fit(X, y)
    assert len(model.support_) == 40
    assert model.score(X, y) > 0.92


def test_sufficient_budget_has_no_effect():
    assert DualPerceptron(budget=2, shuffle=False).fit(BOOK_X, BOOK_Y).alpha_.tolist() == [2, 0, 5]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("parameters", [{}, {"predictor": "vote"}, {"budget": 9}])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_save_and_load(tmp_path, convert, parameters, kernel):
    X, y = make_noisy_data(class_count=3)
    X = convert(X @ X.T if kernel == "precomputed" else X)
    model = DualPerceptron(kernel=kernel, max_iter=3, **parameters).fit(X, y)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").decision_function(X), model.decision_function(X))
    assert_array_equal(load(tmp_path / "model").alpha_, model.alpha_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda X_left, X_right: np.ones(3)}, "shape"),
        ({"kernel": "poly", "gamma": 1e9, "degree": 99}, "overflows"),
    ],
)
def test_invalid_kernels_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        DualPerceptron(**parameters).fit(BOOK_X, BOOK_Y)
