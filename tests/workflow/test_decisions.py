"""Using a trained model: positive class, thresholds, explanations, updates, concept drift, ONNX and records."""

import re

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from rosenblatt import (
    DualPerceptron,
    InputError,
    Perceptron,
    PerceptronCV,
    TableEncoder,
    explain,
    load,
    save,
    to_onnx,
    update,
)

TOWN_EFFECTS = {"Lyon": -1.0, "Oslo": 0.0, "Kyiv": 1.0, "Lima": 2.5, "Baku": -2.5}


def make_customers(row_count=600, seed=0, classes=("stay", "churn"), towns=("Lyon", "Oslo", "Kyiv")):
    """Return a frame of numbers, categories, dates and text, and labels that depend on age, town and note."""
    rng = np.random.default_rng(seed)
    age = rng.normal(40, 10, row_count).round(1)
    town = rng.choice(towns, row_count)
    day = rng.integers(0, 900, row_count)
    ratings = rng.choice(["awful", "fine"], row_count)
    score = (
        (age - 40) / 6
        + [TOWN_EFFECTS[name] for name in town]
        + (ratings == "awful")
        - 0.5
        + rng.logistic(size=row_count)
    )
    is_pay_missing = rng.random(row_count) < 0.1
    pay = np.where(is_pay_missing, np.nan, rng.normal(3e3, 500, row_count).round())
    X = pl.DataFrame(
        {
            "age": age,
            "pay": pl.Series(pay).fill_nan(None),
            "town": town,
            "since": (np.datetime64("2021-01-01") + day).astype(str),
            "note": [f"the service was {rating} on visit {index % 200}" for index, rating in enumerate(ratings)],
        }
    )
    class_boundaries = np.linspace(-3, 3, len(classes) + 1)[1:-1]
    return X, np.array(classes)[np.digitize(score, class_boundaries)]


def write_customers(path, **options):
    X, y = make_customers(**options)
    X.with_columns(label=y).write_csv(path)
    return X, y


def fit_pipeline(X, y, estimator=None, ignore=("note",)):
    return make_pipeline(TableEncoder(ignore=list(ignore)), estimator or PerceptronCV()).fit(X, y)


@pytest.mark.parametrize(
    ("classes", "flags"),
    [(("no", "yes"), ""), (("否", "是"), ""), (("负", "正"), ""), (("stay", "churn"), "--positive churn")],
)
@pytest.mark.parametrize("algorithm_flags", ["", "--algorithm sgd"])
def test_positive_class_has_highest_scores(run_cli, classes, flags, algorithm_flags):
    _, y = write_customers("a.csv", classes=classes)
    assert f"ositive class is {classes[1]}" in run_cli("train a.csv -o m", flags, algorithm_flags).stdout
    assert load("m")[-1].positive_class_ == classes[1]
    scores = np.array(run_cli("predict m a.csv --json").json["score"])
    assert (y[np.argsort(-scores)[:100]] == classes[1]).mean() > 0.85


def test_threshold_and_metrics_match_probabilities(run_cli):
    X, y = write_customers("a.csv")
    run_cli("train a.csv --positive churn -o m")
    probabilities = load("m").predict_proba(X)[:, 0]
    is_positive = y == "churn"
    run_cli("predict m a.csv --threshold 0.8 -o p.csv")
    output = pl.read_csv("p.csv")
    assert np.array_equal(output["prediction"] == "churn", probabilities >= 0.8)
    assert np.allclose(output["p_churn"], probabilities, atol=1e-5)
    result = run_cli("evaluate m a.csv --threshold 0.8 --json").json
    assert result["accuracy"] == pytest.approx(((probabilities >= 0.8) == is_positive).mean())
    assert result["auc"] == pytest.approx(roc_auc_score(is_positive, probabilities))
    assert result["average_precision"] == pytest.approx(average_precision_score(is_positive, probabilities))
    assert result["log_loss"] == pytest.approx(log_loss(is_positive, probabilities))


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
@pytest.mark.parametrize("estimator", [PerceptronCV(), Perceptron()])
def test_contributions_are_named_and_sum_to_score(classes, estimator):
    X, y = make_customers(classes=classes)
    model = fit_pipeline(X, y, estimator, ignore=())
    scores = model.decision_function(X).reshape(len(y), -1).max(axis=1)
    for top in (None, 2):
        assert np.allclose([sum(explanation.values()) for explanation in explain(model, X, top=top)], scores)
    record = {"age": 61.5, "pay": None, "town": "Kyiv", "since": "2022-03-04", "note": "Awful"}
    contributions = explain(model, record)[0]
    expected_names = {"age = 61.5", "pay is missing", "town = Kyiv", "since = 2022-03-04", 'note has "awful"'}
    assert set(contributions) - {"(average row)"} == expected_names
    assert contributions["pay is missing"] == 0


def test_average_row_contribution_is_mean_score():
    X, y = make_customers()
    model = fit_pipeline(X, y)
    assert model[-1].positive_class_ == model.classes_[0]
    assert explain(model, X[:1])[0]["(average row)"] == pytest.approx(-model.decision_function(X).mean())


@pytest.mark.parametrize("is_scaled", [False, True])
def test_array_contributions_are_relative_to_mean(is_scaled):
    X = np.random.default_rng(0).normal(50, [1, 10, 100], (300, 3))
    scalers = [StandardScaler()] if is_scaled else []
    model = make_pipeline(*scalers, PerceptronCV()).fit(X, X[:, 0] > 50)
    mean_row = X.mean(axis=0)
    shifted_row = [X[0, 0], *mean_row[1:]]
    mean_score, shifted_score = model.decision_function(np.vstack([mean_row, shifted_row]))
    contributions = explain(model, X[:1])[0]
    assert contributions["(average row)"] == pytest.approx(mean_score)
    assert contributions["(average row)"] + contributions[f"x0 = {X[0, 0]:.10g}"] == pytest.approx(shifted_score)
    with pytest.raises(InputError, match="linear"):
        explain(DualPerceptron(kernel="rbf").fit(X, X[:, 0] > 50), X)


def test_cli_explains_positive_class(run_cli):
    write_customers("a.csv")
    run_cli("train a.csv --positive churn -o m")
    run_cli("predict m a.csv --explain 2 -o p.csv")
    top_row = pl.read_csv("p.csv").sort("score")[-1]
    assert top_row.columns[-2:] == ["reason_1", "reason_2"]
    assert top_row["reason_1"][0].startswith("age = ")
    assert "+" in top_row["reason_1"][0]


def test_top_text_feature_is_a_word(run_cli):
    write_customers("a.csv", row_count=3000)
    top_features = run_cli("train a.csv --ignore age,pay,town,since --json").json["strongest_weights"]
    assert re.search("note has .*(awful|fine)", top_features[0]["feature"])


def test_top_titanic_feature_is_sex(run_cli, public_data):
    result = run_cli("train --label Survived --json", public_data / "tables/titanic.csv").json
    assert "Sex" in str(result["strongest_weights"][0])


def test_update_adds_categories_and_stays_calibrated(run_cli):
    write_customers("old.csv", row_count=3000)
    X, y = write_customers("new.csv", row_count=3000, seed=1, towns=tuple(TOWN_EFFECTS))
    run_cli("train old.csv -o old")
    assert run_cli("update old new.csv -o new --json").json["new_categories"] == 2
    X_test, y_test = make_customers(6000, 2, towns=tuple(TOWN_EFFECTS))
    old_probabilities = load("old").predict_proba(X_test)
    new_probabilities = load("new").predict_proba(X_test)
    assert log_loss(y_test, new_probabilities) < log_loss(y_test, old_probabilities) - 0.04
    for quintile in np.array_split(np.argsort(new_probabilities[:, 0]), 5):
        churn_rate = (y_test[quintile] == "churn").mean()
        assert new_probabilities[quintile, 0].mean() == pytest.approx(churn_rate, abs=0.06)
    assert np.allclose(update(load("old"), X, y).predict_proba(X_test), new_probabilities)


@pytest.mark.parametrize("estimator", [PerceptronCV(), Perceptron()])
def test_update_adds_class(estimator, tmp_path):
    class_indices = np.arange(1800) % 3
    X = np.random.default_rng(0).normal(size=(1800, 3)) + 4 * np.eye(3)[class_indices]
    y = np.array(["b", "c", "a"])[class_indices]
    is_initial_class = y[:600] != "a"
    estimator.fit(X[:600][is_initial_class], y[:600][is_initial_class])
    save(update(estimator, X[600:1200], y[600:1200]), tmp_path / "m")
    assert estimator.classes_.tolist() == ["a", "b", "c"]
    assert load(tmp_path / "m").score(X[1200:], y[1200:]) > 0.97


def test_partial_fit_adds_class_and_keeps_old_classes():
    model = Perceptron().partial_fit([[1, 0], [-1, 0]] * 20, ["east", "west"] * 20)
    model.partial_fit([[0, 1], [0, 1]] * 20, ["north"] * 40, classes=["east", "north", "west"])
    assert model.predict([[3, 0], [0, 3], [-3, 0]]).tolist() == ["east", "north", "west"]
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit([[0, 1]], ["north"], classes=["east", "north"])


def make_stream(seed, has_drift=True):
    """Return 40,000 rows with 5% label noise. With `has_drift`, the true hyperplane changes at row 20,000."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40_000, 20))
    coefficients = rng.normal(size=(2, 20))
    is_after_drift = (np.arange(40_000) >= 20_000) & has_drift
    scores = np.where(is_after_drift, X @ coefficients[1], X @ coefficients[0])
    is_flipped = rng.random(40_000) < 0.05
    return X, (scores > 0) ^ is_flipped


def evaluate_prequentially(model, X, y, batch_size):
    """Return whether each row was predicted correctly before the model trained on it."""
    is_correct = [np.zeros(batch_size, bool)]
    for start in range(0, len(y), batch_size):
        batch = slice(start, start + batch_size)
        if start > 0:
            is_correct.append(model.predict(X[batch]) == y[batch])
        model.partial_fit(X[batch], y[batch], classes=[False, True])
    return np.concatenate(is_correct)


@pytest.mark.parametrize(("seed", "batch_size"), [(0, 1), (1, 10), (2, 100), (3, 500), (4, 2000)])
def test_default_predictor_adapts_to_drift(seed, batch_size):
    is_correct = evaluate_prequentially(Perceptron(), *make_stream(seed), batch_size)
    assert is_correct[10_000:20_000].mean() > 0.93
    assert is_correct[22_000:].reshape(-1, 2000).mean(axis=1).min() > 0.88


@pytest.mark.parametrize("seed", range(5))
def test_stationary_stream_keeps_full_average(seed):
    X, y = make_stream(seed, has_drift=False)
    default_model = Perceptron()
    average_model = Perceptron(predictor="average")
    assert np.array_equal(
        evaluate_prequentially(default_model, X, y, 200), evaluate_prequentially(average_model, X, y, 200)
    )
    assert np.array_equal(default_model.coef_, average_model.coef_)


def test_average_predictor_never_restarts():
    X, y = make_stream(0)
    average_model = Perceptron(predictor="average", shuffle=False, max_iter=1, tol=None)
    with pytest.warns(UserWarning, match="max_iter=1"):
        average_model.fit(X, y)
    assert np.allclose(Perceptron(predictor="average").partial_fit(X, y).coef_, average_model.coef_)
    assert Perceptron().partial_fit(X, y).score(X[-5000:], y[-5000:]) > 0.9
    assert average_model.score(X[-5000:], y[-5000:]) < 0.9


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
@pytest.mark.parametrize(
    "estimator",
    [
        PerceptronCV(),
        PerceptronCV(kernel="rbf"),
        PerceptronCV(kernel="poly"),
        Perceptron(),
        DualPerceptron(kernel="rbf", margin=0.1),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_string_columns", [True, False])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_onnx_matches_python(onnxruntime, classes, estimator, has_string_columns, tmp_path):
    X, y = make_customers(300, classes=classes)
    model = fit_pipeline(X, y, estimator, ["note"] if has_string_columns else ["note", "town", "since"])
    X_new = make_customers(80, 1, towns=tuple(TOWN_EFFECTS))[0].drop("note")
    # Every seventh row has a missing town and date.
    X_new = X_new.with_columns(pl.when(pl.int_range(80) % 7 > 0).then(pl.col("town", "since")))
    to_onnx(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    if has_string_columns:
        inputs = {column.name: column.to_numpy() for column in X_new.with_columns(pl.col(pl.String).fill_null(""))}
    else:
        inputs = {"X": X_new["age", "pay"].to_numpy()}
    outputs = session.run(None, inputs)
    assert outputs[0].tolist() == model.predict(X_new).tolist()
    assert np.allclose(outputs[1], model.decision_function(X_new).reshape(80, -1), atol=1e-8)
    if hasattr(model, "predict_proba"):
        assert len(outputs) == 3
        assert np.allclose(outputs[2], model.predict_proba(X_new), atol=1e-8)
    else:
        assert len(outputs) == 2


@pytest.mark.parametrize("ignore", [[], ["note"], ["note", "since"], ["note", "since", "town"]])
@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
def test_records_match_frame(ignore, classes, tmp_path):
    save(fit_pipeline(*make_customers(classes=classes), ignore=ignore), tmp_path / "m")
    model = load(tmp_path / "m")
    X_new, _ = make_customers(40, 1, towns=tuple(TOWN_EFFECTS))
    X_new = X_new.with_columns(town=pl.Series([None, " LYON ", "", "oslo.", *X_new["town"][4:]]))
    assert isinstance(model, Pipeline)
    for method in (model.predict, model.decision_function, model.predict_proba):
        assert np.array_equal(method(X_new.to_dicts()), method(X_new))
        assert np.array_equal(np.concatenate([method(record) for record in X_new.to_dicts()]), method(X_new))
    expected = sparse.csr_array(model[0].transform(X_new)).toarray()
    actual = sparse.csr_array(model[0].transform(X_new.to_dicts())).toarray()
    assert np.array_equal(actual, expected)
