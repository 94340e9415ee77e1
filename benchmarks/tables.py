"""`rosenblatt train` on CSV files, against a pandas and scikit-learn script."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

from benchmarks import data
from benchmarks.processes import ROSENBLATT_COMMAND, Command, build_script_command, measure_median_usages
from benchmarks.timing import format_comparison, print_header, print_row
from rosenblatt import TableEncoder, load, read_table

PEER_SCRIPT_TEMPLATE = """
import pickle, sys
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Perceptron
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

X = pd.read_csv(sys.argv[1], **{read_options!r})
y = X.pop("label")
numeric_columns = list(X.select_dtypes("number"))
if X[numeric_columns].isna().any(axis=None):
    encoder = make_pipeline(SimpleImputer(), StandardScaler())
else:
    encoder = make_pipeline(StandardScaler())
if len(numeric_columns) < X.shape[1]:
    encoder = make_column_transformer((encoder, numeric_columns), remainder=OneHotEncoder(handle_unknown="ignore"))
X = encoder.fit_transform(X)
model = Perceptron(max_iter=10, tol=None).fit(X, y)
print(model.score(X, y))
pickle.dump((encoder, model), open(sys.argv[2], "wb"))
"""


def _build_peer_command(table_path: Path, model_path: Path, **read_options) -> Command:
    """Return the command of the peer script, which passes `read_options` to `pandas.read_csv`."""
    source = PEER_SCRIPT_TEMPLATE.format(read_options=read_options)
    return build_script_command(source, table_path, model_path.with_suffix(".pickle"))


def _generate_numeric_table(n_rows: int, n_features: int) -> pl.DataFrame:
    X, y = data.generate_noisy(n_rows, n_features, "float64")
    return pl.DataFrame(X.round(6)).with_columns(label=y)


def generate_mixed_table(n_rows: int) -> pl.DataFrame:
    """Return 8 numeric columns, of which the first has missing values, a label, and 6 categorical columns."""
    rng = np.random.default_rng(0)
    categorical_columns = {}
    for cardinality in 2, 3, 5, 9, 20, 60:
        categories = pl.Series([f"value {index}" for index in range(cardinality)])
        categorical_columns[f"kind {cardinality}"] = categories[rng.integers(0, cardinality, n_rows)]
    column_with_nulls = pl.when(pl.col("column_0") > -1.5).then("column_0")
    return _generate_numeric_table(n_rows, 8).with_columns(column_with_nulls, **categorical_columns)


def benchmark_tables() -> None:
    """`rosenblatt train --epochs 10` against a pandas and scikit-learn script, as whole processes"""
    print_header("file", "rosenblatt", "script", "ratio", "peak memory", "script's")
    table_factories = {
        "numbers": partial(_generate_numeric_table, 1_060_000, 50),
        "a million mixed rows": partial(generate_mixed_table, 10**6),
        "mixed": partial(generate_mixed_table, 80),
    }
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "data.csv")
        model_path = Path(directory, "model")
        for name, generate_table in table_factories.items():
            generate_table().write_csv(table_path)
            our_usage, peer_usage = measure_median_usages(
                [*ROSENBLATT_COMMAND, "train", table_path, "--epochs", 10, "-o", model_path],
                _build_peer_command(table_path, model_path),
            )
            print_row(
                f"{table_path.stat().st_size / 1e6:.3g} MB, {name}",
                *format_comparison(our_usage.seconds, peer_usage.seconds),
                f"{our_usage.peak_megabytes:.0f} MB",
                f"{peer_usage.peak_megabytes:.0f} MB",
            )


def benchmark_wide_tables() -> None:
    """A plain `rosenblatt train` on 100 rows by 20,000 columns against the same script, as whole processes"""
    print_header("file", "rosenblatt", "script", "ratio")
    frame = _generate_numeric_table(100, 20_000)
    is_missing = np.random.default_rng(0).random((100, 20_000)) < 0.05
    values_with_nans = np.where(is_missing, np.nan, frame.drop("label"))
    frame_with_nulls = frame.with_columns(pl.DataFrame(values_with_nans).fill_nan(None))
    cases = {
        "a twentieth of the cells NA": (frame_with_nulls, {"null_value": "NA"}, {}),
        "decimal commas": (frame, {"separator": ";", "decimal_comma": True}, {"sep": ";", "decimal": ","}),
    }
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "data.csv")
        model_path = Path(directory, "model")
        for name, (table, write_options, peer_read_options) in cases.items():
            table.write_csv(table_path, **write_options)
            our_usage, peer_usage = measure_median_usages(
                [*ROSENBLATT_COMMAND, "train", table_path, "-o", model_path],
                _build_peer_command(table_path, model_path, **peer_read_options),
            )
            print_row(name, *format_comparison(our_usage.seconds, peer_usage.seconds))


def _train_with_cli(X: pl.DataFrame, y, label_column: str, directory: Path):
    """Return the model that `rosenblatt train` fits to a CSV file of X and y."""
    table_path = directory / "train.csv"
    model_path = directory / "model"
    X.with_columns(pl.Series(label_column, y.tolist())).write_csv(table_path)
    command = [*ROSENBLATT_COMMAND, "train", table_path, "--label", label_column, "-o", model_path]
    subprocess.run(command, check=True, capture_output=True)
    return load(model_path)


def _compute_metrics(model, peer, X, y) -> list[float]:
    """Return both accuracies, both AUCs, and our mean probability minus the positive rate."""
    is_positive = y == peer.classes_[1]
    our_probabilities = model.predict_proba(X)[:, 1]
    peer_probabilities = peer.predict_proba(X)[:, 1]
    return [
        np.mean((our_probabilities >= 0.5) == is_positive),
        np.mean((peer_probabilities >= 0.5) == is_positive),
        roc_auc_score(is_positive, our_probabilities),
        roc_auc_score(is_positive, peer_probabilities),
        np.mean(our_probabilities - is_positive),
    ]


def benchmark_table_accuracy() -> None:
    """A plain `rosenblatt train` over five folds, against `LogisticRegression` on the same encoded columns"""
    if not data.check_public_data():
        return
    print_header("file", "accuracy", "the peer's", "AUC", "the peer's", "mean probability less the true rate")
    label_columns = {
        "tables/adult.data": "column 15",
        "tables/bank.csv": "y",
        "tables/titanic.csv": "Survived",
        "tables/Raisin_Dataset.xlsx": "Class",
        "text/waimai_10k.csv": "label",
    }
    splitter = StratifiedKFold(5, shuffle=True, random_state=0)
    with tempfile.TemporaryDirectory() as directory:
        for relative_path, label_column in label_columns.items():
            X, y = read_table(data.PUBLIC_DIRECTORY / relative_path, label=label_column)
            fold_metrics = []
            for train_indices, test_indices in splitter.split(y, y):
                model = _train_with_cli(X[train_indices], y[train_indices], label_column, Path(directory))
                peer = make_pipeline(TableEncoder(), LogisticRegression(max_iter=1000))
                peer.fit(X[train_indices], y[train_indices])
                fold_metrics.append(_compute_metrics(model, peer, X[test_indices], y[test_indices]))
            print_row(Path(relative_path).name, *(f"{value:.4f}" for value in np.mean(fold_metrics, axis=0)))
