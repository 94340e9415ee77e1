"""An unseen or missing category scores as the average training row's category."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import draw_labels
from sklearn.pipeline import make_pipeline

from rosenblatt import (
    AdditivePerceptron,
    DualPerceptron,
    Perceptron,
    PerceptronCV,
    TableEncoder,
    explain,
    load,
    save,
    to_onnx,
    update,
    workflow,
)

LINEAR_MODELS = {
    "additive": lambda: AdditivePerceptron(interactions=0),
    "interactions": lambda: AdditivePerceptron(interactions=[("load", "plant"), ("plant", "shift")]),
    "calibrated": lambda: make_pipeline(TableEncoder(), PerceptronCV()),
    "classic": lambda: make_pipeline(TableEncoder(), Perceptron()),
}
NONLINEAR_MODELS = {
    "rbf": lambda: make_pipeline(TableEncoder(), PerceptronCV(kernel="rbf")),
    "poly": lambda: make_pipeline(TableEncoder(), DualPerceptron(kernel="poly", max_iter=5)),
    "vote": lambda: make_pipeline(TableEncoder(), Perceptron(predictor="vote", max_iter=3)),
}
MODELS = LINEAR_MODELS | NONLINEAR_MODELS


def make_table(category_count, row_count=1500, seed=0, effect_size=0.7):
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(2, category_count + 2)
    codes = rng.choice(category_count, row_count, p=frequencies / frequencies.sum())
    load_values = rng.normal(size=row_count)
    effects = effect_size * rng.normal(size=category_count)
    X = pd.DataFrame({"load": load_values, "plant": [f"p{code}" for code in codes]})
    X["shift"] = rng.choice(["day", "night"], row_count)
    return X, draw_labels(rng, -3 + 2 * load_values + effects[codes] * (1 + load_values / 2))


def score_plants(model, plants):
    return model.decision_function(pd.DataFrame({"load": 1.2, "plant": plants, "shift": "day"}))


@pytest.mark.parametrize("category_count", [3, 12])
@pytest.mark.parametrize("name", LINEAR_MODELS)
def test_unseen_category_has_mean_score(name, category_count):
    X, y = make_table(category_count)
    model = LINEAR_MODELS[name]().fit(X, y)
    expected = score_plants(model, X["plant"]).mean()
    assert_allclose(score_plants(model, ["new", None, ""]), expected, atol=1e-9)
    assert_allclose(model.decision_function({"load": 1.2, "plant": "new", "shift": "day"}), expected, atol=1e-9)
    contributions = explain(model, {"load": 1.2, "plant": "new", "shift": "day"})[0]
    assert sum(contributions.values()) == pytest.approx(expected)


@pytest.mark.parametrize("name", NONLINEAR_MODELS)
def test_nonlinear_model_averages_over_categories(name, tmp_path):
    X, y = make_table(3, effect_size=3)
    model = NONLINEAR_MODELS[name]().fit(X, y)
    seen_scores = score_plants(model, X["plant"])
    actual = score_plants(model, ["new", "p1", None])
    assert_allclose(actual[[0, 2]], seen_scores.mean(), atol=np.ptp(seen_scores) / 16)
    pd.DataFrame({"load": 1.2, "plant": ["new", "p1", None], "shift": "day"}).to_csv(tmp_path / "new.csv", index=False)
    assert_allclose(workflow.predict(model, tmp_path / "new.csv")["score"], actual, atol=1e-4)


@pytest.mark.parametrize(("seed", "category_count", "row_count"), [(0, 2, 600), (1, 9, 600), (2, 200, 3000)])
@pytest.mark.parametrize("name", MODELS)
def test_unseen_and_missing_scores_are_within_range(name, seed, category_count, row_count):
    X, y = make_table(category_count, row_count, seed)
    model = MODELS[name]().fit(X, y)
    seen_scores = score_plants(model, X["plant"].unique())
    for score in score_plants(model, ["new", None]):
        assert seen_scores.min() - 1e-6 <= score <= seen_scores.max() + 1e-6
    loads = [None, *np.linspace(X["load"].min(), X["load"].max(), 200)]
    missing_score, *seen_scores = model.decision_function(pd.DataFrame({"load": loads, "plant": "p0", "shift": "day"}))
    assert min(seen_scores) <= missing_score <= max(seen_scores)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "vote"])
def test_saved_and_exported_models_agree(name, tmp_path, onnxruntime):
    model = MODELS[name]().fit(*make_table(12))
    query = pd.DataFrame({"load": [1.2, -0.3, 0.5], "plant": ["new", "p11", ""], "shift": ["day", "dusk", "dusk"]})
    expected = model.decision_function(query)
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").decision_function(query), expected, atol=1e-6)
    to_onnx(model, tmp_path / "model.onnx")
    inputs = {column: query[column].to_numpy(float if column == "load" else object) for column in query}
    scores = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["scores"], inputs)[0]
    assert_allclose(scores.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("category_count", [3, 12])
def test_term_table_scores_unseen_category(category_count, tmp_path):
    X, y = make_table(category_count)
    X = X.drop(columns="load")
    model = AdditivePerceptron(interactions=[("plant", "shift")]).fit(X, y)
    workflow.export_terms(model, tmp_path / "terms.csv")
    with open(tmp_path / "terms.csv", encoding="utf-8-sig", newline="") as file:
        scores = {(row["term"], row["value"], row["value_2"]): float(row["score"]) for row in csv.DictReader(file)}
    interaction_value = "(unseen)" if category_count > 7 else "(other)"
    keys = [("(intercept)", "", ""), ("plant", "(other)", ""), ("shift", "day", "")]
    total = sum(scores[key] for key in [*keys, ("plant × shift", interaction_value, "day")])
    assert total == pytest.approx(model.decision_function({"plant": "new", "shift": "day"})[0])


def test_infrequent_category_scores_near_average():
    X, y = make_table(2, row_count=4000, effect_size=0)
    X.loc[X["load"].nsmallest(2).index, "plant"] = None
    missing_score, known_score = score_plants(AdditivePerceptron().fit(X, y), [None, "p0"])
    assert missing_score == pytest.approx(known_score, abs=0.25)


@pytest.mark.parametrize("name", ["additive", "interactions", "calibrated"])
def test_update_scores_new_category_like_refit(name):
    X, y = make_table(3, row_count=4000)
    model = MODELS[name]().fit(X, y)
    batch = X[:200].copy()
    batch.loc[batch["load"].idxmin(), "plant"] = "new"
    refit_model = MODELS[name]().fit(pd.concat([X, batch]), np.append(y, y[:200]))
    expected_score = score_plants(refit_model, ["new"])[0]
    assert score_plants(update(model, batch, y[:200]), ["new"])[0] == pytest.approx(expected_score, abs=0.2)
