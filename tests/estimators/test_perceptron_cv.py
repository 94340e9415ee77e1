"""`PerceptronCV`, and the `train` command, which uses it by default."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import get_weights
from samples import BOOK_X, BOOK_Y, format_csv, make_customer_rows, make_noisy_data, write_numbers
from scipy import sparse, special
from scipy.optimize import minimize
from sklearn import metrics, model_selection
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_digits, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from rosenblatt import Perceptron, PerceptronCV, TableEncoder, load, read_table, save
from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import make_unweighted_dataset
from rosenblatt.core.metrics import score_store
from rosenblatt.core.model_selection.calibration import fit_calibration


def make_logistic_data(row_count, class_count=2, seed=0, bias=-1.5):
    """Return rows, labels and the true probabilities. The true coefficients do not depend on `seed`."""
    coefficients = np.random.default_rng(0).standard_normal((6, class_count))
    rng = np.random.default_rng(seed + 1)
    X = rng.standard_normal((row_count, 6))
    probabilities = special.softmax(X @ coefficients + bias * np.arange(class_count), axis=1)
    y = (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return X, y, probabilities


@pytest.mark.parametrize("row_count", [3000, 80_000])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "convert", [np.asarray, lambda X: sparse.csr_array(X * [1, 1e6, 1e-4, 1, 1, 1] + [0, 0, 0, 2020, 0, 0])]
)
def test_probabilities_match_true_distribution(row_count, class_count, convert):
    X, y, _ = make_logistic_data(row_count, class_count)
    X_test, _, true_probabilities = make_logistic_data(5000, class_count, seed=1)
    with warnings.catch_warnings(action="error"):
        model = PerceptronCV().fit(convert(X), y)
    probabilities = model.predict_proba(convert(X_test))
    scores = model.decision_function(convert(X_test))
    assert abs(probabilities - true_probabilities).mean() < 0.02
    assert_allclose(scores, (convert(X_test) @ model.coef_.T + model.intercept_).squeeze(), atol=1e-8)
    logits = scores if class_count > 2 else np.outer(scores, [0, 1])
    assert_allclose(probabilities, special.softmax(logits, axis=1))
    assert_array_equal(probabilities.argmax(axis=1), model.predict(convert(X_test)))
    assert model.cv_scores_["accuracy"] == pytest.approx(true_probabilities.max(axis=1).mean(), abs=0.025)


def test_predict_and_predict_proba_agree_at_zero_score():
    model = PerceptronCV(fit_intercept=False).fit(*make_noisy_data())
    assert model.predict_proba(np.zeros((1, 7))).argmax() == model.predict(np.zeros((1, 7)))[0] == 1


def test_hinge_loss_matches_margin_perceptron():
    X, y, _ = make_logistic_data(400)
    X -= X.mean(axis=0)
    model = PerceptronCV(soft=False, margins=[2], fit_intercept=False).fit(X, y)
    # `margins` is in units of the mean squared row norm. Calibration then rescales the coefficients.
    parameters = {
        "margin": 2 * (X**2).sum(axis=1).mean(),
        "max_iter": model.n_iter_,
        "tol": None,
        "fit_intercept": False,
    }
    ratios = model.coef_ / Perceptron(predictor="average", **parameters).fit(X, y).coef_
    assert_allclose(ratios, abs(ratios[0, 0]))


@pytest.mark.parametrize("class_count", [2, 3])
def test_calibration_minimizes_log_loss(class_count):
    _, y, true_probabilities = make_logistic_data(20_000, class_count)
    scores = 40 * np.log(true_probabilities) + 9 * np.arange(class_count)
    scores = np.diff(scores) if class_count == 2 else scores

    def compute_log_loss(parameters):
        logits = parameters[0] / 40 * scores + parameters[1:]
        return metrics.log_loss(y, special.expit(logits) if class_count == 2 else special.softmax(logits, axis=1))

    dataset = make_unweighted_dataset(scores, y, np.arange(class_count))
    calibration, loss = fit_calibration(scores, dataset, PrimalConfig(margin=10))
    assert loss == pytest.approx(compute_log_loss([40 * calibration.scales[0], *calibration.offsets]))
    assert loss == pytest.approx(minimize(compute_log_loss, np.ones(1 + scores.shape[1])).fun, abs=1e-5)


def test_beats_logistic_regression_on_unscaled_data():
    X, y = load_breast_cancer(return_X_y=True)
    accuracy = model_selection.cross_val_score(PerceptronCV(), X, y).mean()
    baseline_accuracy = model_selection.cross_val_score(LogisticRegression(), X, y).mean()
    assert accuracy > max(baseline_accuracy, 0.965)


def test_rare_features_are_not_amplified():
    X, y = load_digits(return_X_y=True)
    model = PerceptronCV().fit(X, y)
    is_rare = (X > 0).mean(axis=0) < 0.01
    assert abs(model.coef_[:, is_rare]).max() < abs(model.coef_[:, ~is_rare]).max()


def test_cv_auc_is_unbiased_on_noise():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 900))
    y = rng.random(600) < 0.3
    model = PerceptronCV().fit(X[:400], y[:400])
    assert model.cv_scores_["auc"] < 0.6
    assert abs(model.predict_proba(X[400:])[:, 1] - 0.3).mean() < 0.1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    ("X", "y"), [(BOOK_X, BOOK_Y), ([[0], [1]], [0, 1]), ([[0], [1], [2], [9], [8], [7], [30]], list("aaabbbc"))]
)
def test_tiny_datasets_and_singleton_class(kernel, X, y):
    model = PerceptronCV(kernel=kernel).fit(X, y)
    assert model.score(X, y) >= 6 / 7
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "precomputed", metrics.pairwise.laplacian_kernel])
def test_kernels_learn_nonlinear_boundary(kernel):
    X, y = make_moons(900, noise=0.2, random_state=0)
    has_gamma = kernel in ("rbf", "poly")
    if kernel == "precomputed":
        X = metrics.pairwise.rbf_kernel(X, X[:600], gamma=2)
    elif has_gamma:
        X = X * [1000, 1]  # The built-in kernels must standardize the features.
    model = PerceptronCV(kernel=kernel).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.94
    assert metrics.log_loss(y[600:], model.predict_proba(X[600:])) < 0.17
    assert (model.gamma_ is not None) == has_gamma
    assert not hasattr(model, "partial_fit")


@pytest.mark.parametrize("scoring", [None, "roc_auc", lambda model, X, y: -abs(model.decision_function(X)).mean()])
def test_selects_best_candidate(scoring):
    model = PerceptronCV(kernel="rbf", margins=[0.01, 1], gammas=[0.01, 1, 500], scoring=scoring)
    results = model.fit(*make_moons(200, noise=0.2, random_state=0)).cv_results_
    assert len(results["params"]) == 6
    selected_index = results["params"].index({"margin": model.margin_, "gamma": model.gamma_})
    assert results["rank_test_score"][selected_index] == 1
    # The callable rewards scores near zero, so it must select a gamma other than the most accurate one.
    assert (model.gamma_ == 1) == (not callable(scoring))


@pytest.mark.parametrize("cv", [model_selection.TimeSeriesSplit(), model_selection.ShuffleSplit(2, random_state=0), 7])
def test_custom_cv_splitters(cv):
    X, y, _ = make_logistic_data(600)
    model = PerceptronCV(cv=cv).fit(X, y)
    assert model.cv_scores_["rows"] == (600 if cv == 7 else sum(len(test) for _, test in cv.split(X)))


def test_groups_prevent_leakage_between_folds():
    rng = np.random.default_rng(0)
    # Each of 80 rng rows has 4 near-duplicates, which leak its label unless they share a fold.
    X = np.repeat(rng.standard_normal((80, 300)), 4, axis=0)
    groups = np.repeat(np.arange(80), 4)
    y = groups % 2
    X += 0.01 * rng.standard_normal(X.shape)
    assert PerceptronCV().fit(X, y).cv_scores_["auc"] > 0.9
    assert PerceptronCV().fit(X, y, groups=groups).cv_scores_["auc"] < 0.7
    assert PerceptronCV(cv=model_selection.GroupKFold(3)).fit(X, y, groups=groups).cv_scores_["auc"] < 0.7


def test_class_and_sample_weights():
    X, y, _ = make_logistic_data(3000, bias=-4)
    unweighted = PerceptronCV(class_weight=None).fit(X, y)
    balanced = PerceptronCV(class_weight="balanced").fit(X, y)
    assert metrics.recall_score(y, balanced.predict(X)) > metrics.recall_score(y, unweighted.predict(X)) + 0.15
    uniformly_weighted = PerceptronCV().fit(X, y, np.full(3000, 1000))
    assert_allclose(get_weights(uniformly_weighted), get_weights(unweighted), rtol=1e-6)
    # The appended rows are mislabelled, but have a sample weight of zero.
    padded = PerceptronCV().fit(np.vstack([X, 9 * X]), np.append(y, 1 - y), np.arange(6000) < 3000)
    assert_allclose(get_weights(padded), get_weights(unweighted))


@pytest.mark.parametrize("batch_size", [1, 50, 3000])
def test_partial_fit_without_prior_fit(batch_size):
    X, y, _ = make_logistic_data(6000)
    X_test, _, true_probabilities = make_logistic_data(2000, seed=1)
    model = PerceptronCV()
    for start in range(0, 6000, batch_size):
        model.partial_fit(100 * X[start : start + batch_size] + 500, y[start : start + batch_size], [0, 1])
    assert abs(model.predict_proba(100 * X_test + 500) - true_probabilities).mean() < 0.03


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_save_and_load(tmp_path, kernel):
    X, y = make_noisy_data(300, class_count=3)
    X[:, 0] *= 1000
    model = PerceptronCV(kernel=kernel, margins=[1, 3], class_weight="balanced").fit(X, y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert loaded.margin_ == model.margin_
    assert loaded.cv_scores_ == model.cv_scores_
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    if kernel == "linear":
        assert_allclose(loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    "parameters", [{"margins": []}, {"margins": [0]}, {"gammas": "x"}, {"cv": 1}, {"soft": "yes"}, {"kernel": "cubic"}]
)
def test_invalid_parameters_raise(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        PerceptronCV(**parameters).fit(*make_noisy_data())


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_train_command_matches_pipeline(run_cli, kernel):
    Path("data.csv").write_bytes(format_csv(make_customer_rows()).encode())
    X, y = read_table("data.csv")
    pipeline = make_pipeline(TableEncoder(), PerceptronCV(kernel=kernel)).fit(X, y)
    assert run_cli("train data.csv -o model --kernel", kernel).stdout.startswith("Cross-validated accuracy")
    assert run_cli("train data.csv --json --kernel", kernel).json["cv"] == pytest.approx(pipeline[-1].cv_scores_)
    run_cli("predict model data.csv --keep id -o out.csv")
    predictions = pd.read_csv("out.csv")
    probabilities = pipeline.predict_proba(X)
    assert list(predictions) == ["prediction", "score", "id", "p_no", "p_yes"]
    assert_allclose(predictions[["p_no", "p_yes"]], probabilities, atol=1e-9)
    result = run_cli("evaluate model data.csv --json").json
    is_yes = y == "yes"
    assert result["log_loss"] == pytest.approx(metrics.log_loss(y, probabilities))
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(is_yes, probabilities[:, 1]))
    assert result["average_precision"] == pytest.approx(metrics.average_precision_score(is_yes, probabilities[:, 1]))


def test_auc_is_accurate_with_bounded_memory(run_cli, monkeypatch):
    write_numbers("data", *make_logistic_data(3000)[:2])
    run_cli("train data -o model")
    exact = run_cli("evaluate model data --json").json["auc"]
    monkeypatch.setattr(score_store, "_MAX_STORED_SCORES", 10)
    assert run_cli("evaluate model data --json").json["auc"] == pytest.approx(exact, abs=1e-5)


def test_many_classes_output_one_probability_column(run_cli):
    write_numbers("data", *make_noisy_data(600, class_count=11))
    run_cli("train data -o model")
    assert run_cli("predict model data").stdout.startswith("prediction,score,probability\n")


@pytest.mark.parametrize("flags", ["", "--memory 2MB", "--memory 2MB --checkpoint point"])
def test_large_file_sorted_by_label(run_cli, flags):
    X, y, _ = make_logistic_data(50_000)
    X_test, y_test, true_probabilities = make_logistic_data(20_000, seed=1)
    dump_svmlight_file(X[y.argsort()] + 100, np.sort(y), "data", zero_based=False)
    dump_svmlight_file(X_test + 100, y_test, "test", zero_based=False)
    result = run_cli("train data --test test --json", flags).json
    assert result["test_log_loss"] < metrics.log_loss(y_test, true_probabilities) + 0.003
    assert result["cv"]["log_loss"] == pytest.approx(result["test_log_loss"], abs=0.03)


@pytest.mark.parametrize("flag", ["--algorithm sgd", "--margin 0", "--eta 1", "--predictor auto"])
def test_classic_flags_train_classic_perceptron(run_cli, flag):
    dump_svmlight_file(*make_noisy_data(), "data")
    assert "cv" not in run_cli("train data -o model --json", flag).json
    assert_array_equal(get_weights(load("model")), get_weights(Perceptron().fit(*make_noisy_data())))


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_compare_selects_by_metric(run_cli, metric):
    X, y, _ = make_logistic_data(800, bias=-4)
    write_numbers("data", X, y)
    result = run_cli("compare data --json --by", metric).json
    scores = {entry["algorithm"]: entry[f"validation_{metric}"] for entry in result["results"]}
    assert scores[result["winner"]] == max(scores.values())
    assert "cv" in scores
