"""Malformed input, interrupts, concurrency and the JIT compilation cache."""

import _thread
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import make_noisy_data, make_separable_data
from scipy import sparse

import rosenblatt
from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, optional_dependencies, separability

# Prints 7, the update count of the textbook example.
FIT_SCRIPT = """
from rosenblatt import Perceptron
print(Perceptron(shuffle=False).fit([[3., 3], [4, 3], [1, 1]], [1, 1, 0]).n_updates_)
"""
CSR_CORRUPTIONS = {
    "column out of range": lambda X: X.indices.__setitem__(5, 7),
    "negative column": lambda X: X.indices.__setitem__(5, -1),
    "decreasing indptr": lambda X: X.indptr.__setitem__(3, X.nnz),
    "indptr past the end": lambda X: X.indptr.__setitem__(-1, 10**6),
    "negative start": lambda X: X.indptr.__setitem__(0, -4),
    "short indptr": lambda X: setattr(X, "indptr", X.indptr[:-1]),
    "short data": lambda X: setattr(X, "data", X.data[:-3]),
}


@pytest.mark.parametrize("corruption", CSR_CORRUPTIONS)
def test_malformed_csr_is_rejected(corruption):
    X, y = make_noisy_data()
    fitted = Perceptron().fit(X, y)
    X = sparse.csr_array(X)
    CSR_CORRUPTIONS[corruption](X)
    fit_methods = [estimator.fit for estimator in (Perceptron(), BatchPerceptron(), DualPerceptron(kernel="rbf"))]
    for function in (*fit_methods, fitted.partial_fit, fitted.score, separability):
        with pytest.raises(ValueError, match="not a valid CSR"):
            function(X, y)


@pytest.mark.parametrize("class_count", [2, 3, 20])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame, sparse.csr_array, np.float32])
def test_scores_are_independent_of_input_type(class_count, convert):
    X, y = make_noisy_data(9000, 13, class_count)
    model = Perceptron(max_iter=1, predictor="last").fit(X, y)
    assert_array_equal(model.decision_function(convert(X)), (X @ model.coef_.T + model.intercept_).squeeze())
    X[8000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 8000, column 3"):
        model.predict(convert(X))


def test_single_row_fast_path_detects_state_changes():
    X, y = make_noisy_data(60)
    fast_model = Perceptron()
    general_model = Perceptron()
    for row in range(60):
        if row == 20:
            fast_model.eta0 = general_model.eta0 = 0.5
        elif row == 30:
            fast_model = pickle.loads(pickle.dumps(fast_model))
        elif row == 40:
            fast_model.coef_ = general_model.coef_ = np.ones((1, 7))
        fast_model.partial_fit(X[[row]], y[[row]], [0, 1])
        # Passing `sample_weight` disables the single-row fast path.
        general_model.partial_fit(X[[row]], y[[row]], [0, 1], sample_weight=[1])
        assert_allclose(get_weights(fast_model), get_weights(general_model))
        assert fast_model.n_updates_ == general_model.n_updates_
        assert fast_model.history_.tolist() == general_model.history_.tolist()


@pytest.mark.parametrize("estimator", [Perceptron(), BatchPerceptron(), DualPerceptron(kernel="rbf", cache_size=1)])
def test_keyboard_interrupt_preserves_previous_model(estimator):
    X, y = make_noisy_data(20_000, 30, is_integer=False)
    X[1] = X[0]  # These rows have different labels, so no kernel can converge.
    expected = estimator.set_params(max_iter=1).fit(X, y).decision_function(X[:9])
    # A test run that a shell started in the background would otherwise ignore Ctrl-C, and never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        estimator.set_params(max_iter=10**12, tol=None).fit(X, y)
    assert_array_equal(estimator.decision_function(X[:9]), expected)


def fit_all_estimators(_=None):
    X, y = make_noisy_data(3000, 200, 5, is_integer=False)
    estimators = Perceptron(multi_class="ovr"), BatchPerceptron(), DualPerceptron(kernel="rbf", cache_size=1)
    scores = [estimator.set_params(max_iter=2).fit(X, y).decision_function(X) for estimator in estimators]
    return np.append(scores, separability(*make_separable_data()).coef)


def test_fit_is_thread_safe_and_fork_safe():
    expected = fit_all_estimators()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit_all_estimators, range(4)))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results.append(pool.apply_async(fit_all_estimators).get(120))
    assert_allclose(results, [expected] * 5, atol=1e-9)


def test_concurrent_processes_share_jit_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", FIT_SCRIPT], env=environment, stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert [process.communicate()[0] for process in processes] == [b"7\n"] * 3
    log = subprocess.check_output([sys.executable, "-c", FIT_SCRIPT], env=environment | {"NUMBA_DEBUG_CACHE": "1"})
    assert b"data loaded" in log
    assert b"saved" not in log


def test_fit_without_writable_cache_directory(tmp_path):
    package_directory = tmp_path / "rosenblatt"
    shutil.copytree(Path(rosenblatt.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file at estimator cache path prevents the directory's creation, even by root.
    directories = [path for path in (package_directory, *package_directory.rglob("*")) if path.is_dir()]
    for directory in directories:
        (directory / "__pycache__").touch()
    regular_file = package_directory / "blocker"
    regular_file.touch()
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(regular_file))
    assert (
        subprocess.check_output([sys.executable, "-c", FIT_SCRIPT], env=os.environ | cache_variables, cwd=tmp_path)
        == b"7\n"
    )
    assert not list(tmp_path.rglob("*.nbc"))


def test_kill_during_save_preserves_previous_file(tmp_path):
    X, y = make_noisy_data()
    model = Perceptron().fit(X, y)
    rosenblatt.save(model, tmp_path / "model")
    # With `os.fsync` replaced by `input`, the child blocks on stdin after it writes the temporary file.
    save_script = "import os, rosenblatt as r; os.fsync = input; m = r.load('model'); m.coef_ *= 0; r.save(m, 'model')"
    with subprocess.Popen([sys.executable, "-c", save_script], cwd=tmp_path, stdin=subprocess.PIPE) as process:
        while len(list(tmp_path.iterdir())) == 1 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode < 0
    assert_array_equal(rosenblatt.load(tmp_path / "model").coef_, model.coef_)


def test_missing_extra_reports_install_command():
    with pytest.raises(ImportError, match=r"pip install 'rosenblatt\[onnx\]'"):
        optional_dependencies.require_extra("onnx", "a_module_that_is_not_installed")


@pytest.mark.parametrize(
    ("convert", "corrupt"),
    [
        (sparse.csc_array, lambda X: X.indices.__setitem__(0, 10**9)),
        (sparse.coo_array, lambda X: X.row.__setitem__(0, 10**9)),
        (sparse.lil_array, lambda X: X.data[0].extend([1.0] * 10**6)),
        (sparse.dia_array, lambda X: setattr(X, "offsets", X.offsets[:1])),
    ],
)
def test_malformed_non_csr_formats_are_rejected(convert, corrupt):
    fitted = Perceptron().fit(pd.DataFrame(np.eye(2), columns=["a", "b"]), [0, 1])
    X = convert(np.ones((2, 2)))
    corrupt(X)
    for function in (Perceptron().fit, fitted.score, separability):
        with pytest.raises(ValueError, match=r"ind|length|number of"):
            function(X, [0, 1])


def test_overflow_leaves_model_unchanged():
    model = Perceptron().partial_fit(np.eye(2), [0, 1])
    with pytest.raises(ValueError, match="overflows"):
        model.partial_fit([[1e10, 0], [1e10, 1]], [1, 0], sample_weight=[1e300] * 2)
    control = Perceptron().partial_fit(np.eye(2), [0, 1])
    model.partial_fit(np.eye(2), [0, 1])
    control.partial_fit(np.eye(2), [0, 1])
    assert_array_equal(get_weights(model), get_weights(control))


def test_zero_total_weight_raises():
    with pytest.raises(ValueError, match="weight of zero"):
        Perceptron(class_weight={0: 0, 1: 1}).fit(np.eye(2), [0, 1], sample_weight=[1, 0])
