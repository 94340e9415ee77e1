"""Model files: round trips, older formats, corruption and atomic writes."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paths import FIXTURES_DIRECTORY
from samples import BOOK_X, BOOK_Y, make_noisy_data
from scipy import sparse

from rosenblatt import Perceptron, load, save, update
from rosenblatt.io import output_kinds
from rosenblatt.io.output import write_atomically
from rosenblatt.persistence import container


@pytest.fixture
def model_path(tmp_path):
    save(Perceptron(shuffle=False).fit(BOOK_X, BOOK_Y), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [[False, True], ["是", "否", "?"], [1.0, 2.0, 5.0]])
@pytest.mark.parametrize(
    "parameters", [{}, {"predictor": "vote"}, {"predictor": "pocket"}, {"penalty": "l1", "step": "adagrad"}]
)
def test_loaded_model_predicts_and_resumes_training(model_path, layout, classes, parameters):
    X, y = make_noisy_data(class_count=len(classes))
    X = layout(X)
    y = np.array(classes)[y]
    model = Perceptron(max_iter=3, class_weight={classes[0]: 2}, **parameters).fit(X, y)
    save(model, model_path)
    loaded = load(model_path)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.history_, model.history_)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    actual = loaded.partial_fit(X, y).decision_function(X)
    expected = model.partial_fit(X, y).decision_function(X)
    assert_allclose(actual, expected, atol=1e-9)


def test_feature_names_and_assigned_weights_are_saved(model_path):
    model = Perceptron(random_state=np.random.RandomState(1)).fit(pd.DataFrame(BOOK_X, columns=["a", "b"]), BOOK_Y)
    model.coef_ = np.array([[7.0, 8]])
    model.classes_ = np.array(["no", "yes"])
    save(model, model_path)
    loaded = load(model_path)
    assert loaded.feature_names_in_.tolist() == ["a", "b"]
    assert loaded.coef_.tolist() == [[7, 8]]


def test_format_1_table_and_vote_models_load():
    frame = {"age": [70, 20], "pay": [2500, None], "town": ["Lyon", "Oslo"], "note": ["很好 very good indeed", "bad"]}
    assert_allclose(
        load(FIXTURES_DIRECTORY / "format-1-table.model").decision_function(frame), [0.4377023274, -0.1190525715]
    )
    assert_allclose(
        load(FIXTURES_DIRECTORY / "format-1-vote.model").decision_function(BOOK_X),
        [0.8888888889, 0.8888888889, 0.4444444444],
    )


def test_format_1_keeps_dates_as_categories():
    model = load(FIXTURES_DIRECTORY / "format-1-dates.model")
    frame = {"on": np.array(["2024-01-02", "2024-01-03"], "M8[D]"), "flag": [True, False], "x": [1, None]}
    assert model[0].uses_ == {"on": "category", "flag": "number", "x": "number"}
    assert_allclose(model.decision_function(frame), [1.5, -1.0])
    assert model[-1].partial_fit(model[0].transform(frame), ["true", "false"]).t_ > 1


def test_format_2_table_and_kernel_models_load():
    table_model = load(FIXTURES_DIRECTORY / "format-2-table.model")
    assert_allclose(table_model.predict_proba({"age": 55, "town": "Oslo", "on": "2024-03-05"})[0, 0], 0.45319948)
    assert table_model[-1].positive_class_ == "正"
    assert table_model[-1].margin_ == 50
    kernel_model = load(FIXTURES_DIRECTORY / "format-2-kernel.model")
    assert_allclose(kernel_model.decision_function([[1, 0, 0], [-0.5, 1, 1]]), [2.1975885, -2.4239596], rtol=1e-4)


@pytest.mark.parametrize("name", ["table", "stream", "text", "primal", "kernel", "additive"])
def test_format_3_models_load(name):
    record = {"age": 55, "pay": None, "town": "Oslo", "on": "2024-03-05 09:30", "note": "word3 word4"}
    expected = json.loads((FIXTURES_DIRECTORY / "format-3-scores.json").read_text())[name]
    assert_allclose(load(FIXTURES_DIRECTORY / f"format-3-{name}.model").decision_function(record), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["2-table", "3-table", "3-stream", "3-additive"])
@pytest.mark.filterwarnings("ignore:The old model")
def test_older_formats_support_update(name):
    model = load(FIXTURES_DIRECTORY / f"format-{name}.model")
    rng = np.random.default_rng(0)
    X = {
        "age": rng.uniform(20, 80, 4000),
        "pay": rng.normal(2500, 500, 4000),
        "town": ["Lyon", "Rome"] * 2000,
        "on": ["2024-03-05"] * 4000,
        "note": ["bad"] * 4000,
    }
    y = model.classes_[(X["age"] > 35).astype(int)]
    assert model.score(X, y) < 0.9
    assert update(model, X, y).score(X, y) > 0.9


def test_format_1_primal_model_loads():
    model = load(FIXTURES_DIRECTORY / "format-1-primal.model")
    assert model.coef_.tolist() == [[1, 1]]
    assert model.intercept_.tolist() == [-3]
    assert model.n_updates_ == 7
    assert model.partial_fit(BOOK_X, ["yes", "yes", "no"]).t_ == 22


def test_truncated_or_corrupted_file_is_rejected(model_path):
    original = model_path.read_bytes()
    header_end = 8 + int.from_bytes(original[:8], "little")
    padding_start = len(original[:header_end].rstrip())
    for offset in range(0, len(original), 7):
        truncated = original[:offset]
        corrupted = original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        # The spaces that pad the header hold no data, so no bit of theirs is flipped.
        is_padding = offset >= padding_start and original[offset] == ord(" ")
        for content in [truncated] if is_padding else [truncated, corrupted]:
            model_path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|newer"):
                load(model_path)


def test_newer_format_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr(container, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        load(model_path)


@pytest.mark.parametrize("predictor", ["last", "vote"])
def test_wrong_shapes_with_valid_checksum_are_rejected(model_path, predictor):
    save(Perceptron(predictor=predictor).fit(BOOK_X, BOOK_Y), model_path)
    header, arrays = container.read_container(model_path)
    for name, array in arrays.items():
        container.write_container(model_path, header, arrays | {name: np.concatenate([array, array], axis=-1)})
        with pytest.raises(ValueError, match="not a valid model"):
            load(model_path)


def test_interrupted_write_keeps_existing_file(model_path):
    def write_and_interrupt():
        with write_atomically(model_path, output_kinds.MODEL_OUTPUT) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert load(model_path).n_updates_ == 7
    assert list(model_path.parent.iterdir()) == [model_path]
