"""`Perceptron` against the reference implementation, scikit-learn and the textbook."""

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import BOOK_X, BOOK_Y, XOR_X, XOR_Y, make_noisy_data, make_separable_data
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from rosenblatt import Perceptron
from rosenblatt.core.solvers.order import generate_epoch_order
from rosenblatt.io import read_svmlight_files

CONVERTERS = [np.asarray, sparse.csr_matrix]
SEQUENTIAL = {"shuffle": False, "tol": None}
PENALTIES = [None, "l2", "l1", "elasticnet"]


@pytest.mark.parametrize("convert", CONVERTERS)
def test_textbook_example(convert):
    model = Perceptron(shuffle=False).fit(convert(BOOK_X), BOOK_Y)
    assert get_weights(model).tolist() == [[1, 1, -3]]
    assert model.n_updates_ == 7
    assert model.converged_
    assert model.stop_reason_ == "converged"
    assert model.history_.mistakes.tolist() == [2, 1, 1, 2, 1, 0]
    assert model.history_.loss.tolist() == [7, 4, 1, 7, 2, 0]


def test_distances_margins_and_loss():
    model = Perceptron(shuffle=False).fit(BOOK_X, BOOK_Y)
    assert_allclose(model.distance(BOOK_X), np.array([3, 4, -1]) / 2**0.5)
    assert_allclose(model.margins(BOOK_X, BOOK_Y), np.array([3, 4, 1]) / 2**0.5)
    assert model.margins(BOOK_X, [1, -1, -1], geometric=False).tolist() == [3, -4, 1]
    assert model.loss(BOOK_X, [1, -1, 1]) == 5
    assert model.predict([[1, 2]]).tolist() == [1]  # A point on the hyperplane is positive.


@given(
    shape=st.tuples(st.sampled_from([9, 60, 1100]), st.integers(1, 35), st.sampled_from([2, 3, 7])),
    seed=st.integers(0, 99),
    convert=st.sampled_from([*CONVERTERS, np.asfortranarray, np.float32, np.int64]),
    is_weighted=st.booleans(),
    parameters=st.fixed_dictionaries(
        {
            "margin": st.sampled_from([0, 3]),
            "eta0": st.sampled_from([1, 0.5]),
            "multi_class": st.sampled_from(["joint", "ovr"]),
            "fit_intercept": st.booleans(),
        }
    ),
)
def test_shuffled_epochs_match_reference(shape, seed, convert, is_weighted, parameters):
    X, y = make_noisy_data(*shape, seed)
    sample_weight = (np.arange(len(y)) % 3) if is_weighted else None
    orders = [generate_epoch_order(len(y), seed, epoch) for epoch in range(3)]
    history = reference.train_primal(X, y, orders, row_weights=sample_weight, **parameters)

    def fit_weights(predictor):
        model = Perceptron(max_iter=3, tol=None, random_state=seed, predictor=predictor, **parameters)
        return get_weights(model.fit(convert(X), y, sample_weight=sample_weight))

    assert_array_equal(fit_weights("last"), history[-1])
    assert_allclose(fit_weights("average"), history.mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("row_count", [1, 7, 512, 513, 4099])
def test_epoch_order_is_a_permutation(row_count):
    assert sorted(generate_epoch_order(row_count, 3, 1)) == list(range(row_count))


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("step", ["constant", "adagrad"])
@pytest.mark.parametrize(("class_count", "multi_class"), [(2, "joint"), (3, "joint"), (3, "ovr")])
def test_predictors_match_reference(convert, step, class_count, multi_class):
    X, y = make_noisy_data(class_count=class_count, is_integer=False)
    parameters = {"step": step, "multi_class": multi_class}
    history = reference.train_primal(X, y, [range(len(y))] * 3, **parameters)

    def fit_model(predictor):
        return Perceptron(max_iter=3, predictor=predictor, **parameters, **SEQUENTIAL).fit(convert(X), y)

    assert_allclose(get_weights(fit_model("last")), history[-1], atol=1e-9)
    assert_allclose(get_weights(fit_model("average")), history.mean(axis=0), atol=1e-9)
    min_error_count = min(reference.count_errors(step_weights, X, y) for step_weights in history)
    assert reference.count_errors(get_weights(fit_model("pocket")), X, y) == min_error_count
    X_test = np.random.default_rng(1).standard_normal((30, 7))
    expected = reference.compute_votes(history, X_test, multi_class).squeeze()
    assert_allclose(fit_model("vote").decision_function(convert(X_test)), expected, atol=1e-12)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_match_sklearn(penalty, class_count, class_weight):
    X, y = make_noisy_data(300, 19, class_count, is_integer=False)
    parameters = {"penalty": penalty, "alpha": 0.003, "max_iter": 6, "class_weight": class_weight, **SEQUENTIAL}
    model = Perceptron(predictor="last", multi_class="ovr", **parameters).fit(X, y)
    assert_allclose(get_weights(model), get_weights(linear_model.Perceptron(**parameters).fit(X, y)), atol=1e-9)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("penalty", PENALTIES[1:])
def test_penalized_average_is_mean_of_step_weights(convert, penalty):
    X, y = make_noisy_data(60, is_integer=False)
    incremental = Perceptron(penalty=penalty, alpha=0.05, predictor="last")
    history = [get_weights(incremental.partial_fit(X[[row]], y[[row]], [0, 1])) for row in [*range(60)] * 2]
    model = Perceptron(penalty=penalty, alpha=0.05, predictor="average", max_iter=2, **SEQUENTIAL)
    assert_allclose(get_weights(model.fit(convert(X), y)), np.mean(history, axis=0), atol=1e-9)


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("seed", range(4))
def test_screening_matches_sklearn(convert, seed):
    X, y = make_separable_data(3000, 12, 0.01, seed)
    model = Perceptron(**SEQUENTIAL, max_iter=10**5).fit(convert(X), y)
    assert model.converged_
    sklearn_model = linear_model.Perceptron(**SEQUENTIAL, max_iter=model.n_iter_).fit(X, y)
    assert_array_equal(get_weights(model), get_weights(sklearn_model))


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("sample_weight", [None, np.arange(1500) % 3])
def test_screening_with_shuffle_matches_reference(convert, sample_weight):
    X, y = make_separable_data(1600, 6, 0.01)
    X = X[:1500]
    y = y[:1500]
    orders = [generate_epoch_order(1500, 0, epoch) for epoch in range(25)]
    history = reference.train_primal(X, y, orders, row_weights=sample_weight)
    for predictor, expected in (("last", history[-1]), ("average", history.mean(axis=0))):
        model = Perceptron(max_iter=25, tol=None, predictor=predictor).fit(convert(X), y, sample_weight=sample_weight)
        assert_allclose(get_weights(model), expected, rtol=1e-11)
        assert model._result.state.run_states["baseline_scored_count"] != 0, "no epoch was screened"


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("scale", "eta0"), [(1, 1), (1e-3, 1), (1, 1e-4)])
def test_convergence_is_scale_invariant(shuffle, scale, eta0):
    X, y = load_iris(return_X_y=True)
    X = reference.append_intercept_column(X[:100, :2]) * scale
    y = y[:100]
    model = Perceptron(shuffle=shuffle, eta0=eta0, fit_intercept=False).fit(X, y)
    assert model.converged_
    assert model.score(X, y) == 1


def test_noisy_data_stops_at_plateau_with_averaged_weights():
    X, y = make_noisy_data(5000, is_integer=False)
    model = Perceptron().fit(X, y)
    assert model.stop_reason_ == "plateau"
    assert not model.converged_
    assert model.n_iter_ < 16
    average = Perceptron(predictor="average", max_iter=model.n_iter_, tol=None).fit(X, y)
    assert_array_equal(get_weights(model), get_weights(average))


def test_xor_stops_on_cycle():
    model = Perceptron(shuffle=False).fit(XOR_X, XOR_Y)
    assert not model.converged_
    assert model.stop_reason_ == "cycle"
    assert model.n_iter_ < 5


def test_max_iter_emits_convergence_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not Perceptron(max_iter=2).fit(*make_noisy_data()).converged_


def test_result_is_independent_of_n_jobs():
    X, y = make_noisy_data(4000, 200, 10, is_integer=False)
    serial = Perceptron(multi_class="ovr", max_iter=3, n_jobs=1).fit(X, y)
    parallel = Perceptron(multi_class="ovr", max_iter=3, n_jobs=3).fit(X, y)
    assert_array_equal(get_weights(serial), get_weights(parallel))
    assert_array_equal(serial.history_, parallel.history_)


def test_non_canonical_csr_matches_dense():
    X, y = make_noisy_data()
    # Store each value as two halves, with the column indices in descending order.
    X_reversed = sparse.csr_matrix(X[:, ::-1] / 2)
    data = np.repeat(X_reversed.data, 2)
    indices = np.repeat(6 - X_reversed.indices, 2)
    X_duplicates = sparse.csr_matrix((data, indices, 2 * X_reversed.indptr), shape=X.shape)
    X_int64 = sparse.csr_array(X)
    X_int64.indices = X_int64.indices.astype(np.int64)
    X_int64.indptr = X_int64.indptr.astype(np.int64)

    expected = get_weights(Perceptron().fit(X, y))
    for X_sparse in (X_duplicates, X_int64):
        assert_array_equal(get_weights(Perceptron().fit(X_sparse, y)), expected)
    assert_array_equal(X_duplicates.indices, indices)


@pytest.mark.parametrize("batch_size", [1, 7, 120])
@pytest.mark.parametrize("parameters", [{}, {"predictor": "vote"}, {"penalty": "elasticnet"}, {"step": "adagrad"}])
def test_partial_fit_matches_fit(batch_size, parameters):
    X, y = make_noisy_data()
    model = Perceptron(**parameters)
    for start in [*range(0, len(y), batch_size)] * 2:
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size], classes=[0, 1])
    expected = Perceptron(max_iter=2, **parameters, **SEQUENTIAL).fit(X, y)
    assert_array_equal(model.decision_function(X), expected.decision_function(X))
    assert model.n_updates_ == expected.n_updates_


def test_partial_fit_accepts_mixed_input_types():
    X, y = make_noisy_data()
    model = Perceptron().partial_fit(X, y).partial_fit(np.float32(X), y).partial_fit(sparse.csr_array(X), y)
    assert_array_equal(get_weights(model), get_weights(Perceptron(max_iter=3, **SEQUENTIAL).fit(X, y)))


@pytest.mark.parametrize(("X", "y", "message"), [([[1.0, 2]], [8], "8"), ([[1, 1], [np.nan, 0]], [5, 6], "NaN")])
def test_rejected_batch_leaves_model_unchanged(X, y, message):
    model = Perceptron().partial_fit(BOOK_X, [5, 5, 6])
    control = Perceptron().partial_fit(BOOK_X, [5, 5, 6])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(np.array(X), np.array(y))
    model.partial_fit(BOOK_X, [5, 5, 6])
    control.partial_fit(BOOK_X, [5, 5, 6])
    assert_array_equal(get_weights(model), get_weights(control))


@pytest.mark.parametrize("classes", [(-1, 1), (False, True), ("no", "yes")])
def test_weights_are_independent_of_label_type(classes):
    X, y = make_noisy_data()
    model = Perceptron().fit(pd.DataFrame(X), pd.Series(np.array(classes)[y]))
    baseline = Perceptron().fit(X, y)
    assert_array_equal(get_weights(model), get_weights(baseline))
    assert model.predict(X).tolist() == [classes[label] for label in baseline.predict(X)]


def test_initial_weights_are_used_and_not_mutated():
    coef_init = np.array([[1.0, 0]])
    model = Perceptron(shuffle=False).fit(BOOK_X, BOOK_Y, coef_init=coef_init, intercept_init=[-2])
    assert get_weights(model).tolist() == [[1, 0, -2]]
    assert coef_init.tolist() == [[1, 0]]
    Perceptron().fit(BOOK_X, BOOK_Y, coef_init=coef_init)
    assert coef_init.tolist() == [[1, 0]]


def test_warm_start_resumes_training():
    X, y = make_noisy_data()
    resumed = Perceptron(max_iter=2, tol=None, warm_start=True).fit(X, y).fit(X, y)
    assert_array_equal(get_weights(resumed), get_weights(Perceptron(max_iter=4, tol=None).fit(X, y)))


def test_early_stopping():
    X, y = make_noisy_data(2000)
    model = Perceptron(early_stopping=True).fit(X, y)
    assert model.stop_reason_ == "early_stopping"
    assert model.score(X, y) > 0.85


@pytest.mark.parametrize(
    ("scale", "sample_weight", "message"),
    [
        (1, [1, -1, 1], "negative"),
        (1, [1, np.nan, 1], "NaN"),
        (1e200, None, "overflow"),
        (np.inf, None, "infinity"),
    ],
)
@pytest.mark.parametrize("convert", CONVERTERS)
def test_invalid_values_raise(convert, scale, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        Perceptron().fit(convert(BOOK_X * scale), BOOK_Y, sample_weight=sample_weight)


def test_published_update_counts(public_data):
    homework = np.loadtxt(public_data / "tables" / "hw1_15_train.dat")
    assert Perceptron(shuffle=False).fit(homework[:, :-1], homework[:, -1]).n_updates_ == 45
    sonar = np.loadtxt(public_data / "tables" / "sonar.csv", delimiter=",", dtype=str)
    model = Perceptron(max_iter=10**6, **SEQUENTIAL).fit(sonar[:, :-1].astype(float), sonar[:, -1])
    assert model.n_updates_ == 2_729_231
    assert model.n_iter_ == 275_227


def test_default_accuracy_on_a9a(public_data):
    X, y, X_test, y_test = read_svmlight_files([public_data / "svmlight" / name for name in ("a9a.gz", "a9a.t.gz")])
    assert Perceptron().fit(X, y).score(X_test, y_test) >= 0.845


def test_few_persistent_mistakes_are_not_a_plateau():
    assert Perceptron(max_iter=5000).fit([[20], [21]], [0, 1]).converged_
