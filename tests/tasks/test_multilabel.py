"""Multilabel classification, from each supported file format and from indicator matrices."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import make_ticket_texts
from scipy import sparse
from sklearn.metrics import f1_score, log_loss
from sklearn.pipeline import make_pipeline

from rosenblatt import InputError, PerceptronCV, TextVectorizer, load, read_table, save, to_onnx, update
from rosenblatt.core.models.multilabel_decisions import fit_multilabel_calibration

LABEL_NAMES = np.array(["bread", "egg", "milk", "oven", "rice"])
LINE_FORMATTERS = {
    "fasttext": lambda text, labels: " ".join([*(f"__label__{label}" for label in labels), text]),
    "json": lambda text, labels: json.dumps({"labels": labels, "text": text}),
    "csv_commas": lambda text, labels: f'{text},"{", ".join(labels)}"',
    "csv_pipes": lambda text, labels: f"{text},{'|'.join(labels)}",
    "csv_python_lists": lambda text, labels: f'{text},"{labels}"',
}


def make_multilabel_texts(row_count, seed=0):
    """Return texts and their indicator matrix. Each text joins a ticket with itself or with a random ticket."""
    tickets, y = make_ticket_texts(5, row_count, seed)
    rng = np.random.default_rng(seed)
    has_second_ticket = rng.random(row_count) < 0.5
    second_indices = np.where(has_second_ticket, rng.integers(row_count, size=row_count), np.arange(row_count))
    texts = [f"{ticket} {tickets[index]}" for ticket, index in zip(tickets, second_indices, strict=True)]
    one_hot = np.eye(5, dtype=int)
    return texts, one_hot[y] | one_hot[y[second_indices]]


def write_dataset(path, file_format, texts, indicators):
    format_line = LINE_FORMATTERS[file_format]
    lines = [format_line(text, LABEL_NAMES[row > 0].tolist()) for text, row in zip(texts, indicators, strict=True)]
    if file_format.startswith("csv"):
        lines.insert(0, "text,label")
    Path(path).write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("file_format", "flags"), [*((file_format, "") for file_format in LINE_FORMATTERS), ("fasttext", "--memory 200KB")]
)
def test_file_format_is_read_as_multilabel(run_cli, file_format, flags):
    test_texts, y_test = make_multilabel_texts(300, seed=1)
    write_dataset("train_data", file_format, *make_multilabel_texts(900))
    write_dataset("test_data", file_format, test_texts, y_test)
    assert run_cli("train train_data -o model --json", flags).json["classes"] == LABEL_NAMES.tolist()

    y_predicted = load("model").predict({"text": test_texts})
    predicted_labels = run_cli("predict model test_data --json").json["prediction"]
    assert [set(labels) for labels in predicted_labels] == [set(LABEL_NAMES[row > 0]) for row in y_predicted]

    evaluation = run_cli("evaluate model test_data --json").json
    assert evaluation["micro_f1"] == pytest.approx(f1_score(y_test, y_predicted, average="micro"))
    assert evaluation["macro_f1"] == pytest.approx(f1_score(y_test, y_predicted, average="macro"))
    assert evaluation["precision_at_1"] > 0.95
    assert evaluation["micro_f1"] > 0.95
    assert_array_equal(read_table("test_data")[1], y_test)


def test_integer_and_unseen_labels(run_cli):
    texts, indicators = make_multilabel_texts(300)
    label_lists = [np.flatnonzero(row).tolist() for row in indicators]
    records = [{"text": text, "label": labels} for text, labels in zip(texts, label_lists, strict=True)]
    Path("train_data").write_text("\n".join(map(json.dumps, records)))
    assert run_cli("train train_data -o model --json").json["classes"] == [0, 1, 2, 3, 4]

    Path("test_data").write_text(json.dumps({"text": texts[0], "label": [*label_lists[0], 9]}))
    evaluation = run_cli("evaluate model test_data --json").json
    assert evaluation["unseen"] == [{"label": "9", "rows": 1}]
    # The unseen label is the only false negative.
    true_positive_count = len(label_lists[0])
    assert evaluation["micro_f1"] == pytest.approx(2 * true_positive_count / (2 * true_positive_count + 1))
    assert run_cli("predict model test_data --top 2 --explain 1").stdout.startswith("prediction,score,p_0")


@pytest.mark.parametrize(
    "labels",
    [["Lyon, FR", "Nice, FR", "Oslo, NO"], ["1", "1,5", "5", "0,5"], ["[0, 5]", "[5, 9]"], ["yes, often", "no"]],
)
def test_class_name_with_comma_is_not_split(tmp_path, labels):
    path = tmp_path / "data"
    pd.DataFrame({"x": np.arange(60) % 7, "label": np.resize(labels, 60)}).to_csv(path, index=False)
    _, y = read_table(path)
    assert len(set(y)) == len(labels)


def test_multi_label_option_overrides_detection(run_cli):
    write_dataset("commas", "csv_commas", *make_multilabel_texts(300))
    # There are 5 single labels and 10 pairs.
    assert len(run_cli("train commas --no-multi-label --json").json["classes"]) == 15
    Path("spaces").write_text(Path("commas").read_text().replace(", ", " "))
    assert len(run_cli("train spaces --multi-label --json").json["classes"]) == 5


@pytest.mark.parametrize("command", ["compare data", "train data --epochs 3", "separable data"])
def test_single_label_command_rejects_multilabel_data(run_cli, command):
    write_dataset("data", "csv_commas", *make_multilabel_texts(300))
    assert "several labels" in run_cli(command).error


@pytest.mark.parametrize(
    "convert_matrix", [np.array, sparse.csr_array, lambda y: pd.DataFrame(y, columns=LABEL_NAMES), np.ndarray.tolist]
)
def test_estimator_accepts_indicator_matrix(convert_matrix, tmp_path):
    texts, y = make_multilabel_texts(900)
    test_texts, y_test = make_multilabel_texts(300, seed=1)
    model = make_pipeline(TextVectorizer(), PerceptronCV()).fit(texts, convert_matrix(y))
    save(model, tmp_path / "model")
    assert model.score(test_texts, convert_matrix(y_test)) > 0.9

    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(test_texts), model.predict(test_texts))
    assert_allclose(loaded.predict_proba(test_texts), np.exp(model.predict_log_proba(test_texts)))

    model.set_params(perceptroncv__threshold=0.999)
    assert_array_equal(model.predict(test_texts), model.predict_proba(test_texts) >= 0.999)

    with pytest.raises(InputError, match=r"multilabel|one class a row"):
        model[-1].partial_fit(model[0].transform(texts), y)
    with pytest.raises(InputError, match=r"multilabel|one class a row"):
        to_onnx(model, tmp_path / "model.onnx")


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, lambda rows: list(map(set, rows))])
def test_label_lists_give_the_model_of_the_matrix(convert, tmp_path):
    texts, y = make_multilabel_texts(400)
    names = np.array([f"label {index:02}" for index in range(y.shape[1])])
    label_lists = convert([names[row > 0].tolist() for row in y])
    matrix_model = make_pipeline(TextVectorizer(), PerceptronCV()).fit(texts, y)
    save(make_pipeline(TextVectorizer(), PerceptronCV()).fit(texts, label_lists), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(texts) == [names[row > 0].tolist() for row in matrix_model.predict(texts)]
    assert model.score(texts, label_lists) == matrix_model.score(texts, y)


def test_probabilities_are_calibrated_on_unscaled_features():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    true_probabilities = 1 / (1 + np.exp(2 - 2 * X))
    y = (rng.random(X.shape) < true_probabilities).astype(int)
    X = X * [1000, 0.01] + 50
    model = PerceptronCV().fit(X[:3000], y[:3000])

    actual_loss = log_loss(y[3000:].ravel(), model.predict_proba(X[3000:]).ravel())
    optimal_loss = log_loss(y[3000:].ravel(), true_probabilities[3000:].ravel())
    assert actual_loss < optimal_loss + 0.01
    # A predicted label set can be empty.
    has_label = model.predict(X).any(axis=1)
    assert not has_label.all()
    with pytest.raises(InputError, match="only 0 and 1"):
        PerceptronCV().fit(X, 2 * y)


def test_update_learns_new_rows_and_labels(run_cli):
    texts, indicators = make_multilabel_texts(900)
    texts = np.array(texts)
    lacks_rice = np.flatnonzero(indicators[:300, 4] == 0)
    write_dataset("old.txt", "fasttext", texts[lacks_rice], indicators[lacks_rice])
    write_dataset("new.txt", "fasttext", texts[300:600], indicators[300:600])
    write_dataset("test.txt", "fasttext", texts[600:], indicators[600:])
    assert run_cli("train old.txt -o old").status == 0
    summary = run_cli("update old new.txt -o new --json").json
    assert summary["new_classes"] == ["rice"]
    assert summary["held_out"]["after"]["micro_f1"] > summary["held_out"]["before"]["micro_f1"] + 0.05
    assert run_cli("train old.txt new.txt -o refitted").status == 0
    refitted_f1 = run_cli("evaluate refitted test.txt --json").json["micro_f1"]
    assert run_cli("evaluate new test.txt --json").json["micro_f1"] > refitted_f1 - 0.03


def test_update_checks_the_labels(run_cli):
    texts, indicators = make_multilabel_texts(400)
    write_dataset("old.csv", "csv_commas", texts[:300], indicators[:300])
    assert run_cli("train old.csv -o old").status == 0
    write_dataset("pipes.csv", "csv_pipes", texts[300:], indicators[300:])
    assert run_cli("update old pipes.csv -o new --json").json["new_classes"] == []
    Path("typo.csv").write_text(Path("pipes.csv").read_text().replace("bread", "braed", 1))
    assert "mistyped" in run_cli("update old typo.csv -o other").error
    write_dataset("permuted.csv", "csv_commas", texts[300:], np.roll(indicators[300:], 1, axis=1))
    assert "mean the same" in run_cli("update old permuted.csv -o other").stderr


def test_update_works_after_the_weights_were_read():
    texts, indicators = make_multilabel_texts(300)
    model = make_pipeline(TextVectorizer(), PerceptronCV()).fit(texts[:200], indicators[:200])
    old_feature_count = model[-1].coef_.shape[1]
    assert update(model, texts[200:], indicators[200:])[-1].coef_.shape[1] > old_feature_count


def test_update_rejects_a_new_label_on_most_rows():
    texts, indicators = make_multilabel_texts(200)
    model = make_pipeline(TextVectorizer(), PerceptronCV()).fit(
        texts, [list(LABEL_NAMES[row > 0]) for row in indicators]
    )
    expected = model.predict_proba(texts)
    with pytest.raises(InputError, match="Most rows of the batch have the new label"):
        update(model, texts[:30], [["salt"]] * 30)
    assert_array_equal(model.predict_proba(texts), expected)


def test_updates_of_numeric_rows_match_a_refit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 8)) * 10 + 50
    y = ((X - 50) @ rng.normal(size=(8, 3)) / 10 + rng.logistic(size=(4000, 3)) > 1).astype(int)
    model = PerceptronCV().fit(X[:60], y[:60])
    for rows in np.split(np.arange(60, 1500), [1, 3, 400, 900]):
        update(model, X[rows], y[rows])
    refitted = PerceptronCV().fit(X[:1500], y[:1500])
    losses = [log_loss(y[1500:].ravel(), fitted.predict_proba(X[1500:]).ravel()) for fitted in (model, refitted)]
    assert losses[0] < losses[1] + 0.005


def test_calibration_recovers_scales_that_depend_on_frequency():
    rng = np.random.default_rng(0)
    label_counts = np.array([9, 99, 999])
    scales = np.array([4.0, 2.0, 1.0])
    scores = rng.normal(size=(20_000, 3))
    indicators = scales * scores - 1 + rng.logistic(size=scores.shape) > 0
    calibration = fit_multilabel_calibration(scores, indicators, np.ones(len(scores)), 0.5, label_counts)
    assert_allclose(calibration.scales, scales, rtol=0.05)
    assert_allclose(calibration.offsets, -1, atol=0.1)
