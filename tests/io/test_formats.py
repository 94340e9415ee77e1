"""The supported file formats and compression formats, which must all train the same model."""

import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from samples import format_csv, make_customer_rows, make_noisy_data
from sklearn.datasets import dump_svmlight_file

from rosenblatt import Perceptron, load, read_table, save
from rosenblatt.io import read_svmlight, text

ROWS = make_customer_rows()
CLEAN_CSV = format_csv(ROWS).encode()
FRAME = pl.read_csv(CLEAN_CSV)
ARFF_HEADER = """\
% Made up
@RELATION r
@attribute id numeric
@attribute age numeric
@attribute pay numeric
@attribute town {Köln,Lyon,Oslo}
@attribute buys {yes,no}
@data
"""
CONTENT_BY_FORMAT = {
    "JSON lines": FRAME.write_ndjson().encode(),
    "JSON": FRAME.write_json().encode(),
    "ARFF": (ARFF_HEADER + format_csv(ROWS[1:])).encode(),
    "single quotes": format_csv([[f"'{cell}'" for cell in row] for row in ROWS], ";").encode(),
    "full-width commas": format_csv(ROWS, "，").encode(),
    "concatenated files": format_csv([*ROWS[:101], ROWS[0], *ROWS[101:]]).encode(),
}


def compress_zip(content):
    """Return a zip archive of `content`, with the metadata entry that macOS adds."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", content)
        archive.writestr("__MACOSX/._data", "x")
    return buffer.getvalue()


COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, compress_zip]


@pytest.mark.parametrize("compress", [bytes, *COMPRESSORS])
@pytest.mark.parametrize("file_format", CONTENT_BY_FORMAT)
def test_format_trains_same_model_as_csv(run_cli, monkeypatch, file_format, compress):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)
    Path("clean").write_bytes(CLEAN_CSV)
    Path("other").write_bytes(compress(CONTENT_BY_FORMAT[file_format]))
    expected = run_cli("train clean --test clean --json").json
    actual = run_cli("train other --test other --json").json
    assert actual["cv"] == pytest.approx(expected["cv"])
    assert actual["test_auc"] == pytest.approx(expected["test_auc"])
    X, _ = read_table("other")
    assert X.shape == (200, 4)


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_complete_and_truncated_svmlight_archives(run_cli, compress):
    content = compress(b"1 1:2\n-1 2:3\n" * 20)
    Path("data").write_bytes(content)
    X, _ = read_svmlight("data")
    assert X.shape == (40, 2)

    Path("data").write_bytes(content[:-12])
    message = run_cli("train data").error
    assert "damaged" in message or "not a readable zip" in message


@pytest.mark.parametrize("compress", [gzip.compress, compress_zip])
def test_decompression_bomb_is_rejected_in_bounded_memory(run_cli, compress):
    Path("data").write_bytes(compress(b"0" * 400_000_000))
    tracemalloc.start()
    message = run_cli("train data").error
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "expands to over 250 times" in message
    assert peak_bytes < 100e6


def test_json_lines_with_new_key_or_error_in_late_block(run_cli, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    records = [{"label": index % 2, "a": index % 3} for index in range(60)]
    for index in range(51, 60):
        records[index]["b"] = {"c": index / 7}
    content = "\n".join(map(json.dumps, records))
    Path("data").write_text(content)
    X, _ = read_table("data")
    assert X.columns == ["a", "b.c"]

    Path("data").write_text(content + '\n{"label": 1, "a"')
    assert "line 61" in run_cli("train data").error


def test_fasttext_train_and_predict(run_cli):
    lines = [f"__label__{label} a {label} meal, on day {index}\n" for index in range(20) for label in ("fine", "poor")]
    Path("data").write_text("".join(lines))
    Path("new").write_text("a poor day, alas\n\nso fine\n")
    assert run_cli("train data -o model --json").json["classes"] == ["fine", "poor"]
    # The blank line also gets a prediction, at index 1.
    assert run_cli("predict model new --json").json["prediction"][::2] == ["poor", "fine"]


def test_vowpal_wabbit_is_rejected(run_cli):
    Path("data").write_text("1 |shop price:2.5 red\n-1 2.0 'tag|shop price:1 blue\n")
    assert "Vowpal Wabbit" in run_cli("train data").error


def write_idx(path, array):
    """Write `array` as a gzipped IDX file of unsigned bytes (type code 8), as MNIST does."""
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    Path(path).write_bytes(gzip.compress(header + array.astype("u1").tobytes()))


@pytest.mark.parametrize("file_format", ["npy", "npz", "idx", "csv", "vectors"])
def test_array_formats_match_estimator(run_cli, file_format):
    X, y = make_noisy_data(90, 6, 3)
    X += 4  # IDX stores unsigned values.
    if file_format == "idx":
        write_idx("X", X.reshape(90, 2, 3))
        write_idx("y", y)
    elif file_format == "csv":
        np.savetxt("X", X, delimiter=",")
        Path("y").write_text("kind\n" + "\n".join(map(str, y)))
    elif file_format == "vectors":
        pl.DataFrame({"kind": y, "vector": X.tolist()}).write_parquet("X")
    else:
        with open("X", "wb") as feature_file, open("y", "wb") as label_file:
            if file_format == "npy":
                np.save(feature_file, X)
            else:
                np.savez(feature_file, X=X, y=y)
            np.save(label_file, y)

    contains_labels = file_format in ("npz", "vectors")
    flags = "--test X" if contains_labels else "--labels y --test X --test-labels y"
    result = run_cli("train X --epochs 3 --no-scale -o model --json", flags).json
    expected = Perceptron(max_iter=3, tol=None).fit(X, y)
    assert_allclose(load("model")[-1].coef_, expected.coef_)
    assert result["test_accuracy"] == expected.score(X, y)
    assert run_cli("predict model X --json").json["prediction"] == expected.predict(X).tolist()


@pytest.mark.parametrize("label_count", [299, 301])
def test_label_count_must_match_row_count(run_cli, monkeypatch, label_count):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)
    X, _ = make_noisy_data(300)
    np.savetxt("X", X, "%g")
    np.savetxt("y", np.arange(label_count) % 2, "%d")
    assert f"X has 300 rows, but y has {label_count} labels" in run_cli("train X --labels y").error


def test_object_array_is_not_unpickled(run_cli):
    np.save("data.npy", np.array([[{}, 1]], object))
    assert "not safe" in run_cli("train data.npy").error


def test_original_mnist_files(run_cli, public_data):
    train_images, train_labels, test_images, test_labels = (
        public_data / "mnist" / f"{split}-{kind}-ubyte.gz"
        for split in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    )
    result = run_cli(
        "train --json", train_images, "--labels", train_labels, "--test", test_images, "--test-labels", test_labels
    ).json
    assert result["test_accuracy"] >= 0.925


def test_original_adult_files(run_cli, public_data):
    directory = public_data / "tables"
    result = run_cli("train --json", directory / "adult.data", "--test", directory / "adult.test").json
    assert result["test_accuracy"] >= 0.85


def test_partitioned_parquet_with_pandas_index(run_cli):
    batch_names = np.array([f"r{index % 7}" for index in range(200)])
    frame = FRAME.to_pandas().set_index(batch_names).rename_axis("batch")
    frame.to_parquet("dataset", partition_cols=["town"])
    # The reader must skip a marker file, a zero-byte file and a file without rows.
    Path("dataset/_SUCCESS").touch()
    Path("dataset/town=Lyon/empty.parquet").touch()
    pl.DataFrame(schema={"id": pl.Null}).write_parquet("dataset/town=Köln.parquet")

    summary = run_cli("train dataset").stderr
    assert "200 rows" in summary
    assert "Label 'buys'" in summary
    assert "town (3)" in summary
    assert "name the rows: batch, id" in summary


def test_parquet_periods_durations_and_time_zones(tmp_path):
    columns = {
        "period": pd.period_range("2020-01", periods=40, freq="M"),
        "wait": pd.to_timedelta(range(40), "min"),
        "at": pd.date_range("2024-01-01 23:00", periods=40, freq="D", tz="+05:30"),
        "label": np.arange(40) % 2,
    }
    path = tmp_path / "data"
    pd.DataFrame(columns).to_parquet(path)
    X, _ = read_table(path)
    assert X.row(1) == ("2020-02", 60, pd.Timestamp("2024-01-02 23:00+05:30"))
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


def test_workbook_cell_types_are_preserved(run_cli):
    with xlsxwriter.Workbook("data.xlsx") as workbook:
        hidden_sheet = workbook.add_worksheet("old")
        sheet = workbook.add_worksheet("new")
        for row_index in range(9):
            hidden_sheet.write_row(row_index, 0, [row_index, row_index, row_index % 2])
        sheet.activate()
        hidden_sheet.hide()
        sheet.write_row(0, 1, [1, 2, 3, 4])
        sheet.write_row(1, 0, ["id", "shop", "pay", "size", "section"])
        for row_index in range(2, 10):
            row_id = str(10**17 + row_index)  # Too large for a float64 to represent exactly.
            pay = ["1.184,04", "87.524", 2.125][row_index % 3]
            section = ["2.1", "2.10"][row_index % 2]
            sheet.write_row(row_index, 0, [row_id, "", pay, row_index / 3, section])
        sheet.merge_range(2, 1, 5, 1, "north")
        sheet.merge_range(6, 1, 9, 1, "south")
        sheet.write_formula(4, 3, "=1/0", None, "#DIV/0!")

    X, y = read_table("data.xlsx")
    assert X["shop"].to_list() == ["north"] * 4 + ["south"] * 4
    assert X["pay"][:3].to_list() == [2.125, 1184.04, 87524]
    assert X["size"][0] == 2 / 3
    assert y[:2].tolist() == ["2.1", "2.10"]
    assert "Missing numbers: size (1)" in run_cli("train data.xlsx -o model").stderr
    assert "100000000000000003" in run_cli("predict model data.xlsx --keep id").stdout


@pytest.mark.parametrize("zero_based", [True, False])
def test_ambiguous_svmlight_index_base_requires_flag(run_cli, monkeypatch, zero_based):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    X, y = make_noisy_data()
    # A model trained on an array records no index base.
    model = Perceptron().fit(X, y)
    save(model, "model")
    # Only the first and last features reveal the base, and the first 100 rows have neither.
    X[:100, [0, -1]] = 0
    dump_svmlight_file(X, y, "unambiguous", zero_based=zero_based)
    dump_svmlight_file(X[:100], y[:100], "ambiguous", zero_based=zero_based)

    assert run_cli("predict model unambiguous --json").json["prediction"] == model.predict(X).tolist()
    assert "--zero-based" in run_cli("predict model ambiguous").error
    flag = "--zero-based" if zero_based else "--one-based"
    assert run_cli("predict model ambiguous --json", flag).json["prediction"] == model.predict(X[:100]).tolist()


def test_svmlight_predict_accepts_placeholder_labels(run_cli):
    Path("train").write_text("1 1:2\n-1 2:3\n")
    Path("new").write_text("? 2:1\nNA 1:1\n")
    run_cli("train train -o model")
    assert run_cli("predict model new --json").json["prediction"] == [-1, 1]


def test_stdin_can_be_read_twice():
    # The column turns out to be categorical only after the first block, which forces a second read.
    content = "a,label\n" + "1,x\n2,y\n" * 600_000 + "".join(f"level {'abc'[index % 3]},x\n" for index in range(900))
    command = [sys.executable, "-m", "rosenblatt", "train", "-", "--epochs", "1"]
    process = subprocess.run(command, input=content, text=True, capture_output=True, check=True)
    assert "one-hot: a (5)" in process.stderr
