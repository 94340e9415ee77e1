"""Out-of-core training, and distributed training on a local Dask cluster."""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
from distributed import Client, LocalCluster, wait
from sklearn import linear_model

from benchmarks.peers import format_skip_reason
from benchmarks.processes import ROSENBLATT_COMMAND, build_script_command, measure_median_usages
from benchmarks.timing import (
    format_comparison,
    format_duration,
    format_ratio,
    measure_median_times,
    print_header,
    print_row,
)
from rosenblatt import workflow
from rosenblatt.dask import DaskPerceptron

EPOCH_COUNT = 5
N_FEATURES = 100_000
NONZEROS_PER_ROW = 40
WRITE_BATCH_SIZE = 50_000

# The script's arguments are the data path and the model path.
VOWPAL_WABBIT_SCRIPT = f"""
import sys, vowpalwabbit
flags = "--sgd --loss_function hinge --passes {EPOCH_COUNT} --holdout_off --quiet -k"
vowpalwabbit.Workspace(f"{{flags}} -d {{sys.argv[1]}} --cache_file {{sys.argv[1]}}.cache -f {{sys.argv[2]}}").finish()
"""


def _generate_svmlight_batch(weights: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    """Return the columns "label", with 10% label noise, and "entries", with space-separated index:value pairs."""
    indices = np.sort(rng.integers(0, N_FEATURES - NONZEROS_PER_ROW, (WRITE_BATCH_SIZE, NONZEROS_PER_ROW)))
    indices += np.arange(NONZEROS_PER_ROW)  # Makes each row's indices strictly increasing.
    values = rng.standard_normal(indices.shape).round(4)
    is_positive = (values * weights[indices]).sum(axis=1) > 0
    is_mislabelled = rng.random(WRITE_BATCH_SIZE) < 0.1
    labels = np.where(is_positive ^ is_mislabelled, 1, -1)
    entries = [
        pl.format("{}:{}", pl.Series(index_column + 1), pl.Series(value_column))
        for index_column, value_column in zip(indices.T, values.T, strict=True)
    ]
    return pl.select(label=pl.Series(labels), entries=pl.concat_str(entries, separator=" "))


def write_svmlight(path: Path, n_rows: int, seed: int) -> Path:
    """Write distinct rows to `path`, and the same rows in Vowpal Wabbit's format to PATH.vw. Return `path`."""
    weights = np.random.default_rng(0).standard_normal(N_FEATURES)
    rng = np.random.default_rng(seed)
    csv_options = {"include_header": False, "separator": " ", "quote_style": "never"}
    with path.open("wb") as svmlight_file, path.with_suffix(".vw").open("wb") as vw_file:
        for _ in range(n_rows // WRITE_BATCH_SIZE):
            batch = _generate_svmlight_batch(weights, rng)
            batch.write_csv(svmlight_file, **csv_options)
            batch.select("label", pl.lit("|"), "entries").write_csv(vw_file, **csv_options)
    return path


def _compute_vowpal_wabbit_accuracy(workspace, test_path: Path) -> float:
    is_correct = []
    for line in test_path.read_text().splitlines():
        label, features = line.split(" ", maxsplit=1)
        is_predicted_positive = workspace.predict(features) > 0
        is_correct.append(is_predicted_positive == (label == "1"))
    return np.mean(is_correct)


def benchmark_streaming() -> None:
    """Five passes over 1 GB of svmlight, as whole processes, against Vowpal Wabbit"""
    try:
        import vowpalwabbit
    except ImportError as error:
        print(f"Vowpal Wabbit was {format_skip_reason(error)}.")
        return
    print_header("run", "test accuracy", "time", "peak memory", "ratio")
    flags_by_run = {
        "`train --epochs 5`": ["--epochs", EPOCH_COUNT],
        "with `--memory 200MB`": ["--epochs", EPOCH_COUNT, "--memory", "200MB"],
        "plain `train`": [],
    }
    with tempfile.TemporaryDirectory() as directory:
        train_path = write_svmlight(Path(directory, "data"), 1_900_000, seed=1)
        test_path = write_svmlight(Path(directory, "test"), 50_000, seed=2)
        peer_path = Path(directory, "peer_model")
        model_paths = [Path(directory, f"model_{index}") for index in range(len(flags_by_run))]
        commands = {
            "Vowpal Wabbit": build_script_command(VOWPAL_WABBIT_SCRIPT, train_path.with_suffix(".vw"), peer_path)
        }
        for (name, flags), model_path in zip(flags_by_run.items(), model_paths, strict=True):
            commands[name] = [*ROSENBLATT_COMMAND, "train", train_path, "-o", model_path, *flags]
        usages = measure_median_usages(*commands.values())
        peer_seconds = usages[0].seconds
        peer = vowpalwabbit.Workspace(f"-i {peer_path} -t --quiet")
        accuracies = [_compute_vowpal_wabbit_accuracy(peer, test_path.with_suffix(".vw"))]
        accuracies += [workflow.evaluate(model_path, test_path)["accuracy"] for model_path in model_paths]
        for name, accuracy, (seconds, peak_megabytes) in zip(commands, accuracies, usages, strict=True):
            ratio = format_ratio(peer_seconds / seconds)
            print_row(name, f"{accuracy:.4f}", format_duration(seconds), f"{peak_megabytes:.0f} MB", ratio)


def _start_cluster(n_workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        silence_logs=50,
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def _persist_dataset(client: Client, n_rows: int, n_features: int):
    """Return Dask arrays (X, y) of eight blocks, once they are in the workers' memory."""
    rng = da.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), chunks=(n_rows // 8, -1))
    noise = rng.standard_normal(n_rows, chunks=n_rows // 8)
    y = (X[:, :5].sum(axis=1) + noise > 0).astype(int)
    X, y = client.persist([X, y])
    wait([X, y])
    return X, y


def benchmark_cluster() -> None:
    """Ten passes over 4,000,000 × 100 float64, persisted in eight blocks, on workers of one thread"""
    from dask_ml.wrappers import Incremental

    def fit_peer(X, y):
        peer = Incremental(linear_model.Perceptron(), random_state=0)
        for _ in range(10):
            peer.partial_fit(X, y, classes=[0, 1])

    with _start_cluster(n_workers=1) as cluster, Client(cluster) as client:
        X, y = _persist_dataset(client, 4_000_000, 100)
        model = DaskPerceptron(client, max_iter=10, tol=None)
        (one_worker_seconds,) = measure_median_times(partial(model.fit, X, y))
    with _start_cluster(n_workers=2) as cluster, Client(cluster) as client:
        X, y = _persist_dataset(client, 4_000_000, 100)
        model = DaskPerceptron(client, max_iter=10, tol=None)
        our_seconds, peer_seconds = measure_median_times(partial(model.fit, X, y), partial(fit_peer, X, y))
        print_header("two workers of ours against", "two workers", "the other", "ratio")
        print_row("dask-ml's `Incremental(Perceptron())`", *format_comparison(our_seconds, peer_seconds))
        print_row("one worker of ours", *format_comparison(our_seconds, one_worker_seconds))

        # The overhead per round is the slope between 2 and 42 rounds. The large margin prevents convergence.
        X, y = _persist_dataset(client, 800, 100)
        models = [DaskPerceptron(client, max_iter=round_count, tol=None, margin=1e9) for round_count in (2, 42)]
        short_seconds, long_seconds = measure_median_times(*(partial(model.fit, X, y) for model in models))
        round_seconds = (long_seconds - short_seconds) / 40
        print(f"\nA round on two workers with next to no data costs {format_duration(round_seconds)}.")
