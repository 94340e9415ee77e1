"""Every data source keeps the contract of `DataSource`."""

from dataclasses import replace

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import concatenate_datasets, make_dataset
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.training.chunked import ChunkedSource, InMemoryChunks
from rosenblatt.core.training.data_source import sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.dask.shards import DaskSource

ROW_COUNT = 600
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
Y = (X[:, 0] > X[:, 1]).astype(int)
ROW_WEIGHTS = (np.arange(ROW_COUNT) % 5 > 0).astype(float)
DATASET = make_dataset(X, Y, np.arange(2), ROW_WEIGHTS)
CONFIG = PrimalConfig(max_iter=5, tol=None, predictor="average")


@pytest.fixture(scope="module", params=["in memory", "chunked", "dask"])
def source(request):
    if request.param == "in memory":
        yield InMemorySource(DATASET)
    elif request.param == "chunked":
        yield ChunkedSource(InMemoryChunks(DATASET, 3), DATASET.classes)
    else:
        addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        with Client(processes=False, n_workers=1, protocol="tcp://", **addresses) as client:
            futures = client.map(DATASET.take_rows, np.array_split(np.arange(ROW_COUNT), 3))
            yield DaskSource.from_futures(client, futures, DATASET.classes, X.shape[1])


def test_chunks_cover_rows_in_order(source):
    chunks, offsets = zip(*source.map_chunks(lambda chunk, offset: (chunk, offset)), strict=True)
    active_counts = [chunk.active_row_count for chunk in chunks]
    assert list(offsets) == np.cumsum([0, *active_counts[:-1]]).tolist()
    assert source.active_row_count == ROW_WEIGHTS.sum()
    assert source.feature_count == X.shape[1]
    assert_array_equal(concatenate_datasets(list(chunks)).X, X)


def test_sample_is_independent_of_storage(source):
    assert_array_equal(sample_source(source, 50).X, sample_source(InMemorySource(DATASET), 50).X)


def test_apply_weights_leaves_source_unchanged(source):
    positives_only = source.apply_weights(lambda chunk: replace(chunk, weights=chunk.weights * chunk.labels))
    assert positives_only.active_row_count == ROW_WEIGHTS @ Y
    assert source.active_row_count == ROW_WEIGHTS.sum()


def test_solver_trains_on_transformed_rows(source):
    model = source.run_solver(replace(CONFIG, fit_intercept=False), None).model
    assert np.mean(model.predict_labels(X, 2) == Y) > 0.95
    halved_source = source.apply_transform(Scaling(np.zeros(3), np.full(3, 2.0)))
    halved_model = halved_source.run_solver(replace(CONFIG, fit_intercept=False), None).model
    assert_allclose(halved_model.coef, model.coef / 2)
