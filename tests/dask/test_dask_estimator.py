"""`DaskPerceptron` and `train --cluster`, on a local cluster of worker processes."""

import math
import os
import signal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import format_csv, make_customer_rows, make_noisy_data, make_separable_data
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file

from rosenblatt import Perceptron, load, save
from rosenblatt.dask import DaskPerceptron, mixing
from rosenblatt.dask.connection import connect_to_cluster

FEATURE_NAMES = list("pqrstuv")


@pytest.fixture(scope="module")
def client():
    with connect_to_cluster("local") as client:
        yield client


def make_dask_arrays(X, y, block_count=4):
    block_size = math.ceil(len(y) / block_count)
    return da.from_array(X, (block_size, -1)), da.from_array(y, block_size)


def test_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = [connection for process in processes for connection in process.net_connections()]
    listening_addresses = {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}
    assert listening_addresses == {"127.0.0.1"}


def test_single_block_matches_perceptron(client):
    X, y = make_noisy_data(900, class_count=3)
    parameters = {"max_iter": 4, "tol": None, "class_weight": {0: 2}}
    model = clone(DaskPerceptron(client, **parameters)).fit(*make_dask_arrays(X, y, 1))
    assert_allclose(get_weights(model), get_weights(Perceptron(**parameters).fit(X, y)), atol=1e-9)


def test_input_types_give_same_model_and_lazy_predictions(client, tmp_path):
    X, y = make_noisy_data(2000, class_count=3)
    y = np.array(["a", "b", "c"])[y]
    X_dask, y_dask = make_dask_arrays(X, y)
    X_sparse = X_dask.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    frame = dd.from_pandas(pd.DataFrame(X, columns=FEATURE_NAMES).assign(label=y), npartitions=4)
    reference_model = DaskPerceptron().fit(X_dask, y_dask)
    for X_input, y_input in [
        (X_sparse, y),
        (X_dask.rechunk({1: 3}), y_dask.rechunk(77)),
        (frame[FEATURE_NAMES], frame.label),
        (frame[FEATURE_NAMES], frame[["label"]]),
        (frame[FEATURE_NAMES], y_dask.rechunk(((10, 990, 500, 500),))),
        (X_dask[:, X_dask.std(axis=0) > 0], frame.label),  # The column count is unknown until computed.
    ]:
        model = DaskPerceptron(client).fit(X_input, y_input)
        assert_array_equal(get_weights(model), get_weights(reference_model))
        assert isinstance(model.predict(X_input), da.Array)
        assert_array_equal(model.predict(X_input).compute(), reference_model.predict(X))
        assert model.score(X_input, y_input) == reference_model.score(X, y)

    save(reference_model, tmp_path / "model")
    expected = reference_model.decision_function(X_dask).compute()
    assert_array_equal(load(tmp_path / "model").decision_function(X), expected)


def test_converged_model_separates_every_block(client):
    X, y = make_separable_data(2000)
    model = DaskPerceptron(client).fit(*make_dask_arrays(X, y))
    assert model.converged_
    assert model.margins(X, y).min() > 0


@pytest.mark.parametrize(("class_count", "block_count"), [(2, 2), (3, 7)])
def test_blocks_sorted_by_label_match_local_accuracy(client, class_count, block_count):
    X, y = make_noisy_data(30_000, 9, class_count, is_integer=False)
    model = DaskPerceptron(client).fit(*make_dask_arrays(X[y.argsort()], np.sort(y), block_count))
    assert model.score(X, y) > Perceptron().fit(X, y).score(X, y) - 0.005


@pytest.mark.parametrize("file_format", ["table", "svmlight"])
@pytest.mark.parametrize("file_names", ["one", "one two"])
def test_workers_read_input_files(client, run_cli, file_format, file_names):
    for seed, name in enumerate(["one", "two"]):
        if file_format == "table":
            Path(name).write_bytes(format_csv(make_customer_rows(5000, seed)).encode())
        else:
            dump_svmlight_file(*make_noisy_data(5000), name)
    command = f"train --json --test one {file_names}"
    local_result = run_cli(command).json
    cluster_result = run_cli(command, "--cluster", client.scheduler.address).json
    assert cluster_result["rows"] == local_result["rows"]
    assert cluster_result["features"] == local_result["features"]
    assert cluster_result["test_accuracy"] > local_result["test_accuracy"] - 0.01


def test_worker_failure_does_not_change_model(client, monkeypatch):
    X, y = make_noisy_data(8000, is_integer=False)
    X_dask, y_dask = client.persist(make_dask_arrays(X[y.argsort()], np.sort(y), 6))
    model = DaskPerceptron(client, max_iter=6, tol=None)
    expected = get_weights(model.fit(X_dask, y_dask))
    original_finish_epoch = mixing.finish_epoch
    worker_pids = client.run(os.getpid)

    def kill_worker_after_second_epoch(stopping_state, epoch_log):
        original_finish_epoch(stopping_state, epoch_log)
        if stopping_state["n_iter"] == 2:
            _, pid = worker_pids.popitem()
            os.kill(pid, signal.SIGKILL)

    monkeypatch.setattr(mixing, "finish_epoch", kill_worker_after_second_epoch)
    assert_array_equal(get_weights(model.fit(X_dask, y_dask)), expected)


def test_parquet_with_fused_partitions(client, tmp_path):
    X, y = make_noisy_data(4000)
    dd.from_pandas(pd.DataFrame(X, columns=FEATURE_NAMES).assign(label=y), npartitions=8).to_parquet(tmp_path)
    # Dask's optimiser merges partitions when only some columns are read, so X and y are partitioned differently.
    frame = dd.read_parquet(tmp_path)
    X_dask = frame.drop(columns="label")
    model = DaskPerceptron(client).fit(X_dask, frame.label)
    accuracy = model.score(X_dask, frame.label)
    assert accuracy == np.mean(model.predict(X_dask.compute()) == y)
    assert accuracy > 0.85


def test_features_with_large_offset_are_learnt(client):
    X, y = make_noisy_data(4000, is_integer=False)
    assert DaskPerceptron(client).fit(*make_dask_arrays(X + 2000, y)).score(X + 2000, y) > 0.88


def test_worker_version_mismatch_is_reported(client):
    def patch_version(version):
        """Make the worker report `version` for every package, or restore it if `version` is None."""
        from importlib import metadata

        metadata.original_version = getattr(metadata, "original_version", metadata.version)
        metadata.version = (lambda name: version) if version else metadata.original_version

    client.run(patch_version, "0.0.1")
    try:
        with pytest.raises(ValueError, match=r"worker .* has 0\.0\.1 of rosenblatt"):
            DaskPerceptron(client).fit(*make_dask_arrays(*make_noisy_data()))
    finally:
        client.run(patch_version, None)


def test_adaptive_cluster_scales_from_zero_workers(run_cli):
    dump_svmlight_file(*make_noisy_data(), "data")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **addresses) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="200ms", wait_count=100)
        assert run_cli("train data --json --cluster", cluster.scheduler_address).json["rows"] == 120


def test_default_cluster_training_is_calibrated(client, run_cli):
    X, y = make_noisy_data(60_000, is_integer=False)
    dump_svmlight_file(X[y.argsort()] + 50, np.sort(y), "data")
    command = "train data --test data --json"
    local_result = run_cli(command).json
    cluster_result = run_cli(command, "--cluster", client.scheduler.address).json
    assert cluster_result["test_log_loss"] < local_result["test_log_loss"] + 0.005
