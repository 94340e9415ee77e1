"""The dual solver against Intel's `SVC`, and batch gradient descent against NumPy."""

import time
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks import data
from benchmarks.peers import import_optional_estimator
from benchmarks.timing import (
    format_comparison,
    format_duration,
    measure_call,
    measure_median_times,
    measure_time,
    print_header,
    print_row,
)
from rosenblatt import BatchPerceptron, DualPerceptron, PerceptronCV
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.models.kernel_functions import KernelEvaluator
from rosenblatt.core.runtime import threads


def _load_datasets() -> dict:
    """Return (X, y, X_test, y_test) by data set name."""
    datasets = {"MNIST": data.load_scaled_images()}
    if data.FASHION_MNIST_DIRECTORY.is_dir():
        datasets["Fashion-MNIST"] = data.load_scaled_images(data.FASHION_MNIST_DIRECTORY)
    datasets["a9a"] = data.load_svmlight("a9a.gz", "a9a.t.gz")
    return datasets


def benchmark_kernels() -> None:
    """`PerceptronCV(kernel="rbf")`, search included, against Intel's `SVC(C=10)`, fitted once, on dense rows"""
    if not data.check_public_data():
        return
    svc_class, skip_reason = import_optional_estimator("sklearnex.svm", "SVC")
    if svc_class is None:
        print(f"The peer was {skip_reason}.")
        return
    print_header("data", "accuracy", "the peer's", "fit", "peer", "ratio", "predict", "peer", "ratio")
    for name, (X, y, X_test, y_test) in _load_datasets().items():
        model = PerceptronCV(kernel="rbf")
        peer = svc_class(C=10)
        X_dense = to_dense_array(X).astype(np.float32, copy=False)
        X_test_dense = to_dense_array(X_test).astype(np.float32, copy=False)
        (our_fit_seconds,) = measure_median_times(partial(model.fit, X, y))
        peer_fit_seconds = measure_time(partial(peer.fit, X_dense, y))
        predict_times = measure_median_times(partial(model.predict, X_test), partial(peer.predict, X_test_dense))
        print_row(
            name,
            f"{model.score(X_test, y_test):.4f}",
            f"{peer.score(X_test_dense, y_test):.4f}",
            *format_comparison(our_fit_seconds, peer_fit_seconds),
            *format_comparison(*predict_times),
        )


def _record_kernel_blocks(block_shapes: list[tuple[int, int]]):
    """Return a patch that appends (kernel value count, n_features) to `block_shapes` for each computed block."""
    compute_block = KernelEvaluator.compute_block

    def compute_and_record_block(evaluator, X):
        values = compute_block(evaluator, X)
        block_shapes.append((values.size, X.shape[1]))
        return values

    return patch.object(KernelEvaluator, "compute_block", compute_and_record_block)


def _record_parallel_times(parallel_times: list[float]):
    """Return a patch that appends the duration of each multithreaded `map_parallel` call to `parallel_times`."""
    map_on_thread_pool = threads._map_on_thread_pool

    def map_and_record_time(*arguments):
        start = time.perf_counter()
        results = map_on_thread_pool(*arguments)
        parallel_times.append(time.perf_counter() - start)
        return results

    return patch.object(threads, "_map_on_thread_pool", map_and_record_time)


def benchmark_kernel_efficiency() -> None:
    """Where the time of those fits goes. The fewest kernel values are one for each row and support vector"""
    if not data.check_public_data():
        return
    matrix = np.ones((3000, 3000), np.float32)
    (matmul_seconds,) = measure_median_times(partial(np.matmul, matrix, matrix))
    peak_multiplication_rate = 3000**3 / matmul_seconds
    print_header(
        "data", "kernel values", "over the fewest", "share of the matrix-product rate", "share of time that is serial"
    )
    for name, (X, y, _, _) in _load_datasets().items():
        model = PerceptronCV(kernel="rbf")
        (fit_seconds,) = measure_median_times(partial(model.fit, X, y), min_rounds=1)
        block_shapes: list[tuple[int, int]] = []
        parallel_times: list[float] = []
        with _record_kernel_blocks(block_shapes), _record_parallel_times(parallel_times):
            instrumented_seconds = measure_time(partial(model.fit, X, y))
        value_counts, feature_counts = np.array(block_shapes, float).T
        min_value_count = len(y) * len(model._result.model.support_indices)
        multiplication_rate = value_counts @ feature_counts / fit_seconds
        print_row(
            name,
            f"{value_counts.sum() / 1e6:,.0f} million",
            f"{value_counts.sum() / min_value_count:.1f}",
            f"{multiplication_rate / peak_multiplication_rate:.0%}",
            f"{1 - sum(parallel_times) / instrumented_seconds:.0%}",
        )


def benchmark_budget() -> None:
    """What a budget costs: `DualPerceptron(kernel="rbf")`, other settings at their defaults"""
    if not data.check_public_data():
        return
    print_header("data", "budget", "support vectors", "test accuracy", "fit")
    for name, (X, y, X_test, y_test) in _load_datasets().items():
        if name == "Fashion-MNIST":
            continue
        DualPerceptron(kernel="rbf", budget=9).fit(X[:999], y[:999])  # Warm up.
        for budget in None, 3000, 1000, 100:
            seconds, model = measure_call(partial(DualPerceptron(kernel="rbf", budget=budget).fit, X, y))
            accuracy = model.score(X_test, y_test)
            print_row(name, budget or "none", f"{len(model.support_):,}", f"{accuracy:.4f}", format_duration(seconds))


def _train_batch_with_numpy(X, y, epoch_count: int):
    signs = (2 * y - 1).astype(X.dtype)
    weights = np.zeros(X.shape[1], X.dtype)
    intercept = 0.0
    for _ in range(epoch_count):
        is_mistake = signs * (X @ weights + intercept) <= 0
        update_signs = signs * is_mistake
        weights = weights + update_signs @ X
        intercept = intercept + update_signs.sum()
    return weights


def benchmark_batch() -> None:
    """Twenty passes of batch descent, against `X @ w`, a mask and `g @ X` in NumPy"""
    print_header("data", "rosenblatt", "NumPy", "ratio")
    shapes = [
        (1_000_000, 20, "float64"),
        (200_000, 100, "float32"),
        (60_000, 784, "float64"),
        (1_000_000, 100, 10),
        (100_000, 10_000, 50),
    ]
    for n_rows, n_features, layout in shapes:
        X, y = data.generate_noisy(n_rows, n_features, layout)
        model = BatchPerceptron(max_iter=20, tol=None, predictor="last")
        times = measure_median_times(partial(model.fit, X, y), partial(_train_batch_with_numpy, X, y, epoch_count=20))
        print_row(data.describe_matrix(X), *format_comparison(*times))
