"""`separability` against a linear programme and against a hard-margin SVM."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from benchmarks import data
from benchmarks.timing import (
    format_comparison,
    format_duration,
    measure_call,
    measure_median_times,
    measure_peak_memory,
    print_header,
    print_row,
)
from rosenblatt import separability

LINPROG_TIMEOUT_SECONDS = 60
_FEASIBILITY_BY_LINPROG_STATUS = {0: True, 2: False}


def _solve_feasibility(constraints) -> bool | None:
    """Return whether some w satisfies `constraints @ w >= 1`, or None if `linprog` times out or fails."""
    n_constraints, n_variables = constraints.shape
    options = {"time_limit": LINPROG_TIMEOUT_SECONDS}
    result = linprog(np.zeros(n_variables), -constraints, -np.ones(n_constraints), bounds=(None, None), options=options)
    return _FEASIBILITY_BY_LINPROG_STATUS.get(result.status)


def _append_intercept_column(X):
    return np.column_stack([X, np.ones(len(X))])


def _solve_binary_separability(X, y) -> bool | None:
    signs = 2 * y - 1
    return _solve_feasibility(signs[:, None] * _append_intercept_column(X))


def _solve_multiclass_separability(X, y) -> bool | None:
    """Solve Kesler's construction: one constraint per row and incorrect class, with the last class's weights at 0."""
    n_classes = y.max() + 1
    X_augmented = _append_intercept_column(X)
    row_indices, incorrect_classes = np.nonzero(y[:, None] != np.arange(n_classes))
    one_hot = np.eye(n_classes)
    signs = (one_hot[y[row_indices]] - one_hot[incorrect_classes])[:, :-1]
    blocks = [sparse.csr_array(X_augmented)[row_indices].multiply(class_signs[:, None]) for class_signs in signs.T]
    constraints = sparse.hstack(blocks, "csr")
    constraints.eliminate_zeros()
    return _solve_feasibility(constraints)


def _format_answer(result) -> str:
    return "yes" if result else "no"


def _format_linprog_comparison(result, our_seconds: float, peer_answer: bool | None, peer_seconds: float):
    """Return the three time cells, after asserting that `result` agrees with `linprog`'s answer, if it has one."""
    if peer_answer is None:
        return format_duration(our_seconds), "no answer", ""
    assert result.separable == peer_answer, f"separable={result.separable}, but linprog returned {peer_answer}"
    return format_comparison(our_seconds, peer_seconds)


def _measure_separability(X, y):
    """Return the time, the peak megabytes and the result of one `separability` call."""
    run_timed = partial(measure_call, partial(separability, X, y))
    peak_megabytes, (seconds, result) = measure_peak_memory(run_timed)
    return seconds, peak_megabytes, result


def benchmark_verdicts() -> None:
    """Against one `linprog` feasibility programme, which is run once on large data, for a minute at most"""
    print_header("data", "answer", "rosenblatt", "linprog", "ratio")
    for shape in (10, 2), (200, 20), (20_000, 50), (20_000, 200), (60_000, 50):
        for X, y in data.generate_separable(*shape, margin=0.01), data.generate_noisy(*shape, "float64"):
            solve = partial(separability, X, y)
            solve_with_peer = partial(_solve_binary_separability, X, y)
            peer_seconds, peer_answer = measure_call(solve_with_peer)
            if peer_seconds < 0.5:
                our_seconds, peer_seconds = measure_median_times(solve, solve_with_peer)
            else:
                (our_seconds,) = measure_median_times(solve, min_seconds=0.5)
            result = solve()
            time_cells = _format_linprog_comparison(result, our_seconds, peer_answer, peer_seconds)
            print_row(data.describe_matrix(X), _format_answer(result), *time_cells)


def benchmark_widest() -> None:
    """`max_margin=True` against `SVC(kernel="linear", C=1e10)`, which is run once"""
    print_header("data", "margin", "SVC's", "rosenblatt", "SVC", "ratio")
    for shape in (500, 10), (20_000, 50), (5_000, 200):
        X, y = data.generate_separable(*shape, margin=0.05)
        solve = partial(separability, X, y, max_margin=True)
        peer_seconds, peer = measure_call(partial(SVC(kernel="linear", C=1e10).fit, X, y))
        peer_margin = ((2 * y - 1) * peer.decision_function(X)).min() / np.linalg.norm(peer.coef_)
        our_margin = solve().margin
        (our_seconds,) = measure_median_times(solve, min_seconds=0.5)
        time_cells = format_comparison(our_seconds, peer_seconds)
        print_row(data.describe_matrix(X), f"{our_margin:.6f}", f"{peer_margin:.6f}", *time_cells)


def _iterate_large_datasets():
    """Yield (prefix of the table row's name, X, y)."""
    for shape in (1_000_000, 100), (20_000, 768):
        yield "", *data.generate_separable(*shape, margin=0.01)
        yield "", *data.generate_noisy(*shape, "float64")
    if not data.check_public_data():
        return
    pixels, digits = data.load_mnist("train")
    for first_digit, second_digit in (0, 1), (3, 8), (4, 9):
        is_selected = np.isin(digits, [first_digit, second_digit])
        yield f"MNIST {first_digit} and {second_digit}, ", pixels[is_selected] / 255, digits[is_selected]
    X, y = data.load_svmlight("news20-multiclass.gz")
    yield "news20, class 1 and the rest, ", X, y == 1


def benchmark_large_proofs() -> None:
    """Large data, one run each"""
    print_header("data", "answer", "time", "peak memory beyond the input")
    for prefix, X, y in _iterate_large_datasets():
        # Warm up on about 100 rows with arbitrary labels, so that JIT compilation is not timed.
        stride = X.shape[0] // 99
        separability(X[::stride], np.arange(0, X.shape[0], stride) > 500)
        seconds, peak_megabytes, result = _measure_separability(X, y)
        name = prefix + data.describe_matrix(X)
        print_row(name, _format_answer(result), format_duration(seconds), f"{peak_megabytes:.0f} MB")


def _generate_embeddings(n_rows: int, n_features: int, n_classes: int, distance: float):
    """Return (X, y): unit vectors with unequal feature variances, around class centres of norm about `distance`."""
    rng = np.random.default_rng(n_rows + n_features)
    y = rng.integers(0, n_classes, n_rows)
    centres = rng.standard_normal((n_classes, n_features)) / n_features**0.5
    noise = rng.standard_normal((n_rows, n_features))
    X = (distance * centres[y] + noise) * np.linspace(1, 0.1, n_features)
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def _build_multiclass_datasets() -> list[tuple]:
    X_separable = data.generate_matrix(2000, 20, "float64")
    weights = data.generate_matrix(20, 5, "float64")
    return [
        load_digits(return_X_y=True),
        (X_separable, (X_separable @ weights).argmax(axis=1)),
        data.generate_noisy(2000, 20, "float64", n_classes=5),
        *(_generate_embeddings(2000, 64, 10, distance) for distance in (4, 2.2)),
        *(_generate_embeddings(10_000, 256, 20, distance) for distance in (4, 2.4, 1.8, 0.5)),
    ]


def benchmark_joint_verdicts() -> None:
    """Many classes together, against `linprog` on the expanded matrix, which is run once, for a minute at most"""
    print_header("data", "classes", "answer", "rosenblatt", "linprog", "ratio", "peak memory")
    datasets = _build_multiclass_datasets()
    separability(*datasets[0])  # Warm up.
    for X, y in datasets:
        our_seconds, peak_megabytes, result = _measure_separability(X, y)
        if our_seconds < 2:
            (our_seconds,) = measure_median_times(partial(separability, X, y), min_seconds=0.5)
        if len(y) < 10_000:
            peer_seconds, peer_answer = measure_call(partial(_solve_multiclass_separability, X, y))
            time_cells = _format_linprog_comparison(result, our_seconds, peer_answer, peer_seconds)
        else:
            time_cells = format_duration(our_seconds), "not run", ""
        print_row(data.describe_matrix(X), y.max() + 1, _format_answer(result), *time_cells, f"{peak_megabytes:.0f} MB")
