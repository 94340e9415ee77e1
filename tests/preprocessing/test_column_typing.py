"""Unit tests of column type inference and of label column selection."""

import numpy as np
import pytest

from rosenblatt.errors import InputError
from rosenblatt.io.formats.table_reader import open_table
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.preprocessing.table.column_types import ColumnTypeInferrer
from rosenblatt.preprocessing.table.label_column import select_label_column
from rosenblatt.preprocessing.table.profiles import ColumnProfiles

ROW_COUNT = 200
ROW_INDICES = np.arange(ROW_COUNT)
FLOATS = np.random.default_rng(0).normal(size=ROW_COUNT).round(4)
UNIQUE_INTEGERS = np.random.default_rng(1).choice(5000, ROW_COUNT, replace=False)
DATES = np.datetime64("2024-01-01") + ROW_INDICES
SENTENCES = [f"the parcel {index} arrived two days late" for index in ROW_INDICES]
UNIQUE_CODES = [f"x{index}-q" for index in UNIQUE_INTEGERS]


def repeat_values(*values):
    return [values[index % len(values)] for index in ROW_INDICES]


@pytest.fixture
def open_csv(tmp_path):
    def open_csv(columns, read_options):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        path = tmp_path / "table.csv"
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
        return open_table(open_input_file(str(path), read_options), read_options)

    return open_csv


@pytest.fixture
def infer_types(open_csv):
    def infer_types(columns, **options):
        """Return the `TypeInference` of a table with `columns` between a numeric column and the label."""
        read_options = ReadOptions(header=True, **options)
        table = open_csv({"noise": FLOATS, **columns, "label": repeat_values("a", "b")}, read_options)
        inferrer = ColumnTypeInferrer(table, read_options, "label")
        profiles = ColumnProfiles(inferrer.profiled_columns, read_options.missing)
        name_map = {name: name for name in table.column_names}
        profiles.count_cell_types(table.first_block, name_map, numeric_columns=())
        profiles.enable_sampling(inferrer.list_columns_to_sample(profiles))
        profiles.sample_block(table.first_block, name_map)
        inferrer.infer_types(profiles)
        return inferrer.result

    return infer_types


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        pytest.param("value", FLOATS, "number", id="floats"),
        pytest.param("value", UNIQUE_INTEGERS, "number", id="unique_integers"),
        pytest.param("value", np.sort(UNIQUE_INTEGERS), "number", id="sorted_integers"),
        pytest.param("value", ["NA", "oops", *FLOATS[2:]], "number", id="floats_with_typo"),
        pytest.param("year", 1800 + ROW_INDICES, "number", id="consecutive_measurement"),
        pytest.param("user_id", FLOATS, "number", id="fractional_id"),
        pytest.param("joined", DATES, "date", id="iso_dates"),
        pytest.param("colour", repeat_values("red", "green", "blue"), "category", id="repeated_strings"),
        pytest.param("rooms", repeat_values(1, 2, 3, "more"), "category", id="ordinal_scale"),
        pytest.param("shop_id", ROW_INDICES % 5, "category", id="shared_id"),
        pytest.param("status", repeat_values(*SENTENCES[:3]), "category", id="repeated_sentences"),
        pytest.param("review", SENTENCES, "text", id="sentences"),
        pytest.param("review", [f"包裹迟到了两天{index}" for index in ROW_INDICES], "text", id="unspaced_script"),
        pytest.param("user_id", UNIQUE_INTEGERS, "identifier", id="integer_id"),
        pytest.param("InvoiceNumber", UNIQUE_INTEGERS, "identifier", id="serial_number"),
        pytest.param("uuid", UNIQUE_CODES, "identifier", id="string_id"),
        pytest.param("token", UNIQUE_CODES, "unique_string", id="unique_strings"),
        pytest.param("line", ROW_INDICES, "counter", id="ascending_counter"),
        pytest.param("line", 10 * ROW_INDICES[::-1], "counter", id="descending_counter"),
    ],
)
def test_inferred_type(infer_types, name, values, expected_type):
    assert infer_types({name: values}).column_types[name] == expected_type


def test_unnamed_blank_column_is_empty(infer_types):
    assert infer_types({"": repeat_values("")}).column_types["column 2"] == "empty"


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (DATES, "date"),
        ([f"{date} {index % 24:02}:30:00" for index, date in enumerate(DATES)], "timestamp"),
        ([f"{index % 24:02}:30" for index in ROW_INDICES], "time"),
    ],
)
def test_date_kind(infer_types, values, expected_kind):
    assert infer_types({"joined": values}).date_kinds == {"joined": expected_kind}


@pytest.mark.parametrize(
    ("option", "expected_type"),
    [("numeric", "number"), ("categorical", "category"), ("text", "text"), ("ignore", "ignore"), ("groups", "group")],
)
def test_option_overrides_inference(infer_types, option, expected_type):
    result = infer_types({"user_id": UNIQUE_INTEGERS}, **{option: "user_id"})
    assert result.column_types["user_id"] == expected_type


def test_numeric_option_accepts_dates(infer_types):
    assert infer_types({"joined": DATES}, numeric="joined").column_types["joined"] == "date"


@pytest.mark.parametrize("option", ["numeric", "ignore", "weights", "groups", "time"])
def test_label_option_conflict_raises(infer_types, option):
    with pytest.raises(InputError, match="'label' is the label"):
        infer_types({}, **{option: "label"})


@pytest.mark.parametrize(
    ("columns", "expected_column"),
    [
        pytest.param({"patient_id": ROW_INDICES // 4}, "patient_id", id="repeated_id"),
        pytest.param({"ward_id": ROW_INDICES // 10, "patient_id": ROW_INDICES // 4}, "patient_id", id="most_groups"),
        pytest.param({"patient_id": ROW_INDICES % 5}, None, id="low_cardinality"),
        pytest.param({"patient_id": UNIQUE_INTEGERS}, None, id="unique_id"),
        pytest.param({"dose": ROW_INDICES // 4}, None, id="measurement"),
    ],
)
def test_group_column(infer_types, columns, expected_column):
    assert infer_types(columns, finds_groups=True).group_column == expected_column


def test_group_inference_is_off_by_default(infer_types):
    assert infer_types({"patient_id": ROW_INDICES // 4}).group_column is None


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        pytest.param({"class": repeat_values("a", "b"), "value": FLOATS}, ("class", False), id="conventional_name"),
        pytest.param({"value": FLOATS, "buys": repeat_values("a", "b")}, ("buys", True), id="last_column"),
        pytest.param({"buys": repeat_values("a", "b"), "review": SENTENCES}, ("buys", True), id="prose_last"),
        pytest.param({"x": FLOATS, "y": FLOATS, "side": repeat_values("a", "b")}, ("side", True), id="y_coordinate"),
    ],
)
def test_label_column(open_csv, columns, expected):
    read_options = ReadOptions(header=True)
    column = select_label_column(open_csv(columns, read_options), read_options)
    assert (column.name, column.is_assumed) == expected
