"""The contract of `Task`, which every registered task must satisfy through the public functions."""

import csv
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from paths import EXAMPLES_DIRECTORY

import rosenblatt
from rosenblatt import InputError, workflow
from rosenblatt.tasks.base import Task, Training
from rosenblatt.tasks.registry import TASKS, select_task_for_model


class SampleData(NamedTuple):
    """The data on which a task is tested, and the optional operations that the task supports."""

    create_file: Callable[[Path], Path]
    """Takes a temporary directory, and returns the path of a labelled file."""
    read_file: Callable[[Path], tuple[Any, Any]]
    """Returns X and y."""
    supports_export: bool


class TrainedTask(NamedTuple):
    task: Task
    sample: SampleData
    data_path: Path
    model_path: Path
    training: Training


class RecordingConsole:
    """A `Console` that records the lines of the result."""

    def __init__(self):
        self.lines = []

    def print_line(self, line=""):
        self.lines.append(line)

    def print_table(self, header, rows):
        assert all(len(row) == len(header) for row in rows)

    def log_message(self, line):
        pass


def write_multilabel_file(directory):
    path = directory / "multilabel.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["x1", "x2", "label"])
        for x1, x2 in np.random.default_rng(0).normal(size=(200, 2)).round(3):
            labels = ["east" if x1 > 0 else "west"]
            if x2 > 0:
                labels.append("north")
            writer.writerow([x1, x2, ",".join(labels)])
    return path


SAMPLES = {
    "classification": SampleData(
        lambda directory: EXAMPLES_DIRECTORY / "customers.csv",
        rosenblatt.read_table,
        supports_export=True,
    ),
    "multilabel": SampleData(write_multilabel_file, rosenblatt.read_table, supports_export=False),
    "tagging": SampleData(
        lambda directory: EXAMPLES_DIRECTORY / "trips.conll",
        rosenblatt.read_sentences,
        supports_export=False,
    ),
}


@pytest.fixture(scope="module", params=TASKS)
def trained(request, tmp_path_factory):
    task_name = request.param
    assert task_name in SAMPLES, f"The task {task_name!r} is registered, but has no sample data in SAMPLES."
    sample = SAMPLES[task_name]
    directory = tmp_path_factory.mktemp(task_name)
    data_path = sample.create_file(directory)
    model_path = directory / "model"
    training = workflow.train(data_path, output=model_path, test=data_path, on_warning=lambda message: None)
    return TrainedTask(TASKS[task_name], sample, data_path, model_path, training)


def test_every_registered_task_has_sample_data():
    assert SAMPLES.keys() == TASKS.keys()


def test_model_file_and_estimator_select_the_same_task(trained):
    assert select_task_for_model(trained.model_path) is trained.task
    assert select_task_for_model(trained.training.model) is trained.task


def test_train_returns_metrics_and_prints_a_summary(trained):
    assert isinstance(trained.training, Training)
    assert {"classes", "cv", "test_accuracy"} <= trained.training.to_dict().keys()
    console = RecordingConsole()
    trained.training.print_summary(console)
    assert any(line.startswith("Test ") for line in console.lines)


def test_predict_returns_or_writes_one_prediction_per_row(trained, tmp_path):
    X, _ = trained.sample.read_file(trained.data_path)
    predictions = workflow.predict(trained.model_path, trained.data_path)
    assert predictions.pop("rows") == len(X)
    assert predictions.pop("output") is None
    assert {len(column) for column in predictions.values()} == {len(X)}

    output_path = tmp_path / "predictions"
    summary = workflow.predict(trained.model_path, trained.data_path, output=output_path)
    assert summary == {"rows": len(X), "output": str(output_path)}
    assert output_path.stat().st_size > 0


def test_evaluate_matches_the_test_metrics_of_train(trained):
    evaluation = workflow.evaluate(trained.model_path, trained.data_path)
    assert evaluation["accuracy"] == pytest.approx(trained.training.to_dict()["test_accuracy"])
    assert evaluation["by_class"]
    console = RecordingConsole()
    trained.task.print_evaluation(evaluation, console)
    assert f"{evaluation['accuracy']:.4f}" in console.lines[0]


def test_serialization_preserves_predictions(trained, tmp_path):
    expected = workflow.predict(trained.model_path, trained.data_path)
    trained.task.serialize(trained.task.deserialize(trained.model_path), tmp_path / "serialized")
    assert workflow.predict(tmp_path / "serialized", trained.data_path) == expected
    rosenblatt.save(rosenblatt.load(trained.model_path), tmp_path / "saved")
    assert workflow.predict(tmp_path / "saved", trained.data_path) == expected


def test_explain_returns_one_item_per_row(trained):
    X, _ = trained.sample.read_file(trained.data_path)
    explanations = rosenblatt.explain(trained.model_path, X[:3], top=2)
    assert len(explanations) == 3
    assert explanations == rosenblatt.explain(rosenblatt.load(trained.model_path), X[:3], top=2)


def test_update_modifies_the_estimator_in_place(trained):
    model = rosenblatt.load(trained.model_path)
    X, y = trained.sample.read_file(trained.data_path)
    assert rosenblatt.update(model, X, y) is model


def test_update_file_writes_a_new_model(trained, tmp_path):
    output_path = tmp_path / "updated"
    original_bytes = trained.model_path.read_bytes()
    summary = workflow.update_file(trained.model_path, trained.data_path, output=output_path)
    assert {"classes", "new_classes", "held_out", "output"} <= summary.keys()
    assert select_task_for_model(output_path) is trained.task
    console = RecordingConsole()
    trained.task.print_update(summary, console)
    assert console.lines
    assert trained.model_path.read_bytes() == original_bytes


@pytest.mark.parametrize("export_name", ["to_onnx", "export_terms"])
def test_export_writes_a_file_or_raises(trained, tmp_path, export_name):
    if export_name == "to_onnx":
        pytest.importorskip("onnx")
        export = rosenblatt.to_onnx
    else:
        export = workflow.export_terms
    output_path = tmp_path / "exported"
    if trained.sample.supports_export:
        assert export(trained.model_path, output_path)["output"] == str(output_path)
    else:
        with pytest.raises(InputError):
            export(trained.model_path, output_path)
    assert output_path.exists() == trained.sample.supports_export


def test_svmlight_workflow_skips_polars_and_sklearn_imports(tmp_path):
    (tmp_path / "data.svm").write_text("1 1:3 2:3\n1 1:4 2:3\n-1 1:1 2:1\n")
    script = """
import sys
from rosenblatt import workflow
workflow.train("data.svm", output="model", test="data.svm", epochs=3).to_dict()
workflow.evaluate("model", "data.svm")
print(sorted({"polars", "sklearn"} & sys.modules.keys()))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.strip() == "[]"
