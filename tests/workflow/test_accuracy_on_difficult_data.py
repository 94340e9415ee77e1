"""`PerceptronCV` matches logistic regression on data with skew, outliers, duplicates, weights and rare classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import draw_labels, write_numbers
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosenblatt import PerceptronCV, TableEncoder, load, read_table
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.model_selection.sample import compute_class_counts_and_totals
from rosenblatt.core.model_selection.stratified_sampling import draw_stratified_sample
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.io import text


def fit_baseline(X, y, weights=None):
    """Return a logistic regression on standardized features."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    normalized_weights = None if weights is None else weights / weights.mean()
    return model.fit(X, y, logisticregression__sample_weight=normalized_weights)


def draw_table(rng, row_count, feature_count, positive_rate, is_skewed):
    """Return normal, binary, and log-normal or correlated features with random scales and offsets, and labels."""
    X = rng.normal(size=(row_count, feature_count))
    X[:, 1::3] = X[:, 1::3] > 1
    X[:, 2::3] = np.exp(X[:, 2::3]) if is_skewed else X[:, 2::3] + X[:, :1]
    scores = (X - X.mean(axis=0)) @ rng.normal(size=feature_count)
    y = draw_labels(rng, 1.3 * scores / scores.std() + special.logit(positive_rate))
    scales = 10.0 ** rng.integers(-2, 4, feature_count)
    offsets = 100 * rng.integers(0, 2, feature_count)
    return X * scales + offsets, y


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    size_and_rate=st.sampled_from([(150, 0.4), (600, 0.15), (5000, 0.02), (5000, 0.5), (35_000, 0.004), (35_000, 0.3)]),
    feature_count=st.integers(3, 12),
    conditions=st.sets(st.sampled_from(["skew", "outliers", "weights", "duplicates", "sparse"])),
)
def test_random_tables_match_baseline(seed, size_and_rate, feature_count, conditions):
    """The baseline trains on clean rows, so outliers and duplicates must not reduce accuracy."""
    row_count, positive_rate = size_and_rate
    rng = np.random.default_rng(seed)
    X, y = draw_table(rng, row_count + 30_000, feature_count, positive_rate, is_skewed="skew" in conditions)
    X, X_test = np.split(X, [row_count])
    y, y_test = np.split(y, [row_count])
    weights = rng.lognormal(size=row_count) if "weights" in conditions else np.ones(row_count)
    expected = fit_baseline(X, y, weights).predict_proba(X_test)[:, 1]

    if "outliers" in conditions:
        X[rng.choice(row_count, 2), [0, 2]] = [1e9, -1e7]
    repeat_count = 3 if "duplicates" in conditions else 1
    indices = rng.permutation(np.tile(np.arange(row_count), repeat_count))
    layout = sparse.csr_array if "sparse" in conditions else np.asarray
    actual = PerceptronCV().fit(layout(X[indices]), y[indices], weights[indices]).predict_proba(X_test)[:, 1]

    # Sampling error grows as the effective number of positive rows falls.
    effective_positive_count = y.sum() * weights.mean() ** 2 / (weights**2).mean()
    tolerance = 1 / effective_positive_count
    assert roc_auc_score(y_test, actual) > roc_auc_score(y_test, expected) - 0.003 - 1.5 * tolerance
    assert log_loss(y_test, actual) < log_loss(y_test, expected) * (1.005 + 4 * tolerance)


@pytest.mark.parametrize("row_count", [20_000, 70_000])
def test_rare_event_coefficients_match_baseline(row_count):
    rng = np.random.default_rng(row_count)
    X = np.column_stack([rng.gamma(4, 300, row_count), rng.random((row_count, 2)) < 0.2])
    y = draw_labels(rng, X @ [0.001, 0.6, -0.7] - 5)
    expected = fit_baseline(X, y)[-1].coef_[0] / X.std(axis=0)
    assert_allclose(PerceptronCV().fit(X, y).coef_[0], expected, rtol=0.15)


@pytest.mark.parametrize("row_count", [9000, 90_000])
def test_probabilities_match_category_rates(row_count):
    rng = np.random.default_rng(1)
    rates = np.array([0.01, 0.1, 0.5, 0.7, 0.99, 1])
    categories = rng.integers(6, size=row_count)
    model = PerceptronCV().fit(np.eye(6)[categories], rng.random(row_count) < rates[categories])
    assert_allclose(model.predict_proba(np.eye(6))[:, 1], rates, atol=0.03)


@pytest.mark.parametrize(("row_count", "class_count"), [(8000, 3), (50_000, 2), (50_000, 3), (250_000, 3)])
def test_separated_rare_class_is_recalled(row_count, class_count):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(row_count + 300, 8))
    y = draw_labels(rng, 2 * X[:, 0]) * (class_count - 2)
    # The rare class has 20 training rows, and all 300 test rows.
    X[-320:, 3] -= 5
    y[-320:] = class_count - 1
    model = PerceptronCV().fit(X[:row_count], y[:row_count])
    assert model.score(X[row_count:], y[row_count:]) > 0.6


@pytest.mark.parametrize(("kernel", "row_count", "stride"), [("linear", 32_000, 100), ("rbf", 2500, 10)])
def test_high_weight_rows_determine_boundary(kernel, row_count, stride):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(row_count, 3))
    y = draw_labels(rng, 3 * X[:, 0])
    y[::stride] = draw_labels(rng, 3 * X[::stride, 1])
    weights = np.ones(row_count)
    weights[::stride] = 2000
    assert PerceptronCV(kernel=kernel).fit(X, y, weights).score(X, X[:, 1] > 0) > 0.9


def test_sample_keeps_rare_classes_and_high_weight_rows():
    y = np.append(np.arange(49_990) % 2, [2] * 10)
    weights = np.ones(50_000)
    weights[1234] = 5000
    source = InMemorySource(make_dataset(np.arange(50_000.0)[:, None], y, np.arange(3), weights))
    sample = draw_stratified_sample(source, np.array([500, 500, 10]), *compute_class_counts_and_totals(source))
    assert_allclose(sample.count_rows_by_class(), [500, 500, 10], rtol=0.2)
    # Row 1234 has 5,000 of its class's total weight of about 30,000.
    weight_fraction = sample.weights[sample.X[:, 0] == 1234].sum() / sample.sum_weights_by_class()[0]
    assert weight_fraction == pytest.approx(1 / 6, rel=0.05)


def test_few_shot_wide_data_matches_baseline():
    rng = np.random.default_rng(4)
    y = np.tile(np.arange(12), 204)
    X = 0.25 * rng.normal(size=(12, 256))[y] + rng.normal(size=(len(y), 256))
    actual = PerceptronCV().fit(X[:48], y[:48]).score(X[48:], y[48:])
    expected = fit_baseline(X[:48], y[:48]).score(X[48:], y[48:])
    assert actual > expected - 0.015


def test_kernel_is_calibrated_on_noisy_data():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(19_000, 25))
    y = draw_labels(rng, X[:, 0] - X[:, 1])
    model = PerceptronCV(kernel="rbf").fit(X[:9000], y[:9000])
    mean_confidence = model.predict_proba(X[9000:]).max(axis=1).mean()
    assert mean_confidence == pytest.approx(model.score(X[9000:], y[9000:]), abs=0.025)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("outlier", [0, 1e5, -1e14])
def test_fit_is_robust_to_outlier(kernel, outlier):
    rng = np.random.default_rng(6)
    X = rng.normal(size=(4600, 4))
    y = draw_labels(rng, X @ [2, -1, 1, 0])
    X[:, 0] += 2000  # With this offset, 0 is an outlier too.
    expected = PerceptronCV(kernel=kernel).fit(X[:600], y[:600]).predict_proba(X[600:])
    X[77, 0] = outlier
    actual = PerceptronCV(kernel=kernel).fit(X[:600], y[:600]).predict_proba(X[600:])
    assert log_loss(y[600:], actual) < log_loss(y[600:], expected) + 0.015


def test_partial_fit_is_robust_to_outlier():
    X, y = draw_table(np.random.default_rng(7), 6000, 5, positive_rate=0.4, is_skewed=False)
    model = PerceptronCV().fit(X[:1000], y[:1000])
    initial_loss = log_loss(y[2000:], model.predict_proba(X[2000:]))
    X[1500, 0] = 1e12
    model = model.partial_fit(X[1000:2000], y[1000:2000])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < initial_loss + 0.01


@pytest.mark.parametrize("flags", ["", "--memory 100KB"])
def test_outlier_is_reported_and_excluded_from_statistics(run_cli, monkeypatch, flags):
    monkeypatch.setattr(text, "BLOCK_BYTES", 9000)
    rng = np.random.default_rng(8)
    table = pd.DataFrame({"pay": rng.normal(3000, 500, 3000).round(), "day": np.arange(3000) ** 2})
    table["label"] = draw_labels(rng, (table.pay - 3000) / 200)
    table.loc[::9, "pay"] = np.nan
    inlier_mean = table.pay[:-1].mean()
    table.loc[2999, "pay"] = 31_000_000
    table.to_csv("data.csv", index=False)

    stderr = run_cli("train data.csv -o model", flags).stderr
    assert "scaling: pay = 31000000 (line 3001)\n" in stderr
    assert "pay (334)" in stderr
    model = load("model")
    assert model[0].features_.numeric_encoder.fill_values[0] == pytest.approx(inlier_mean)
    assert model.score(table, table.label) > 0.78


def test_streamed_rare_event_matches_baseline(run_cli):
    X, y = draw_table(np.random.default_rng(9), 80_000, 4, positive_rate=0.005, is_skewed=True)
    write_numbers("data", X[:40_000], y[:40_000])
    run_cli("train data --memory 1MB -o model")
    actual = load("model").decision_function(X[40_000:])
    expected = fit_baseline(X[:40_000], y[:40_000]).decision_function(X[40_000:])
    assert roc_auc_score(y[40_000:], actual) > roc_auc_score(y[40_000:], expected) - 0.005


def test_stroke_risk_factors_have_positive_weights(public_data):
    X, y = read_table(public_data / "tables" / "stroke.csv.gz", label="stroke")
    model = make_pipeline(TableEncoder(), PerceptronCV()).fit(X, y)
    weights = dict(zip(model[0].get_feature_names_out(), model[-1].coef_[0], strict=True))
    assert min(weights["hypertension"], weights["heart_disease"], weights["age"]) > 0
    assert model[-1].cv_scores_["auc"] > 0.83
