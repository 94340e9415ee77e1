"""A deployed model: reading tables, prediction latency, explanations, export and concept drift."""

import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data
from benchmarks.processes import ROSENBLATT_COMMAND, measure_median_usages
from benchmarks.tables import generate_mixed_table
from benchmarks.timing import (
    format_comparison,
    format_duration,
    format_ratio,
    measure_median_times,
    print_header,
    print_row,
)
from rosenblatt import Perceptron, PerceptronCV, TableEncoder, explain, load, read_table, save, to_onnx, update

REQUESTS_PER_ROUND = 20
"""The number of consecutive predictions in one measurement, which simulates a service under load."""


def _build_peer(frame):
    numeric_encoder = make_pipeline(SimpleImputer(), StandardScaler())
    numeric_columns = list(frame.select_dtypes("number"))
    encoder = make_column_transformer(
        (numeric_encoder, numeric_columns), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    return make_pipeline(encoder, linear_model.LogisticRegression())


def _build_baseline_explanations(n_rows: int) -> list[dict]:
    """Return dicts with the structure of `explain(top=3)`'s result. Building them is a lower bound on its time."""
    rows = np.random.default_rng(0).normal(size=(n_rows, 5)).round(6).tolist()
    return [{f"a = {a:.12g}": a, f"b = {b:.12g}": b, f"c = {c:.12g}": c, "d": d, "e": e} for a, b, c, d, e in rows]


def _measure_table_calls(n_rows: int, directory: Path):
    """Yield each call's name and two cells: our time, and the ratio of the peer's time to it if there is a peer."""
    table_path = directory / "data.csv"
    model_path = directory / "model"
    generate_mixed_table(n_rows).write_csv(table_path)
    X, y = read_table(table_path)
    frame = pd.read_csv(table_path)[X.columns]
    model = make_pipeline(TableEncoder(), PerceptronCV()).fit(X, y)
    peer = _build_peer(frame).fit(frame, y)
    save(model, model_path)
    new_rows = generate_mixed_table(n_rows + 1).tail(n_rows)

    def update_saved_model():
        return update(load(model_path), new_rows.drop("label"), new_rows["label"])

    calls_with_peer = {
        "`read_table`, against `pandas.read_csv`": (partial(read_table, table_path), partial(pd.read_csv, table_path)),
        "pipeline's `fit`": (partial(model.fit, X, y), partial(peer.fit, frame, y)),
        "`predict_proba`": (partial(model.predict_proba, X), partial(peer.predict_proba, frame)),
        "`update`": (update_saved_model, partial(peer.fit, frame, y)),
    }
    for name, calls in calls_with_peer.items():
        our_seconds, peer_seconds = measure_median_times(*calls, min_seconds=0.5)
        yield name, [format_duration(our_seconds), format_ratio(peer_seconds / our_seconds)]
    calls_without_peer = {
        "`explain(top=3)`": partial(explain, model, X, top=3),
        "only making as many dicts, each with three numbers in words": partial(_build_baseline_explanations, n_rows),
        "`to_onnx`": partial(to_onnx, model, directory / "out.onnx"),
    }
    for name, call in calls_without_peer.items():
        (seconds,) = measure_median_times(call, min_seconds=0.5)
        yield name, [format_duration(seconds), ""]
    predict_command = [*ROSENBLATT_COMMAND, "predict", model_path, table_path, "-o", directory / "out"]
    commands = {
        "`rosenblatt predict`": predict_command,
        "`rosenblatt predict --explain 3`": [*predict_command, "--explain", 3],
    }
    for name, command in commands.items():
        (usage,) = measure_median_usages(command)
        yield name, [format_duration(usage.seconds), ""]


def benchmark_table_calls() -> None:
    """Each step from a table of numbers and categories to decisions. The peer of `update` is a new fit"""
    print_header("call", "2,000 rows", "ratio", "100,000 rows", "ratio")
    cells_by_call = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for n_rows in 2000, 100_000:
            for name, cells in _measure_table_calls(n_rows, Path(directory)):
                cells_by_call[name].extend(cells)
    for name, cells in cells_by_call.items():
        print_row(name, *cells)


def benchmark_small_files() -> None:
    """`read_table` against `pandas.read_csv`, and the ratio of the bare parser that it is built on"""
    if not data.check_public_data():
        return
    print_header("file", "rosenblatt", "pandas", "ratio", "`polars.read_csv`'s ratio")
    for file_name in "loan.csv.gz", "titanic.csv", "sonar.csv", "telco_churn.csv.gz", "spambase.data":
        path = data.PUBLIC_DIRECTORY / "tables" / file_name
        our_seconds, pandas_seconds, polars_seconds = measure_median_times(
            partial(read_table, path, data.BINARY_TABLE_LABELS[file_name]),
            partial(pd.read_csv, path),
            partial(pl.read_csv, path, infer_schema=False),
        )
        print_row(
            file_name,
            format_duration(our_seconds),
            format_duration(pandas_seconds),
            f"**{pandas_seconds / our_seconds:.2f}**",
            f"{pandas_seconds / polars_seconds:.1f}",
        )


def _predict_repeatedly(model, X) -> list:
    return [model.predict_proba(X) for _ in range(REQUESTS_PER_ROUND)]


def benchmark_records() -> None:
    """`predict_proba` of a loaded pipeline on records of bank.csv; the peer is handed a ready data frame"""
    if not data.check_public_data():
        return
    X, y = read_table(data.PUBLIC_DIRECTORY / "tables" / "bank.csv")
    frame = pd.DataFrame(X.to_dicts())
    peer = _build_peer(frame).fit(frame, y)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        save(make_pipeline(TableEncoder(), PerceptronCV()).fit(X, y), model_path)
        model = load(model_path)
    print_header("records", "rosenblatt", "scikit-learn", "ratio")
    for record_count in 1, 10, 100, 1000:
        times = measure_median_times(
            partial(_predict_repeatedly, model, X[:record_count].to_dicts()),
            partial(_predict_repeatedly, peer, frame[:record_count]),
        )
        print_row(f"{record_count:,}", *format_comparison(*np.divide(times, REQUESTS_PER_ROUND)))


def _compute_prequential_accuracies(model, seed: int) -> np.ndarray:
    """Return the accuracy on each of 400 chunks before training on it. The true hyperplane changes at chunk 200."""
    rng = np.random.default_rng(seed)
    chunks = rng.normal(size=(400, 100, 20))
    hyperplanes = rng.normal(size=(2, 20))
    accuracies = np.zeros(len(chunks))
    for index, X in enumerate(chunks):
        is_mislabelled = rng.random(len(X)) < 0.05
        y = (X @ hyperplanes[index // 200] > 0) ^ is_mislabelled
        if index > 0:
            accuracies[index] = model.score(X, y)
        model.partial_fit(X, y, classes=[False, True])
    return accuracies


def benchmark_drift() -> None:
    """`partial_fit` on chunks of 100 rows by 20 with 5% noise, each scored first; a new plane comes at row 20,000"""
    print_header("model", "rows 10,000 to 20,000", "20,000 to 22,000", "22,000 to 24,000", "24,000 to 40,000")
    chunk_ranges = [(100, 200), (200, 220), (220, 240), (240, 400)]
    model_factories = {
        "`Perceptron()`": Perceptron,
        '`predictor="average"`': partial(Perceptron, predictor="average"),
        "scikit-learn's": linear_model.Perceptron,
    }
    for name, build_model in model_factories.items():
        accuracies = np.array([_compute_prequential_accuracies(build_model(), seed) for seed in range(5)])
        print_row(name, *(f"{accuracies[:, start:stop].mean():.3f}" for start, stop in chunk_ranges))
