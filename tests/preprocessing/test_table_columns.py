"""Column type inference, the parsing of cells, and the preservation of labels and other values."""

import io
import os
import pty
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import format_csv

from rosenblatt import TableEncoder, load, read_table
from rosenblatt.io import text
from rosenblatt.io.formats.delimited.reader import DelimitedReader

RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal(90).round(2)
LABELS = np.repeat(["a", "b"], 45)


def write_data_file(columns, separator=",", has_header=True):
    """Write `columns` to the file "data" in the working directory."""
    pl.DataFrame(columns, strict=False).write_csv("data", separator=separator, include_header=has_header)


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        ("", RNG.permutation(120)[:90], "left out"),
        ("Unnamed: 0", np.arange(90) % 45, "left out"),
        ("row.names", np.delete(np.arange(91), 7), "left out"),
        ("id", np.arange(90) // 3, "left out"),
        ("patientid", np.arange(1001, 1091), "left out"),
        ("user_id", [None, *range(89)], "left out"),
        (None, RNG.integers(10**6, 10**8, 90), "left out"),
        (None, RNG.integers(20_000, 90_000, 90), "number"),
        ("shop_id", np.arange(90) % 4, "category"),
        ("day", np.arange(1, 91), "number"),
        ("rank", np.arange(1, 91), "number"),
        ("amountpaid", RNG.permutation(5000)[:90], "number"),
        ("heat index", RNG.integers(20, 40, 90), "number"),
    ],
)
def test_identifier_detection_uses_column_name(run_cli, name, values, expected_type):
    """A `name` of None means that the file has no header."""
    write_data_file({"first": values, "noise": NOISE, "kind": LABELS}, has_header=name is not None)
    path = Path("data")
    path.write_text(path.read_text().replace("first", name or ""))
    run_cli("train data -o model")
    column_types = list(load("model")[0].uses_.values())
    assert column_types[0] == expected_type


NUMERIC_ROWS = "".join(f"{noise},{abs(noise)},{label}\n" for noise, label in zip(NOISE, LABELS, strict=True))
CATEGORICAL_ROWS = "".join(
    f"{'xy'[index % 2]}\t{'v' if index % 3 else 'u'}\t{label}\n" for index, label in enumerate(LABELS)
)
# The text of row 9 has unquoted commas, so it overflows into the unnamed columns.
OVERFLOWING_ROWS = "".join(
    f"{label},call me on day {index} then{',so,on,' if index == 9 else ',,,'}\n" for index, label in enumerate(LABELS)
)
ESCAPED_QUOTE_ROWS = "".join(
    f'"a \\"b\\", then c",{noise},{label}\n' for noise, label in zip(NOISE, LABELS, strict=True)
)
CARET_ROWS = "".join(f"x^{line}" for line in NUMERIC_ROWS.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        pytest.param("v1,v2,,,\n" + OVERFLOWING_ROWS, "--label v1", id="overflowing text"),
        pytest.param("x,z,kind,\n" + NUMERIC_ROWS, "--label kind", id="trailing separator with --label"),
        pytest.param("x,z,kind,\n" + NUMERIC_ROWS, "--header", id="trailing separator with --header"),
        pytest.param("x\n" + NUMERIC_ROWS, "--header", id="short header"),
        pytest.param("1,2,3\n" + NUMERIC_ROWS, "", id="numeric header"),
        pytest.param("x,z,kind\ncm,kg,(code)\n" + NUMERIC_ROWS, "", id="units row"),
        pytest.param(",1,2\nx,z,kind\n" + NUMERIC_ROWS, "", id="column numbers above header"),
        pytest.param("p\tq\tkind\nd\td\td\n\t\tclass\n" + CATEGORICAL_ROWS, "", id="type and role rows"),
        pytest.param(
            "p\tq\tkind\n" + CATEGORICAL_ROWS[:60] + "p\tq\tkind\n" + CATEGORICAL_ROWS[60:], "", id="repeated header"
        ),
        pytest.param("x,z,kind\n" + NUMERIC_ROWS + "1,2,\n3,4,NA\n", "--label kind", id="missing labels"),
        pytest.param("note,x,kind\n" + ESCAPED_QUOTE_ROWS, "", id="escaped quotes"),
        pytest.param("f,x,kind\n" + CARET_ROWS, "--categorical f", id="caret in every row"),
    ],
)
def test_only_data_rows_are_read(run_cli, content, flags):
    Path("data").write_text(content)
    result = run_cli("train data --json", flags).json
    assert result["rows"] == 90
    assert result["classes"] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "line_number"),
    [
        pytest.param("x,z,kind\ncm,3,(code)\n" + NUMERIC_ROWS, 2, id="units"),
        pytest.param("p\tq\tkind\n" + CATEGORICAL_ROWS + "Total\tu\t90\n", 92, id="total"),
    ],
)
def test_non_data_row_error_names_line(run_cli, content, line_number):
    Path("data").write_text(content)
    assert f"line {line_number}" in run_cli("train data").error


@pytest.mark.parametrize(
    ("label_cells", "expected_classes"),
    [
        (["1", "10", "1,000"], ["1", "1,000", "10"]),
        (["DM7", "Dm7"], ["DM7", "Dm7"]),
        (["3.10", "3.1"], ["3.1", "3.10"]),
        ([str(2**53), str(2**53 + 1)], [2**53, 2**53 + 1]),
        ([str(2**70), "1"], ["1", str(2**70)]),
        (["+1", "-1"], [-1, 1]),
        (["TRUE", "FALSE"], [False, True]),
        (["+ve", "-ve"], ["+ve", "-ve"]),
    ],
)
def test_label_spelling_is_preserved(run_cli, label_cells, expected_classes):
    write_data_file({"x": list(range(len(label_cells))) * 9, "label": label_cells * 9})
    assert run_cli("train data -o model --categorical x --json").json["classes"] == expected_classes

    predictions = pd.read_csv(io.StringIO(run_cli("predict model data").stdout), dtype=str)
    assert predictions["prediction"].tolist() == label_cells * 9
    assert run_cli("evaluate model data --json").json["accuracy"] == 1

    table = read_table("data")
    assert_array_equal(load("model").predict(table[0]), table[1])


def test_spelling_variants_are_merged_except_in_codes(run_cli):
    write_data_file(
        {
            "code": ["pQrS", "PQrs"] * 10,
            "town": ["Oslo"] * 18 + ["OSLO"] * 2,
            "label": ["low", "high"] * 8 + ["Low", "high."] * 2,
        }
    )
    stderr = run_cli("train data").stderr
    for expected in ("code (2)", "town 'OSLO' as 'Oslo'", "'Low' as 'low'", "'high.' as 'high'"):
        assert expected in stderr


def test_categorical_and_keep_preserve_na_string(run_cli, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    write_data_file({"region": ["NA", "EU", None] * 30, "noise": [None, *NOISE[1:]], "label": ["a", "b", "b"] * 30})
    assert run_cli("train data --categorical region -o model --json").json["train_accuracy"] == 1
    assert run_cli("predict model data --keep region --json").json["region"].count("NA") == 30


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["2.176", "556"], ";", "--decimal"),
        (["556", "12,345"], ";", "--decimal"),
        (["2.176", "1.184,5"], ";", [2176, 1184.5]),
        (["2.176", "0.5"], ";", [2.176, 0.5]),
        (["556", "12,345"], ",", [556, 12345]),
        (["7.5", "($1,070.03)"], ",", [7.5, -1070.03]),
        (["3", "unknown"], ",", [3, None]),
        (["13/02/2024", "01/02/2024"], ",", [datetime(2024, 2, 13), datetime(2024, 2, 1)]),
        (["2/13/24 1:30 PM", "1/2/24"], ",", [datetime(2024, 2, 13, 13, 30), datetime(2024, 1, 2)]),
        (["Feb 3, 2024", "2024年2月4日"], ",", [datetime(2024, 2, 3), datetime(2024, 2, 4)]),
        (["01/02/2024", "03/04/2024"], ",", "--date-order"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_cell_format_is_independent_of_row_order(run_cli, monkeypatch, cells, separator, expected, step):
    """`expected` is the two parsed values, or the flag that the error names if the format is ambiguous."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    common_cell, rare_cell = cells
    column = [common_cell] * 89 + [rare_cell]
    write_data_file({"x": column[::step], "label": LABELS}, separator)
    if isinstance(expected, str):
        assert expected in run_cli("train data").error
    else:
        values = read_table("data")[0]["x"].to_list()[::step]
        assert values[-2:] == expected


def test_many_unknown_missing_markers_are_rejected(run_cli):
    markers = ["tbd", "ask", "none given", "xx", "later"]
    write_data_file({"x": [*map(str, NOISE[:60]), *markers * 6], "label": LABELS})
    assert "--missing" in run_cli("train data").error


@pytest.mark.parametrize(
    ("extension", "write_frame"),
    [("csv", pl.DataFrame.write_csv), ("parquet", pl.DataFrame.write_parquet), ("xlsx", pl.DataFrame.write_excel)],
    ids=["csv", "parquet", "xlsx"],
)
def test_date_is_encoded_as_number_month_and_weekday(run_cli, extension, write_frame):
    dates = pl.Series(np.datetime64("2021-01-01") + RNG.integers(0, 900, 500).astype("m8[D]"))
    is_sunday = dates.dt.weekday() == 7
    frame = pl.DataFrame({"on": dates, "label": (dates > date(2022, 9, 1)) | is_sunday})
    write_frame(frame[:400], f"data.{extension}")
    frame[400:].write_csv("test", date_format="%d.%m.%Y")
    assert run_cli(f"train data.{extension} --test test -o model --json").json["test_accuracy"] > 0.95

    encoder = load("model")[0]
    (row,) = encoder.transform(pd.DataFrame({"on": pd.to_datetime(["2024-03-10"])})).toarray()
    assert encoder.get_feature_names_out()[row != 0].tolist() == ["on", "on (month) = Mar", "on (weekday) = Sun"]


@pytest.mark.parametrize("seed", range(6))
def test_encoder_is_independent_of_row_order_and_block_size(run_cli, monkeypatch, seed):
    # The first rows alone would suggest another type or number format for most of these columns.
    indices = np.arange(600)
    frame = pl.DataFrame(
        {
            "shop": [f"s{index // 5}" for index in indices],
            "remark": [f"came back on day {index} again" if index > 400 else "no comment" for index in indices],
            "late number": [None if index < 300 else f"{index / 7:.2f}".replace(".", ",") for index in indices],
            "late word": ["more" if index > 500 else str(index % 3) for index in indices],
            "thousands": [f"{index + 1}.500" if index < 599 else "1.000.000" for index in indices],
            "label": indices % 2,
        }
    )
    reordered_frame = frame.sample(600, shuffle=seed > 1, seed=seed)
    if seed % 2 == 0:
        reordered_frame = reordered_frame.reverse()

    def fit_encoder(training_frame, block_bytes):
        monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
        training_frame.write_csv("data", separator=";")
        assert run_cli("train data --epochs 1 -o model").status == 0
        return load("model")[0]

    expected = fit_encoder(frame, block_bytes=2**22)
    actual = fit_encoder(reordered_frame, block_bytes=900 + 300 * seed)
    assert list(expected.uses_.values()) == ["category", "text", "number", "category", "number"]
    assert actual.uses_ == expected.uses_
    assert actual.features_.to_header()["categories"] == expected.features_.to_header()["categories"]
    assert_allclose(actual.features_.numeric_encoder.fill_values, expected.features_.numeric_encoder.fill_values)


EDGE_CASE_CELLS = [
    "",
    "NA",
    "?",
    " 7",
    "1e3",
    "-0",
    "+2",
    "nan",
    '"3"',
    "1.250",
    "0.12345678901234567",
    "٣",
    "1_0",
    "0x1",
    "5%",
]


@pytest.mark.parametrize("seed", range(30))
def test_fast_parsers_match_fallback_parser(run_cli, monkeypatch, seed):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    rng = np.random.default_rng(seed)
    regular_cells = ["1", "25", "0.5"] if seed % 2 else ["1", "25"]
    rows = [[*rng.choice(regular_cells, 5), "ab"[index % 2]] for index in range(80)]
    row_index = rng.integers(40, 80)
    column_index = rng.integers(5)
    rows[row_index][column_index] = EDGE_CASE_CELLS[seed % len(EDGE_CASE_CELLS)]
    separator = ";,\t"[seed % 3]
    line_ending = "\n" if seed % 4 else "\r\n"
    Path("data").write_bytes(format_csv(rows, separator, line_ending).encode())

    actual = run_cli("train data --json --epochs 2")
    # None marks a block as irregular, which sends it to the fallback parser.
    monkeypatch.setattr(DelimitedReader, "_parse_regular_block", lambda *arguments: None)
    expected = run_cli("train data --json --epochs 2")
    assert actual == expected


def test_valid_utf8_is_decoded_as_utf8(run_cli):
    lines = "".join(f"€{index},{'ab'[index % 2]}\n" for index in range(300))
    Path("data").write_bytes(("price,label\n" + lines).encode())
    assert read_table("data")[0]["price"].to_list() == list(range(300))


@pytest.mark.parametrize("block_bytes", [2**22, 12])
def test_interior_empty_rows_get_predictions(run_cli, monkeypatch, block_bytes):
    Path("train").write_text("a,b,label\n1,1,x\n-1,-1,y\n")
    Path("new").write_text("a,b\n1,1\n,\n\n" + ",\n" * 20 + "-1,-1\n,\n\n")
    run_cli("train train -o model")
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    predictions = run_cli("predict model new --json").json["prediction"]
    # The 21 empty rows between the two data rows count. Blank lines and the trailing empty row do not.
    assert len(predictions) == 23
    assert predictions[0] == "x"
    assert predictions[-1] == "y"


def test_error_truncates_long_cell(run_cli):
    write_data_file({"x": NOISE, "label": [f"{index} {'word ' * 2000}" for index in range(90)]})
    assert len(run_cli("train data").error) < 600


def test_csv_output_escapes_only_formulas(run_cli):
    cells = ["-5%", "+ve", "=1+1", "-2+cmd|x", "@SUM(1)", "+A1(2)"]
    write_data_file({"x": [1, 2] * 3, "note": cells, "label": ["a", "b"] * 3})
    run_cli("train data --ignore note -o model")
    lines = run_cli("predict model data --keep note").stdout.splitlines()
    actual = [line.split(",")[2] for line in lines[1:]]
    assert actual == ["-5%", "+ve", "'=1+1", "'-2+cmd|x", "'@SUM(1)", "'+A1(2)"]


def test_terminal_output_escapes_control_characters(run_cli):
    write_data_file({"x": [1, 2], "label": ["\x1b[31mred", "b"]})
    run_cli("train data -o model")
    master_fd, slave_fd = pty.openpty()
    subprocess.run([sys.executable, "-m", "rosenblatt", "predict", "model", "data"], stdout=slave_fd, check=True)
    output = os.read(master_fd, 9999)
    assert rb"\x1b[31mred" in output
    assert b"\x1b" not in output


def test_dataframe_nulls_are_missing_values():
    frame = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": ["x", np.nan, "x"], "c": [1.125, None, 3]})
    encoder = TableEncoder(categorical="b").fit(frame)
    assert encoder.get_feature_names_out().tolist() == ["a", "c", "b = (missing)", "b = x"]


@pytest.mark.parametrize(("first_value", "expected_feature_count"), [(0, 1), (18, 2)])
def test_unnamed_column_is_index_only_if_counting_from_start(run_cli, first_value, expected_feature_count):
    lines = "".join(f"{first_value + index % 40},{index * 0.37 % 1:.3f},{index % 2}\n" for index in range(2000))
    Path("data.csv").write_text("column 1,size,label\n" + lines)
    assert run_cli("train data.csv --json").json["features"] == expected_feature_count
