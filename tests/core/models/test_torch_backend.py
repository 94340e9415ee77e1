"""The GPU backend, run on PyTorch's CPU device or on the device that `ROSENBLATT_DEVICE` names."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import make_noisy_data, write_numbers
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import pairwise_kernels

from rosenblatt import DualPerceptron, PerceptronCV, load, optional_dependencies, save
from rosenblatt.core.solvers.order import generate_epoch_order

DEVICE = os.environ.get("ROSENBLATT_DEVICE", "torch:cpu")
KERNEL_PARAMETERS = {"poly": {"gamma": 0.25, "degree": 2, "coef0": 1}, "rbf": {"gamma": 0.1}}


@pytest.fixture
def torch_backend(monkeypatch):
    """Return the backend module, with block and tile sizes so small that a few hundred rows span many."""
    pytest.importorskip("torch")
    from rosenblatt.core.models import torch_backend

    monkeypatch.setattr(torch_backend, "_TILE_SIZE", 4000)
    monkeypatch.setattr(torch_backend, "_UPLOAD_BATCH_SIZE", 999)
    monkeypatch.setattr(torch_backend, "_SUPPORT_VECTOR_BATCH_SIZE", 40)
    monkeypatch.setattr(torch_backend.DeviceScoreCache, "block_size", 32)
    monkeypatch.setattr(torch_backend.DeviceScoreCache, "max_pending_updates", 20)
    return torch_backend


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "class_count", "multi_class"), [("poly", 3, "joint"), ("rbf", 2, "joint"), ("rbf", 3, "ovr")]
)
def test_training_matches_reference(torch_backend, layout, kernel, class_count, multi_class):
    X, y = make_noisy_data(600, class_count=class_count, is_integer=kernel == "poly")
    gram = pairwise_kernels(X, X, kernel, **KERNEL_PARAMETERS[kernel])
    parameters = {"margin": 0.01, "multi_class": multi_class}
    orders = [generate_epoch_order(600, 0, epoch) for epoch in range(3)]
    history = reference.train_dual(gram, y, orders, **parameters)
    parameters |= {"kernel": kernel, "device": DEVICE, "max_iter": 3, "tol": None, **KERNEL_PARAMETERS[kernel]}
    for predictor, expected in [("last", history[-1]), ("average", history.mean(axis=0))]:
        model = DualPerceptron(predictor=predictor, **parameters).fit(layout(X), y)
        assert_allclose(model.dual_coef_, expected[:, model.support_], atol=1e-9)
        expected_scores = (reference.append_intercept_column(gram) @ expected.T).squeeze()
        assert_allclose(model.decision_function(layout(X)), expected_scores, atol=1e-4 * abs(expected_scores).max())

    pocket_model = DualPerceptron(predictor="pocket", **parameters | {"max_iter": 1}).fit(layout(X), y)
    min_error_count = min(reference.count_errors(coefficients, gram, y) for coefficients in history[:600])
    assert np.count_nonzero(pocket_model.predict(X) != y) == min_error_count


@pytest.mark.parametrize(
    "offset",
    [5000, 5000 * (np.arange(400) % 2)[:, None], np.where(np.arange(400) == 1, 1e5, 0)[:, None]],
    ids=["all rows", "alternate rows", "one row"],
)
def test_large_offsets_preserve_distances(torch_backend, offset):
    X, y = make_moons(400, noise=0.05, random_state=0)
    assert DualPerceptron(kernel="rbf", gamma=2, device=DEVICE).fit(X + offset, y).score(X + offset, y) == 1


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_gamma_does_not_underflow(torch_backend, device, dtype):
    y = np.arange(500) // 5 % 2
    X = (np.random.default_rng(3).normal(size=(500, 60)) + 1.5 * y[:, None]).astype(dtype)
    parameters = {"kernel": "rbf", "fit_intercept": False, "device": device}
    for model in DualPerceptron(gamma=2, **parameters), PerceptronCV(gammas=[4], soft=False, **parameters):
        assert model.fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.95


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_global_torch_settings_are_ignored_and_preserved(torch_backend, precision):
    torch = torch_backend.torch
    device_type = torch_backend.find_device(DEVICE).type
    X, y = make_noisy_data(600, is_integer=False)

    def compute_scores():
        return DualPerceptron(kernel="rbf", device=DEVICE, max_iter=2).fit(X, y).decision_function(X)

    def compute_scores_with_settings(_):
        with torch.autocast(device_type), torch.device("meta" if device_type == "cpu" else device_type):
            return compute_scores(), torch.get_float32_matmul_precision()

    expected = compute_scores()
    torch.set_float32_matmul_precision(precision)
    try:
        with ThreadPoolExecutor(3) as pool:
            for actual, final_precision in pool.map(compute_scores_with_settings, range(3)):
                assert_allclose(actual, expected, atol=1e-4)
                assert final_precision == precision
    finally:
        torch.set_float32_matmul_precision("highest")


def test_device_model_loads_and_predicts_on_cpu(torch_backend, run_cli):
    X, y = make_noisy_data(is_integer=False)
    device_model = PerceptronCV(kernel="rbf", device=DEVICE).fit(X, y)
    cpu_model = PerceptronCV(kernel="rbf", device="cpu").fit(X, y)
    save(device_model, "model")
    assert load("model").device == "cpu"
    assert_allclose(load("model").predict_proba(X), cpu_model.predict_proba(X), atol=1e-4)

    write_numbers("data.csv", X, y)
    assert run_cli("train data.csv --kernel rbf -o model --device", DEVICE).status == 0
    device_output = run_cli("predict model data.csv --json --device", DEVICE).json
    cpu_output = run_cli("predict model data.csv --json --device cpu").json
    assert_array_equal(device_output["prediction"], cpu_output["prediction"])


def test_missing_gpu_is_reported(torch_backend, monkeypatch):
    with pytest.raises(ValueError, match=r"no GPU.*device='cpu'"):
        DualPerceptron(kernel="rbf", device="cuda:99").fit(*make_noisy_data())
    monkeypatch.setattr(torch_backend.torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch_backend.torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no GPU"):
        DualPerceptron(kernel="rbf", device="cuda").fit(*make_noisy_data())


def test_out_of_memory_is_reported(torch_backend, monkeypatch):
    def raise_out_of_memory(*arguments, **options):
        raise torch_backend.torch.OutOfMemoryError

    monkeypatch.setattr(torch_backend.torch, "ones", raise_out_of_memory)
    with pytest.raises(MemoryError, match="too little free memory"):
        DualPerceptron(kernel="rbf", device=DEVICE).fit(*make_noisy_data())


def test_missing_gpu_extra_is_reported(monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[gpu\]"):
        PerceptronCV(kernel="rbf", device="cuda").fit(*make_noisy_data())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "linear"}, "linear"),
        ({"kernel": "precomputed"}, "precomputed"),
        ({"budget": 9}, "budget"),
        ({"predictor": "vote"}, "vote"),
    ],
)
def test_unsupported_gpu_option_is_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        DualPerceptron(**{"kernel": "rbf", "device": "cuda"} | parameters).fit(*make_noisy_data())
