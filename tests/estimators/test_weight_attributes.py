"""`coef_` and `intercept_` stay consistent with the solver state when they are read, assigned or trained."""

import copy
import threading

import joblib
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import BOOK_X, BOOK_Y, make_noisy_data, make_separable_data
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.preprocessing import scale

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, load, save


@pytest.mark.parametrize("parameters", [{}, {"step": "adagrad"}, {"predictor": "pocket"}])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_partial_fit_without_mistakes_preserves_weights(tmp_path, parameters, is_reloaded):
    X, y = make_separable_data()
    model = Perceptron(**parameters).fit(X, y)
    save(model, tmp_path / "model")
    expected = get_weights(model)
    if is_reloaded:
        model = load(tmp_path / "model")
    for row in range(3):
        assert_array_equal(get_weights(model.partial_fit(X[[row]], y[[row]])), expected)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_penalty_only_shrinks_converged_weights(penalty):
    X, y = make_separable_data()
    model = Perceptron(penalty=penalty).fit(sparse.csr_array(X), y)
    assert model.converged_
    assert_allclose(get_weights(model), get_weights(model.partial_fit(X[:1], y[:1])), atol=1e-3)


def scale_coef(model):
    model.coef_ *= 10


def zero_coefficient(model):
    model.coef_[0, 1] = 0


def shift_intercept(model):
    model.intercept_[0] += 5


@pytest.mark.parametrize("edit", [scale_coef, zero_coefficient, shift_intercept])
@pytest.mark.parametrize("fit_method", ["fit", "partial_fit"])
def test_in_place_edit_survives_partial_fit(tmp_path, edit, fit_method):
    X, y = make_noisy_data()
    model = getattr(Perceptron(), fit_method)(X, y)
    edit(model)
    expected = get_weights(model)
    is_correct = model.margins(X, y) > 0
    save(model, tmp_path / "model")
    for estimator in (load(tmp_path / "model"), copy.deepcopy(model), model):
        assert_array_equal(get_weights(estimator.partial_fit(X[is_correct], y[is_correct])), expected)


def test_reading_weights_has_no_side_effects():
    X, y = make_noisy_data()
    model = Perceptron()
    for row in range(len(y)):
        model.partial_fit(X[[row]], y[[row]], [0, 1]).sparsify().densify()
    assert_array_equal(get_weights(model), get_weights(Perceptron().partial_fit(X, y)))


@pytest.mark.parametrize("estimator_class", [Perceptron, BatchPerceptron])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_unfitted_estimator_predicts_with_assigned_weights(tmp_path, estimator_class, order):
    model = estimator_class()
    attributes = [("coef_", np.eye(3)), ("intercept_", [0, 0, 0.5]), ("classes_", np.array(["a", "b", "c"]))]
    for index in order:
        setattr(model, *attributes[index])
    save(model, tmp_path / "model")
    for estimator in (model, load(tmp_path / "model")):
        assert estimator.predict([[1, 0, 0], [0, 0.4, 0]]).tolist() == ["a", "c"]


def test_incomplete_or_misshapen_weights_raise():
    model = Perceptron()
    model.coef_ = [[1, 1]]
    with pytest.raises(NotFittedError, match="classes_"):
        model.predict(BOOK_X)
    model.fit(BOOK_X, BOOK_Y).coef_ = [[1, 1, 1]]
    for method in (model.score, model.partial_fit):
        with pytest.raises(ValueError, match="coef_ has shape"):
            method(BOOK_X, BOOK_Y)


@pytest.mark.parametrize("parameters", [{"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 0.9}])
def test_l1_penalty_gives_sparse_weights(parameters):
    X, y = load_breast_cancer(return_X_y=True)
    model = Perceptron(alpha=0.01, **parameters).fit(scale(X), y)
    assert SelectFromModel(model, prefit=True, threshold=1e-9).get_support().sum() < 12
    assert model.score(scale(X), y) > 0.9


@pytest.mark.parametrize(
    "model",
    [
        Perceptron(shuffle=False),
        Perceptron(shuffle=False, penalty="l2", alpha=0.01),
        Perceptron(shuffle=False, penalty="l1", alpha=0.01),
        Perceptron(shuffle=False, predictor="vote"),
        Perceptron(shuffle=False, predictor="pocket"),
        BatchPerceptron(),
        DualPerceptron(shuffle=False, kernel="rbf", max_iter=5),
    ],
)
@pytest.mark.parametrize("offset", [0, 100])
def test_zero_weight_rows_are_ignored(model, offset):
    X, y = make_noisy_data(1300, is_integer=False)
    X = X + offset
    # Exclude every third row, and the whole second block of 512 rows.
    is_included = (np.arange(1300) % 3 > 0) & (np.arange(1300) // 512 != 1)
    X[~is_included] *= 7
    expected = model.fit(X[is_included], y[is_included]).decision_function(X)
    assert_allclose(model.fit(X, y, sample_weight=is_included).decision_function(X), expected, atol=1e-7)


@pytest.mark.parametrize("parameters", [{}, {"penalty": "l1"}, {"predictor": "vote"}])
def test_memory_mapped_model_resumes_training(tmp_path, parameters):
    X, y = make_noisy_data()
    X = sparse.csr_array(X)
    model = Perceptron(**parameters).partial_fit(X, y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(mapped.partial_fit(X, y).decision_function(X), model.partial_fit(X, y).decision_function(X))


def test_concurrent_scoring_leaves_no_stale_scores():
    X, y = make_noisy_data(20_000, 30)
    model = Perceptron().partial_fit(X[:9], y[:9])
    control = Perceptron().partial_fit(X[:9], y[:9])
    for _ in range(20):
        training_thread = threading.Thread(target=model.partial_fit, args=(X, y))
        training_thread.start()
        while training_thread.is_alive():
            model.decision_function(X[:1])
        assert_array_equal(model.decision_function(X[:9]), control.partial_fit(X, y).decision_function(X[:9]))


@pytest.mark.parametrize("labels", [pa.array(["a", "a", "b"]), pa.chunked_array([[True], [True, False]])])
def test_accepts_arrow_labels_and_float_tol(labels):
    assert Perceptron(tol=1.0).fit(BOOK_X, labels).score(BOOK_X, labels) == 1
