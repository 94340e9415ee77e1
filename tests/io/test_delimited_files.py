"""Delimited files: dialects, encodings, malformed rows, and consistent parsing at prediction time."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import format_csv, make_customer_rows

from rosenblatt import Perceptron, load, read_table, save
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.io import text
from rosenblatt.io.formats.delimited import reader
from rosenblatt.io.options import ReadOptions
from rosenblatt.persistence.model_file import read_model
from rosenblatt.tasks.rows.batches import read_batches

# A header (id, age, pay, town, buys) and 200 rows.
ROWS = make_customer_rows()
CLEAN_CSV = format_csv(ROWS)
NUMERIC_CSV = "x,label\n1.5,a\n7,b\n"

# The test files fit in one large block, and span several small blocks.
SMALL_BLOCK_BYTES = 1500
BLOCK_SIZES = [2**22, SMALL_BLOCK_BYTES]


def serialize_table(write_frame):
    buffer = io.BytesIO()
    write_frame(pl.read_csv(CLEAN_CSV.encode()), buffer)
    return buffer.getvalue()


def replace_cell(row_index, column_index, cell):
    """Return `CLEAN_CSV` with one cell replaced. Row 0 is the header."""
    rows = [list(row) for row in ROWS]
    rows[row_index][column_index] = cell
    return format_csv(rows)


TABLE_VARIANTS = {
    "semicolons and decimal commas": format_csv(ROWS, ";").replace(".", ",").encode("cp1252"),
    "tabs in UTF-16": format_csv(ROWS, "\t", "\r\n").encode("utf-16"),
    "spaces": format_csv(ROWS, "   ", " \n").encode(),
    "spaces and decimal commas": format_csv(ROWS, " ").replace(".", ",").encode(),
    "padded": format_csv(ROWS, " , ").encode(),
    "quoted": format_csv([[f'"{cell}"' for cell in row] for row in ROWS], ", ").encode(),
    "single quotes": format_csv([[f"'{cell}'" for cell in row] for row in ROWS]).encode(),
    "BOM, no final newline": CLEAN_CSV.strip().encode("utf-8-sig"),
    "CR newlines": format_csv(ROWS, ",", "\r").encode(),
    "title lines": ("Customers, 2026\n\nExported:,today,,,\n" + CLEAN_CSV).encode(),
    "blank rows": CLEAN_CSV.replace("\n7,", "\n\n,,,,\n  \n7,").encode() + b",,,,\n\n",
    "trailing separators": format_csv(ROWS, ",", ",\n").encode(),
    "unnamed index column": CLEAN_CSV.removeprefix("id,").encode(),
    "no header": format_csv(ROWS[1:]).encode(),
    "thousands separators": format_csv(
        [ROWS[0], *([*row[:2], f'"${float(row[2]):,.2f}"', *row[3:]] for row in ROWS[1:])]
    ).encode(),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "Parquet": serialize_table(pl.DataFrame.write_parquet),
    "workbook": serialize_table(lambda frame, file: frame.write_excel(file, position="B3")),
}


@pytest.mark.parametrize("block_bytes", BLOCK_SIZES)
@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variant_trains_same_model(run_cli, monkeypatch, variant, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    Path("clean").write_bytes(CLEAN_CSV.encode())
    Path("variant").write_bytes(TABLE_VARIANTS[variant])
    expected = run_cli("train clean --json --epochs 3").json
    actual = run_cli("train variant --json --epochs 3").json
    assert actual["rows"] == 200
    assert actual["features"] == 5
    assert actual["updates"] == expected["updates"]
    expected_weights = [entry["weight"] for entry in expected["strongest_weights"]]
    actual_weights = [entry["weight"] for entry in actual["strongest_weights"]]
    assert_allclose(expected_weights, actual_weights)


@pytest.mark.parametrize("block_bytes", BLOCK_SIZES)
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (replace_cell(150, 2, "lots"), "line 151, column 'pay': 'lots' is not a number"),
        (replace_cell(150, 2, "12abc"), "line 151, column 'pay': '12abc' is not a number"),
        (replace_cell(150, 2, "1,2"), "line 151: the row has 6 cells"),
        (CLEAN_CSV.replace(f"\n150,{ROWS[150][1]},", "\n150,"), "line 151: the row has 4 cells"),
        (CLEAN_CSV.replace(f"\n1,{ROWS[1][1]},", "\n1,"), "line 2: the row has 4 cells"),
        (format_csv([ROWS[1][1:], *ROWS[2:]]), "line 1: the row has 4 cells"),
        (replace_cell(150, 4, ""), "line 151, column 'buys': the label is missing. But this column was only assumed"),
        (replace_cell(150, 1, "inf"), "line 151, column 'age': inf is beyond"),
        (format_csv([row[:3] for row in ROWS]), "column 'pay', looks continuous"),
        (format_csv(ROWS[:1]), "rows"),
        ("", "no rows"),
        ("a\tb\tc\n1,234\t2\tx\n5,678\t3\ty\n", "--decimal"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_file_error_messages(run_cli, monkeypatch, content, expected_message, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    Path("data.csv").write_bytes(content.encode())
    message = run_cli("train data.csv -o model").error
    assert "data.csv" in message
    assert expected_message in message
    assert not Path("model").exists()


def test_feature_encoding_matches_pandas(run_cli, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", SMALL_BLOCK_BYTES)
    Path("data.csv").write_bytes(replace_cell(180, 1, "?").encode())
    summary = run_cli("train data.csv --algorithm sgd -o model").stderr
    assert "number or name the rows: id" in summary

    frame = pd.read_csv("data.csv", na_values="?")
    imputed = frame[["age", "pay"]].fillna(frame.age.mean())
    standardized = (imputed - imputed.mean()) / imputed.std(ddof=0)
    X = np.column_stack([standardized, pd.get_dummies(frame.town)]).astype(float)
    pipeline = load("model")
    assert_allclose(pipeline[0].transform(frame).toarray(), X, atol=1e-12)

    expected = Perceptron().fit(X, frame.buys).predict(X)
    save(pipeline, "resaved")
    for input_frame in (frame[["town", "pay", "age"]], pl.read_csv("data.csv", null_values="?")):
        assert_array_equal(load("resaved").predict(input_frame), expected)


def test_predict_matches_columns_by_name(run_cli):
    Path("data.csv").write_bytes(CLEAN_CSV.encode())
    run_cli("train data.csv -o model")
    Path("new.csv").write_text("Town,note,PAY,Age\nParis,=1+1,2900,79\nLyon,-5,NA,18\n")
    output = run_cli("predict model new.csv --keep note,1").stdout
    rows = [line.split(",") for line in output.splitlines()]
    assert [[row[0], *row[2:4]] for row in rows] == [
        ["prediction", "note", "Town"],
        ["yes", "'=1+1", "Paris"],  # The apostrophe keeps a spreadsheet from evaluating the formula.
        ["no", "-5", "Lyon"],
    ]

    Path("new.csv").write_text("town,age\nLyon,3\n")
    assert "lacks columns that the model needs: 'pay'" in run_cli("predict model new.csv -o out").error
    assert not Path("out").exists()


def test_flags_override_inferred_column_types(run_cli):
    Path("data.csv").write_bytes(replace_cell(5, 2, "lots").encode())
    flags = "--label 4 --numeric id --categorical age --ignore buys --missing lots --no-scale"
    summary = run_cli("train data.csv", flags).stderr
    assert "Label 'town'" in summary
    assert "Numbers: id, pay" in summary
    assert "Missing numbers: pay (1)" in summary
    assert "one-hot: age" in summary
    assert "as asked: buys" in summary


def test_unseen_labels_are_reported_and_count_as_errors(run_cli):
    Path("data.csv").write_bytes(CLEAN_CSV.encode())
    run_cli("train data.csv -o model")
    Path("test.csv").write_bytes(replace_cell(1, 4, "maybe").encode())
    result = run_cli("evaluate model test.csv --json").json
    assert result["rows"] == 200
    assert result["unseen"] == [{"label": "maybe", "rows": 1}]
    assert result["accuracy"] == np.trace(result["confusion"]) / 200

    only_unseen_labels = format_csv(ROWS[:1]) + format_csv(ROWS[1:], ",", "!\n")
    Path("test.csv").write_bytes(only_unseen_labels.encode())
    assert "'yes!'" in run_cli("evaluate model test.csv").error


def test_gbk_labels_are_written_as_utf8_with_bom(run_cli):
    Path("data.csv").write_bytes("3,3,是\n4,3,是\n1,1,否\n".encode("gbk"))
    assert run_cli("train data.csv -o model --json").json["classes"] == ["否", "是"]
    run_cli("predict model data.csv -o out.csv")
    # Excel needs the byte order mark to detect UTF-8.
    assert Path("out.csv").read_bytes().startswith("prediction,score,p_否,p_是\n是,".encode("utf-8-sig"))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("big5", ["這個問題很難", "我們在臺北學習"]),
        ("cp932", ["これは日本語です", "東京に行きます"]),
        ("cp949", ["한국어입니다", "서울에갑니다"]),
    ],
)
def test_east_asian_encodings_are_detected(tmp_path, encoding, labels):
    path = tmp_path / "data.csv"
    path.write_bytes(f"x,label\n1,{labels[0]}\n2,{labels[1]}\n".encode(encoding))
    _, y = read_table(path)
    assert y.tolist() == labels


def test_cp950_character_late_in_big5_file(tmp_path):
    path = tmp_path / "data.csv"
    content = "x,label\n" + "1,這個問題很難\n" * 20_000 + "2,恒\n" * 2
    path.write_bytes(content.encode("cp950"))
    _, y = read_table(path)
    assert y[-1] == "恒"


@pytest.mark.parametrize(("cell", "expected"), [("'a,b'", "a,b"), ("O'Hare", "O'Hare"), ("'it''s'", "it's")])
def test_apostrophes_in_single_quoted_file(tmp_path, cell, expected):
    path = tmp_path / "data.csv"
    path.write_text("'town','label'\n" + "'Oslo','x'\n" * 5 + f"{cell},'y'\n" * 2)
    X, _ = read_table(path)
    assert X["town"].to_list() == ["Oslo"] * 5 + [expected] * 2


def test_label_column_name_after_bom(run_cli):
    Path("data.csv").write_bytes("kind,a\nx,1\ny,5\n".encode("utf-8-sig"))
    assert run_cli("train data.csv --label kind --json").json["classes"] == ["x", "y"]


@pytest.mark.parametrize("block_bytes", BLOCK_SIZES)
@pytest.mark.parametrize(
    "cells_by_row", [{3: '"open'}, {3: '"open', 9: 'closed"'}, {3: '"so" she said'}, {90: '"two\nlines"'}]
)
@pytest.mark.parametrize("column_index", [1, 2])
def test_irregular_quotes_preserve_row_count(run_cli, monkeypatch, block_bytes, cells_by_row, column_index):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    rows = [["label", "one", "two"]]
    rows += [[str(index % 2), f"some words here {index}", "b"] for index in range(120)]
    for row_index, cell in cells_by_row.items():
        rows[row_index][column_index] = cell
    Path("data.tsv").write_text(format_csv(rows, "\t"))
    assert run_cli("train data.tsv --json --epochs 1").json["rows"] == 120


def test_text_column_with_mixed_scripts(run_cli):
    phrases_by_label = {"good": ["很好吃", "really tasty"], "bad": ["太难吃", "not tasty"]}
    rows = [
        [label, f"第{index}单 {phrases[index % 2]} order no {index}"]
        for index in range(60)
        for label, phrases in phrases_by_label.items()
    ]
    Path("data.csv").write_bytes(format_csv([["class", "review"], *rows]).encode())
    assert "runs of characters: review" in run_cli("train data.csv -o model").stderr
    predictions = load("model").predict({"review": ["真的很好吃", "NOT tasty", None]})
    assert predictions.tolist()[:2] == ["good", "bad"]


CELL_STRATEGY = st.sampled_from(["1", "2.5", "a", "", " ", '"', '"x"', "?", ";", "\t", "\r", "é", "1,5"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.lists(CELL_STRATEGY, max_size=4), max_size=8))
def test_arbitrary_cells_train_or_report_error(run_cli, rows):
    Path("data.csv").write_bytes(format_csv(rows).encode())
    result = run_cli("train data.csv --epochs 1")
    assert result.status == 0 or "data.csv" in result.error


def test_public_tables_train(run_cli, public_data):
    label_columns = {"titanic": "Survived", "penguins": "species", "hr_attrition": "left", "travel_claims": "Claim"}
    for path in [*(public_data / "tables").iterdir(), public_data / "text" / "waimai_10k.csv"]:
        label_column = label_columns.get(path.name.partition(".")[0])
        flags = f"--label {label_column}" if label_column else ""
        assert run_cli("train --json", path, flags).json["train_accuracy"] > 0.75, path


@pytest.mark.parametrize("cell", ["", "1e5", " 7 ", "NA", "0.12345678901234567", "9007199254740993", "1_0", "x", "1,2"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\n,,,,,\n"])
def test_numeric_fast_path_matches_general_parser(run_cli, monkeypatch, cell, line_ending):
    monkeypatch.setattr(text, "BLOCK_BYTES", SMALL_BLOCK_BYTES)
    X = np.random.default_rng(0).normal(size=(99, 5))
    rows = [[*map(repr, row), "b" if row[0] > 0 else "a"] for row in X.tolist()]
    rows[70][2] = cell
    Path("data.csv").write_bytes(format_csv(rows, ",", line_ending).encode())
    fast_path_result = run_cli("train data.csv --json")

    # Returning None makes the reader fall back to the general parser.
    monkeypatch.setattr(reader, "parse_numeric_block", lambda *arguments: None)
    assert fast_path_result == run_cli("train data.csv --json")
    is_valid_cell = cell not in ("1_0", "x", "1,2")
    assert (fast_path_result.status == 0) == is_valid_cell


def test_spelling_variants_are_merged(run_cli):
    Path("clean").write_bytes(CLEAN_CSV.encode())
    content = CLEAN_CSV.replace("Köln", "KO\u0308LN", 3).replace("Lyon", "Ｌyon.", 2).replace("yes", "Yes", 5)
    Path("variants").write_bytes(content.encode())
    assert run_cli("train variants --test variants --json").json == run_cli("train clean --test clean --json").json


def test_case_sensitive_categories_stay_distinct(run_cli):
    Path("genes").write_text("gene,class\n" + "AA,tall\nAa,tall\naa,short\n" * 5)
    assert run_cli("train genes --json").json["train_accuracy"] == 1


def encode_new_file(run_cli, training_content, new_content, encoding="utf-8"):
    """Return the feature rows and log messages for `new_content`, from a model trained on `training_content`."""
    Path("train").write_bytes(training_content.encode(encoding))
    Path("new").write_bytes(new_content.encode(encoding))
    assert run_cli("train train -o model --no-scale").status == 0
    messages = []
    batches = read_batches(read_model("model"), ["new"], ReadOptions(on_note=messages.append))
    X = np.vstack([to_dense_array(batch.X) for batch in batches])
    return X.tolist(), " ".join(messages)


@pytest.mark.parametrize(
    ("training_content", "new_content", "expected"),
    [
        (NUMERIC_CSV, "x\n€80\n−3\n￥5\n12%\nTRUE\n", [80, -3, 5, 0.12, 1]),
        (NUMERIC_CSV, 'x,note\n80.125,"1,2"\n', [80.125]),
        (NUMERIC_CSV, "x\n80000,5\n100,5\n", [80000.5, 100.5]),
        (NUMERIC_CSV, 'x\n1\n""\n2\n', [1, 4.25, 2]),  # The missing value is imputed with the training mean.
        (NUMERIC_CSV, "x;z\n1,234;0\n" + "1;0\n" * 3000 + "1,5;0\n", [1.234] + [1] * 3000 + [1.5]),
        ('x,label\n"$21,432",a\n$7,b\n', "x;z\n$80,000;0\n", [80000]),
        ("x;label\n21.432,5;a\n7;b\n", "x;z\n80.000;0\n", [80000]),
        ("x;label\n2,5;a\n7;b\n", "x\tz\n80.125\t0\n", [80.125]),
        ("1.5,a\n7,b\n", ",x\n0,5.5\n1,6.5\n", [5.5, 6.5]),
        (NUMERIC_CSV, "Sales,March\nlabel,x\na,3\n", [3]),
        ("x,label\n" + "".join(f"{value},{value > 5}\n" for value in range(1, 13)), "x\n4\n", [4]),
    ],
    ids=range(11),
)
def test_number_parsing_at_prediction_time(run_cli, training_content, new_content, expected):
    rows, _ = encode_new_file(run_cli, training_content, new_content)
    assert rows == [[pytest.approx(value)] for value in expected]


def test_category_matching_at_prediction_time(run_cli):
    training_content = "town,label\n" + "São Paulo,a\n01,b\n2020-01-03,a\nZürich é très,b\n" * 9
    new_content = "town\nSão Paulo\n1\n2020-01-03 00:00:00.000\nRome\n"
    rows, messages = encode_new_file(run_cli, training_content, new_content, "cp1252")
    assert rows == [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0.25] * 4]
    assert "1 row with a category that the model lacks, such as 'Rome'" in messages


@pytest.mark.parametrize("header", ["", "text\n"])
def test_single_text_column_is_not_split(run_cli, header):
    lines = [f"it is {label} film no{index},{label}\n" for index in range(9) for label in ("good", "bad")]
    Path("train").write_text("text,label\n" + "".join(lines))
    run_cli("train train -o model")
    Path("new").write_text(header + "well, good film\nso bad film\n")
    assert run_cli("predict model new --json").json["prediction"] == ["good", "bad"]


@pytest.mark.parametrize(
    ("content", "flags", "row_count", "classes"),
    [
        ("1,✓\n5,≤5\n" * 9, "", 18, ["≤5", "✓"]),
        ("-,3.5,a\n1,2.5,b\n2,3.5,a\n4,1,b\n", "", 4, ["a", "b"]),
        ("region,2019,2020,2021,churn\n" + "n,1,5,3,a\ns,4,2,6,b\n" * 4, "", 8, ["a", "b"]),
        ("0,1,2\n" + "3,4,0\n5,1,1\n" * 4, "", 8, [0, 1]),
        ('item,w,label\n"27 inch,1,a\ncable,2,b\nscreen 24",4,b\npad,5,a\n', "", 4, ["a", "b"]),
        ("x,label\n" + "1,1.1\n2,1.10\n3,1.2\n" * 3, "", 9, ["1.1", "1.10", "1.2"]),
        ("x;label\n1,5;1,0\n2,5;0,0\n", "", 2, [0, 1]),
        ("x,region\n1,EU\n5,NA\n", "--categorical region", 2, ["EU", "NA"]),
    ],
    ids=range(8),
)
def test_row_count_and_classes_of_ambiguous_files(run_cli, content, flags, row_count, classes):
    Path("data").write_bytes(content.encode())
    result = run_cli("train data --test data --json --epochs 2", flags).json
    assert result["rows"] == row_count
    assert result["classes"] == classes
    assert result["test_accuracy"] == result["train_accuracy"]


def test_list_column_is_rejected(run_cli):
    pl.DataFrame({"x": [1, 5], "lists": [["a"], ["b"]], "label": [0, 1]}).write_parquet("data")
    assert "the column 'lists' holds List" in run_cli("train data").error
    run_cli("train data --ignore lists -o model")
    assert "the column 'lists' holds List" in run_cli("predict model data --keep lists").error
