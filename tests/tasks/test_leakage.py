"""Data leakage through duplicates, groups, time order and columns, and the standard errors of the metrics."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

from rosenblatt import AdditivePerceptron, InputError, PerceptronCV, load, read_table, workflow
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.metrics.probabilistic import compute_log_odds_metrics
from rosenblatt.core.model_selection.duplicates import find_duplicate_group_ids
from rosenblatt.core.model_selection.folds import make_folds
from rosenblatt.workflow.splits import assign_splits


def write_table(X, y, path="data.csv", **extra_columns):
    pd.DataFrame(X).add_prefix("x").assign(**extra_columns, label=y).to_csv(path, index=False)


def make_grouped_data(group_count, group_size, feature_count, seed=0):
    """Return X, y and the group ids. The rows of a group are near-duplicates, and share a random label."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(group_count), group_size))
    centres = rng.normal(size=(group_count, feature_count))
    X = centres[groups] + 0.05 * rng.normal(size=(len(groups), feature_count))
    group_labels = rng.permutation(np.arange(group_count) % 2)
    return X, group_labels[groups], groups


def make_drifting_data(row_count):
    """Return shuffled X, y and dates. Each of 30 weeks has its own predictive column, so no week predicts another."""
    rng = np.random.default_rng(0)
    weeks = np.arange(row_count) * 30 // row_count
    X = np.eye(30)[weeks] * rng.normal(size=(row_count, 1))
    y = X.sum(axis=1) > 0
    dates = np.datetime64("2024-01-01") + 7 * weeks
    order = rng.permutation(row_count)
    return X[order], y[order], dates[order]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("class_size", [1, 2])
def test_tiny_classes_do_not_inflate_cv_accuracy(kernel, class_size):
    X = np.random.default_rng(0).normal(size=(24, 100))
    y = np.arange(24) // class_size
    assert PerceptronCV(kernel=kernel).fit(X, y).cv_scores_["accuracy"] < 0.3


@pytest.mark.parametrize(
    ("kernel", "row_count", "feature_count", "repeat_count"),
    [("rbf", 300, 6, 2), ("rbf", 2500, 12, 3), ("linear", 150, 200, 4), ("linear", 150, 200, 220)],
)
def test_duplicates_do_not_inflate_cv_auc(kernel, row_count, feature_count, repeat_count):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, feature_count))
    y = np.arange(row_count) % 2
    indices = rng.permutation(np.tile(np.arange(row_count), repeat_count))
    scores = PerceptronCV(kernel=kernel).fit(X[indices], y[indices]).cv_scores_
    assert scores["folds_by"] == "copies"
    assert scores["auc"] < 0.5 + 2 * scores["auc_spread"] < 0.7


@pytest.mark.parametrize("row_count", [300, 40_000])
def test_low_cardinality_rows_are_not_duplicates(row_count):
    categories = np.arange(row_count) % 5
    scores = PerceptronCV().fit(np.eye(5)[categories], categories % 2).cv_scores_
    assert scores["accuracy"] == 1
    assert scores["folds_by"] == "classes"


@pytest.mark.parametrize("seed", range(12))
def test_folds_and_splits_do_not_leak(seed):
    rng = np.random.default_rng(seed)
    source_indices = rng.integers(400, size=600)
    dataset = make_dataset(rng.normal(size=(400, 3))[source_indices], source_indices % 3, np.arange(3))
    # The seeds cover every combination of groups and times.
    dataset.groups = rng.integers(450, size=600) if seed % 2 else None
    dataset.times = rng.integers(20, size=600).astype(float) if seed % 4 > 1 else None

    split_ids = assign_splits(dataset, seed)
    splits = [(np.flatnonzero(split_ids < split_id), np.flatnonzero(split_ids == split_id)) for split_id in (1, 2)]
    folds = make_folds(dataset, find_duplicate_group_ids(dataset), 3, seed)
    for training_indices, test_indices in [*folds, *splits]:
        assert len(test_indices) > 0
        assert set(source_indices[training_indices]).isdisjoint(source_indices[test_indices])
        if dataset.groups is not None:
            assert set(dataset.groups[training_indices]).isdisjoint(dataset.groups[test_indices])
        if dataset.times is not None:
            assert dataset.times[training_indices].max() < dataset.times[test_indices].min()


@pytest.mark.parametrize(
    ("column", "id_format", "group_flags", "memory_flags"),
    [
        ("patient_id", "P{:03}", "", ""),
        ("CustomerID", "{}", "", ""),
        ("AccountNo", "77{}", "", ""),
        ("who", "p{}", "--groups who", ""),
        ("who", "{}", "--groups who", "--memory 200KB"),
    ],
)
def test_repeated_id_column_defines_groups(run_cli, column, id_format, group_flags, memory_flags):
    X, y, groups = make_grouped_data(70, 6, 90)
    write_table(X, y, **{column: [id_format.format(group) for group in groups]})
    result = run_cli("train data.csv --json -o model", group_flags, memory_flags)
    scores = result.json["cv"]
    assert scores["auc"] < 0.72
    assert scores["folds_by"] == "groups"
    assert re.search(f"{column}.*group|group.*{column}", result.stderr)
    assert run_cli("compare data.csv --json", group_flags).json["test_accuracy"] < 0.85
    if group_flags:
        assert load("model")[0].uses_[column] == "left out"
        assert scores == pytest.approx(AdditivePerceptron().fit(X, y, groups=groups).cv_scores_, abs=0.11)


def test_categorical_option_overrides_id_detection(run_cli):
    shop_ids = np.arange(900) % 30
    write_table(np.random.default_rng(0).normal(size=(900, 2)), shop_ids % 2, shop_id=shop_ids)
    assert run_cli("train data.csv --categorical shop_id --json").json["cv"]["accuracy"] == 1


@pytest.mark.parametrize(("group_count", "group_size"), [(60, 600), (18_000, 2)])
def test_groups_do_not_leak_on_large_data(group_count, group_size):
    X, y, groups = make_grouped_data(group_count, group_size, 70)
    scores = PerceptronCV().fit(X, y, groups=groups).cv_scores_
    assert scores["auc"] < 0.5 + 2 * scores["auc_spread"] < 0.8


@pytest.mark.parametrize("row_count", [1500, 33_000])
def test_time_orders_folds_and_refit_includes_latest_rows(row_count):
    X, y, dates = make_drifting_data(row_count)
    assert PerceptronCV().fit(X, y).cv_scores_["accuracy"] > 0.9
    model = PerceptronCV().fit(X, y, time=dates)
    assert model.cv_scores_["accuracy"] < 0.65
    is_latest = dates == dates.max()
    assert roc_auc_score(y[is_latest], model.decision_function(X[is_latest])) > 0.95


@pytest.mark.parametrize("flags", ["", "--ignore on", "--memory 200KB"])
def test_time_option_orders_folds(run_cli, flags):
    X, y, dates = make_drifting_data(1500)
    write_table(X, y, on=pd.Series(dates).dt.strftime("%d/%m/%Y"))
    assert "forward in time" in run_cli("train data.csv --time on", flags).stdout
    assert run_cli("train data.csv --time on --json", flags).json["cv"]["accuracy"] < 0.6
    assert run_cli("compare data.csv --time on --json").json["test_accuracy"] < 0.65
    assert workflow.train("data.csv", time="on").to_dict()["cv"]["folds_by"] == "time"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time partial", "line 2, column 'partial': the time is missing"),
        ("--time word", "is not a number"),
        ("--time constant", "the same time"),
        ("--groups constant", "too few groups"),
        ("--groups label", "is the label"),
        ("--groups word --algorithm sgd", "the classic perceptron has none"),
    ],
)
def test_invalid_group_or_time_column_is_rejected(run_cli, flags, message):
    X, y, _ = make_grouped_data(20, 2, 3)
    write_table(X, y, partial=[None, *range(39)], word=list("abcd") * 10, constant=1)
    assert message in run_cli("train data.csv", flags).error


@pytest.mark.parametrize(
    ("parameter", "values"), [("groups", [1, 2]), ("time", ["01/02/2024"] * 40), ("time", [np.nan] * 40)]
)
def test_invalid_group_or_time_argument_is_rejected(parameter, values):
    X, y, _ = make_grouped_data(20, 2, 3)
    with pytest.raises(InputError, match=parameter):
        PerceptronCV().fit(X, y, **{parameter: values})


@pytest.mark.parametrize(
    ("column", "increments", "expected_type"),
    [
        ("Ticket", [1, 2, 5], "left out"),
        ("seq", [-10], "left out"),
        ("InvoiceNumber", [40, 900], "left out"),
        ("income", [40, 900], "number"),
        ("items", [0, 0, 1], "number"),
    ],
)
def test_row_counter_column_is_dropped(run_cli, column, increments, expected_type):
    rng = np.random.default_rng(0)
    counter = 50_000 + np.cumsum(rng.choice(increments, 200))
    # The rows are sorted by label, so the counter is the only predictive column.
    write_table(rng.normal(size=(200, 2)), np.arange(200) // 100, **{column: counter})
    auc = run_cli("train data.csv --json -o model").json["cv"]["auc"]
    assert load("model")[0].uses_[column] == expected_type
    if expected_type == "left out":
        assert auc < 0.65
    else:
        assert auc >= 0.65
    X, _ = read_table("data.csv")
    assert column in X.columns


@pytest.mark.parametrize("positive_rate", [0.02, 0.5])
def test_target_leakage_is_reported(run_cli, positive_rate):
    rng = np.random.default_rng(0)
    y = rng.random(3000) < positive_rate
    leaking_columns = {
        "refund": np.where(y, rng.gamma(2, 30, 3000), 0),
        "closed": np.where(y, (np.datetime64("2024-01-01") + rng.integers(300, size=3000)).astype(str), ""),
        "status": np.where(y, rng.choice(["b", "d"], 3000), rng.choice(["a", "c", "e"], 3000)),
    }
    write_table(rng.normal(size=(3000, 3)) + 2 * y[:, None], y, **leaking_columns)
    result = run_cli("train data.csv --json --report report.html")
    assert sorted(result.json["leaks"]) == sorted(leaking_columns)
    assert "Likely leak: the column 'refund'" in result.stderr
    assert "Likely leak" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("class_scores", "expected_classes"),
    [
        ([{"A": 1.0, "B": 0.0, "C": 0.0}, {"A": 0.0, "B": 1.0, "C": 0.0}, {"A": 0.1, "B": 0.1, "C": 0.8}], list("ABC")),
        ([{"SPAM": True}, {"SPAM": False}], ["SPAM", "not SPAM"]),
        ([{"up": 1}, {"down": 1}], ["down", "up"]),
    ],
)
def test_class_score_object_is_label_not_features(run_cli, class_scores, expected_classes):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefghij"), 8) + np.array("x")) for _ in range(240)]
    records = [{"cats": class_scores[index % len(class_scores)], "text": text} for index, text in enumerate(texts)]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, records)))
    summary = run_cli("train data.jsonl --json -o model").json
    assert summary["classes"] == expected_classes
    assert summary["cv"]["accuracy"] < 0.65
    assert run_cli("evaluate model data.jsonl --json").json["rows"] == 240


def test_train_test_overlap_is_reported(run_cli):
    X, y, _ = make_grouped_data(300, 1, 4)
    write_table(X[:200], y[:200])
    write_table(X[170:], y[170:], path="test.csv")
    assert "copies of 30 of the 130 test rows" in run_cli("train data.csv --test test.csv").stderr


@pytest.mark.parametrize("flags", ["--weights w", "--class-weight balanced"])
def test_report_metrics_match_json_output(run_cli, flags):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 3))
    y = X[:, 0] + rng.logistic(size=800) > 1
    write_table(X, y, w=np.where(y, 6, 1) * rng.integers(3, size=800))
    scores = run_cli("train data.csv --json --report report.html", flags).json["cv"]
    report = Path("report.html").read_text()
    for metric in ("accuracy", "auc", "log_loss", "auc_spread"):
        assert f"{scores[metric]:.4f}" in report
    assert f"{scores['accuracy']:.1%}" in report.partition("against a baseline")[0]


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_standard_errors_match_simulation(repeat_count):
    rng = np.random.default_rng(0)
    cluster_ids = np.repeat(np.arange(400), repeat_count)
    trials = []
    for _ in range(400):
        log_odds = rng.normal(-1, 1.5, (400, 1))
        weights = rng.uniform(0.2, 3, 400)
        y = rng.random(400) < special.expit(log_odds[:, 0])
        dataset = make_dataset(log_odds[cluster_ids], y[cluster_ids], np.array([False, True]), weights[cluster_ids])
        trials.append(compute_log_odds_metrics(dataset.X, dataset, cluster_ids))
    scores = pd.DataFrame(trials)
    for metric in ("accuracy", "auc", "log_loss"):
        assert scores[f"{metric}_spread"].mean() == pytest.approx(scores[metric].std(), rel=0.1)


def test_evaluate_reports_standard_errors(run_cli):
    X, y, _ = make_grouped_data(500, 1, 3)
    write_table(X + y[:, None], y)
    run_cli("train data.csv -o model")
    log_odds = load("model").decision_function(pd.read_csv("data.csv"))[:, None]
    expected = compute_log_odds_metrics(log_odds, make_dataset(X, y, np.arange(2)), None)
    actual = run_cli("evaluate model data.csv --json").json
    for key in ("accuracy_spread", "auc_spread", "log_loss_spread"):
        assert actual[key] == pytest.approx(expected[key], rel=0.01)
