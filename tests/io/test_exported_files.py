"""Files exported by other programs are read correctly, or rejected with an error that states the cause."""

import csv
import json
import subprocess
import sys
import tracemalloc
from datetime import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rosenblatt import InputError, explain, load, read_table, workflow


def make_table():
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"a": rng.normal(size=60).round(2), "b": rng.normal(size=60).round(2)})
    table["kind"] = np.where(table.a > 0, "up", "down")
    return table


TABLE = make_table()
ARFF_HEADER = "@relation r\n@attribute a real\n@attribute b INTEGER [0,9]\n@attribute kind {up, 'down'}\n@data\n"


def assert_file_matches_table(path, expected=TABLE, **options):
    X, y = read_table(path, **options)
    assert X.columns == ["a", "b"]
    assert y.tolist() == expected.kind.tolist()
    assert_allclose(X.to_numpy(), expected[["a", "b"]])


@given(st.lists(st.text('ab\\", ', max_size=6), min_size=8, max_size=8))
def test_csv_with_backslashes_round_trips(tmp_path_factory, fragments):
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    texts = [f"x{fragment}y\\" for fragment in fragments]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, "pq" * 4, strict=True)])
    X, _ = read_table(path, text="text")
    assert X["text"].to_list() == texts


def test_trailing_text_column_is_not_the_label(run_cli):
    TABLE.assign(message=[f"see you at gate {index} soon" for index in range(60)]).to_csv("a.csv", index=False)
    assert run_cli("train a.csv --json").json["classes"] == ["down", "up"]


def test_trailing_continuous_column_is_rejected_as_label(run_cli):
    TABLE.assign(price=np.arange(60) * 1.37).to_csv("a.csv", index=False)
    assert "continuous" in run_cli("train a.csv").error


@pytest.mark.parametrize("choice_count", [2, 9])
def test_two_row_survey_header_is_merged(tmp_path, choice_count):
    choices = [f"app {letter}" for letter in "abcdefghi"[:choice_count]]
    rows = [["Age", "Which?", *[""] * (choice_count - 1), "Again?"], ["Open answer", *choices, "Response"]]
    for row_index in range(30):
        answers = [choice if row_index % period else "" for period, choice in enumerate(choices, start=2)]
        rows.append([20 + row_index, *answers, "NY"[row_index % 2]])
    path = tmp_path / "a.csv"
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))

    X, y = read_table(path, label="Again?")
    assert X.columns == ["Age", *(f"Which?: {choice}" for choice in choices)]
    assert sorted(set(y)) == ["N", "Y"]
    assert len(y) == 30


def test_first_row_of_unique_values_is_not_a_second_header(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("p,q,label\nu,x,a\nv,y,b\nw,z,c\nw,z,c\nw,z,c\n")
    _, y = read_table(path)
    assert len(y) == 5


@pytest.mark.parametrize("label", [None, "kind"])
def test_data_dictionary_sheet_is_skipped(tmp_path, label):
    dictionary_rows = [["no", "field", "notes"]]
    dictionary_rows += [[index, name, f"about {name}"] for index, name in enumerate(TABLE.columns)]
    data_rows = [list(TABLE.columns), *TABLE.to_numpy().tolist()]
    path = tmp_path / "a.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        for rows in (dictionary_rows, data_rows):
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    assert_file_matches_table(path, label=label)


@pytest.mark.parametrize("time_format", ["%H:%M", "%I:%M:%S %p", "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "typed"])
def test_hour_of_day_is_a_feature(run_cli, time_format):
    minutes = np.random.default_rng(0).integers(10**6, size=600)
    timestamps = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min")
    labels = np.isin(timestamps.hour, [7, 8, 17, 18])
    values = timestamps.time if time_format == "typed" else timestamps.strftime(time_format)
    pl.DataFrame({"at": list(values), "label": labels}).write_parquet("data")

    assert run_cli("train data -o model --json").json["cv"]["accuracy"] > 0.99
    assert load("model").score(*read_table("data")) == 1
    if "%Y" not in time_format:
        assert list(explain("model", {"at": time(7, 30)})[0]) == ["at = 07:30:00", "(average row)"]


def test_non_numeric_error_lists_all_columns_and_flags(run_cli):
    table = TABLE.assign(c=TABLE.a + TABLE.b).astype(object)
    table.loc[3, "a"] = "<LOD"
    table.loc[50, "b"] = "pending"
    table.loc[20, "c"] = "<LOD"
    table.to_csv("a.csv", index=False)
    message = run_cli("train a.csv --label kind").error
    assert "a ('<LOD'), b ('pending'), c ('<LOD')" in message
    assert "--missing '<LOD' --missing pending" in message
    assert run_cli("train a.csv --label kind --json --missing <LOD --missing pending").json["features"] == 3


@pytest.mark.parametrize(
    "row_template", ["{a},{b},{kind}", "{a}\t{b}  '{kind}' % so, {{2}}", "{{0 {a}, 1 {b}, 2 {kind}}}"]
)
def test_arff_row_syntaxes(tmp_path, row_template):
    path = tmp_path / "data"
    path.write_text(ARFF_HEADER + "\r\n".join(row_template.format(**record) for record in TABLE.to_dict("records")))
    assert_file_matches_table(path)


def test_arff_values_follow_declared_types(run_cli):
    header = (
        "@relation r\n"
        "@attribute 'the day' date \"MM/dd/yy 'at' HH:mm\"\n"
        "@attribute g {ab,AB,'?'}\n"
        "@attribute class {NA,na,None}\n"
        "@data\n"
    )
    # The suffix {9} is a row weight, so the majority class has 9/11 of the total weight.
    rows = ['"01/02/24 at 09:30",ab,NA', "?,AB,na,{9}", "'03/04/24 at 10:00','?',None"]
    Path("data").write_text(header + "\n".join(rows * 10))
    X, y = read_table("data")
    assert str(X["the day"][0]) == "2024-01-02 09:30:00"
    assert X["g"][:3].to_list() == ["ab", "AB", "?"]
    assert y[:3].tolist() == ["NA", "na", "None"]

    result = run_cli("train data -o model --json").json
    assert result["cv"]["baseline"] == pytest.approx(9 / 11)
    assert result["train_accuracy"] == 1
    assert load("model")[0].features_.category_encoders[0].categories == ["ab", "AB", "?"]
    assert run_cli("evaluate model data --json").json["accuracy"] == 1
    assert run_cli("update model data -o updated --json").json["rows"] == 30


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [("1,2", "2 values"), ("1,x,up", "'x' is not"), ("1,2,left", "'left' is not"), ("{7 1}", "below 3")],
)
def test_invalid_arff_row_error_messages(run_cli, row, expected_message):
    Path("data").write_text(ARFF_HEADER + "1,2,up\n\n3,4,down\n" + row)
    message = run_cli("train data").error
    assert "line 9" in message
    assert expected_message in message


@pytest.mark.parametrize("label_index", [0, 3000])
def test_wide_sparse_arff_matches_svmlight(run_cli, label_index):
    row_count = 2000
    feature_count = 3000
    feature_offset = 1 if label_index == 0 else 0
    attributes = [f"@attribute w{index} numeric" for index in range(feature_count)]
    attributes.insert(label_index, "@attribute mood {sad,glad}")
    header = "\n".join(["@relation r", *attributes, "@data", ""])

    rng = np.random.default_rng(0)
    arff_lines = []
    svmlight_lines = []
    for row_index in range(row_count):
        # Feature 0 or 1 determines the label; the other features are noise.
        label = row_index % 2
        indices = sorted({label, *rng.integers(2, feature_count, 8).tolist()})
        entries = [(index + feature_offset, 1) for index in indices]
        if label:  # Sparse ARFF omits the first nominal value.
            entries.append((label_index, "glad"))
        arff_lines.append("{" + ",".join(f"{index} {value}" for index, value in sorted(entries)) + "}")
        svmlight_lines.append(f"{label} " + " ".join(f"{index + 1}:1" for index in indices))
    Path("arff").write_text(header + "\n".join(arff_lines))
    Path("svmlight").write_text("\n".join(svmlight_lines))

    expected = run_cli("train svmlight --json").json
    tracemalloc.start()
    actual = run_cli("train arff -o model --test arff --json").json
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_bytes = row_count * feature_count * 8
    assert peak_bytes < dense_bytes / 2
    assert actual["cv"]["accuracy"] == expected["cv"]["accuracy"]
    assert actual["test_accuracy"] == 1
    assert actual["strongest_weights"][0]["feature"] in ("w0", "w1")

    Path("new").write_text(header + f"{{{label_index} ?, {1 + feature_offset} 1}}")
    assert run_cli("predict model new --json").json["prediction"] == ["glad"]
    assert run_cli("update model arff -o updated --json").json["classes"] == ["glad", "sad"]
    assert "must be ARFF" in run_cli("evaluate model svmlight").error


def test_only_subdirectories_are_partitions(tmp_path):
    parent_directory = tmp_path / "kind=other" / "b=7"
    flat_directory = parent_directory / "parts"
    flat_directory.mkdir(parents=True)
    TABLE.to_parquet(flat_directory / "0.parquet")
    assert_file_matches_table(flat_directory)

    partitioned_directory = parent_directory / "split"
    table = TABLE.assign(year=np.repeat([2023, 2024], 30), town="São Paulo")
    table.to_parquet(partitioned_directory, partition_cols=["year", "town"])
    X, y = read_table(partitioned_directory)
    assert X.row(59) == (2024, "São Paulo", *TABLE.iloc[59, :2])
    assert y.tolist() == TABLE.kind.tolist()


@pytest.mark.parametrize("subdirectory", ["", "year=1"])
def test_delta_table_is_rejected(tmp_path, subdirectory):
    TABLE.assign(year=1).to_parquet(tmp_path, partition_cols=["year"])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta log"):
        read_table(tmp_path / subdirectory)


def test_sparse_and_dense_spark_vectors(tmp_path):
    vectors = [
        {"type": 0, "size": 4, "indices": [1, 3], "values": [5.0, 6.0]},
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0, 4.0]},
        {"type": 0, "size": 4, "indices": [], "values": []},
    ]
    path = tmp_path / "data"
    pl.DataFrame({"features": vectors * 2, "label": [0, 1] * 3}).write_parquet(path)
    X, _ = read_table(path)
    assert X.rows() == [(0, 5, 0, 6), (1, 2, 3, 4), (0, 0, 0, 0)] * 2


TABLE_WITH_NAN = TABLE.assign(b=TABLE.b.mask(TABLE.index == 4))
JSON_LAYOUTS = {
    **{orient: TABLE_WITH_NAN.to_json(orient=orient, indent=1) for orient in ("columns", "index", "split", "records")},
    "one line": TABLE_WITH_NAN.to_json(),
    "lists": json.dumps(TABLE_WITH_NAN.to_dict("list")),
    "wrapped": json.dumps({"count": 60, "rows": TABLE_WITH_NAN.to_dict("records")}),
    "commented lines": "# NaN\n// {\n" + "\r\n\r\n".join(map(json.dumps, TABLE_WITH_NAN.to_dict("records"))),
}


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_layouts(tmp_path, layout):
    path = tmp_path / "data"
    path.write_text(JSON_LAYOUTS[layout])
    assert_file_matches_table(path, TABLE_WITH_NAN)


def test_json_strings_preserve_brackets_and_nan(tmp_path):
    texts = ['NaN \\" ' + "[{" * 50, "Infinity \\"] * 5
    path = tmp_path / "data"
    path.write_text("\n".join(json.dumps({"t": text, "label": len(text)}) for text in texts))
    X, _ = read_table(path)
    assert X["t"].to_list() == texts


def write_workbook_with_distant_cell(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["a", "label"])
        sheet.write(900_000, 100, "stray")


def make_line_writer(format_line, line_count):
    """Return a function that writes `format_line(index)` to a path, for each index below `line_count`."""
    return lambda path: path.write_text("\n".join(map(format_line, range(line_count))))


# Maps the expected error message to a function that writes a file which exceeds the limit.
OVERSIZED_FILE_WRITERS = {
    "nested more than 32": make_line_writer(lambda _: '{"a":' * 5000 + "1" + "}" * 5000, 3),
    "more than 32 deep": make_line_writer(lambda _: '[{"a":' + "[" * 200_000 + "]" * 200_000 + "}]", 1),
    "different keys": make_line_writer(
        lambda index: json.dumps({"label": index % 2, "seen": {f"k{index}": 1}}), 50_000
    ),
    "keys so rare": make_line_writer(
        lambda index: json.dumps({"label": index % 2, f"k{index % 200}": {f"j{index // 200}": 1}}), 20_000
    ),
    "nearly all empty": write_workbook_with_distant_cell,
}

# Limits the process to 2 GiB of data and 30 seconds of CPU time.
RESOURCE_LIMITED_SCRIPT = """
from resource import RLIMIT_CPU, RLIMIT_DATA, setrlimit
setrlimit(RLIMIT_DATA, (2**31, 2**31))
setrlimit(RLIMIT_CPU, (30, 30))
from rosenblatt.cli import main
main(["train", "data"])
"""


@pytest.mark.parametrize("expected_message", OVERSIZED_FILE_WRITERS)
@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's RLIMIT_DATA")
def test_oversized_file_is_rejected_within_resource_limits(tmp_path, expected_message):
    write_file = OVERSIZED_FILE_WRITERS[expected_message]
    write_file(tmp_path / "data")
    process = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 2, process.stderr
    assert expected_message in process.stderr


@pytest.mark.parametrize(
    "line_template", ["{text} __label__{kind}", "__label__{kind},{text}", "__label__{kind} , {text}"]
)
def test_fasttext_label_positions(tmp_path, line_template):
    lines = [
        line_template.format(text=f"it went {kind}, on day {index}", kind=kind) for index, kind in enumerate(TABLE.kind)
    ]
    path = tmp_path / "data"
    path.write_text("\n".join(lines))
    result = workflow.train(path).to_dict()
    assert result["classes"].tolist() == ["down", "up"]
    assert result["rows"] == 60
    assert result["train_accuracy"] == 1
