"""What an estimator learns from a preceding `TableEncoder`, shifted columns, and updates during predictions."""

import threading

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from rosenblatt import (
    AdditivePerceptron,
    InputError,
    PerceptronCV,
    TableEncoder,
    TextVectorizer,
    explain,
    load,
    save,
    update,
    workflow,
)


def make_table(seed, row_count=600, shop_count=4):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"price": rng.normal(80, 12, row_count), "shop": rng.integers(0, shop_count, row_count)})
    return X, (rng.random(row_count) < expit((X["price"] - 80) / 8 + X["shop"] % 2)).astype(int)


def test_pipeline_equals_estimator_with_column_options(tmp_path):
    X, y = make_table(0)
    X.loc[y[y == 1].index[::4], "price"] = -1
    options = {"categorical": ["shop"], "missing": ["-1"]}
    estimator = AdditivePerceptron(monotonic_cst={"price": 1}, **options).fit(X, y)
    pipeline = make_pipeline(TableEncoder(**options), AdditivePerceptron(monotonic_cst={"price": 1})).fit(X, y)
    assert pipeline.predict_proba(X) == pytest.approx(estimator.predict_proba(X))
    assert pipeline[-1].terms_ == estimator.terms_
    save(estimator, tmp_path / "model")
    assert load(tmp_path / "model").get_params() == estimator.get_params()


def test_estimator_is_usable_without_its_encoder(tmp_path):
    X, y = make_table(0)
    X_encoded = TableEncoder(categorical=["shop"]).fit_transform(X)
    estimator = AdditivePerceptron(interactions=0).fit(X_encoded, y)
    save(estimator, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.terms_ == [("x0",), ("x1",)]
    assert loaded.decision_function(X_encoded) == pytest.approx(estimator.decision_function(X_encoded))
    assert explain(loaded, X_encoded[:1], top=1)


@pytest.mark.parametrize("estimator", [PerceptronCV(), AdditivePerceptron()])
def test_pipeline_groups_folds_by_repeating_id(estimator):
    rng = np.random.default_rng(0)
    customers = np.arange(1500) % 250
    X = pd.DataFrame({"customer_id": [f"C{index}" for index in customers], "age": rng.normal(size=1500)})
    model = make_pipeline(TableEncoder(), estimator).fit(X, rng.integers(0, 2, 250)[customers])
    assert model[-1].cv_scores_["folds_by"] == "groups"
    assert model[-1].cv_scores_["auc"] < 0.65


@pytest.mark.parametrize(("factor", "cause"), [(100, "larger"), (0.01, "smaller"), (np.nan, "missing")])
def test_shifted_column_is_reported(tmp_path, factor, cause):
    model = AdditivePerceptron().fit(*make_table(0))
    X, y = make_table(1)
    X["price"] *= factor
    with pytest.warns(UserWarning, match=f"'price'.*{cause}"):
        model.predict(X)
    X.to_csv(tmp_path / "data.csv", index=False)
    with pytest.warns(UserWarning, match=f"'price'.*{cause}"):
        workflow.predict(model, tmp_path / "data.csv")
    with pytest.raises(InputError, match=f"'price'.*{cause}"):
        update(model, X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", [lambda price: price + 500, lambda price: price.where(price > 80, -999)])
def test_offset_or_code_is_not_reported_as_unit(change):
    X, y = make_table(0)
    assert len(AdditivePerceptron().fit(X, y).predict(X.assign(price=change(X["price"])))) == len(X)


def test_predictions_during_updates_come_from_one_model(tmp_path):
    save(make_pipeline(TableEncoder(categorical=["shop"]), PerceptronCV()).fit(*make_table(0)), tmp_path / "model")
    model = load(tmp_path / "model")
    X, _ = make_table(1, 3000)
    expected = [model.decision_function(X)[0]]
    observed = []

    def run_updates():
        for shop_count in range(5, 15):
            update(model, *make_table(shop_count, 200, shop_count), force=True)
            expected.append(model.decision_function(X)[0])

    thread = threading.Thread(target=run_updates)
    thread.start()
    while thread.is_alive():
        observed.append(model.decision_function(X)[0])
    assert len(expected) == 11
    assert set(observed) <= set(expected)


def test_noise_is_rarely_significant():
    significant_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        metrics = PerceptronCV().fit(rng.normal(size=(80, 4)), rng.integers(0, 2, 80)).cv_scores_
        significant_count += metrics["auc"] - 2 * metrics["auc_spread"] > 0.5
    assert significant_count <= 10


def test_multilabel_search_follows_scikit_learn():
    class RecordingSplitter(KFold):
        def split(self, X, y=None, groups=None):
            received.append(y)
            return super().split(X)

    received = []
    X = np.random.default_rng(0).normal(size=(90, 3))
    model = PerceptronCV(cv=RecordingSplitter(3)).fit(X, X > 0)
    assert np.array_equal(received[0], X > 0)
    assert model.cv_results_["mean_test_score"] == [model.cv_scores_["micro_f1"]]


def test_vectorizer_names_each_column():
    vectorizer = TextVectorizer().fit(["red apple", "red pear"])
    assert len(set(vectorizer.get_feature_names_out())) == vectorizer.n_features_out_
