"""Samples, and the models that rest on them, do not depend on the order of the rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import draw_labels
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from rosenblatt import AdditivePerceptron, PerceptronCV, TableEncoder
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.data.sampling import partition_indices, sample_indices
from rosenblatt.core.training.chunked import InMemoryChunks


@given(period=st.integers(2, 12), stride=st.integers(2, 400))
def test_sample_covers_every_phase(period, stride):
    indices = sample_indices(2000 * stride, 2000)
    assert len(np.unique(indices)) == 2000
    assert np.bincount(indices % period, minlength=period).min() > 0.7 * 2000 / period


@given(population_size=st.integers(1, 200), part_count=st.integers(1, 9))
def test_partitions_cover_every_index_once(population_size, part_count):
    parts = [partition_indices(population_size, part_count, index) for index in range(part_count)]
    assert sorted(np.concatenate(parts)) == list(range(population_size))
    assert np.ptp(list(map(len, parts))) <= 1


def test_partition_covers_every_phase():
    assert 0.4 < np.mean(partition_indices(2000, 2, 0) % 2) < 0.6


def make_panel(row_count, period, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"phase": np.arange(row_count) % period, "level": rng.lognormal(size=row_count)})
    return X, draw_labels(rng, 3 * (X["phase"] == period - 1) + np.log(X["level"]) - 1.5)


@pytest.mark.parametrize(("row_count", "period"), [(15_000, 2), (27_000, 3), (45_000, 6)])
@pytest.mark.parametrize("model", [AdditivePerceptron(), make_pipeline(TableEncoder(), PerceptronCV(soft=True))])
def test_model_is_independent_of_row_order(model, row_count, period):
    X, y = make_panel(row_count, period, seed=0)
    X_test, y_test = make_panel(10_000, period, seed=1)
    orders = [np.arange(row_count), np.argsort(y), np.argsort(X["level"]), np.random.default_rng(2).permutation(len(y))]
    losses = [log_loss(y_test, model.fit(X.iloc[order], y[order]).predict_proba(X_test)) for order in orders]
    assert np.ptp(losses) < 0.01


def test_rare_values_are_learnt():
    rng = np.random.default_rng(0)
    row_count = 200_000
    refunds = (rng.random((row_count, 8)) < 40 / row_count) * rng.uniform(50, 60, (row_count, 8))
    X = np.column_stack([rng.normal(size=row_count), refunds])
    is_missing = rng.random(row_count) < 40 / row_count
    y = draw_labels(rng, X[:, 0] - 2 + 5 * (refunds.any(axis=1) | is_missing))
    X[is_missing, 0] = np.nan
    query = np.vstack([np.zeros(9), 55 * np.eye(9)[1:], [np.nan, *np.zeros(8)]])
    baseline, *scores = AdditivePerceptron(interactions=0).fit(X, y).decision_function(query)
    assert min(scores[:-1]) > baseline + 1.5
    assert scores[-1] > baseline + 0.3


def test_chunks_of_periodic_rows_have_every_class():
    labels = np.arange(4000) % 4
    source = InMemoryChunks(make_dataset(labels[:, None] + 0.0, labels, np.arange(4)), 4)
    class_sizes = np.array([chunk.count_rows_by_class() for chunk in source.read_chunks(0, 0)])
    assert class_sizes.sum() == len(labels)
    assert class_sizes.min() > 200
