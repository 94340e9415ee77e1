"""The logistic update and the repetition of heavily weighted rows, compared with `reference`."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from samples import make_noisy_data
from scipy import sparse, special

from rosenblatt import Perceptron
from rosenblatt.core.config import DualConfig, PrimalConfig
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.solvers.order import generate_epoch_order
from rosenblatt.core.solvers.schedule import split_large_row_weights
from rosenblatt.core.training.chunked import ChunkedSource, InMemoryChunks
from rosenblatt.core.training.run import train_on_dataset

OPTIONS = {"soft": True, "tol": None, "predictor": "average", "max_iter": 3}


def get_weights(result):
    return np.column_stack([result.model.coef, result.model.intercept])


@pytest.mark.parametrize("class_count", [2, 3, 12])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("row_count", [150, 1300])
def test_primal_matches_reference(class_count, layout, row_count):
    X, y = make_noisy_data(row_count, class_count=class_count, is_integer=False)
    rng = np.random.default_rng(0)
    row_weights = rng.choice([0, 0.5, 1, 1, 7], row_count)
    log_priors = rng.normal(size=reference.count_outputs(y))
    config = PrimalConfig(
        margin=9, log_priors=list(log_priors), max_squared_norm=8, repeats_weighted_rows=True, **OPTIONS
    )

    step_weights, repeats = split_large_row_weights(config, row_weights)
    order = np.concatenate([generate_epoch_order(row_count, 0, epoch, row_weights, repeats) for epoch in range(3)])
    assert_allclose(np.bincount(order, step_weights[order], row_count), 3 * row_weights)
    assert step_weights.max() < 7

    result = train_on_dataset(config, make_dataset(layout(X), y, np.arange(class_count), row_weights))
    expected = reference.train_logistic(X, y, order, 9, log_priors, step_weights, 8).mean(axis=0)
    assert_allclose(get_weights(result), expected, atol=1e-4)


@pytest.mark.parametrize("class_count", [2, 12])
@pytest.mark.parametrize("cache_size", [200, 0.01])
def test_dual_matches_primal(class_count, cache_size):
    X, y = make_noisy_data(600, class_count=class_count, is_integer=False)
    row_weights = np.where(np.arange(600) % 50, 1.0, 30)
    dataset = make_dataset(X, y, np.arange(class_count), row_weights)
    options = OPTIONS | {"margin": 9, "repeats_weighted_rows": True}
    # A polynomial kernel of degree 1 equals the inner product, but is computed through the Gram matrix.
    dual_config = DualConfig(kernel="poly", degree=1, gamma=1.0, cache_size=cache_size, **options)
    actual = train_on_dataset(dual_config, dataset).model.compute_scores(X)
    expected = train_on_dataset(PrimalConfig(**options), dataset).model.compute_scores(X)
    assert_allclose(actual, expected, atol=1e-3)


def test_chunked_training_matches_in_memory():
    X, y = make_noisy_data(900, class_count=3)
    dataset = make_dataset(X, y, np.arange(3))
    config = PrimalConfig(margin=30, shuffle=False, **OPTIONS)
    source = ChunkedSource(InMemoryChunks(dataset, 4), dataset.classes)
    assert_allclose(get_weights(source.run_solver(config, None)), get_weights(train_on_dataset(config, dataset)))


@pytest.mark.parametrize("class_count", [2, 4])
def test_low_temperature_matches_classic_update(class_count):
    X, y = make_noisy_data(class_count=class_count, is_integer=False)
    # Zero weights would tie every class, and the two updates differ only on ties.
    initial_model = Perceptron(max_iter=1).fit(X, y)._result.model
    dataset = make_dataset(X, y, np.arange(class_count))
    logistic_result = train_on_dataset(PrimalConfig(**OPTIONS | {"margin": 1e-9}), dataset, initial_model)
    classic_result = train_on_dataset(PrimalConfig(**OPTIONS | {"soft": False}), dataset, initial_model)
    assert_allclose(get_weights(logistic_result), get_weights(classic_result), atol=1e-9)


def test_sampling_small_probabilities_is_unbiased():
    scores = np.array([3.0, 0.5, -1, -2, 2.5])
    updates = [reference.compute_logistic_updates(scores, 0, 1, 0, step_index) for step_index in range(2000)]
    assert_allclose(np.mean(updates, axis=0), np.eye(5)[0] - special.softmax(scores), atol=5e-4)
