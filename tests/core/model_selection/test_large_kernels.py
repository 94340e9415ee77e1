"""Principal axes, single precision and support vector budgets, which keep kernel models fast on many rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import make_noisy_data
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel

from rosenblatt import DualPerceptron, PerceptronCV, load, save, to_onnx
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.model_selection.principal_axes import add_principal_axes
from rosenblatt.core.models.kernel_functions import Kernel, KernelEvaluator
from rosenblatt.core.solvers.dual import nystroem


def make_wide_moons():
    """Return the two-dimensional moons data, embedded linearly in 150 features."""
    X_latent, y = make_moons(6000, noise=0.1, random_state=0)
    return X_latent @ np.random.default_rng(0).normal(size=(2, 150)) + np.arange(150), y


def test_float32_kernel_values_are_accurate():
    X = np.random.default_rng(0).uniform(-3, 3, (300, 2)).astype(np.float32)
    actual = KernelEvaluator(Kernel("rbf", 0.9, 3, 0), X, np.arange(300), X).compute_block(X)
    assert_allclose(actual, rbf_kernel(X.astype(float), gamma=0.9), rtol=2e-5)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_collinear_features_reduce_to_principal_axes(tmp_path, layout):
    X, y = make_wide_moons()
    model = PerceptronCV(kernel="rbf").fit(layout(X[:5000]), y[:5000])
    assert model.n_features_in_ == 150
    assert model._result.model.support_vectors.shape[1] < 60
    assert model.score(X[5000:], y[5000:]) > 0.99
    # 1e40 exceeds the range of float32.
    assert_allclose(model.predict_proba(layout(X[:1] * 1e9)), model.predict_proba(layout(X[:1] * 1e40)))
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_principal_axes_are_exported(onnxruntime, tmp_path, layout):
    X, y = make_wide_moons()
    model = PerceptronCV(kernel="rbf").fit(layout(X[:5000]), y[:5000])
    to_onnx(model, tmp_path / "model.onnx")
    probabilities = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"X": X[:200]})[0]
    assert_allclose(probabilities, model.predict_proba(layout(X[:200])), atol=1e-3)


def test_low_variance_discriminative_axis_is_kept():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 2
    X = np.column_stack([8 * y, rng.normal(size=(3000, 60)) @ rng.normal(size=(60, 199))])
    axes = add_principal_axes(None, make_dataset(X, y, np.arange(2))).projection_axes
    # Only feature 0 depends on the label, and the last axis captures most of it.
    assert np.linalg.norm(axes[0, :-1]) < 0.5
    assert np.linalg.norm(axes[0]) > 0.95


def test_support_vector_count_is_bounded_on_noisy_data():
    X, y = make_moons(24_000, noise=0.3, random_state=0)
    model = PerceptronCV(kernel="rbf").fit(X[:12_000], y[:12_000])
    assert len(model._result.model.support_indices) == 256
    assert model.score(X[12_000:], y[12_000:]) > 0.905


@pytest.mark.parametrize("class_count", [2, 3])
def test_budget_reached_late_stops_training(monkeypatch, class_count):
    monkeypatch.setattr(nystroem, "_NEGLIGIBLE_COST", 0)
    X, y = make_noisy_data(2000, class_count=class_count, is_integer=False)
    model = DualPerceptron(kernel="rbf", budget=600, predictor="last").fit(X, y)
    unbudgeted_model = DualPerceptron(kernel="rbf", max_updates=model.n_updates_).fit(X, y)
    assert model.stop_reason_ == "budget"
    assert len(model.support_) == 600
    assert_array_equal(model.dual_coef_, unbudgeted_model.dual_coef_)
