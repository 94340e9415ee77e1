"""`BatchPerceptron` against the reference implementation and published results."""

import gzip

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import make_noisy_data, make_separable_data
from scipy import sparse
from sklearn.datasets import load_iris

from rosenblatt import BatchPerceptron


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("step", "margin"), [("constant", 0), ("constant", 40), ("adagrad", 0.1)])
@pytest.mark.parametrize(("class_count", "multi_class"), [(2, "joint"), (4, "joint"), (4, "ovr")])
def test_predictors_match_reference(convert, step, margin, class_count, multi_class):
    X, y = make_noisy_data(class_count=class_count, is_integer=step == "constant")
    parameters = {"step": step, "margin": margin, "multi_class": multi_class, "eta0": 0.5}
    history = reference.train_batch(X, y, 9, **parameters)

    def fit_weights(predictor):
        model = BatchPerceptron(max_iter=9, tol=None, predictor=predictor, **parameters)
        return get_weights(model.fit(convert(X), y))

    last = fit_weights("last")
    average = fit_weights("average")
    pocket = fit_weights("pocket")
    assert_allclose(last, history[-1], rtol=0, atol=0 if step == "constant" else 1e-9)
    assert_allclose(average, history.mean(axis=0), atol=1e-9)
    assert reference.count_errors(pocket, X, y) == min(reference.count_errors(weights, X, y) for weights in history)


def test_weights_are_independent_of_n_jobs():
    X, y = make_noisy_data(40_000, 100, is_integer=False)
    serial = BatchPerceptron(max_iter=5, n_jobs=1).fit(X, y)
    parallel = BatchPerceptron(max_iter=5, n_jobs=3).fit(X, y)
    assert_array_equal(get_weights(serial), get_weights(parallel))


@pytest.mark.parametrize("step", ["constant", "adagrad"])
def test_default_stopping_criteria(step):
    X, y = load_iris(return_X_y=True)
    assert BatchPerceptron(step=step, max_iter=10**5).fit(X[:100, :2], y[:100]).converged_
    assert BatchPerceptron(step=step).fit(*make_separable_data()).converged_
    assert BatchPerceptron(step=step).fit(*make_noisy_data(2000, is_integer=False)).stop_reason_ == "plateau"


def read_mnist(directory, split):
    """Return the images of `split`, and whether each digit is at least 5. The offsets skip the IDX headers."""
    image_bytes = gzip.decompress((directory / f"{split}-images-idx3-ubyte.gz").read_bytes())
    label_bytes = gzip.decompress((directory / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    X = np.frombuffer(image_bytes, np.uint8, offset=16).reshape(-1, 784)
    digits = np.frombuffer(label_bytes, np.uint8, offset=8)
    return X, digits >= 5


def test_published_accuracy_on_mnist(public_data):
    X, y = read_mnist(public_data / "mnist", "train")
    X_test, y_test = read_mnist(public_data / "mnist", "t10k")
    for step, epoch_count, expected in [("constant", 30, 0.7615), ("adagrad", 10, 0.8022)]:
        model = BatchPerceptron(eta0=1e-4, step=step, max_iter=epoch_count, tol=None, predictor="last")
        assert model.fit(X, y).score(X_test, y_test) == pytest.approx(expected)
    model = BatchPerceptron(eta0=1e-4, step="adagrad", max_iter=100, tol=None)
    assert model.fit(X, y).score(X_test, y_test) > 0.83


def test_few_persistent_mistakes_are_not_a_plateau():
    assert BatchPerceptron().fit([[10], [11]], [0, 1]).converged_
