"""Frames, records, files, saved models and ONNX give the same predictions, and no parameter is ignored."""

import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from paths import EXAMPLES_DIRECTORY
from samples import make_noisy_data
from sklearn import config_context
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

from rosenblatt import (
    DualPerceptron,
    InputError,
    Perceptron,
    PerceptronCV,
    TableEncoder,
    load,
    read_table,
    save,
    to_onnx,
    update,
    workflow,
)

WORDS = ["New York", "école", "Straße", "Aa", "AA", "7", "-3", "true", "北京", "a.b(c)+", "Москва", "St. Gall", "NA"]
FULL_WIDTH_CHARACTERS = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
SPELLING_VARIANTS = [
    str,
    str.upper,
    str.lower,
    str.swapcase,
    " {}\t".format,
    "{}.".format,
    "00{}".format,
    "{}.0".format,
    "{}x".format,
    lambda word: word.replace(" ", " \xa0"),
    lambda word: unicodedata.normalize("NFD", word),
    lambda word: word.translate(FULL_WIDTH_CHARACTERS),
    lambda word: " n/A",
]
DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    " %b %d, %Y",
    "%d-%B-%y",
    "%d/%m/%Y %I:%M %p",
    "%Y年%m月%d日",
    "%Y-%m-%d %H:%M:%S+05:30",
    "",
    "unknown",
]


def fit_pipeline(X, y, **options):
    return make_pipeline(TableEncoder(), PerceptronCV(**options)).fit(X, y)


def run_onnx(onnxruntime, model, columns, path):
    """Export `model` to `path`, and return its outputs for `columns`: labels, scores and any probabilities."""
    to_onnx(model, path)
    session = onnxruntime.InferenceSession(path)
    dtypes = {node.name: float if "double" in node.type else object for node in session.get_inputs()}
    return session.run(None, {name: np.array(columns[name], dtype) for name, dtype in dtypes.items()})


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([None, 0.3]))
def test_all_prediction_paths_agree(onnxruntime, tmp_path_factory, seed, class_count, threshold):
    rng = np.random.default_rng(seed)
    directory = tmp_path_factory.mktemp("predictions")
    words = rng.choice(WORDS, 9, replace=False)
    new_date_formats = rng.choice(DATE_FORMATS, 4)

    def make_table(row_count, spelling_variants, date_formats):
        offsets = rng.integers(5e8, size=row_count).tolist()
        timestamps = [datetime(2023, 1, 1) + timedelta(seconds=offset / 8) for offset in offsets]
        return {
            "size": np.where(rng.random(row_count) < 0.1, None, rng.normal(size=row_count).round(3)).tolist(),
            "place": [rng.choice(spelling_variants)(str(word)) for word in rng.choice(words, row_count)],
            "seen": [timestamp.strftime(rng.choice(date_formats)) for timestamp in timestamps],
            "at": [timestamp.strftime(rng.choice(["%H:%M", "%I:%M:%S %p"])) for timestamp in timestamps],
        }

    X = make_table(150, [str], ["%d/%m/%Y %H:%M"])
    X_new = make_table(120, SPELLING_VARIANTS, new_date_formats)
    model = fit_pipeline(X, np.arange(150) % class_count, threshold=threshold if class_count == 2 else None)
    # Uninformative labels give weights near zero, which would hide a parsing error.
    model[-1].coef_ = rng.normal(size=model[-1].coef_.shape)
    save(model, directory / "m")
    pl.DataFrame(X_new).write_csv(directory / "new.csv")
    pl.DataFrame(X_new).write_parquet(directory / "new.parquet")
    probabilities = model.predict_proba(X_new)
    labels = model.predict(X_new)

    loaded = load(directory / "m")
    records = pl.DataFrame(X_new).to_dicts()
    for rows in pd.DataFrame(X_new), pl.DataFrame(X_new), pa.table(X_new), records:
        assert_allclose(loaded.predict_proba(rows), probabilities)
    assert_array_equal([loaded.predict(record)[0] for record in records[:20]], labels[:20])
    for name in "new.csv", "new.parquet":
        outputs = workflow.predict(directory / "m", directory / name)
        assert_allclose(outputs["p_1"], probabilities[:, 1])
        assert_array_equal(outputs["prediction"], labels)
    outputs = run_onnx(onnxruntime, directory / "m", X_new, directory / "m.onnx")
    assert_allclose(outputs[2], probabilities, atol=1e-7)
    assert_array_equal(outputs[0], labels)


def test_onnx_matches_python_on_adult(onnxruntime, public_data, tmp_path):
    model = workflow.train(public_data / "tables" / "adult.data").model
    rows = pd.read_csv(public_data / "tables" / "adult.test", header=None, skiprows=1).iloc[:, :-1]
    outputs = run_onnx(onnxruntime, model, {f"column {index + 1}": rows[index] for index in rows}, tmp_path / "m.onnx")
    assert_allclose(outputs[2], model.predict_proba(rows), atol=1e-9)


def test_onnx_normalizes_high_cardinality_categories(onnxruntime, tmp_path):
    shops = [f"Shop number {index}" for index in range(3000)]
    model = make_pipeline(TableEncoder(categorical=["shop"]), Perceptron()).fit({"shop": shops * 2}, [0, 1, 2] * 2000)
    outputs = run_onnx(onnxruntime, model, {"shop": [f" {shop.upper()}" for shop in shops]}, tmp_path / "m.onnx")
    assert_allclose(outputs[1], model.decision_function({"shop": shops}))


@pytest.mark.parametrize("class_count", [2, 3])
def test_onnx_accepts_empty_input_and_rejects_invalid_dates(onnxruntime, tmp_path, class_count):
    days = (np.datetime64("2024-01-01") + np.arange(90)).astype(str)
    model = fit_pipeline({"day": days, "k": list("ab" * 45)}, np.arange(90) % class_count)
    path = tmp_path / "m.onnx"
    assert [len(output) for output in run_onnx(onnxruntime, model, {"day": [], "k": []}, path)] == [0, 0, 0]
    for day in "2023-02-29", "2024-13-01", "2024-04-31", "soon", "01/02/2024":
        with pytest.raises(InputError):
            model.predict({"day": [day], "k": ["a"]})
        with pytest.raises(Exception, match="'day' is not a date"):
            run_onnx(onnxruntime, model, {"day": [day], "k": ["a"]}, path)


@pytest.mark.parametrize("positive", ["fraud", "legit"])
def test_threshold_is_saved_with_model(run_cli, onnxruntime, positive):
    X, y = make_noisy_data(500)
    X = pd.DataFrame(X).add_prefix("x")
    y = np.array(["legit", "fraud"])[y]
    X.assign(label=y).to_csv("a.csv", index=False)
    trained = run_cli("train a.csv -o m --threshold 0.85 --test a.csv --json --positive", positive).json
    is_predicted_positive = load("m").predict_proba(X)[:, int(positive == "legit")] >= 0.85
    expected = np.where(is_predicted_positive, positive, "fraud" if positive == "legit" else "legit")
    assert_array_equal(run_cli("predict m a.csv --json").json["prediction"], expected)
    assert_array_equal(load("m").predict(X.to_dict("records")), expected)
    assert_array_equal(run_onnx(onnxruntime, "m", {"X": X}, "m.onnx")[0], expected)

    evaluated = run_cli("evaluate m a.csv --json").json
    overridden = run_cli("evaluate m a.csv --json --threshold 0.5").json
    assert evaluated["accuracy"] == trained["train_accuracy"] == trained["test_accuracy"] == np.mean(expected == y)
    assert abs(trained["cv"]["accuracy"] - evaluated["accuracy"]) < 0.05
    assert overridden["accuracy"] - evaluated["accuracy"] > 0.05
    operating_point = evaluated["thresholds"][0]
    assert operating_point["threshold"] == 0.85
    assert operating_point["caught"] == sum(is_predicted_positive & (y == positive))
    assert operating_point["wrong"] == sum(is_predicted_positive & (y != positive))

    run_cli("update m a.csv -o n")
    assert load("n")[-1].threshold == 0.85


def test_threshold_is_settable_after_fit_and_validated(run_cli):
    X, y = make_noisy_data(300)
    model = PerceptronCV().fit(X, y).set_params(threshold=0.2)
    save(model, "m")
    for estimator in model, load("m"):
        assert_array_equal(estimator.predict(X), model.predict_proba(X)[:, 1] >= 0.2)
    for threshold, labels, message in (20, y, "from 0 to 1"), (0.2, np.arange(300) % 3, "two classes"):
        with pytest.raises(InputError, match=message):
            PerceptronCV(threshold=threshold).fit(X, labels)
    with pytest.raises(InputError, match="a third"):
        update(model, X, np.arange(300) % 3)
    assert "needs probabilities" in run_cli("train a.csv --threshold 0.2 --epochs 3").error


@pytest.mark.parametrize("feature_count", [2, 4])
def test_wrong_feature_count_is_rejected(run_cli, feature_count):
    X, y = make_noisy_data(100, 3)
    pd.DataFrame(X, columns=list("abc")).assign(label=y).to_csv("a.csv", index=False)
    for model in fit_pipeline(X, y), workflow.train("a.csv").model:
        with pytest.raises(InputError, match=f"X has {feature_count} features"):
            model.predict(np.ones((5, feature_count)))


@pytest.mark.parametrize("container", [pd.DataFrame, pa.Table.from_pandas, "file"])
def test_categorical_dtype_is_encoded_as_category(run_cli, container):
    X = pd.DataFrame({"shop": pd.Categorical([10, 20, 30, None] * 20), "n": [1, 2] * 40})
    y = np.arange(80) % 4 == 1
    X.assign(label=y).to_parquet("a")
    model = workflow.train("a").model if container == "file" else fit_pipeline(container(X), y)
    assert model[0].uses_ == {"shop": "category", "n": "number"}
    assert model.predict({"shop": [10, 20, 30], "n": [2, 2, 2]}).tolist()[1:] == [True, False]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series, lambda texts: pd.Series(texts, name="t")])
def test_text_sequence_is_one_column(container):
    texts = [f"it was {'bad' if index % 2 else 'fine'} on day {index}" for index in range(60)]
    assert fit_pipeline(container(texts), np.arange(60) % 2).predict(container(["so bad", "all fine"])).tolist() == [
        1,
        0,
    ]


def test_series_is_one_row_for_multicolumn_model():
    X, y = make_noisy_data(100, 3)
    X = pd.DataFrame(X, columns=list("abc"))
    model = fit_pipeline(X, y)
    assert_allclose(model.decision_function(X.iloc[4]), model.decision_function(X)[4:5])


def test_timestamps_and_durations_in_arrow_and_keep(run_cli):
    times = pd.date_range("2024-03-01", periods=80, freq="29h", unit="ns", tz="America/Lima")
    X = pd.DataFrame({"at": times, "wait": (times - times[0]) % pd.Timedelta(9, "D")})
    encoder = TableEncoder().fit(X)
    assert_allclose(encoder.transform(pa.Table.from_pandas(X)).toarray(), encoder.transform(X).toarray())
    X.assign(label=np.arange(80) % 2).to_parquet("a")
    run_cli("train a -o m")
    assert "P1DT5H" in run_cli("predict m a --keep wait").stdout


def test_output_names_use_input_features():
    encoder = TableEncoder().fit(np.array([[1.5, "u"], [2.5, "v"]] * 5, object))
    assert encoder.get_feature_names_out(["age", "town"]).tolist() == ["age", "town = u", "town = v"]
    with pytest.raises(ValueError, match="length"):
        encoder.get_feature_names_out(["age"])


@pytest.mark.parametrize(
    "estimator", [Perceptron(), PerceptronCV(), PerceptronCV(kernel="rbf"), DualPerceptron()], ids=str
)
def test_skops_round_trip(estimator):
    X, y = read_table(EXAMPLES_DIRECTORY / "customers.csv")
    model = make_pipeline(TableEncoder(), estimator).fit(X, y)
    data = skops.io.dumps(model)
    loaded = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))


def test_scorer_receives_only_sample_weights():
    X, y = make_noisy_data(300)
    received_weights = []

    def spy_on_f1_score(y_true, y_pred, sample_weight=None):
        received_weights.append(None if sample_weight is None else set(np.round(sample_weight, 9)))
        return f1_score(y_true, y_pred, sample_weight=sample_weight)

    # The class weight of 7 must not reach the scorer.
    search = PerceptronCV(scoring=make_scorer(spy_on_f1_score), class_weight={1: 7}, margins=[1])
    search.fit(X, y)
    search.fit(X, y, sample_weight=1 + np.arange(300) % 2)
    assert received_weights[0] is None
    assert received_weights[-1] == {1, 2}
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search.set_params(scoring=lambda model, X, y: 0).fit(X, y, sample_weight=1 + np.arange(300) % 2)


def test_scorer_error_names_rare_class():
    X, y = make_noisy_data(200)
    with pytest.raises(InputError, match="without the class 9"):
        PerceptronCV(scoring="neg_log_loss").fit(X, np.append(y[:-1], 9))


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_groups_are_routed(cv):
    X, y = make_noisy_data(200)
    groups = np.arange(200) // 10
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(PerceptronCV(cv=cv)).fit(X, y, groups=groups)
    assert routed[-1].cv_scores_ == PerceptronCV(cv=cv).fit(X, y, groups=groups).cv_scores_
