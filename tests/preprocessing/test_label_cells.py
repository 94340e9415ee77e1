"""Cells that may list several labels are parsed without changing the task or the names."""

import json

import numpy as np
import pandas as pd
import pytest

from rosenblatt import PerceptronCV, read_table, workflow
from rosenblatt.preprocessing.table.multilabel import find_label_separators, split_labels

NAMES = ['24" monitor', "naïve", "R&D, Europe", "C:\\temp", "it's", "[draft]"]


@pytest.mark.parametrize("format_list", [json.dumps, repr, lambda names: str(np.array(names))])
def test_list_cell_preserves_label_names(format_list):
    assert split_labels(format_list(NAMES), "") == NAMES


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"low": 50, "high": 40, "[Unknown]": 200}, None),
        ({"[A]": 50, "[B]": 40}, None),
        ({"low": 50, "high": 40, "[not tested, pending]": 20}, None),
        ({"low": 50, "high": 40, "[]": 1}, None),
        ({"low": 50, "high": 40, "low,high": 1}, None),
        ({"[0, 10]": 50, "[10, 20]": 40}, None),
        ({"low": 50, "high": 40, "low,high": 9}, ","),
        ({"low": 50, "high": 40, '["low", "high"]': 1}, ""),
        ({"[low]": 50, "[high]": 40, "[low, high]": 9}, ""),
        ({"[1]": 50, "[2]": 40, "[1, 2]": 9}, ""),
        ({"[0, 1]": 50, "[1, 0]": 40}, ""),
    ],
)
def test_separator_detection_uses_all_cell_counts(counts, expected):
    assert find_label_separators(counts, is_requested=False) == expected


def make_table(label_count):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, label_count))).add_prefix("x")
    return X, (X.to_numpy() > 0.3).astype(int)


@pytest.mark.parametrize("label_count", [2, 4])
@pytest.mark.parametrize("format_row", [str, lambda row: str(row.tolist()), lambda row: str(row.astype(float))])
def test_indicator_lists_give_one_label_per_index(tmp_path, label_count, format_row):
    X, indicators = make_table(label_count)
    path = tmp_path / "table.csv"
    X.assign(labels=list(map(format_row, indicators))).to_csv(path, index=False)
    assert np.array_equal(read_table(path)[1], indicators)
    result = workflow.evaluate(workflow.train(path).model, path)
    assert [entry["rows"] for entry in result["by_class"]] == indicators.sum(axis=0).tolist()
    assert result["micro_f1"] > 0.9
    if label_count > 2:
        assert workflow.evaluate(PerceptronCV().fit(X, indicators), path)["micro_f1"] > 0.9


def test_label_names_round_trip_through_jsonl_and_csv(tmp_path):
    X, indicators = make_table(len(NAMES))
    label_sets = [[name for name, is_set in zip(NAMES, row, strict=True) if is_set] for row in indicators]
    X.assign(labels=label_sets).to_json(tmp_path / "table.jsonl", orient="records", lines=True)
    model = workflow.train(tmp_path / "table.jsonl").model
    assert sorted(model.classes_) == sorted(NAMES)
    expected = workflow.predict(model, tmp_path / "table.jsonl")["prediction"]
    workflow.predict(model, tmp_path / "table.jsonl", output=tmp_path / "predictions.csv")
    assert list(map(json.loads, pd.read_csv(tmp_path / "predictions.csv")["prediction"])) == expected
