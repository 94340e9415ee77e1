"""End-to-end tests of the commands demo, train, predict, evaluate, separable, compare and export."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import BOOK_X, BOOK_Y, XOR_X, XOR_Y, format_csv, make_customer_rows, make_noisy_data, write_numbers
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_iris

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, PerceptronCV, load, save
from rosenblatt.workflow.splits import assign_stratified_splits

CLI_COMMAND = [sys.executable, "-m", "rosenblatt"]


def test_demo(run_cli):
    assert "w = (1, 1), b = -3" in run_cli("demo").stdout
    result = run_cli("demo --json").json
    assert result["digits"]["test_accuracy"] > 0.9
    assert result["table"]["prediction"] == "yes"
    assert result["texts"]["prediction"] == "delivery"
    assert result["sequences"]["tags"] == ["B-PER", "I-PER", "O", "O", "B-LOC", "O"]


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("", PerceptronCV()),
        ("--algorithm sgd", Perceptron()),
        ("--epochs 17 --no-shuffle", Perceptron(max_iter=17, tol=None, shuffle=False)),
        ("--algorithm batch", BatchPerceptron()),
        ("--algorithm adagrad", BatchPerceptron(step="adagrad")),
        ("--algorithm dual", DualPerceptron()),
        ("--kernel rbf --budget 20", DualPerceptron(kernel="rbf", budget=20)),
    ],
)
def test_commands_match_python_estimator(run_cli, flags, estimator):
    X, y = make_noisy_data(class_count=3)
    dump_svmlight_file(X, y, "data.svm", zero_based=False)
    expected = estimator.fit(X, y).predict(X)

    summary = run_cli("train data.svm -o model --test data.svm --json", flags).json
    assert summary["rows"] == 120
    assert summary["features"] == 7
    assert summary["epochs"] == estimator.n_iter_
    assert summary["train_accuracy"] == summary["test_accuracy"] == np.mean(expected == y)

    run_cli("predict model data.svm -o out.csv")
    predictions = pd.read_csv("out.csv")
    assert_array_equal(predictions["prediction"], expected)
    assert_allclose(predictions["score"], estimator.decision_function(X).max(axis=1), atol=1e-9)

    evaluation = run_cli("evaluate model data.svm --json").json
    assert evaluation["confusion"] == metrics.confusion_matrix(y, expected).tolist()
    class_metrics = [[entry[key] for entry in evaluation["by_class"]] for key in ("precision", "recall", "f1", "rows")]
    assert_allclose(class_metrics, metrics.precision_recall_fscore_support(y, expected, average=None))


@pytest.mark.parametrize("first_index", [0, 1])
def test_svmlight_index_base_follows_training_file(run_cli, first_index):
    Path("train.svm").write_text(f"1 {first_index}:1 2:1\n-1 3:1\n")
    Path("test.svm").write_text("2:1 99:-50\n3:1\n")
    run_cli("train train.svm -o model")
    assert run_cli("predict model test.svm --json").json["prediction"] == [1, -1]


def test_python_model_evaluates_csv_and_svmlight(run_cli):
    save(Perceptron().fit(pd.DataFrame(BOOK_X, columns=["a", "b"]), BOOK_Y), "model")
    Path("data.csv").write_text("b,a,label\n3,3,1\n1,1,-1\n")
    Path("data.svm").write_text("1 1:3 2:3\n-1 1:1 2:1\n")
    assert run_cli("evaluate model data.csv data.svm --json").json["accuracy"] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train data.csv -o data.csv", "would overwrite"),
        ("train data.csv -o link", "would overwrite"),
        ("train data.csv -o no/directory", "cannot be written"),
        ("train data.csv --algorithm batch --kernel rbf", "belongs to --algorithm dual"),
        ("train data.csv --memory lots", "a size such as"),
        ("train data.csv --label 9", "no column '9'"),
        ("train huge.svm", "the limit is 268,435,456"),
        ("train data.csv huge.svm", "do not mix"),
        ("predict data.csv data.csv", "not a rosenblatt model"),
    ],
)
def test_invalid_input_is_rejected(run_cli, command, message):
    write_numbers("data.csv", BOOK_X, BOOK_Y)
    Path("link").symlink_to("data.csv")
    Path("huge.svm").write_text("1 2000000000:1\n0 1:1\n")
    assert message in run_cli(command).error
    assert Path("data.csv").read_text() == "3,3,1\n4,3,1\n1,1,-1\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_is_reported(run_cli):
    write_numbers("data.csv", BOOK_X, BOOK_Y)
    assert "No space left" in run_cli("train data.csv -o /dev/full").error


def test_pipes_in_ascii_locale(run_cli):
    table = "3,3,是\n4,3,是\n1,1,否\n".encode()
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    train_command = [*CLI_COMMAND, "train", "-", "-o", "model"]
    predict_command = [*CLI_COMMAND, "predict", "model", "-"]
    subprocess.run(train_command, input=table, capture_output=True, env=environment, check=True)
    process = subprocess.run(predict_command, input=table, capture_output=True, env=environment, check=True)
    assert process.stdout.decode().splitlines()[3].startswith("否,-")

    # A broken pipe on stdout prints no traceback.
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(predict_command, input=table, stdout=write_descriptor, stderr=subprocess.PIPE)
    assert process.stderr == b""


@pytest.mark.parametrize(
    ("command", "unused_modules"), [("--help", {"numba", "numpy", "sklearn"}), ("train data.csv", {"sklearn"})]
)
def test_command_skips_unused_imports(run_cli, command, unused_modules):
    write_numbers("data.csv", BOOK_X, BOOK_Y)
    arguments = [sys.executable, "-X", "importtime", "-m", "rosenblatt", *command.split()]
    process = subprocess.run(arguments, capture_output=True)
    assert process.returncode == 0
    assert unused_modules.isdisjoint(process.stderr.decode().split())


def test_separable_reports_max_margin(run_cli):
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    assert run_cli("separable book.csv --max-margin --json").json["margin"] == pytest.approx(2**0.5)
    assert "Nearest rows: 1, 3" in run_cli("separable book.csv --max-margin").stdout


def test_separable_reports_intersecting_hulls(run_cli):
    write_numbers("xor.csv", XOR_X, XOR_Y)
    assert run_cli("separable xor.csv --json").json["hull_rows"] == [1, 2, 3, 4]
    assert "Rows of 1: " in run_cli("separable xor.csv").stdout


def test_separable_reports_per_class_results(run_cli):
    write_numbers("iris.csv", *load_iris(return_X_y=True))
    result = run_cli("separable iris.csv --json").json
    assert result["separable"] is False
    assert [entry["separable"] for entry in result["by_class"]] == [True, False, False]


def test_compare_selects_on_validation_split(run_cli):
    X = np.random.default_rng(0).standard_normal((500, 2))
    y = np.arange(500) % 2
    split_ids = assign_stratified_splits(y, 0)
    is_training = split_ids == 0
    is_validation = split_ids == 1
    is_test = split_ids == 2
    # The classes are concentric circles, which only a kernel separates. The validation rows have the radii swapped.
    radii = np.where((y == 1) != is_validation, 4, 1)
    X *= radii[:, None] / np.linalg.norm(X, axis=1, keepdims=True)
    write_numbers("rings.csv", X, y)

    result = run_cli("compare rings.csv -o model --json").json
    accuracies = {entry["algorithm"]: entry["validation_accuracy"] for entry in result["results"]}
    best_accuracy = max(accuracies.values())
    assert accuracies["rbf"] == 0
    assert accuracies[result["winner"]] == best_accuracy

    model = load("model")
    assert model.score(X[is_validation], y[is_validation]) == pytest.approx(best_accuracy)
    assert model.score(X[is_test], y[is_test]) == pytest.approx(result["test_accuracy"])
    # The scaler is fitted on the training split only.
    assert_allclose(model[0].features_.numeric_encoder.centres, X[is_training].mean(axis=0))
    assert f"The winner on validation is {result['winner']}" in run_cli("compare rings.csv").stdout


@pytest.mark.parametrize("flags", ["--ignore town", "--label town --ignore buys --algorithm dual"])
def test_onnx_export_matches_model(run_cli, onnxruntime, flags):
    columns = ["age", "pay"]
    Path("data.csv").write_bytes(format_csv(make_customer_rows()).encode())
    run_cli("train data.csv -o model", flags)
    assert run_cli("export model -o model.onnx").status == 0

    frame = pd.read_csv("data.csv")[columns].astype(float)
    frame.iloc[0, 0] = np.nan
    session = onnxruntime.InferenceSession("model.onnx")
    labels, scores = session.run(["label", "scores"], {"X": frame.to_numpy()})
    model = load("model")
    assert_array_equal(labels, model.predict(frame))
    assert_allclose(scores.squeeze(), model.decision_function(frame), atol=1e-9)
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == columns


@pytest.mark.parametrize(("flags", "message"), [("--text town", "town"), ("--predictor vote", "voted")])
def test_unsupported_export_is_rejected(run_cli, flags, message):
    Path("data.csv").write_bytes(format_csv(make_customer_rows()).encode())
    run_cli("train data.csv -o model", flags)
    assert message in run_cli("export model -o model.onnx").error
    assert not Path("model.onnx").exists()
