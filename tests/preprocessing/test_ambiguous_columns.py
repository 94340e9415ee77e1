"""Columns and labels whose type follows from all their values: codes, NA, short texts and label sets."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from samples import make_ticket_texts

from rosenblatt import InputError, TableEncoder, load, read_table, save, workflow

pytestmark = pytest.mark.filterwarnings("ignore:Dropped from the features")

NUMBERS = [str(number) for number in range(100, 400, 7)]
PAIRS = [
    f"{first} {second}"
    for first, second in itertools.product(["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"], repeat=2)
]
TEXTS, TOPICS = make_ticket_texts(3, 90)


def infer_type(name, values):
    return TableEncoder().fit({name: values, "size": np.arange(len(values)) % 5}).uses_[name]


@pytest.mark.parametrize("codes", [["E849.0", "V10"], ["0042T", "0001F"], ["10001-2062"]])
def test_codes_among_numbers_are_categories(codes):
    assert infer_type("value", (NUMBERS + codes) * 4) == "category"


@pytest.mark.parametrize("words", [["USD12", "USD40"], ["120K", "500K"], ["about 7", "12kg"]])
def test_quantities_among_numbers_are_rejected(words):
    with pytest.raises(InputError, match="is not a number"):
        infer_type("value", (NUMBERS + words) * 4)


def test_na_is_category_only_beside_empty_cells(tmp_path):
    pl.DataFrame({"zone": ["NA", None, "EU"] * 10, "label": [1, 0, 0] * 10}).write_csv(tmp_path / "data")
    save(workflow.train(tmp_path / "data").model, tmp_path / "model")
    records = [{"zone": zone} for zone in ("NA", "", "null")]
    assert load(tmp_path / "model").predict(records).tolist() == [1, 0, 0]
    for cells in (["NA", "EU"], ["NA", "", "?", "EU"]):
        assert TableEncoder().fit({"zone": cells * 10}).get_feature_names_out().tolist() == [
            "zone = (missing)",
            "zone = EU",
        ]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("answer", PAIRS, "text"),
        ("title", [pair.title() for pair in PAIRS], "text"),
        ("ProductName", [pair.title() for pair in PAIRS], "text"),
        ("name", [f"Blue {pair} set" for pair in PAIRS], "text"),
        ("name", [f"Mr {pair.title()}" for pair in PAIRS], "left out"),
        ("customer_name", PAIRS, "left out"),
        ("seller", [pair.title() for pair in PAIRS], "left out"),
    ],
)
def test_short_phrases_are_text_unless_personal_names(name, values, expected):
    assert infer_type(name, values) == expected


def test_fasttext_label_is_whole_word(tmp_path):
    names = ["Home,Garden", "Home", "NA"]
    lines = [f"__label__{names[topic]} {text} a__label__b" for text, topic in zip(TEXTS, TOPICS, strict=True)]
    (tmp_path / "data").write_text("\n".join(lines))
    X, y = read_table(tmp_path / "data")
    assert y.tolist() == [names[topic] for topic in TOPICS]
    assert X["text"].to_list() == [f"{text} a__label__b" for text in TEXTS]
    assert workflow.evaluate(workflow.train(tmp_path / "data").model, tmp_path / "data")["rows"] == 90


def test_rows_without_any_class_score_are_ambiguous(tmp_path):
    path = tmp_path / "data"
    records = [
        {"text": text, "cats": {"a b": int(topic == 0), "c": int(topic == 1)}}
        for text, topic in zip(TEXTS, TOPICS, strict=True)
    ]
    path.write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=r"multi_label=True.*multi_label=False"):
        workflow.train(path)
    evaluation = workflow.evaluate(workflow.train(path, multi_label=True).model, path)
    assert (evaluation["rows"], evaluation["classes"].tolist(), evaluation["accuracy"]) == (90, ["a b", "c"], 1)
    with pytest.warns(UserWarning, match="without a label"):
        assert workflow.train(path, multi_label=False).to_dict()["rows"] == np.sum(TOPICS < 2)


@pytest.mark.parametrize(
    ("cells", "expected"), [(["a b#c", "c", "a b"], ["a b", "c"]), (["c#,d", "d", "c#"], ["c#", "d"])]
)
def test_hash_separates_labels_only_between_characters(tmp_path, cells, expected):
    pl.DataFrame({"size": range(30), "label": cells * 10}).write_csv(tmp_path / "data")
    assert read_table(tmp_path / "data", multi_label=True)[1].columns == expected


@pytest.mark.parametrize(("one", "zero"), [("1", "0"), ("x", None), ("Yes", "no")])
def test_indicator_columns_are_labels(run_cli, one, zero):
    columns = {name: [one if topic == index else zero for topic in TOPICS] for index, name in enumerate("ab")}
    frame = pl.DataFrame({"a": columns["a"], "text": TEXTS, "b": columns["b"]})
    frame.write_csv("train.csv")
    summary = run_cli("train train.csv --label a,b -o model --json").json
    assert (summary["rows"], summary["classes"]) == (90, ["a", "b"])
    assert list(summary["description"]["column_types"].values()) == ["label", "text", "label"]

    frame[["b", "a", "text"]].write_parquet("reordered")
    frame.write_csv("headerless", include_header=False)
    for path in ("reordered", "headerless"):
        assert workflow.evaluate("model", path)["accuracy"] == 1
    assert workflow.predict("model", frame[["text"]])["prediction"] == [[["a"], ["b"], []][topic] for topic in TOPICS]
    assert "is not 0 or 1" in run_cli("train train.csv --label a,text").error


@pytest.mark.parametrize("classes", [[f"c{index}" for index in range(25)], list(range(100, 600, 20))])
def test_named_label_may_have_few_rows_per_class(run_cli, classes):
    pl.DataFrame({"size": np.arange(40) / 2, "kind": (classes * 2)[:40]}).write_csv("data")
    assert "--label" in run_cli("train data").error
    assert len(run_cli("train data --label kind --json").json["classes"]) == 25
    error = run_cli("train data --label size").error
    assert "continuous" in error
    assert "--label" not in error


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


@pytest.mark.parametrize(
    "preamble",
    [
        ["Support tickets, Q2", "text,label"],
        ["Report,Tickets", "Date,2024-01-01", "", "text,label"],
        [*(f"# line {index}" for index in range(70)), "text,label"],
        ["# Support tickets"],
    ],
)
def test_titles_are_skipped_in_training_and_later(tmp_path, preamble):
    path = write_lines(tmp_path / "data", [*preamble, *map("{},{}".format, TEXTS, TOPICS, strict=True)])
    model = workflow.train(path).model
    assert set(model.classes_) == set(TOPICS)
    assert workflow.predict(model, path)["rows"] == workflow.evaluate(model, path)["rows"] == len(TEXTS)


def test_value_that_spells_label_name_is_not_header(tmp_path):
    rows = ["Target,yes", *["Aldi,no", "Lidl,yes"] * 10]
    X, _ = read_table(write_lines(tmp_path / "data", ["shop,outcome", *rows]))
    assert (X.columns, len(X)) == (["shop"], len(rows))


def test_frequent_codes_keep_their_leading_zeros():
    encoder = TableEncoder().fit({"code": ["0389", "389", "V57"] * 10})
    assert len(encoder.get_feature_names_out()) == 3


def test_minutes_and_seconds_beside_hours_are_stored(tmp_path):
    path = write_lines(tmp_path / "data", ["time,label", *["59:10,a", "1:00:05,b", "5:30,a"] * 10])
    assert read_table(path)[0]["time"][:3].to_list() == [3550, 3605, 330]
    save(workflow.train(path).model, tmp_path / "model")
    scores = load(tmp_path / "model").decision_function({"time": ["5:30"]})
    assert scores == pytest.approx(load(tmp_path / "model").decision_function({"time": ["0:05:30"]}))


@pytest.mark.parametrize("format_labels", [lambda labels: "{" + ",".join(labels) + "}", str])
def test_arrays_and_tuples_are_label_sets(tmp_path, format_labels):
    cells = list(map(format_labels, [("a",), ("a", "b"), ("b", "c"), ("c",)] * 10))
    pl.DataFrame({"size": np.arange(40) % 4, "label": cells}).write_csv(tmp_path / "data")
    assert read_table(tmp_path / "data")[1].sum().row(0, named=True) == {"a": 20, "b": 20, "c": 20}


def test_large_last_value_is_not_total(tmp_path):
    rows = ["Shell,10,a", "BP,20,b", "BP,12,a", "Shell,30,b", "Total,95,"]
    path = write_lines(tmp_path / "data", ["brand,units,label", *rows])
    model = workflow.train(
        pl.DataFrame({"brand": ["BP", "Total"] * 10, "units": [1, 2] * 10, "label": [0, 1] * 10})
    ).model
    assert workflow.predict(model, path)["rows"] == len(rows)


def test_names_under_person_noun_are_dropped():
    assert infer_type("patient", [f"Ann {pair.title()}" for pair in PAIRS]) != "text"


def test_column_of_empty_lists_is_accepted(tmp_path):
    records = [{"text": text, "label": [str(topic)], "Comments": []} for text, topic in zip(TEXTS, TOPICS, strict=True)]
    assert len(read_table(write_lines(tmp_path / "data", map(json.dumps, records)))[0]) == len(TEXTS)


def test_frames_stand_for_all_data_paths():
    frame = pl.DataFrame({"size": np.arange(40) % 4 / 2, "label": ["a", "a", "b", "b"] * 10})
    training = workflow.train(frame.lazy(), test=frame)
    assert training.test_evaluation.row_count == 40
    assert workflow.evaluate(training.model, [frame, frame])["rows"] == 80
    with pytest.raises(InputError, match="path of a saved model"):
        workflow.update_file(training.model, frame, output="unused")
