"""The dual solver on a GPU. It requires only the MNIST files. `ROSENBLATT_DEVICE` overrides the device "cuda"."""

import itertools
import os
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.timing import format_duration, measure_call, measure_time, print_header, print_row
from rosenblatt import DualPerceptron, InputError

DEVICE = os.environ.get("ROSENBLATT_DEVICE", "cuda")
MODEL_PARAMETERS = {
    "kernel": "rbf",
    "gamma": 0.035,
    "margin": 0.4,
    "fit_intercept": False,
    "predictor": "average",
    "tol": None,
}


def _augment_with_shifts(X, y, max_shift: int):
    """Return (X, y) with every translation of each image by up to `max_shift` pixels along each axis."""
    padded = np.pad(X.reshape(-1, 28, 28), [(0, 0), (max_shift, max_shift), (max_shift, max_shift)])
    offsets = list(itertools.product(range(2 * max_shift + 1), repeat=2))
    crops = [padded[:, top : top + 28, left : left + 28].reshape(-1, 784) for top, left in offsets]
    return np.vstack(crops), np.tile(y, len(offsets))


def _evaluate_device(dataset: tuple, device: str, max_shift: int, epoch_count: int) -> np.ndarray:
    """Train on `device`, print a table row, and return the test predictions."""
    X, y, X_test, y_test = dataset
    model = DualPerceptron(device=device, max_iter=epoch_count, **MODEL_PARAMETERS)
    X_augmented, y_augmented = _augment_with_shifts(X, y, max_shift)
    fit_seconds = measure_time(partial(model.fit, X_augmented, y_augmented))
    predict_seconds, predictions = measure_call(partial(model.predict, X_test))
    print_row(
        f"{len(y_augmented):,}",
        epoch_count,
        device,
        f"{model.n_updates_:,}",
        f"{len(model.support_):,}",
        f"{np.mean(predictions != y_test):.2%}",
        format_duration(fit_seconds),
        format_duration(predict_seconds),
    )
    return predictions


def benchmark_gpu() -> None:
    """MNIST and its shifts on a GPU, beside the same fit of MNIST on the CPU"""
    if not data.check_public_data():
        return
    dataset = data.load_scaled_images()
    X, y, X_test, _ = dataset
    try:
        DualPerceptron(device=DEVICE, **MODEL_PARAMETERS).fit(X[:5000], y[:5000]).predict(X_test)
    except (ImportError, InputError) as error:
        print(f"Skipped. {error}")
        return
    print_header("rows", "passes", "device", "updates", "support vectors", "test error", "fit", "predict")
    cpu_predictions = _evaluate_device(dataset, "cpu", max_shift=0, epoch_count=6)
    device_predictions = _evaluate_device(dataset, DEVICE, max_shift=0, epoch_count=6)
    # A rounding difference can change one update, after which the two runs diverge slightly.
    agreement = np.mean(cpu_predictions == device_predictions)
    assert agreement > 0.995, f"device={DEVICE!r} and the CPU agree on only {agreement:.2%} of the predictions"
    for max_shift in 1, 2:
        _evaluate_device(dataset, DEVICE, max_shift, epoch_count=3)
