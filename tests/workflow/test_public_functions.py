"""The Python API and the command line give the same models and results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import format_csv, make_customer_rows, make_noisy_data, write_numbers
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosenblatt import Perceptron, TableEncoder, load, read_table, save, to_onnx, workflow
from rosenblatt.io import text

FRAME_READERS = {
    "read_table": lambda: read_table("data.csv", "buys")[0],
    "pandas": lambda: pd.read_csv("data.csv").drop(columns="buys"),
    "Polars": lambda: pl.read_csv("data.csv").drop("buys"),
    "dict": lambda: pl.read_csv("data.csv").drop("buys").to_dict(as_series=False),
    "records": lambda: pl.read_csv("data.csv").drop("buys").to_dicts(),
}


@pytest.fixture
def customer_data(run_cli):
    """Write data.csv, with two missing values, and return its `X` and `y`."""
    rows = make_customer_rows()
    rows[7][1] = rows[9][3] = ""
    Path("data.csv").write_bytes(format_csv(rows).encode())
    return read_table("data.csv")


@pytest.mark.parametrize("frame_type", FRAME_READERS)
@pytest.mark.parametrize("with_text", [False, True])
def test_pipeline_matches_cli_model(run_cli, customer_data, frame_type, with_text):
    if with_text:
        notes = pl.format("came back on day {} for more", pl.col("id") * 7)
        pl.read_csv("data.csv").with_columns(note=notes).write_csv("data.csv")
    run_cli("train data.csv --label buys --algorithm sgd -o model")
    estimator = Perceptron(max_iter=10, tol=None) if with_text else Perceptron()
    pipeline = make_pipeline(TableEncoder(), estimator).fit(FRAME_READERS[frame_type](), customer_data[1])
    assert_allclose(get_weights(pipeline[-1]), get_weights(load("model")[-1]), atol=1e-9)
    save(pipeline, "from-python")
    assert run_cli("evaluate from-python data.csv --json").json == run_cli("evaluate model data.csv --json").json
    assert list(load("from-python").named_steps) == ["tableencoder", "perceptron"]


def test_encoder_is_fitted_per_fold(customer_data):
    X, y = customer_data
    folds = cross_validate(
        make_pipeline(TableEncoder(), Perceptron()), X, y, return_estimator=True, return_indices=True
    )
    for pipeline, training_indices in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert_allclose(pipeline[0].transform(X[training_indices])[:, :2].mean(axis=0), 0, atol=1e-9)


def test_encoder_reports_column_types_and_outputs_frames(customer_data):
    encoder = TableEncoder(categorical="age", ignore=["pay"]).set_output(transform="pandas")
    assert list(encoder.fit_transform(customer_data[0]).columns[-3:]) == ["town = Köln", "town = Lyon", "town = Oslo"]
    assert encoder.uses_ == {"id": "left out", "age": "category", "pay": "left out", "town": "category"}


def test_loaded_pipeline_refits_on_same_columns(run_cli, customer_data):
    run_cli("train data.csv -o model")
    frame = pd.read_csv("data.csv")
    column_types = load("model").fit(frame, frame.buys)[0].uses_
    assert [name for name, column_type in column_types.items() if column_type != "left out"] == ["age", "pay", "town"]


@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False)])
def test_scaler_pipeline_round_trip(run_cli, scaler):
    X, y = make_noisy_data()
    X = 3 * X + 1
    pipeline = make_pipeline(scaler, Perceptron()).fit(X, y)
    save(pipeline, "model")
    write_numbers("data.csv", X, y)
    for scores in (load("model").decision_function(X), run_cli("predict model data.csv --json").json["score"]):
        assert_allclose(scores, pipeline.decision_function(X), atol=1e-9)
    with pytest.raises(TypeError, match="PCA"):
        save(make_pipeline(PCA(), Perceptron()).fit(X, y), "model")


@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False)])
def test_scaler_pipeline_onnx_export(run_cli, onnxruntime, scaler):
    X, y = make_noisy_data()
    X = 3 * X + 1
    pipeline = make_pipeline(scaler, Perceptron()).fit(X, y)
    to_onnx(pipeline, "model.onnx")
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"X": X})[1][:, 0]
    assert_allclose(exported, pipeline.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("memory_flags", ["", "--memory 20KB"])
@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("--class-weight balanced", {"class_weight": "balanced"}),
        ("--class-weight 1=3,0=0.5", {"class_weight": {1: 3, 0: 0.5}}),
        ("--penalty l1 --alpha 0.01", {"penalty": "l1", "alpha": 0.01}),
        ("--no-intercept", {"fit_intercept": False}),
    ],
)
def test_train_flags_match_estimator_parameters(run_cli, monkeypatch, memory_flags, flags, parameters):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    X, y = make_noisy_data(900)
    weights = np.arange(900) % 3
    write_numbers("data.csv", np.column_stack([weights, X]), y)
    assert run_cli("train data.csv --no-scale --no-shuffle --weights 1 -o model", flags, memory_flags).status == 0
    expected = Perceptron(shuffle=False, **parameters).fit(X, y, sample_weight=weights)
    assert_allclose(get_weights(load("model")[-1]), get_weights(expected), atol=1e-9)


def test_workflow_functions_match_commands(run_cli, customer_data):
    def convert_to_json_types(result):
        return json.loads(json.dumps(result, default=lambda value: value.tolist()))

    trained = workflow.train("data.csv", label="buys", ignore="town", seed=3)
    assert (
        convert_to_json_types(trained.to_dict())
        == run_cli("train data.csv --ignore town --seed 3 -o model --json").json
    )
    assert (
        convert_to_json_types(workflow.evaluate(trained.model, "data.csv"))
        == run_cli("evaluate model data.csv --json").json
    )
    assert workflow.predict("model", [Path("data.csv")]) == run_cli("predict model data.csv --json").json
    assert_array_equal(workflow.predict("model", "data.csv")["prediction"], trained.model.predict(customer_data[0]))
    assert convert_to_json_types(workflow.separable("data.csv")) == run_cli("separable data.csv --json").json
