"""`AdditivePerceptron` against gradient-boosted trees and InterpretML's EBM, with default hyperparameters."""

from functools import partial

import numpy as np
from catboost import CatBoostClassifier
from interpret.glassbox import ExplainableBoostingClassifier
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from benchmarks.timing import (
    format_comparison,
    format_duration,
    format_ratio,
    measure_median_times,
    measure_peak_memory,
    measure_time,
    print_header,
    print_row,
)
from rosenblatt import AdditivePerceptron, TableEncoder

SPLITTER = StratifiedShuffleSplit(3, test_size=0.25, random_state=0)
MAX_HISTOGRAM_CATEGORIES = 255
"""The largest cardinality that `HistGradientBoostingClassifier` accepts in a categorical column."""


def _build_lightgbm():
    return LGBMClassifier(verbose=-1)


def _load_pandas_table(file_name: str):
    """Return a pandas frame of the numeric and categorical columns, which every peer accepts, and integer labels."""
    X, y = data.load_binary_table(file_name)
    column_types = TableEncoder().fit(X).uses_
    columns = [name for name, column_type in column_types.items() if column_type in ("number", "category")]
    dtypes = {name: "category" for name in columns if column_types[name] == "category"}
    frame = X[columns].to_pandas().astype(dtypes)
    frame.columns = [f"c{index}" for index in range(len(columns))]
    return frame, data.encode_labels(y)


def _encode_high_cardinality_columns(X):
    """Return X with integer codes in each column that has more than `MAX_HISTOGRAM_CATEGORIES` categories."""
    columns = [name for name in X.select_dtypes("category") if X[name].nunique() > MAX_HISTOGRAM_CATEGORIES]
    return X.assign(**{name: X[name].cat.codes for name in columns})


def _encode_for_catboost(X):
    """Return X with integer codes in its categorical columns, since CatBoost rejects a missing category."""
    columns = X.select_dtypes("category")
    return X.assign(**{name: X[name].cat.codes.astype("category") for name in columns})


def _evaluate_split(model, X, y, train_indices, test_indices) -> list[float]:
    """Return the test AUC, the test log loss and the fit time."""
    if isinstance(model, HistGradientBoostingClassifier):
        X = _encode_high_cardinality_columns(X)
    fit_options = {}
    if isinstance(model, CatBoostClassifier):
        X = _encode_for_catboost(X)
        model = model.copy()
        fit_options["cat_features"] = list(X.select_dtypes("category"))
    seconds = measure_time(partial(model.fit, X.iloc[train_indices], y[train_indices], **fit_options))
    probabilities = model.predict_proba(X.iloc[test_indices])[:, 1]
    return [roc_auc_score(y[test_indices], probabilities), log_loss(y[test_indices], probabilities), seconds]


def _format_auc_and_loss(metrics_by_model) -> list[str]:
    return [f"{auc:.4f} / {loss:.4f}" for auc, loss, _ in metrics_by_model]


def benchmark_additive_tables() -> None:
    """Two-class tables from raw frames, as the mean of three splits: AUC / log loss"""
    if not data.check_public_data():
        return
    models = {
        "ours": AdditivePerceptron(),
        "LightGBM": _build_lightgbm(),
        "scikit-learn's trees": HistGradientBoostingClassifier(early_stopping=True, random_state=0),
        "CatBoost": CatBoostClassifier(verbose=0, allow_writing_files=False),
        "EBM": ExplainableBoostingClassifier(outer_bags=2),
        "logistic regression": make_pipeline(
            TableEncoder(), StandardScaler(with_mean=False), LogisticRegression(max_iter=1000)
        ),
    }
    print_header("table", *models)
    table_metrics = []
    for file_name in data.BINARY_TABLE_LABELS:
        X, y = _load_pandas_table(file_name)
        # Warm up, so that loading compiled code is not timed.
        models["ours"].fit(X, y)
        models["LightGBM"].fit(X, y)
        split_metrics = []
        for train_indices, test_indices in SPLITTER.split(y, y):
            split_metrics.append(
                [_evaluate_split(model, X, y, train_indices, test_indices) for model in models.values()]
            )
        table_metrics.append(np.mean(split_metrics, axis=0))
        print_row(data.strip_extensions(file_name), *_format_auc_and_loss(table_metrics[-1]))
    mean_metrics = np.mean(table_metrics, axis=0)
    print_row("**mean**", *_format_auc_and_loss(mean_metrics))
    our_seconds, *peer_times = (seconds for _, _, seconds in mean_metrics)
    peer_cells = [f"{format_duration(seconds)}, {format_ratio(seconds / our_seconds)}" for seconds in peer_times]
    print_row("time to fit", format_duration(our_seconds), *peer_cells)


def _evaluate_keel_tables(model, tables: dict) -> np.ndarray:
    """Return three rows, of accuracy, log loss and fit time, with a column per table. Values are means over splits."""
    # Warm up the multiclass and the binary code paths.
    model.fit(*tables["iris"])
    model.fit(*tables["sonar"])
    table_metrics = []
    for X, y in tables.values():
        split_metrics = []
        for train_indices, test_indices in SPLITTER.split(y, y):
            seconds = measure_time(partial(model.fit, X[train_indices], y[train_indices]))
            loss = log_loss(y[test_indices], model.predict_proba(X[test_indices]), labels=model.classes_)
            split_metrics.append([model.score(X[test_indices], y[test_indices]), loss, seconds])
        table_metrics.append(np.mean(split_metrics, axis=0))
    return np.transpose(table_metrics)


def benchmark_additive_keel() -> None:
    """The 43 KEEL tables, as the mean of three splits"""
    if not data.check_public_data():
        return
    print_header("model", "accuracy", "log loss", "our worst table against it", "fits", "ratio")
    tables = data.load_keel_tables()
    our_accuracies, our_losses, our_times = _evaluate_keel_tables(AdditivePerceptron(), tables)
    our_cells = [f"{our_accuracies.mean():.4f}", f"{our_losses.mean():.4f}", "", format_duration(our_times.sum()), ""]
    print_row("`AdditivePerceptron`", *our_cells)
    for peer in _build_lightgbm(), HistGradientBoostingClassifier(random_state=0):
        accuracies, losses, times = _evaluate_keel_tables(peer, tables)
        accuracy_differences = 100 * (our_accuracies - accuracies)
        worst_table = list(tables)[accuracy_differences.argmin()]
        print_row(
            f"`{type(peer).__name__}`",
            f"{accuracies.mean():.4f}",
            f"{losses.mean():.4f}",
            f"{accuracy_differences.min():.1f} ({worst_table})",
            format_duration(times.sum()),
            format_ratio(times.sum() / our_times.sum()),
        )


def _generate_nonlinear(n_rows: int, seed: int):
    """Return (X, y) with 20 features: 8 have nonlinear shape functions, 2 interact, and 10 are noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 20))
    main_effects = np.sin(2 * X[:, 0]) + abs(X[:, 1]) - X[:, 2] ** 2 / 2 + (X[:, 3] > 0.5)
    main_effects += np.tanh(X[:, 4:8]).sum(axis=1) / 2
    interaction = 0.7 * X[:, 8] * X[:, 9]
    logits = main_effects + interaction - 0.6
    return X, (logits + rng.logistic(size=n_rows) > 0).astype(int)


def benchmark_additive_large() -> None:
    """Made-up rows by 20, with curves and a pair, against LightGBM"""
    print_header("work", "log loss", "LightGBM's", "rosenblatt", "LightGBM", "ratio", "our memory beyond the input")
    X_test, y_test = _generate_nonlinear(1_000_000, seed=1)
    for n_rows in 10_000_000, 1_000_000:
        X, y = _generate_nonlinear(n_rows, seed=0)
        model = AdditivePerceptron().fit(X[:50_000], y[:50_000])  # Warm up.
        peer = _build_lightgbm()
        fit_calls = [partial(model.fit, X, y), partial(peer.fit, X, y)]
        peak_megabytes, _ = measure_peak_memory(fit_calls[0])
        times = measure_median_times(*fit_calls) if n_rows <= 1_000_000 else [measure_time(fit) for fit in fit_calls]
        losses = [f"{log_loss(y_test, estimator.predict_proba(X_test)):.4f}" for estimator in (model, peer)]
        print_row(f"fit {n_rows:,} rows", *losses, *format_comparison(*times), f"{peak_megabytes:.0f} MB")
    for name, X_batch in ("a million rows", X_test), ("one row", X_test[:1]):
        times = measure_median_times(partial(model.predict_proba, X_batch), partial(peer.predict_proba, X_batch))
        print_row(f"`predict_proba`, {name}", "", "", *format_comparison(*times), "")
    if data.check_public_data():
        X, y = _load_pandas_table("bank.csv")
        model = AdditivePerceptron().fit(X, y)
        peer = _build_lightgbm().fit(X, y)
        records = X[:1].to_dict("records")
        times = measure_median_times(partial(model.predict_proba, records), partial(peer.predict_proba, X[:1]))
        print_row("one record of bank.csv; a ready frame for the peer", "", "", *format_comparison(*times), "")
