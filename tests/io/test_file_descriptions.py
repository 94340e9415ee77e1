"""A model stores the description of its training file, and reads later files against it."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import FIXTURES_DIRECTORY
from samples import make_ticket_texts

from rosenblatt import InputError, describe_file, describe_training_file, read_table, workflow
from rosenblatt.io.description import FileLayout

ROW_COUNT = 40
WORDS = ["red", "New York", "a,b", 'say "hi"', "Köln", "北京", "x;y", "it's", "7up"]
TEXTS, TOPICS = make_ticket_texts(3, 90)
TICKETS = pl.DataFrame({"text": TEXTS, "label": np.array(["thanks", "refund", "login"])[TOPICS]})


def write_workbook(frame, path):
    frame.write_excel(path, float_precision=12)


WRITERS = {
    "csv": lambda frame, path: frame.write_csv(path),
    "tsv": lambda frame, path: frame.write_csv(path, separator="\t", line_terminator="\r\n"),
    "european csv": lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True, include_bom=True),
    "utf-16 with titles": lambda frame, path: path.write_text("Survey\n# draft\n\n" + frame.write_csv(), "utf-16"),
    "xlsx": write_workbook,
    "parquet": lambda frame, path: frame.write_parquet(path),
    "json lines": lambda frame, path: frame.write_ndjson(path),
    "json": lambda frame, path: frame.write_json(path),
}


def draw_column(kind, rng):
    if kind == "number":
        return rng.normal(50, 30, ROW_COUNT).round(2).tolist()
    if kind == "integer":
        return rng.integers(-5, 20, ROW_COUNT).tolist()
    if kind == "boolean":
        return (rng.random(ROW_COUNT) < 0.5).tolist()
    if kind == "category":
        return rng.choice(rng.choice(WORDS, 3, replace=False), ROW_COUNT).tolist()
    if kind == "date":
        return [
            datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in rng.integers(400, size=ROW_COUNT).tolist()
        ]
    return [" ".join(rng.choice(WORDS, 6)) + "\nthe end" for _ in range(ROW_COUNT)]


@st.composite
def draw_tables(draw):
    kinds = draw(
        st.lists(st.sampled_from(["number", "integer", "boolean", "category", "date", "text"]), min_size=1, max_size=4)
    )
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    missing_fraction = draw(st.sampled_from([0, 0.2]))
    columns = {}
    for index, kind in enumerate(kinds):
        values = draw_column(kind, rng)
        columns[f"{kind} {'abcd'[index]}"] = [None if rng.random() < missing_fraction else value for value in values]
    classes = draw(st.sampled_from([["no", "yes"], [0, 1, 2]]))
    return pl.DataFrame(columns | {"label": (classes * ROW_COUNT)[:ROW_COUNT]})


@settings(max_examples=15)
@given(draw_tables())
def test_every_format_gives_same_model_and_predictions(tmp_path_factory, frame):
    directory = tmp_path_factory.mktemp("formats")
    reference = workflow.train(frame, algorithm="sgd", epochs=3)
    expected = workflow.predict(reference.model, frame)
    for name, write in WRITERS.items():
        path = directory / name
        write(frame, path.with_suffix(".xlsx") if name == "xlsx" else path)
        (path,) = directory.glob(name + (".xlsx" if name == "xlsx" else ""))
        training = workflow.train(path, algorithm="sgd", epochs=3)
        assert training.description.column_types == reference.description.column_types, name
        np.testing.assert_allclose(training.model[-1].coef_, reference.model[-1].coef_, atol=1e-9, err_msg=name)
        actual = workflow.predict(reference.model, path)
        assert actual["prediction"] == expected["prediction"], name
        np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-9, err_msg=name)


def test_description_is_printed_and_stored(run_cli, tmp_path):
    rows = [f"{index};{index % 7},5;{'东西'[index % 2]}部门;{index % 3};{index % 2}" for index in range(1, 41)]
    (tmp_path / "data").write_text("\n".join(["销售记录汇总表第一季度", "id;size;zone;w;sold", *rows]), "gbk")
    printed = run_cli("train data --weights w -o model --json").json["description"]
    description = describe_training_file("model")
    assert description.layout == FileLayout("delimited", "gb18030", ";", '"', has_header=True, title_row_count=1)
    assert list(description.column_types.values()) == ["identifier", "number", "category", "weight", "label"]
    assert description.dropped_columns == ["id"]
    assert printed == description.to_dict()
    with pytest.warns(UserWarning, match="Dropped.*'id'"):
        assert describe_file("data", weights="w") == description


def test_model_of_older_format_has_column_types():
    description = describe_training_file(FIXTURES_DIRECTORY / "format-3-monotonic.model")
    assert description.layout is None
    assert description.column_types["age"] == "number"


@pytest.fixture(scope="module")
def text_model():
    return workflow.train(TICKETS).model


@pytest.mark.parametrize("titles", ["", "# a, b\n# c\n", "Tickets\n\n", "exported,by,admin,today\n\n", "note\n" * 30])
@pytest.mark.parametrize("names", [["text", "label"], ["text"], ["label", "other", "text"], ["other", "text"]])
@pytest.mark.parametrize("separator", ",\t")
def test_column_names_locate_header(tmp_path, text_model, titles, names, separator):
    if names == ["text"] and titles.startswith("note"):
        titles += "\n"
    frame = TICKETS.with_columns(other=pl.lit("x"))[names]
    (tmp_path / "data").write_text(titles + frame.write_csv(separator=separator))
    assert workflow.predict(text_model, tmp_path / "data", keep="text")["text"] == TEXTS


def test_line_with_column_name_is_text(tmp_path, text_model):
    lines = ["send me a", "text", "label the text"]
    (tmp_path / "data").write_text("\n".join(lines))
    assert workflow.predict(text_model, tmp_path / "data", keep="text")["text"] == lines


def test_header_without_text_column_is_rejected(tmp_path, text_model):
    TICKETS[["label"]].write_csv(tmp_path / "data")
    with pytest.raises(InputError, match=r"lacks columns.*'text'"):
        workflow.predict(text_model, tmp_path / "data")


@pytest.mark.parametrize("line_count", [100, 3000])
def test_long_quoted_cell(tmp_path, line_count):
    frame = pl.concat([pl.DataFrame({"text": ["a; b; c\n" * line_count + "d"], "label": ["login"]}), TICKETS])
    frame.write_csv(tmp_path / "data")
    assert read_table(tmp_path / "data")[0]["text"].equals(frame["text"])


def test_label_name_locates_header_below_full_title(tmp_path):
    (tmp_path / "data").write_text("Clinic,North,draft\nage,size,sick\n" + "1,2,a\n3,5,b\n" * 5)
    assert read_table(tmp_path / "data", "sick")[0].columns == ["age", "size"]


@pytest.mark.parametrize("last_row", ["Total,210,", "Mean,10.5,"])
def test_total_and_unit_rows_are_skipped(tmp_path, last_row):
    rows = [f"{'ab'[size % 2]},{size},{size > 10}" for size in range(1, 21)]
    (tmp_path / "data").write_text("\n".join(["kind,size,big", ",-,", *rows, last_row]))
    with pytest.warns(UserWarning, match="1 row of totals skipped"):
        training = workflow.train(tmp_path / "data")
    with pytest.warns(UserWarning, match="1 row of totals skipped"):
        assert workflow.predict(training.model, tmp_path / "data")["rows"] == 20


def test_category_named_like_total_is_kept(tmp_path):
    (tmp_path / "data").write_text("grade,size,label\n" + "good,1,a\npoor,9,b\n" * 5 + "average,2,a\n")
    assert len(read_table(tmp_path / "data")[1]) == 11


def test_unlabelled_rows_warn(tmp_path):
    (tmp_path / "data").write_text("size,label\n" + "1,a\n9,b\n" * 5 + "5,\n")
    with pytest.warns(UserWarning, match="1 row without a label"):
        read_table(tmp_path / "data")


def test_durations_are_seconds_in_every_format(tmp_path):
    durations = pd.to_timedelta([0.5, 7, 26.25, 120, -3] * 4, unit="h")
    frame = pd.DataFrame({"elapsed": durations, "label": ["a", "b"] * 10})
    frame.to_csv(tmp_path / "pandas")
    frame.to_parquet(tmp_path / "parquet")
    frame.assign(elapsed=["0:30:00", "07:00:00", "26:15:00", "120:00:00", "-3:00:00"] * 4).to_csv(tmp_path / "clock")
    with xlsxwriter.Workbook(tmp_path / "workbook") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, frame.columns)
        sheet.write_column(1, 0, durations / pd.Timedelta(days=1), workbook.add_format({"num_format": "[h]:mm:ss"}))
        sheet.write_column(1, 1, frame["label"])
    for path in tmp_path.iterdir():
        assert read_table(path)[0]["elapsed"].to_list() == pytest.approx(durations.total_seconds()), path.name

    model = workflow.train(tmp_path / "workbook").model
    assert model.decision_function({"elapsed": ["07:00:00"]}) == model.decision_function({"elapsed": [25_200]})


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "W", "W-MON", "W-WED", "W-THU", "W-SAT", "D", "h", "s"])
def test_parquet_periods_match_pandas(tmp_path, frequency):
    periods = pd.period_range("1969-11-05 10:00", periods=20, freq=frequency)
    pd.DataFrame({"period": periods, "label": [0, 1] * 10}).to_parquet(tmp_path / "data")
    assert read_table(tmp_path / "data", categorical="period")[0]["period"].to_list() == list(map(str, periods))


def test_128_bit_integers(tmp_path):
    pl.DataFrame({"a": pl.Series([1, 2], dtype=pl.UInt128), "b": [3, 4], "label": [0, 1]}).write_parquet(tmp_path / "x")
    assert read_table(tmp_path / "x")[0].rows() == [(1, 3), (2, 4)]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_pandas, pl.DataFrame.to_dicts])
def test_workflow_takes_frames(text_model, convert):
    evaluation = workflow.evaluate(text_model, convert(TICKETS))
    assert (evaluation["rows"], evaluation["accuracy"]) == (90, 1)


def test_character_spans_name_task(tmp_path):
    record = {"text": "Ada left", "entities": [[0, 3, "PER"]], "label": "a"}
    (tmp_path / "data").write_text("\n".join(json.dumps(record | {"label": label}) for label in "abab"))
    with pytest.raises(InputError, match="task='tag'"):
        workflow.train(tmp_path / "data")
    assert workflow.train(tmp_path / "data", ignore="entities").description.dropped_columns == ["entities"]


def test_edited_predictions_are_not_replaced(tmp_path, text_model):
    output_path = tmp_path / "predictions.csv"
    for _ in range(2):
        workflow.predict(text_model, TICKETS, output=output_path)
    output_path.write_text(output_path.read_text().replace("\nlogin", "\nrefund", 1))
    with pytest.raises(InputError, match="was edited"):
        workflow.predict(text_model, TICKETS, output=output_path)
