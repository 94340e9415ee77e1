"""Multiclass models of sparse data store only their nonzero weights."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from rosenblatt import InputError, Perceptron, PerceptronCV, explain, load, save, update, workflow
from rosenblatt.persistence import container


def make_texts(class_count, row_count, seed=0):
    """Return a table of labelled texts, each with three class-specific words and three common words."""
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    class_words = 100 + 4 * y[:, None] + rng.integers(4, size=(row_count, 3))
    common_words = rng.integers(20, size=(row_count, 3))
    texts = [" ".join(f"w{word}" for word in row) for row in np.hstack([class_words, common_words])]
    return pd.DataFrame({"text": texts, "label": y})


def make_wide_data(seed, feature_count=3000):
    """Return rows of four classes with 12 nonzero columns. Different seeds use disjoint columns."""
    rng = np.random.default_rng(seed)
    y = np.arange(400) % 4
    X = np.zeros((400, feature_count))
    X[:, np.arange(12) * 200 + seed] = np.eye(4)[y].repeat(3, axis=1) + 0.4 * rng.normal(size=(400, 12))
    return X, y


@pytest.mark.parametrize("memory", [None, "100KB"])
def test_memory_and_file_size_scale_with_vocabulary(run_cli, memory):
    make_texts(100, 1500).to_csv("texts.csv", index=False)
    tracemalloc.start()
    result = workflow.train("texts.csv", text="text", output="model", memory=memory)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_weight_bytes = 100 * 2**18 * 8
    assert peak_bytes < dense_weight_bytes / 2
    assert Path("model").stat().st_size < 5e6
    test_frame = make_texts(100, 500, seed=1)
    assert load("model").score(test_frame, test_frame.label) > 0.95
    assert_array_equal(load("model").decision_function(test_frame), result.model.decision_function(test_frame))


def test_scores_match_coefficients():
    X, y = make_wide_data(0)
    X_unseen, _ = make_wide_data(1)
    X_test = X + X_unseen
    model = PerceptronCV().fit(sparse.csr_array(X), y)
    dense_scores = model.decision_function(X_test)
    sparse_scores = model.decision_function(sparse.csr_array(X_test))
    explanations = explain(model, sparse.csr_array(X_test[:5]))
    assert_allclose([sum(contributions.values()) for contributions in explanations], dense_scores[:5].max(axis=1))
    expected = X_test @ model.coef_.T + model.intercept_
    assert_allclose(dense_scores, expected, atol=1e-12)
    assert_allclose(sparse_scores, expected, atol=1e-12)
    assert model.score(X, y) > 0.95


def test_nan_in_unused_column_is_rejected():
    X, y = make_wide_data(0)
    model = PerceptronCV().fit(sparse.csr_array(X), y)
    X[3, 7] = np.nan
    with pytest.raises(InputError, match="NaN in row 3, column 7"):
        model.predict(sparse.csr_array(X))


@pytest.mark.parametrize("update_model", [update, PerceptronCV.partial_fit])
def test_update_learns_new_columns_and_keeps_old(update_model):
    X_old, y = make_wide_data(0)
    X_new, _ = make_wide_data(1)
    X_old = sparse.csr_array(X_old)
    X_new = sparse.csr_array(X_new)
    model = update_model(PerceptronCV().fit(X_old, y), sparse.vstack([X_new, X_old]), np.tile(y, 2))
    assert model.score(X_old, y) > 0.9
    assert model.score(X_new, y) > 0.9


@pytest.mark.parametrize("model", [Perceptron(), PerceptronCV()], ids=str)
def test_model_file_omits_zeros_and_validates_indices(tmp_path, model):
    X, y = make_wide_data(0, 30_000)
    path = tmp_path / "model"
    save(model.fit(sparse.csr_array(X), y), path)
    assert path.stat().st_size < X[0].nbytes / 4
    assert_array_equal(load(path).coef_, model.coef_)

    header, arrays = container.read_container(path)
    index_array_names = [name for name in arrays if name.endswith(("filled", "cells", "shape")) or name == "columns"]
    for name in (name for name in index_array_names if arrays[name].size):
        container.write_container(path, header, arrays | {name: np.tile(arrays[name], 2)})
        with pytest.raises(InputError, match="not a valid model"):
            load(path)
