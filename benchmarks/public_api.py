"""The remaining public functions and commands, on input shapes that were not used for performance tuning."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.datasets import load_iris

import rosenblatt
from benchmarks import data
from benchmarks.processes import ROSENBLATT_COMMAND, build_script_command, measure_median_usages
from benchmarks.timing import format_comparison, format_duration, measure_median_times, print_header, print_row
from rosenblatt import Perceptron

SHARED_PARAMETERS = {"max_iter": 7, "tol": None, "n_jobs": -1}
COLUMN_NAMES = "call", "rosenblatt", "scikit-learn", "ratio"


def _measure_short_calls(*functions, repeat_count: int) -> list[float]:
    """Return each function's time per call, measured in loops of `repeat_count` calls."""

    def call_repeatedly(function):
        for _ in range(repeat_count):
            function()

    loops = [partial(call_repeatedly, function) for function in functions]
    return [seconds / repeat_count for seconds in measure_median_times(*loops, min_seconds=0.6)]


def benchmark_small_calls() -> None:
    """Small inputs"""
    from river.linear_model import Perceptron as RiverPerceptron

    print_header(*COLUMN_NAMES)
    X, y = data.generate_noisy(150, 23, "float64")
    models = Perceptron().fit(X, y), linear_model.Perceptron().fit(X, y)
    times = _measure_short_calls(*(partial(model.predict, X[:1]) for model in models), repeat_count=300)
    print_row("`predict`, one row", *format_comparison(*times))
    times = _measure_short_calls(*(partial(model.partial_fit, X[:1], y[:1]) for model in models), repeat_count=200)
    print_row("`partial_fit`, one row", *format_comparison(*times))
    iris = load_iris(return_X_y=True)
    cases = {
        "150 × 23, noisy, defaults": ((X, y), {}),
        "iris, 7 passes": (iris, {"max_iter": 7, "tol": None}),
        "iris, defaults": (iris, {}),
    }
    for name, (dataset, parameters) in cases.items():
        models = Perceptron(**parameters), linear_model.Perceptron(**parameters)
        times = _measure_short_calls(*(partial(model.fit, *dataset) for model in models), repeat_count=30)
        accuracies = " against ".join(f"{model.score(*dataset):.2f}" for model in models)
        print_row(f"`fit`, {name}: training accuracy {accuracies}", *format_comparison(*times))
    features = dict(enumerate(X[0].tolist()))
    learn_one = partial(RiverPerceptron().learn_one, features, bool(y[0]))
    (river_seconds,) = _measure_short_calls(learn_one, repeat_count=1000)
    print(f"\nriver's `learn_one` takes {format_duration(river_seconds)} on the same row.")


def _compare_input_type(name: str, X, y) -> None:
    """Print a row of fit and predict times. The last cell is our predict time divided by the time of `X @ w`."""
    model = Perceptron(**SHARED_PARAMETERS)
    peer = linear_model.Perceptron(**SHARED_PARAMETERS)
    fit_times = measure_median_times(partial(model.fit, X, y), partial(peer.fit, X, y), min_seconds=0.5)
    matrix = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    matvec = partial(matrix.__matmul__, np.ones(X.shape[1], matrix.dtype))
    our_seconds, peer_seconds, matvec_seconds = measure_median_times(
        partial(model.predict, X), partial(peer.predict, X), matvec, min_seconds=0.3
    )
    predict_cells = format_comparison(our_seconds, peer_seconds)
    print_row(name, *format_comparison(*fit_times), *predict_cells, f"{our_seconds / matvec_seconds:.1f}")


def benchmark_inputs() -> None:
    """Kinds of input: seven passes of `fit`, and `predict`"""
    print_header("input", "`fit`", "scikit-learn", "ratio", "`predict`", "scikit-learn", "ratio", "in reads")
    X, y = data.generate_noisy(230_000, 61, "float64")
    with tempfile.TemporaryDirectory() as directory:
        array_path = Path(directory, "X.npy")
        np.save(array_path, X)
        datasets = {
            "230,000 × 61 float64": (X, y),
            "float32": (np.float32(X), y),
            "Fortran order": (np.asfortranarray(X), y),
            "int64": (np.int64(9 * X), y),
            "memory-mapped": (np.load(array_path, mmap_mode="r"), y),
            "data frame, text labels": (pd.DataFrame(X).add_prefix("x"), pd.Series(np.array(["no", "yes"])[y])),
            "170,000 × 30,000 CSR": data.generate_noisy(170_000, 30_000, layout=33),
            "100 classes, 40,000 × 61": data.generate_noisy(40_000, 61, "float64", n_classes=100),
        }
        for name, dataset in datasets.items():
            _compare_input_type(name, *dataset)


def benchmark_options() -> None:
    """Each predictor and penalty: seven passes, against scikit-learn's `Perceptron` with the same penalty"""
    print_header("option", "90,000 × 61", "scikit-learn", "ratio", "90,000 × 30,000 CSR", "scikit-learn", "ratio")
    datasets = data.generate_noisy(90_000, 61, "float64"), data.generate_noisy(90_000, 30_000, layout=33)
    options = [
        *({"predictor": predictor} for predictor in ("last", "average", "pocket", "vote")),
        {"step": "adagrad"},
        *({"penalty": penalty} for penalty in ("l2", "l1", "elasticnet")),
    ]
    for option in options:
        parameters = SHARED_PARAMETERS | {"predictor": "last"} | option
        model = Perceptron(**parameters)
        peer = linear_model.Perceptron(penalty=option.get("penalty"), **SHARED_PARAMETERS)
        cells: list[str] = []
        for X, y in datasets:
            times = measure_median_times(partial(model.fit, X, y), partial(peer.fit, X, y), min_seconds=0.3)
            cells.extend(format_comparison(*times))
        print_row(*option.values(), *cells)


def _measure_plot_time(path: Path) -> float:
    """Return the time to plot a million rows with their decision boundary and to save the figure to `path`."""
    from rosenblatt.viz import plot_boundary, style

    X, y = data.generate_noisy(1_000_000, 2, "float64")
    model = Perceptron().fit(X, y)

    def save_plot():
        axes = plot_boundary(model, X, y, ax=style.create_axes())
        axes.figure.savefig(path, format="png")

    (seconds,) = measure_median_times(save_plot)
    return seconds


def benchmark_other_calls() -> None:
    """Defaults, geometry, files and pictures"""
    print_header(*COLUMN_NAMES)
    X, y = data.generate_noisy(300_000, 37, "float64")
    model = Perceptron()
    peer = linear_model.Perceptron()
    times = measure_median_times(partial(model.fit, X, y), partial(peer.fit, X, y))
    accuracies = f"{model.score(X, y):.3f} against {peer.score(X, y):.3f}"
    print_row(f"default `fit`, noisy data: accuracy {accuracies}", *format_comparison(*times))
    times = measure_median_times(partial(model.score, X, y), partial(peer.score, X, y), min_seconds=0.3)
    print_row("`score`", *format_comparison(*times))

    def compute_peer_margins():
        return (2 * y - 1) * peer.decision_function(X) / np.linalg.norm(peer.coef_)

    times = measure_median_times(partial(model.margins, X, y), compute_peer_margins, min_seconds=0.3)
    print_row("`margins`, against `decision_function`", *format_comparison(*times))
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        times = measure_median_times(
            partial(rosenblatt.save, model, model_path),
            partial(rosenblatt.load, model_path),
            lambda: Path(directory, "pickle").write_bytes(pickle.dumps(peer)),
            min_seconds=0.2,
        )
        plot_time = format_duration(_measure_plot_time(Path(directory, "plot.png")))
    save_time, load_time, pickle_time = map(format_duration, times)
    print(f"\n`save` takes {save_time}, with its checksum and flush to the disk (pickle: {pickle_time});")
    print(f"`load` takes {load_time}, and a picture of a million rows {plot_time}.")


def _write_csv(path: Path, X, y) -> None:
    np.savetxt(path, np.column_stack([X, y]), fmt="%g", delimiter=",")


def benchmark_start_up() -> None:
    """Whole processes on a table of 150 rows, against importing pandas and `sklearn.linear_model` and nothing else"""
    print_header("command", "rosenblatt", "the imports", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "data.csv")
        model_path = Path(directory, "model")
        _write_csv(table_path, *load_iris(return_X_y=True))
        arguments_by_command = {
            "--help": [],
            "train": [table_path, "-o", model_path],
            "predict": [model_path, table_path],
            "evaluate": [model_path, table_path],
            "separable": [table_path],
            "trace": [table_path, "--epochs", 5],
            "compare": [table_path],
            "update": [model_path, table_path, "-o", Path(directory, "updated")],
            "export": [model_path, "-o", Path(directory, "out")],
        }
        commands = [[*ROSENBLATT_COMMAND, name, *arguments] for name, arguments in arguments_by_command.items()]
        peer_command = build_script_command("import pandas, sklearn.linear_model")
        peer_usage, *our_usages = measure_median_usages(peer_command, *commands)
        for name, usage in zip(arguments_by_command, our_usages, strict=True):
            print_row(f"`{name}`", *format_comparison(usage.seconds, peer_usage.seconds))

        _write_csv(table_path, *data.generate_noisy(60_000, 20, "float64"))
        (vote_usage,) = measure_median_usages([*ROSENBLATT_COMMAND, "train", table_path, "--predictor", "vote"])
    print(f"\n`train --predictor vote` on 60,000 noisy rows by 20 takes {format_duration(vote_usage.seconds)}.")
