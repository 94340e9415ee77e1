"""`PerceptronCV` with default hyperparameters against logistic regression and `SVC`."""

from functools import partial

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks import data
from benchmarks.peers import import_optional_estimator
from benchmarks.timing import (
    format_duration,
    format_ratio,
    measure_median_times,
    measure_peak_memory,
    measure_time,
    print_header,
    print_row,
)
from rosenblatt import Perceptron, PerceptronCV, read_table

INTEL_LOGISTIC, INTEL_LOGISTIC_SKIP_REASON = import_optional_estimator("sklearnex.linear_model", "LogisticRegression")
INTEL_SVC, INTEL_SVC_SKIP_REASON = import_optional_estimator("sklearnex.svm", "SVC")
SPLITTER = StratifiedKFold(3, shuffle=True, random_state=0)
SLOW_FIT_SECONDS = 5
"""A peer whose fit takes at least this long is timed only once."""


def _compute_metrics(model, X, y) -> list[float]:
    """Return accuracy, log loss and macro-averaged one-vs-rest AUC. The last two are NaN without `predict_proba`."""
    if not hasattr(model, "predict_proba"):
        return [model.score(X, y), np.nan, np.nan]
    probabilities = model.predict_proba(X)
    class_aucs = [roc_auc_score(y == label, probabilities[:, index]) for index, label in enumerate(model.classes_)]
    return [model.score(X, y), log_loss(y, probabilities, labels=model.classes_), np.mean(class_aucs)]


def _cross_validate_tables(tables: dict, our_models: dict, peers: dict) -> dict[str, np.ndarray]:
    """Return, by model name, an array with a row per table: mean accuracy, log loss, AUC and fit time over the folds.

    `our_models` receive the raw features, and `peers` receive standardised ones.
    """
    models = our_models | peers
    fold_metrics: dict[str, list] = {name: [] for name in models}
    for X, y in tables.values():
        for train_indices, test_indices in SPLITTER.split(X, y):
            X_scaled = StandardScaler().fit(X[train_indices]).transform(X)
            for name, model in models.items():
                X_input = X if name in our_models else X_scaled
                # Warm up to load compiled code: once for a peer, and for every input type for our models.
                if name in our_models or not fold_metrics[name]:
                    model.fit(X_input[train_indices][::4], y[train_indices][::4])
                seconds = measure_time(partial(model.fit, X_input[train_indices], y[train_indices]))
                fold_metrics[name].append([*_compute_metrics(model, X_input[test_indices], y[test_indices]), seconds])
    shape = (len(tables), SPLITTER.n_splits, -1)
    return {name: np.reshape(metrics, shape).mean(axis=1) for name, metrics in fold_metrics.items()}


def _print_summary(table_names: list[str], results: dict[str, np.ndarray]) -> None:
    """Print a row per model in the `results` of `_cross_validate_tables`, compared with the first model."""
    our_name = next(iter(results))
    our_accuracies, _, _, our_times = results[our_name].T
    print_header(
        "model", "accuracy", "log loss", "AUC", "our worst table against it", "fits", "ratio of totals", "mean ratio"
    )
    for name, metrics in results.items():
        accuracies, losses, aucs, times = metrics.T
        mean_cells = [f"{values.mean():.4f}".replace("nan", "") for values in (accuracies, losses, aucs)]
        if name == our_name:
            print_row(f"`{name}`", *mean_cells, "", format_duration(times.sum()), "", "")
            continue
        accuracy_differences = 100 * (our_accuracies - accuracies)
        worst_table = table_names[accuracy_differences.argmin()]
        geometric_mean_ratio = np.exp(np.log(times / our_times).mean())
        print_row(
            f"`{name}`",
            *mean_cells,
            f"{accuracy_differences.min():+.1f} ({worst_table})",
            format_duration(times.sum()),
            format_ratio(times.sum() / our_times.sum()),
            format_ratio(geometric_mean_ratio),
        )


def benchmark_linear_tables() -> None:
    """The 43 KEEL tables, one split into three folds: raw columns for us, standardised ones for scikit-learn"""
    if not data.check_public_data():
        return
    peers = {
        "LogisticRegression()": LogisticRegression(),
        "LogisticRegressionCV()": LogisticRegressionCV(),
        "LinearSVC()": LinearSVC(),
    }
    if INTEL_LOGISTIC:
        peers["sklearnex LogisticRegression()"] = INTEL_LOGISTIC()
    tables = data.load_keel_tables()
    our_models = {"PerceptronCV()": PerceptronCV(), "Perceptron()": Perceptron()}
    _print_summary(list(tables), _cross_validate_tables(tables, our_models, peers))
    if not INTEL_LOGISTIC:
        print_row("`sklearnex LogisticRegression()`", INTEL_LOGISTIC_SKIP_REASON, *[""] * 6)


def _build_svc_peers(n_features: int) -> dict:
    """Return each available `SVC` by name, with default hyperparameters and with a grid search."""
    svc_classes = {"SVC()": SVC}
    if INTEL_SVC:
        svc_classes["sklearnex SVC()"] = INTEL_SVC
    grid = {"gamma": np.array([0.3, 1, 3]) / n_features, "C": [0.3, 1, 10, 100]}
    peers = {name: svc_class() for name, svc_class in svc_classes.items()}
    for name, svc_class in svc_classes.items():
        peers[f"GridSearchCV({name})"] = GridSearchCV(svc_class(), grid, cv=3)
    return peers


def benchmark_kernel_tables() -> None:
    """The KEEL tables under 8,000 rows with an RBF kernel, one split into three folds"""
    if not data.check_public_data():
        return
    tables = {name: (X, y) for name, (X, y) in data.load_keel_tables().items() if len(y) < 8000}
    table_results = []
    for table_name, (X, y) in tables.items():
        our_models = {'PerceptronCV(kernel="rbf")': PerceptronCV(kernel="rbf")}
        table_results.append(_cross_validate_tables({table_name: (X, y)}, our_models, _build_svc_peers(X.shape[1])))
    results = {name: np.vstack([result[name] for result in table_results]) for name in table_results[0]}
    _print_summary(list(tables), results)
    if not INTEL_SVC:
        print_row("`sklearnex SVC()`", INTEL_SVC_SKIP_REASON, *[""] * 6)


def _build_tfidf_splits(transformer, X, y) -> list[tuple]:
    splits = []
    for train_indices, test_indices in SPLITTER.split(X, y):
        X_train = transformer.fit_transform(X[train_indices])
        X_test = transformer.transform(X[test_indices])
        splits.append((X_train, y[train_indices], X_test, y[test_indices]))
    return splits


def _iterate_large_datasets():
    """Yield each data set's name and its splits, as a list of (X, y, X_test, y_test)."""
    X, y = data.generate_noisy(1_300_000, 24, "float64")
    yield "1,100,000 noisy rows by 24", [(X[:-200_000], y[:-200_000], X[-200_000:], y[-200_000:])]
    if data.FASHION_MNIST_DIRECTORY.is_dir():
        yield "Fashion-MNIST", [data.load_scaled_images(data.FASHION_MNIST_DIRECTORY)]
    if not data.check_public_data():
        return
    X, y = data.load_svmlight("news20-multiclass.gz")
    yield "news20, tf-idf, three folds", _build_tfidf_splits(TfidfTransformer(sublinear_tf=True), X, y)
    reviews, y = read_table(data.PUBLIC_DIRECTORY / "text" / "waimai_10k.csv")
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
    yield "waimai, tf-idf, three folds", _build_tfidf_splits(vectorizer, reviews["review"].to_numpy(), y)
    pixels, digits = data.load_mnist("train")
    test_pixels, test_digits = data.load_mnist("t10k")
    for name, n_rows in ("MNIST, the first 10,000", 10_000), ("MNIST", 60_000):
        yield name, [(pixels[:n_rows] / 255, digits[:n_rows], test_pixels / 255, test_digits)]
    yield "a9a", [data.load_svmlight("a9a.gz", "a9a.t.gz")]


def _evaluate_splits(model, splits: list) -> str:
    """Return the mean "accuracy / log loss" over `splits`. `model` must already be fitted to the first split."""
    split_metrics = []
    for index, (X, y, X_test, y_test) in enumerate(splits):
        if index > 0:
            model.fit(X, y)
        split_metrics.append(_compute_metrics(model, X_test, y_test))
    accuracy, loss, _ = np.mean(split_metrics, axis=0)
    if np.isnan(loss):
        return f"{accuracy:.4f}"
    return f"{accuracy:.4f} / {loss:.3f}"


def _evaluate_peer(peer, splits: list, our_seconds: float) -> str:
    """Return a cell with the peer's metrics, its fit time on the first split, and that time's ratio to ours."""
    X, y, _, _ = splits[0]
    fit = partial(peer.fit, X, y)
    seconds = measure_time(fit)
    if seconds < SLOW_FIT_SECONDS:
        (seconds,) = measure_median_times(fit)
    return f"{_evaluate_splits(peer, splits)}, {format_duration(seconds)}, {format_ratio(seconds / our_seconds)}"


def benchmark_large_models() -> None:
    """Text, images and many rows: accuracy / log loss, and the time to fit"""
    peer_classes = {"`LogisticRegression()`": LogisticRegression, "Intel's": INTEL_LOGISTIC, "`LinearSVC()`": LinearSVC}
    print_header("data", "`PerceptronCV()`", "our memory beyond the input", *peer_classes)
    for name, splits in _iterate_large_datasets():
        X, y, _, _ = splits[0]
        model = PerceptronCV().fit(X, y)  # Warm up.
        fit = partial(model.fit, X, y)
        (our_seconds,) = measure_median_times(fit)
        cells = [f"{_evaluate_splits(model, splits)}, {format_duration(our_seconds)}"]
        peak_megabytes, _ = measure_peak_memory(fit)
        cells.append(f"{peak_megabytes:.0f} MB")
        for peer_class in peer_classes.values():
            if peer_class is None:
                cells.append(INTEL_LOGISTIC_SKIP_REASON)
            else:
                cells.append(_evaluate_peer(peer_class(), splits, our_seconds))
        print_row(name, *cells)
