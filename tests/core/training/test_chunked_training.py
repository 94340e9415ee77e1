"""Training on files that exceed `--memory`, on several files, and from a checkpoint."""

import errno
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import format_csv, make_customer_rows, make_noisy_data, write_numbers
from sklearn.datasets import dump_svmlight_file

from rosenblatt.io import text
from rosenblatt.io.cache import row_cache
from rosenblatt.persistence.checkpoint import CheckpointFile
from rosenblatt.persistence.model_file import read_model


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**16)


def read_weights(path):
    model = read_model(path).result.model
    return np.column_stack([model.coef, model.intercept])


def write_data_file(file_format):
    """Write 12,000 rows to the file `data` in the working directory."""
    X, y = make_noisy_data(12_000, 9, 3, is_integer=False)
    if file_format == "svmlight":
        dump_svmlight_file(X, y, "data")
    elif file_format == "numbers":
        write_numbers("data", X, y)
    elif file_format == "mixed":
        Path("data").write_bytes(format_csv(make_customer_rows(12_000)).encode())
    else:
        pl.read_csv(format_csv(make_customer_rows(12_000)).encode()).write_parquet("data")


@pytest.mark.parametrize("file_format", ["svmlight", "numbers", "mixed", "parquet"])
@pytest.mark.parametrize(
    ("flags", "tolerance"), [("--algorithm sgd", 0), ("--algorithm adagrad --epochs 4", 1e-9)], ids=["sgd", "adagrad"]
)
def test_unshuffled_streaming_matches_in_memory(run_cli, file_format, flags, tolerance):
    write_data_file(file_format)
    command = f"train data --no-shuffle --json {flags}"
    in_memory = run_cli(command, "-o in_memory")
    streamed = run_cli(command, "-o streamed --memory 200KB")
    assert "streaming" not in in_memory.stderr
    assert "streaming" in streamed.stderr
    assert streamed.json["train_accuracy"] == in_memory.json["train_accuracy"]
    assert_allclose(read_weights("streamed"), read_weights("in_memory"), rtol=0, atol=tolerance)


def test_streaming_handles_file_sorted_by_label(run_cli):
    X, y = make_noisy_data(40_000, 9, is_integer=False)
    write_numbers("data", X[y.argsort()], np.sort(y))
    in_memory = run_cli("train data --json").json
    streamed = run_cli("train data --json --memory 500KB").json
    assert streamed["train_accuracy"] > in_memory["train_accuracy"] - 0.005


def test_multiple_files_form_one_dataset(run_cli):
    rows = make_customer_rows(400)
    Path("whole").write_bytes(format_csv(rows).encode())
    Path("one").write_bytes(format_csv(rows[:150]).encode())
    # The second file has another separator, and its columns in reverse order.
    reversed_rows = [row[::-1] for row in [rows[0], *rows[150:]]]
    Path("two").write_bytes(format_csv(reversed_rows, ";").encode())
    run_cli("train whole --kernel linear -o expected")
    run_cli("train one two --kernel linear -o joined")
    assert_allclose(read_weights("joined"), read_weights("expected"))


@pytest.mark.parametrize("flags", ["--kernel rbf", "--predictor pocket"])
def test_unstreamable_option_is_rejected_early(run_cli, flags):
    write_data_file("numbers")
    # Reading to the end of the file would report this row instead.
    with open("data", "a") as file:
        file.write("a ragged row\n")
    assert "cannot stream" in run_cli("train data --memory 200KB", flags).error


def test_checkpoint_does_not_change_second_order_model(run_cli):
    write_data_file("svmlight")
    run_cli("train data -o expected")
    run_cli("train data -o observed --checkpoint point")
    assert_array_equal(read_weights("observed"), read_weights("expected"))
    assert not Path("point").exists()


@pytest.mark.parametrize("flags", ["--memory 200KB", "--algorithm adagrad --epochs 6"])
def test_checkpoint_resumes_to_same_model(run_cli, monkeypatch, flags):
    write_data_file("svmlight")
    run_cli("train data -o expected", flags)
    original_save = CheckpointFile.save

    def interrupt_after_third_epoch(self, state, history):
        original_save(self, state, history)
        if history.n_iter == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointFile, "save", interrupt_after_third_epoch)
    assert run_cli("train data -o resumed --checkpoint point", flags).status != 0
    assert "not a checkpoint of this data" in run_cli("train data --checkpoint point --seed 1", flags).error
    assert "after pass 3" in run_cli("train data -o resumed --checkpoint point", flags).stderr
    assert_array_equal(read_weights("resumed"), read_weights("expected"))
    assert not Path("point").exists()


def test_full_cache_disk_is_reported(run_cli, monkeypatch):
    class FullDiskFile:
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    write_data_file("numbers")
    monkeypatch.setattr(row_cache, "create_temporary_file", FullDiskFile)
    assert "Set TMPDIR" in run_cli("train data --memory 200KB -o model").error
    assert [path.name for path in Path().iterdir()] == ["data"]
