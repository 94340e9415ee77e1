"""Constraints, contributions, calibration, segments, costs and drift, against scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from rosenblatt import AdditivePerceptron, InputError, PerceptronCV, TableEncoder, explain, load, save, update, workflow


def make_loans(row_count, seed):
    """Return applicants with their `outcome`. The positive class, fraud, sorts first."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"income": rng.lognormal(10, 0.5, row_count).round(), "age": rng.integers(18, 80, row_count)})
    frame["region"] = rng.choice(["north", "south", "west"], row_count, p=[0.5, 0.3, 0.2])
    frame["opened"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=row_count), "D")
    log_odds = 10 - np.log(frame["income"]) + ((frame["age"] - 45) / 20) ** 2 - 1.5
    log_odds += (frame["region"] == "west") * (frame["age"] - 45) / 12
    frame["outcome"] = np.where(rng.random(row_count) < expit(log_odds), "fraud", "ok")
    frame.loc[rng.random(row_count) < 0.05, "income"] = np.nan
    return frame


TRAIN = make_loans(5000, seed=0)
TEST = make_loans(3000, seed=1)


def fit_loans(estimator, frame=TRAIN):
    return estimator.fit(frame.drop(columns="outcome"), frame["outcome"])


@pytest.fixture(scope="module")
def model():
    return fit_loans(AdditivePerceptron())


def compute_reference_index(old, new):
    """Return the population stability index over the deciles or the categories of `old`."""
    if pd.api.types.is_numeric_dtype(old):
        edges = [-np.inf, *old.quantile(np.arange(1, 10) / 10, interpolation="lower").unique(), np.inf]
        old, new = (pd.cut(values, edges, labels=False).fillna(-1) for values in (old, new))
    elif len(old):
        frequencies = old.value_counts(normalize=True, dropna=False)
        old, new = (values.where(values.isin(frequencies.index[frequencies >= 0.01]), "other") for values in (old, new))
    expected, actual = (values.value_counts(normalize=True, dropna=False) for values in (old, new))
    return ((actual - expected) * np.log(actual / expected)).sum()


def check_review(model, train, test, label, by):
    result = workflow.evaluate(model, test, label=label, by=by, costs=(1, 4))
    X = test.drop(columns=label)
    y = (test[label] == model.positive_class_).to_numpy()
    probabilities = model.predict_proba(X)[:, list(model.classes_).index(model.positive_class_)]

    observed, predicted = calibration_curve(y, probabilities, n_bins=10, strategy="quantile")
    assert_allclose([rates["observed"] for rates in result["calibration"]], observed)
    assert_allclose([rates["predicted"] for rates in result["calibration"]], predicted)

    assert set(result["segments"]) == set(test[by])
    for value, segment in result["segments"].items():
        mask = (test[by] == value).to_numpy()
        assert segment["rows"] == mask.sum()
        assert segment["accuracy"] == pytest.approx(accuracy_score(y[mask], probabilities[mask] >= 0.5))
        assert segment["auc"] == pytest.approx(roc_auc_score(y[mask], probabilities[mask]))
        assert segment["log_loss"] == pytest.approx(log_loss(y[mask], probabilities[mask]))
        assert segment["predicted"] == pytest.approx(probabilities[mask].mean())
        assert segment["observed_spread"] == pytest.approx(y[mask].std() / mask.sum() ** 0.5, rel=0.1)

    def compute_cost(threshold):
        return np.where(probabilities >= threshold, ~y, 4 * y).mean()

    assert result["best_cost"] == pytest.approx(compute_cost(result["best_threshold"]))
    assert result["best_cost"] <= min(map(compute_cost, np.linspace(0, 1, 500))) + 1e-12

    for name in result["drift"].keys() - {"opened"}:
        assert result["drift"][name] == pytest.approx(compute_reference_index(train[name], test[name]), abs=1e-6)
    assert max(result["score_drift"], *result["drift"].values()) < 0.02
    assert result["shifted"] == []


def test_review_matches_references(model):
    check_review(model, TRAIN, TEST, "outcome", "region")


@pytest.mark.parametrize(
    ("file_name", "label", "by", "amount"),
    [("bank_churn", "Exited", "Geography", "Balance"), ("travel_claims", "Claim", "Agency Type", "Net Sales")],
)
def test_review_of_public_tables(public_data, file_name, label, by, amount):
    frame = pd.read_csv(public_data / "tables" / f"{file_name}.csv.gz").sample(frac=1, random_state=0)
    frame = frame.drop(columns=["RowNumber", "CustomerId"], errors="ignore")
    train, test = frame[: len(frame) * 7 // 10], frame[len(frame) * 7 // 10 :]
    model = AdditivePerceptron().fit(train.drop(columns=label), train[label])
    check_review(model, train, test, label, by)
    assert workflow.evaluate(model, test.assign(**{amount: test[amount] / 10}), label=label)["shifted"] == [amount]


@pytest.mark.parametrize("estimator", [AdditivePerceptron(), make_pipeline(TableEncoder(), PerceptronCV())])
def test_predict_names_only_shifted_columns(estimator, tmp_path, run_cli):
    save(fit_loans(estimator), tmp_path / "loans.model")
    TEST[:40].to_csv("same.csv", index=False)
    assert "Distributed" not in run_cli("predict loans.model same.csv").stderr
    later = TEST.assign(age=TEST["age"] + 25, region="west", opened=TEST["opened"] + pd.Timedelta(days=900))
    later.drop(columns="outcome").to_csv("later.csv", index=False)
    warning = run_cli("predict loans.model later.csv").stderr
    assert [name for name in TEST if repr(name) in warning] == ["age", "region"]


def test_update_adds_its_rows_to_the_reference():
    model = fit_loans(AdditivePerceptron(), TRAIN[:1000])
    later = TEST.assign(region="east")
    assert workflow.evaluate(model, later)["shifted"] == ["region"]
    update(model, later.drop(columns="outcome"), later["outcome"], force=True)
    assert workflow.evaluate(model, pd.concat([TRAIN[:1000], later]))["drift"]["region"] == pytest.approx(0, abs=1e-9)


def test_segments_merge_spellings_and_need_not_be_inputs(model):
    branches = np.resize(["Hull", " hull", None, "York"], len(TEST))
    segments = workflow.evaluate(model, TEST.assign(branch=branches), by="branch")["segments"]
    assert {name: metrics["rows"] for name, metrics in segments.items()} == {
        "(missing)": 750,
        "Hull": 1500,
        "York": 750,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [({"by": "income"}, "distinct values"), ({"by": "town"}, "town"), ({"costs": "1"}, "two numbers")],
)
def test_invalid_review_options(model, options, message):
    with pytest.raises(InputError, match=message):
        workflow.evaluate(model, TEST, **options)


def test_constraints_give_the_same_model_in_both_interfaces(run_cli):
    TRAIN.to_csv("loans.csv", index=False)
    result = run_cli("train loans.csv -o loans.model --monotonic income=-1 --interactions age:region --json").json
    directions = {tuple(term["columns"]): term["direction"] for term in result["terms"]}
    assert directions == {("income",): -1, ("age",): 0, ("region",): 0, ("opened",): 0, ("age", "region"): 0}
    expected = fit_loans(AdditivePerceptron(monotonic_cst={"income": -1}, interactions=[("age", "region")]))
    assert_allclose(load("loans.model").predict_proba(TEST), expected.predict_proba(TEST), atol=1e-6)
    assert load("loans.model")[-1].monotonic_cst == {"income": -1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--monotonic income", "--monotonic must be pairs"),
        ("--monotonic region=1", "--monotonic names 'region'"),
        ("--interactions age", "--interactions must be a count"),
        ("--interactions 2 --kernel linear", "require an additive model"),
    ],
)
def test_invalid_constraints(run_cli, flags, message):
    TRAIN[:200].to_csv("loans.csv", index=False)
    assert message in run_cli("train loans.csv", flags).error


@pytest.mark.parametrize("class_count", [2, 3])
def test_contributions_sum_to_the_decision_function(class_count):
    X = TRAIN[:1500].drop(columns="outcome")
    X["note"] = [
        f"asked about {region} fees on day {age} of the {age % 7} week" for age, region in X[["age", "region"]].values
    ]
    y = np.where((X["age"] > 70) & (class_count == 3), "review", TRAIN["outcome"][:1500])
    model = AdditivePerceptron(text=["note"]).fit(X, y)
    contributions = model.compute_contributions(X)
    assert contributions.shape[:2] == (len(X), len(model.terms_))
    assert_allclose(contributions.sum(axis=1) + model.intercept_, model.decision_function(X), atol=1e-9)
    assert model.feature_importances_.shape == (5,)
    assert (model.feature_importances_**2).sum() == pytest.approx((model.term_importances_**2).sum())


def test_term_tables_reproduce_contributions(model):
    contributions = -model.compute_contributions(TEST)  # The tables favour fraud, which is classes_[0].
    ages = model.get_term_table("age").drop_nulls("age")
    assert ages.columns == ["age", "score", "standard_error", "row_count"]
    assert_allclose(
        np.interp(TEST["age"], ages["age"], ages["score"]), contributions[:, model.terms_.index(("age",))], atol=1e-9
    )
    row_counts = dict(model.get_term_table("region").select("region", "row_count").rows())
    assert row_counts == TRAIN["region"].value_counts().to_dict() | {"(other)": 0}
    assert model.get_term_table(("region", "age")).columns[:2] == ["age", "region"]
    with pytest.raises(InputError, match="Its terms are"):
        model.get_term_table("height")


def test_supporting_contributions_favour_the_decision(model, run_cli):
    save(model, "loans.model")
    model = load("loans.model").set_params(threshold=0.2)
    signs = np.where(model.predict(TEST[:200]) == "fraud", 1, -1)
    explanations = explain(model, TEST[:200], top=2, supporting=True)
    for sign, explanation, complete in zip(signs, explanations, explain(model, TEST[:200]), strict=True):
        expected = [name for name, value in complete.items() if sign * value > 0 and name != "(average row)"][:2]
        assert list(explanation) == [*expected, "(all else)", "(average row)"]
        assert sum(explanation.values()) == pytest.approx(sum(complete.values()))
    TEST[:200].to_csv("rows.csv", index=False)
    output = run_cli("predict loans.model rows.csv --explain 2 --supporting --threshold 0.2 --json").json
    for sign, reason in zip(signs, output["reason_1"], strict=True):
        assert reason is None or ("(+" in reason) == (sign > 0)
