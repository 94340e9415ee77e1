"""Interaction with the operating system: file descriptors, signals, cgroups, threads, memory and the JIT cache."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from samples import BOOK_X, BOOK_Y, format_csv, make_customer_rows, write_numbers
from sklearn.pipeline import make_pipeline

import rosenblatt
from rosenblatt import Perceptron, TableEncoder, load, save
from rosenblatt.core.runtime import limits
from rosenblatt.tasks.classification import training

CLI_COMMAND = [sys.executable, "-m", "rosenblatt"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and /dev/fd")


@pytest.fixture
def input_files(run_cli):
    """Create the data file `book.csv` and the model file `model` in the working directory."""
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    save(Perceptron().fit(BOOK_X, BOOK_Y), "model")


@requires_posix
@pytest.mark.parametrize("output_path", ["/dev/stdout", "/dev/fd/1"])
def test_output_to_open_descriptor_appends(input_files, output_path):
    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        subprocess.run([*CLI_COMMAND, "predict", "model", "book.csv", "-o", output_path], stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\nprediction,score")


@pytest.mark.parametrize(
    "command", ["train -o", "compare -o", "train --report", "predict model -o", "train --checkpoint"]
)
def test_omitted_output_path_does_not_overwrite_data(run_cli, input_files, command):
    # Without its value, the output option consumes the first data file.
    shutil.copy("book.csv", "part1.csv")
    assert "part1.csv" in run_cli(command, "part1.csv book.csv").error
    assert Path("part1.csv").read_bytes() == Path("book.csv").read_bytes()


def test_model_overwrites_only_model_or_empty_file(run_cli, input_files):
    Path("empty").touch()
    Path("notes").write_text("user data")
    assert run_cli("train book.csv -o model").status == 0
    assert run_cli("train book.csv -o empty").status == 0
    assert run_cli("train book.csv -o notes").status == 2
    with pytest.raises(ValueError, match="not a model"):
        save(load("model"), "notes")


def test_predictions_overwrite_earlier_predictions(run_cli, input_files):
    for _ in range(2):
        assert run_cli("predict model book.csv -o out.csv").status == 0


@requires_posix
def test_signal_status_survives_a_converted_exception():
    script = (
        "import signal\nfrom rosenblatt import cli\n"
        "def convert_exit():\n"
        "    try:\n        signal.raise_signal(signal.SIGTERM)\n"
        "    except SystemExit:\n        raise RuntimeError\n"
        "cli.main = convert_exit\ncli.launch()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 128 + signal.SIGTERM


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_signal_leaves_no_partial_file(input_files, signal_name):
    signal_number = getattr(signal, signal_name)
    with subprocess.Popen([*CLI_COMMAND, "predict", "model", "-", "-o", "out"], stdin=subprocess.PIPE) as process:
        # Wait until the temporary output file appears beside the two input files.
        while len(os.listdir()) == 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert process.wait(timeout=60) == 128 + signal_number
    assert sorted(os.listdir()) == ["book.csv", "model"]


@pytest.mark.parametrize(
    ("import_statement", "step_expression"),
    [
        (b"from rosenblatt.constant import STEP", b"STEP"),
        (b"from rosenblatt import (\n errors, constant)", b"constant.STEP"),
    ],
)
def test_jit_cache_handles_source_edits_and_full_disk(tmp_path, import_statement, step_expression):
    package_copy = tmp_path / "rosenblatt"
    shutil.copytree(Path(rosenblatt.__file__).parent, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    (package_copy / "probe.py").write_bytes(
        b"import numpy\r\n%s\r\nfrom rosenblatt.core.runtime.jit import jit_cached\r\n"
        b"@jit_cached\r\ndef add(x):\r\n    return x + %s\r\n" % (import_statement, step_expression)
    )

    def run_probe(value, limit_file_size=False):
        """Return the output of `add(value)` in a new process, and "hit" or "miss" for the cache lookup."""
        script = f"from rosenblatt.probe import add; print(add({value}))"
        if limit_file_size and os.name == "posix":
            script = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); {script}"
        environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": "cache"}
        output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment, text=True)
        return output.split()[-1], "hit" if "data loaded" in output else "miss"

    (package_copy / "constant.py").write_text("STEP = 1")
    assert run_probe(1) == ("2", "miss")
    assert run_probe(1) == ("2", "hit")

    # An edit to an imported module invalidates the cache, and a failed write leaves no stale entry.
    (package_copy / "constant.py").write_text("STEP = 2")
    assert run_probe(0.5, limit_file_size=True) == ("2.5", "miss")
    assert run_probe(0.5) == ("2.5", "miss")
    assert run_probe(1) == ("3", "miss")

    with open(package_copy / "core" / "runtime" / "jit.py", "a") as file:
        file.write("# An edit.\n")
    assert run_probe(1) == ("3", "miss")


@pytest.mark.parametrize(
    ("memberships", "cgroup_files"),
    [
        pytest.param(
            "0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": "4096"}, id="v2"
        ),
        pytest.param(
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
            id="v1",
        ),
    ],
)
def test_cgroup_limits_apply(tmp_path, monkeypatch, memberships, cgroup_files):
    for name, content in (cgroup_files | {"self": memberships}).items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")
    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "self")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    # `__wrapped__` bypasses the memoisation.
    assert limits._count_allocated_cores.__wrapped__() == 1
    assert limits.get_available_memory() == 4096


def test_omp_num_threads_limits_core_count(monkeypatch):
    monkeypatch.setattr(limits, "_count_allocated_cores", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert limits.count_available_cores() == 1


def test_large_vocabulary_is_not_stored_in_header(tmp_path):
    table = {"code": [f"{index:0200}x" for index in range(3000)] * 2}
    model = make_pipeline(TableEncoder(categorical="code"), Perceptron()).fit(table, np.arange(6000) % 2)
    model_path = tmp_path / "model"
    save(model, model_path)
    header_size = int.from_bytes(model_path.read_bytes()[:8], "little")
    assert header_size < 10_000
    assert load(model_path).predict(table).tolist() == model.predict(table).tolist()


@pytest.mark.parametrize("command", ["train data --epochs 1", "predict model data -o out", "evaluate model data"])
def test_peak_memory_is_bounded_with_many_classes(run_cli, command):
    # The full score matrix of 60,000 rows and 1,000 classes would take 480 MB.
    Path("data").write_text("".join(f"{index % 1000} {index % 7 + 1}:1\n" for index in range(60_000)))
    run_cli("train data --epochs 1 -o model")
    tracemalloc.start()
    result = run_cli(command)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.status == 0
    assert peak_bytes < 150e6


def test_long_field_leaves_csv_field_size_limit_unchanged(run_cli):
    rows = make_customer_rows(20)
    rows[3][3] = '"' + "long, " * 40_000 + '"'
    Path("data").write_bytes(format_csv(rows).encode() + b"\n")
    assert run_cli("train data --json").json["rows"] == 20
    assert csv.field_size_limit() == 131_072


def test_internal_error_is_not_reported_as_input_error(run_cli, input_files, monkeypatch):
    monkeypatch.setattr(training, "fit_classifier", lambda *arguments: int("x"))
    with pytest.raises(ValueError, match="invalid literal"):
        run_cli("train book.csv")


def test_fit_and_predict_work_after_main_thread_exits():
    script = """
import threading, numpy as np, rosenblatt
X = np.random.default_rng(0).normal(size=(100_000, 50))
y = X[:, 0] > 0
model = rosenblatt.Perceptron().fit(X, y)
cv_model = rosenblatt.PerceptronCV()
def run_after_main_thread():
    threading.main_thread().join()
    predictions = model.predict(X)
    cv_model.fit(X * np.arange(1, 51) ** 2, y)
    print(len(predictions), cv_model.n_features_in_)
threading.Thread(target=run_after_main_thread).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "100000 50"


@pytest.mark.parametrize("traceback_setting", ["", "1"])
def test_internal_error_is_one_line_unless_traceback_is_requested(traceback_setting):
    script = "from rosenblatt import cli; cli.main = lambda: 1 / 0; cli.launch()"
    environment = os.environ | {"ROSENBLATT_TRACEBACK": traceback_setting}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert ("Traceback" in result.stderr) == bool(traceback_setting)
