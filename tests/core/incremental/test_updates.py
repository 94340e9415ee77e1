"""Incremental updates approach a refit on all rows, and reject data that would degrade the model."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from rosenblatt import InputError, Perceptron, PerceptronCV, TableEncoder, explain, load, save, update, workflow
from rosenblatt.core.incremental.additive_newton import AdditiveNewtonUpdate


def make_table(row_count, seed=0):
    """Return five numeric columns, and labels that depend on the columns `a` and `b`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=list("abcde"))
    is_positive = rng.random(row_count) < special.expit(1.5 * X.a - X.b - 0.5)
    return X, np.where(is_positive, "yes", "no").astype(object)


def make_blobs(y, seed, feature_count=12, centre_scale=1.0):
    """Return a row near the centre of each label's class. The centres do not depend on `seed`."""
    centres = centre_scale * np.random.default_rng(99).normal(size=(12, feature_count))
    return centres[y] + np.random.default_rng(seed).normal(size=(len(y), feature_count))


def fit_pipeline(X, y, **parameters):
    return make_pipeline(TableEncoder(), PerceptronCV(**parameters)).fit(X, y)


def update_pipeline(model, X, y, batch_size, force=False):
    """Call `partial_fit` on each batch, or `update` on all rows if `batch_size` is None."""
    if batch_size is None:
        return update(model, X, y, force=force)
    X_encoded = model[0].transform(X)
    for start in range(0, len(y), batch_size):
        model[-1].partial_fit(X_encoded[start : start + batch_size], y[start : start + batch_size])
    return model


@pytest.mark.parametrize("batch_size", [None, 1500, 20])
@pytest.mark.parametrize("change", ["none", "constant to noise", "constant to signal", "outlier", "dates", "new unit"])
def test_update_approaches_refit_after_column_change(batch_size, change):
    X, y = make_table(8000)
    rng = np.random.default_rng(1)
    is_new = np.arange(8000) >= 1500
    if change == "constant to noise":
        X["e"] = 7 + np.where(is_new, rng.exponential(900, 8000), 0)
    elif change == "constant to signal":
        X["b"] *= np.where(is_new, 300, 0)
    elif change == "outlier":
        X.loc[1600, "a"] = -3e7
    elif change == "dates":
        days = rng.integers(3, size=8000) + np.where(is_new, 45, 0)
        X["on"] = (np.datetime64("2025-03-01") + days).astype(str)
    elif change == "new unit":
        X["d"] *= np.where(is_new, 1000, 1)
    model = fit_pipeline(X[:1500], y[:1500])
    update_pipeline(model, X[1500:3000], y[1500:3000], batch_size, force=change == "new unit")
    refit_model = fit_pipeline(X[:3000], y[:3000])
    updated_loss = log_loss(y[3000:], model.predict_proba(X[3000:]))
    refit_loss = log_loss(y[3000:], refit_model.predict_proba(X[3000:]))
    tolerance = 0.03 if batch_size == 20 else 0.015
    assert updated_loss < refit_loss + tolerance


@pytest.mark.parametrize("seed", range(3))
def test_monthly_updates_approach_refit(seed):
    X, y = make_table(12_000, seed)
    months = np.minimum(np.arange(12_000) // 400, 13)
    X["on"] = (np.datetime64("2025-01-01") + 30 * months + np.arange(12_000) % 30).astype(str)
    # Each month adds a category.
    X["shop"] = [f"shop {index % (3 + month)}" for index, month in enumerate(months)]
    X.loc[2500, "c"] = 1e6
    model = fit_pipeline(X[months == 0], y[months == 0])
    for month in range(1, 13):
        update(model, X[months == month], y[months == month])
    refit_model = fit_pipeline(X[months < 13], y[months < 13])
    is_test = months == 13
    refit_loss = log_loss(y[is_test], refit_model.predict_proba(X[is_test]))
    assert log_loss(y[is_test], model.predict_proba(X[is_test])) < refit_loss + 0.01


@pytest.mark.parametrize("batch_size", [None, 6000, 50])
def test_large_update_achieves_most_of_refit_gain(batch_size):
    y = np.arange(10_400) % 8
    X = pd.DataFrame(make_blobs(y, 0, feature_count=80, centre_scale=0.35))
    X_test = X[6400:]
    y_test = y[6400:]
    model = fit_pipeline(X[:400], y[:400])
    initial_accuracy = model.score(X_test, y_test)
    refit_gain = fit_pipeline(X[:6400], y[:6400]).score(X_test, y_test) - initial_accuracy
    model = update_pipeline(model, X[400:6400], y[400:6400], batch_size)
    assert refit_gain > 0
    assert model.score(X_test, y_test) - initial_accuracy > 0.55 * refit_gain


@pytest.mark.parametrize("estimator_class", [Perceptron, PerceptronCV])
def test_run_of_few_classes_is_not_treated_as_drift(estimator_class):
    rng = np.random.default_rng(2)
    # The first 80 batches have all 12 classes, and the last 10 have only 3.
    y = np.append(rng.integers(12, size=12_000), rng.integers(3, 6, 1500))
    X = make_blobs(y, 1, centre_scale=0.6)
    y_test = np.arange(2400) % 12
    X_test = make_blobs(y_test, 2, centre_scale=0.6)
    model = estimator_class()
    accuracies = []
    for batch_indices in np.split(np.arange(len(y)), 90):
        model.partial_fit(X[batch_indices], y[batch_indices], classes=range(12))
        accuracies.append(model.score(X_test, y_test))
    assert accuracies[-1] > accuracies[79] - 0.03


def test_update_with_few_classes_preserves_others():
    y = np.arange(3600) % 6
    y_new = np.arange(1500) % 2
    X = make_blobs(y, 0, centre_scale=0.6)
    X_test = make_blobs(y, 1, centre_scale=0.6)
    X_new = make_blobs(y_new, 2, centre_scale=0.6)
    refit_model = PerceptronCV().fit(np.vstack([X, X_new]), np.append(y, y_new))
    model = update(PerceptronCV().fit(X, y), X_new, y_new)
    assert model.score(X_test, y) > refit_model.score(X_test, y) - 0.015


def test_partial_fit_follows_concept_drift():
    X, y = make_table(12_000)
    X[6000:] *= -1
    model = update_pipeline(fit_pipeline(X[:3000], y[:3000]), X[3000:8000], y[3000:8000], 100)
    assert model.score(X[8000:], y[8000:]) > 0.74


@pytest.mark.parametrize("batch_size", [None, 30])
def test_late_class_is_learnt_with_balanced_weights(batch_size):
    y_old = np.arange(3000) % 2
    y_new = np.minimum(np.arange(2400) % 10, 2)[::-1] % 3
    y_test = np.arange(900) % 3
    estimator = PerceptronCV(class_weight="balanced").partial_fit(make_blobs(y_old, 0), y_old, classes=[0, 1, 2])
    identity_scaler = MinMaxScaler().fit([[0] * 12, [1] * 12])
    model = update_pipeline(make_pipeline(identity_scaler, estimator), make_blobs(y_new, 1), y_new, batch_size)
    assert model[-1].score(make_blobs(y_test, 2), y_test) > 0.9


@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 6}])
def test_update_keeps_class_weights(batch_size, class_weight):
    X, y = make_table(6000)
    model = update_pipeline(fit_pipeline(X[:600], y[:600], class_weight=class_weight), X[600:], y[600:], batch_size)
    refit_model = fit_pipeline(X, y, class_weight=class_weight)
    assert_allclose(model.predict_proba(X).mean(axis=0), refit_model.predict_proba(X).mean(axis=0), atol=0.025)


def test_update_normalises_labels_and_reports_typo():
    X, y = make_table(900)
    model = fit_pipeline(X[:600], y[:600])
    variant_labels = y[600:].copy()
    variant_labels[:40] = [f" {label.upper()}." for label in variant_labels[:40]]
    expected = update(pickle.loads(pickle.dumps(model)), X[600:], y[600:]).predict_proba(X)
    assert_array_equal(update(model, X[600:], variant_labels).predict_proba(X), expected)

    variant_labels[7] = "yse"
    with pytest.raises(InputError, match=r"'yse' \(1 row\) may be mistyped"):
        update(model, X[600:], variant_labels)


@pytest.mark.parametrize("estimator", [Perceptron(), PerceptronCV()], ids=str)
def test_new_class_requires_rows_of_old_classes(estimator):
    y = np.arange(400) % 4
    y_new = np.repeat([4, 0], 20)
    X_test = make_blobs(y, 1)
    expected = estimator.fit(make_blobs(y, 0), y).decision_function(X_test)
    with pytest.raises(InputError, match="none of 1, 2, 3"):
        update(estimator, make_blobs(y_new, 2), y_new)
    assert_array_equal(estimator.decision_function(X_test), expected)


@pytest.mark.parametrize("flags", ["", "--algorithm sgd"])
def test_update_reads_weight_column(run_cli, flags):
    X, y = make_table(3000)
    # Rows from index 1000 have weight 0 and inverted labels.
    frame = X.assign(w=np.where(np.arange(3000) < 1000, 50, 0), label=y)
    frame.loc[1000:, "label"] = np.where(y[1000:] == "no", "yes", "no")
    frame[:500].to_csv("old.csv", index=False)
    frame[500:].to_csv("new.csv", index=False)
    run_cli("train old.csv --weights w -o old", flags)
    assert run_cli("update old new.csv -o new --json").json["held_out"]["rows"] == 500
    assert load("new").score(X, y) > 0.73
    expected = load("new").decision_function(X)
    assert_allclose(update(load("old"), frame[500:], frame.label[500:]).decision_function(X), expected)

    frame[500:].rename(columns={"w": "count"}).to_csv("renamed.csv", index=False)
    run_cli("update old renamed.csv --weights count -o renamed")
    assert_allclose(load("renamed").decision_function(X), expected)

    frame[500:1000].drop(columns="w").to_csv("unweighted.csv", index=False)
    assert "has no column 'w'" in run_cli("update old unweighted.csv -o unweighted").stderr


@pytest.mark.parametrize("flags", ["", "--algorithm sgd"])
def test_update_learns_new_svmlight_indices(run_cli, flags):
    Path("old").write_text("1 1:1 2:1\n0 2:1 3:1\n" * 30)
    Path("new").write_text("1 2:1 8:1\n0 2:1 9:1\n" * 30)
    run_cli("train old -o old.model", flags)
    run_cli("update old.model new -o new.model")
    assert run_cli("evaluate new.model old new --json").json["accuracy"] == 1


def test_update_metrics_use_held_out_rows(run_cli):
    rng = np.random.default_rng(3)
    # The labels are random and each new row is duplicated, so only leakage can raise the held-out accuracy.
    frame = pd.DataFrame(rng.normal(size=(500, 150))).add_prefix("x").assign(label=rng.integers(2, size=500))
    frame[:100].to_csv("old.csv", index=False)
    pd.concat([frame[100:]] * 2).to_csv("new.csv", index=False)
    run_cli("train old.csv -o old")
    metrics = run_cli("update old new.csv -o new --force --json").json["held_out"]
    assert metrics["before"]["log_loss"] == pytest.approx(run_cli("evaluate old new.csv --json").json["log_loss"])
    assert metrics["after"]["accuracy"] < 0.58
    assert run_cli("evaluate new new.csv --json").json["accuracy"] > 0.58
    assert re.search(r"Before: accuracy .*\nAfter:  accuracy", run_cli("update old new.csv -o new --force").stdout)


def test_worse_model_is_written_only_with_force(run_cli, monkeypatch):
    X, y = make_table(2000)
    X.assign(label=y)[:1000].to_csv("old.csv", index=False)
    X.assign(label=y)[1000:].to_csv("new.csv", index=False)
    run_cli("train old.csv -o old")
    original_compute_delta = AdditiveNewtonUpdate.compute_delta

    def add_intercept_error(*arguments):
        delta, run_result = original_compute_delta(*arguments)
        return delta.calibrate(np.ones(1), np.full(1, 3)), run_result

    monkeypatch.setattr(AdditiveNewtonUpdate, "compute_delta", add_intercept_error)
    assert "clearly worse" in run_cli("update old new.csv -o new").error
    assert not Path("new").exists()
    result = workflow.update_file("old", "new.csv", output="new", force=True)
    assert result["held_out"]["after"]["accuracy"] < 0.6


def test_contradictory_rows_raise_warning():
    X, y = make_table(2000)
    with pytest.warns(UserWarning, match="Check that their labels"):
        update(fit_pipeline(X[:1500], y[:1500]), -X[1500:], y[1500:])


@pytest.mark.parametrize("estimator_class", [Perceptron, PerceptronCV])
def test_partial_fit_infers_positive_class(estimator_class):
    X = [[0], [1]]
    assert estimator_class().partial_fit(X, ["not spam", "spam"], ["not spam", "spam"]).positive_class_ == "spam"
    assert estimator_class().partial_fit(X, ["churn", "stay"]).positive_class_ == "churn"


def test_loaded_model_resumes_partial_fit(tmp_path):
    X, y = make_table(3000)
    model = update_pipeline(fit_pipeline(X[:1000], y[:1000]), X[1000:1300], y[1000:1300], 100)
    save(model, tmp_path / "model")
    model = update_pipeline(model, X[1300:1600], y[1300:1600], 100)
    loaded_model = update_pipeline(load(tmp_path / "model"), X[1300:1600], y[1300:1600], 100)
    assert_allclose(model.predict_proba(X), loaded_model.predict_proba(X))


@pytest.mark.parametrize("transformer", [CountVectorizer(), make_column_transformer((MinMaxScaler(), ["a", "b"]))])
def test_update_supports_sklearn_transformers(transformer):
    X, y = make_table(400)
    if isinstance(transformer, CountVectorizer):
        X = [f"word{round(a)} {'up' if b > 0 else 'down'}" for a, b in X[["a", "b"]].to_numpy()]
    model = make_pipeline(transformer, PerceptronCV()).fit(X[:200], y[:200])
    explanations = explain(update(model, X[200:], y[200:]), X[:5])
    assert model[-1].update_scores_["rows"] == 200
    assert_allclose([sum(contributions.values()) for contributions in explanations], model.decision_function(X[:5]))
    feature_names = {name.split(" = ")[0] for name in explanations[0]}
    assert feature_names <= {*transformer.get_feature_names_out(), "(average row)"}


def test_dates_are_clipped_until_update_extends_range(tmp_path):
    X, _ = make_table(1200)
    days = np.arange(1200) // 40
    y = X.a + (days - 15) / 8 > 0
    model = fit_pipeline(X.assign(on=(np.datetime64("2025-03-01") + days).astype(str)), y)
    # These dates are 28 years apart, and so share their month and weekday.
    X_2026 = X[:1].assign(on="2026-03-02")
    X_2054 = X[:1].assign(on="2054-03-02")
    save(model, tmp_path / "model")
    expected = model.decision_function(X_2026)
    for pipeline in model, load(tmp_path / "model"):
        assert_allclose(pipeline.decision_function(X_2054), expected)
        assert_allclose(pipeline.decision_function(X_2054.to_dict("records")), expected)

    update(model, X.assign(on="2026-03-02"), X.a > -9, force=True)
    date_index = 5
    assert model[0].transform(X_2026)[0, date_index] > load(tmp_path / "model")[0].transform(X_2026)[0, date_index]
