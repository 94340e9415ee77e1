"""End-to-end `Perceptron.fit` calls against scikit-learn's, with all cores available to both."""

import statistics
from functools import partial

import numpy as np
from sklearn import linear_model

from benchmarks import data
from benchmarks.timing import format_comparison, format_ratio, measure_median_times, print_header, print_row
from rosenblatt import Perceptron

SHARED_PARAMETERS = {"max_iter": 10, "tol": None, "n_jobs": -1}

# A shape is (n_rows, n_features, layout); see `data.Layout`.
BINARY_SHAPES = [
    *[
        (n_rows, n_features, dtype)
        for n_rows, n_features in [(5_000, 20), (1_000_000, 20), (200_000, 100), (5_000, 1_000), (100_000, 1_000)]
        for dtype in ("float32", "float64")
    ],
    (5_000, 100, 10),
    (1_000_000, 100, 10),
    (100_000, 10_000, 50),
    (20_000, 50_000, 300),
    (500_000, 1_000_000, 30),
]
VARIANT_SHAPES = [(700_000, 13, "float64"), (300_000, 45, "float32"), (40_000, 600, "float64"), (150_000, 20_000, 60)]
MULTICLASS_SHAPES = [
    (5_000, 100, "float64"),
    (200_000, 20, "float64"),
    (100_000, 300, "float32"),
    (100_000, 10_000, 50),
]


def _compare_fit_times(datasets, model, peer) -> None:
    """Print a table with a row per (X, y). The last column is our time per epoch divided by the time of `X @ w`."""
    print_header("data", "training accuracy", "the peer's", "rosenblatt", "scikit-learn", "ratio", "a pass, in reads")
    ratios = []
    for X, y in datasets:
        weights = np.ones(X.shape[1], X.dtype)
        our_seconds, peer_seconds, matvec_seconds = measure_median_times(
            partial(model.fit, X, y), partial(peer.fit, X, y), partial(X.__matmul__, weights)
        )
        ratios.append(peer_seconds / our_seconds)
        print_row(
            data.describe_matrix(X),
            f"{model.score(X, y):.3f}",
            f"{peer.score(X, y):.3f}",
            *format_comparison(our_seconds, peer_seconds),
            f"{our_seconds / model.n_iter_ / matvec_seconds:.1f}",
        )
        assert model.n_iter_ == peer.n_iter_, f"n_iter_={model.n_iter_}, but the peer has n_iter_={peer.n_iter_}"
    print_row("geometric mean", "", "", "", "", format_ratio(statistics.geometric_mean(ratios)), "")


def benchmark_two_classes() -> None:
    """Two classes, ten shuffled passes, last weights"""
    datasets = (data.generate_noisy(*shape) for shape in BINARY_SHAPES)
    model = Perceptron(predictor="last", **SHARED_PARAMETERS)
    _compare_fit_times(datasets, model, linear_model.Perceptron(**SHARED_PARAMETERS))


def benchmark_in_order() -> None:
    """Two classes, ten passes over the rows in order, last weights"""
    datasets = (data.generate_noisy(*shape) for shape in VARIANT_SHAPES)
    model = Perceptron(predictor="last", shuffle=False, **SHARED_PARAMETERS)
    _compare_fit_times(datasets, model, linear_model.Perceptron(shuffle=False, **SHARED_PARAMETERS))


def benchmark_averaged() -> None:
    """Averaged weights, against `SGDClassifier(loss="perceptron", average=True)`"""
    datasets = (data.generate_noisy(*shape) for shape in VARIANT_SHAPES)
    peer = linear_model.SGDClassifier(
        loss="perceptron", average=True, penalty=None, learning_rate="constant", eta0=1.0, **SHARED_PARAMETERS
    )
    _compare_fit_times(datasets, Perceptron(predictor="average", **SHARED_PARAMETERS), peer)


def benchmark_many_classes() -> None:
    """Ten classes, one against the rest, ten shuffled passes"""
    datasets = [data.generate_noisy(*shape, n_classes=10) for shape in MULTICLASS_SHAPES]
    if data.check_public_data():
        pixels, digits = data.load_mnist("train")
        datasets.append((pixels / np.float32(255), digits))
        datasets.append((pixels / np.float64(255), digits))
    model = Perceptron(predictor="last", multi_class="ovr", **SHARED_PARAMETERS)
    _compare_fit_times(datasets, model, linear_model.Perceptron(**SHARED_PARAMETERS))


def benchmark_separable() -> None:
    """Separable data in order, to convergence; scikit-learn is told the number of passes"""
    datasets = [
        data.generate_separable(5_000, 20, margin=0.01),
        data.generate_separable(100_000, 20, margin=0.02),
        data.generate_separable(20_000, 100, margin=0.02),
        data.generate_separable(100_000, 100, margin=0.05),
        data.generate_separable(20_000, 500, margin=0.05),
    ]
    if data.check_public_data():
        datasets.append(data.load_sonar())
    print_header("data", "passes", "rosenblatt", "scikit-learn", "ratio")
    ratios = []
    for X, y in datasets:
        model = Perceptron(shuffle=False, tol=None, max_iter=10**6).fit(X, y)
        peer = linear_model.Perceptron(shuffle=False, tol=None, max_iter=model.n_iter_)
        our_seconds, peer_seconds = measure_median_times(partial(model.fit, X, y), partial(peer.fit, X, y))
        assert np.array_equal(model.coef_, peer.coef_), f"coef_ differs from the peer's on {data.describe_matrix(X)}"
        ratios.append(peer_seconds / our_seconds)
        print_row(data.describe_matrix(X), f"{model.n_iter_:,}", *format_comparison(our_seconds, peer_seconds))
    print_row("geometric mean", "", "", "", format_ratio(statistics.geometric_mean(ratios)))


def benchmark_accuracy() -> None:
    """Default settings: test accuracy, and the time to fit"""
    if not data.check_public_data():
        return
    pixels, digits = data.load_mnist("train")
    test_pixels, test_digits = data.load_mnist("t10k")
    datasets = {
        "a9a": data.load_svmlight("a9a.gz", "a9a.t.gz"),
        "MNIST": (pixels / 255, digits, test_pixels / 255, test_digits),
        "MNIST, 5 and up": (pixels / 255, digits >= 5, test_pixels / 255, test_digits >= 5),
    }
    print_header("data", "passes", "accuracy", "scikit-learn's", "rosenblatt", "scikit-learn", "ratio")
    for name, (X, y, X_test, y_test) in datasets.items():
        model = Perceptron()
        peer = linear_model.Perceptron(n_jobs=-1)
        times = measure_median_times(partial(model.fit, X, y), partial(peer.fit, X, y))
        accuracies = [f"{estimator.score(X_test, y_test):.4f}" for estimator in (model, peer)]
        print_row(name, model.n_iter_, *accuracies, *format_comparison(*times))
