"""Metrics, counts and importances describe the real rows, and a report shows only the model's columns."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import draw_labels
from sklearn import metrics

from rosenblatt import AdditivePerceptron, PerceptronCV, explain, load, save, update, workflow


def make_table(row_count=2000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.lognormal(size=row_count), "tenure": rng.normal(size=row_count)})
    X["tier"] = rng.choice(["gold", "basic"], row_count, p=[0.2, 0.8])
    return X, draw_labels(rng, -3 + 0.5 * X["debt"] + X["tenure"] + 2 * (X["tier"] == "gold"))


@pytest.mark.parametrize("options", [{}, {"test": "data.csv"}, {"algorithm": "sgd"}, {"text": "note"}])
def test_report_omits_unused_columns(run_cli, options):
    X, y = make_table(300)
    secrets = {"email": [f"secret{index}@example.org" for index in range(300)], "id": np.arange(300) + 7_654_000}
    X.assign(note="please call back", label=y, **secrets).to_csv("data.csv", index=False)
    with pytest.warns(UserWarning, match="'id'"):
        workflow.train("data.csv", ignore="email", report="report.html", output="model", **options)
    report = Path("report.html").read_text("utf-8")
    assert "<small>tenure</small>" in report
    assert not re.search(r"secret|> ?7654\d{3}", report)
    assert b"secret" not in Path("model").read_bytes()


@pytest.mark.parametrize("row_count", [2000, 40_000])
def test_class_weights_change_no_statistic(row_count, tmp_path):
    X, y = make_table(row_count)
    model = AdditivePerceptron(class_weight="balanced", interactions=0).fit(X, y)
    assert model.cv_scores_["baseline"] == pytest.approx(1 - y.mean(), abs=0.02)
    assert model.cv_scores_["accuracy"] == pytest.approx(model.score(X, y), abs=0.02)
    workflow.export_terms(model, tmp_path / "terms.csv")
    fractions = pd.read_csv(tmp_path / "terms.csv").set_index("value")["share"]
    assert fractions["gold"] == pytest.approx(np.mean(X["tier"] == "gold"))
    X_new, y_new = make_table(500, seed=1)
    expected_accuracy = model.score(X_new, y_new)
    assert update(model, X_new, y_new).update_scores_["before"]["accuracy"] == pytest.approx(expected_accuracy)


def test_row_weights_match_scikit_learn(run_cli):
    X, y = make_table()
    weights = np.random.default_rng(0).choice([0, 0.001, 0.02], len(y))
    X.assign(w=weights, label=y).to_csv("data.csv", index=False)
    summary = run_cli("train data.csv --weights w -o model --json").json
    result = run_cli("evaluate model data.csv --json").json
    probabilities = load("model").predict_proba(X)[:, 1]
    predictions = probabilities >= 0.5
    assert result["weighted"] is True
    assert result["rows"] == len(y)
    assert [entry["rows"] for entry in result["by_class"]] == np.bincount(y).tolist()
    for actual, metric, values in [
        (result["accuracy"], metrics.accuracy_score, predictions),
        (summary["train_accuracy"], metrics.accuracy_score, predictions),
        (result["by_class"][1]["precision"], metrics.precision_score, predictions),
        (result["auc"], metrics.roc_auc_score, probabilities),
        (result["log_loss"], metrics.log_loss, probabilities),
    ]:
        assert actual == pytest.approx(metric(y, values, sample_weight=weights))
    assert "2,000 weighted rows" in run_cli("evaluate model data.csv").stdout

    X.assign(label=y).to_csv("unweighted.csv", index=False)
    command_result = run_cli("train data.csv --weights w --test unweighted.csv --json")
    assert command_result.json["test_accuracy"] == pytest.approx(np.mean(predictions == y))
    assert "has no column 'w'" in command_result.stderr


@pytest.mark.parametrize("is_nonlinear", [False, True])
def test_importance_is_deviation_of_contributions(is_nonlinear, tmp_path):
    X, y = make_table(3000)
    if is_nonlinear:
        y = draw_labels(np.random.default_rng(1), np.log(X["debt"]) * (1 + X["tenure"]) + X["tenure"] ** 2 - 1)
    save(AdditivePerceptron(interactions=[("debt", "tenure")]).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    contributions = pd.DataFrame(
        {tuple(re.findall(r"(\w+) = ", name)): value for name, value in row.items()} for row in explain(model, X)
    )
    expected = [contributions[term].std() for term in model.terms_]
    np.testing.assert_allclose(model.term_importances_, expected, rtol=0.01)


@pytest.mark.parametrize("kernel", ["additive", "linear"])
def test_outlier_does_not_set_importance(run_cli, kernel):
    X, y = make_table()
    X.loc[77, "tenure"] = -1e12
    X.assign(label=y).to_csv("data.csv", index=False)
    result = run_cli(f"train data.csv --kernel {kernel} --json").json
    importances = {entry["feature"]: entry["effect"] for entry in result["strongest_weights"]}
    assert importances["tenure"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(("positive", "expected"), [(None, "churn"), ("stay", "stay")])
@pytest.mark.parametrize("estimator", [AdditivePerceptron, PerceptronCV])
def test_contributions_favour_positive_class(estimator, positive, expected, tmp_path):
    X, y = make_table()
    X = X[["debt", "tenure"]]
    y = np.where(y, "churn", "stay")
    save(estimator(positive=positive).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.positive == positive
    assert model.positive_class_ == expected
    probabilities = model.predict_proba(X[:20])[:, model.classes_.tolist().index(expected)]
    totals = [sum(row.values()) for row in explain(model, X[:20])]
    np.testing.assert_allclose(totals, np.log(probabilities / (1 - probabilities)), atol=1e-9)


@pytest.mark.parametrize(("positive", "direction"), [("churn", 1), ("stay", -1)])
def test_monotonic_constraint_refers_to_positive_class(positive, direction):
    X, y = make_table()
    model = AdditivePerceptron(positive=positive, monotonic_cst={"tenure": direction})
    model.fit(X, np.where(y, "churn", "stay"))
    churn_probabilities = model.predict_proba({"debt": [1, 1], "tenure": [-2, 2], "tier": ["gold"] * 2})[:, 0]
    assert churn_probabilities[1] > churn_probabilities[0] + 0.4
