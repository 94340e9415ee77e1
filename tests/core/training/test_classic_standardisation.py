"""The classic perceptron standardises features with large offsets or uneven scales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import make_noisy_data
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, load, save
from rosenblatt.core.training import in_memory

TRANSFORMS = {
    "heights": lambda X: 10 * X + 170,
    "year": lambda X: X + np.array([2020, 0, 0, 0]),
    "timestamp": lambda X: X * [1, 1e6, 1, 1] + [0, 1.7e9, 0, 0],
    "all small": lambda X: X * 1e-3,
    "one small": lambda X: X * [1, 1, 1e-4, 1],
}


def make_data(transform_name, class_count=2):
    """Return standardised features, the same features in other units, and labels."""
    X, y = make_noisy_data(3000, 4, class_count, is_integer=False, noise=0.1)
    X_standardised = (X - X.mean(axis=0)) / X.std(axis=0)
    return X_standardised, TRANSFORMS[transform_name](X), y


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("estimator_class", [Perceptron, BatchPerceptron, DualPerceptron])
@pytest.mark.parametrize(("layout", "class_count"), [(np.asarray, 2), (sparse.csr_array, 3)])
def test_raw_features_match_standardised_accuracy(transform_name, estimator_class, layout, class_count):
    X_standardised, X_raw, y = make_data(transform_name, class_count)
    raw_accuracy = estimator_class().fit(layout(X_raw), y).score(X_raw, y)
    standardised_accuracy = estimator_class().fit(X_standardised, y).score(X_standardised, y)
    assert raw_accuracy > standardised_accuracy - 0.01


def test_only_defaults_standardise_raw_features():
    X_standardised, X_raw, y = make_data("heights")
    assert Perceptron().fit(X_raw, y).standardised_
    assert not Perceptron().fit(X_standardised, y).standardised_
    assert not Perceptron(tol=None, max_iter=9).fit(X_raw, y).standardised_
    assert not Perceptron(predictor="last").fit(X_raw, y).standardised_


def test_partial_fit_keeps_standardisation(tmp_path):
    _, X, y = make_data("timestamp")
    model = Perceptron().fit(X, y)
    initial_accuracy = model.score(X, y)
    save(model, tmp_path / "model")
    loaded_model = load(tmp_path / "model")
    assert_allclose(get_weights(loaded_model.partial_fit(X, y)), get_weights(model.partial_fit(X, y)))
    assert model.score(X, y) > initial_accuracy - 0.01

    model.coef_ = model.coef_ * 1000
    model.intercept_ = model.intercept_ * 1000
    assert model.partial_fit(X, y).score(X, y) > initial_accuracy - 0.01


def test_large_data_is_scaled_in_chunks(monkeypatch):
    _, X, y = make_data("heights")
    unchunked_model = Perceptron(shuffle=False).fit(X, y)
    monkeypatch.setattr(in_memory, "_MAX_COPIED_VALUE_COUNT", 2000)
    assert_array_equal(get_weights(Perceptron(shuffle=False).fit(X, y)), get_weights(unchunked_model))
    assert Perceptron().fit(X, y).score(X, y) > unchunked_model.score(X, y) - 0.01


@pytest.mark.parametrize("flags", ["", "--memory 50KB", "--checkpoint point"])
def test_cli_standardises_and_reports_it(run_cli, tmp_path, flags):
    _, X, y = make_data("heights")
    dump_svmlight_file(X, y, "data.svm")
    assert "on standardised columns" in run_cli("train data.svm --algorithm sgd", flags).stdout
    assert run_cli("train data.svm --algorithm sgd --json", flags).json["train_accuracy"] > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["data.svm"]
