"""The second-order solver against scikit-learn's logistic regression, real refits, and simulated intervals."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

from rosenblatt import PerceptronCV, load, save, update
from rosenblatt.core.solvers.newton.diagnostics import compute_leave_one_out_scores
from rosenblatt.core.solvers.newton.objectives import LogLoss

TRUE_COEF = np.array([1.0, -0.5, 0.3, 0.0])


def make_rows(seed, row_count, class_count=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, len(TRUE_COEF)))
    X[:, 1] += 0.7 * X[:, 0]
    if class_count == 2:
        return X, (rng.random(row_count) < expit(X @ TRUE_COEF)).astype(int)
    return X, (X[:, :class_count] + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)


def fit_reference(model, X, y, sample_weight=None):
    """Return scikit-learn's minimum of the same penalised loss, and the scaled rows."""
    curvature = model._result.summary.curvature
    X_scaled = curvature.scaling.transform(X)
    reference = LogisticRegression(
        alpha=1 / curvature.prior_variance / curvature.weight_factor, tol=1e-9, max_iter=1000
    )
    return reference.fit(X_scaled, y, sample_weight), X_scaled


@pytest.mark.parametrize("output_count", [1, 3])
def test_derivatives_match_finite_differences(output_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, max(2, output_count), 50)
    loss = LogLoss(rng.normal(size=(4, 50)), labels, rng.random(50), output_count)
    parameters = rng.normal(size=4 * output_count)
    evaluation = loss.evaluate(parameters)
    hessian = loss.compute_hessian(evaluation)
    for index, step in enumerate(1e-5 * np.eye(len(parameters))):
        above = loss.evaluate(parameters + step)
        below = loss.evaluate(parameters - step)
        assert (above.loss - below.loss) / 2e-5 == pytest.approx(evaluation.gradient[index], abs=1e-6)
        assert (above.gradient - below.gradient) / 2e-5 == pytest.approx(hessian[index], abs=1e-6)


@pytest.mark.parametrize(("row_count", "class_count"), [(300, 2), (300, 3), (40_000, 2)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_model_minimises_penalised_loss(row_count, class_count, is_weighted):
    X, y = make_rows(0, row_count, class_count)
    X = X * [1, 100, 0.01, 1] + [0, 1e4, 0, 5]
    weights = np.random.default_rng(1).integers(0, 4, row_count) if is_weighted else None
    model = PerceptronCV().fit(X, y, weights)
    reference, X_scaled = fit_reference(model, X, y, weights)
    assert abs(model.predict_proba(X) - reference.predict_proba(X_scaled)).max() < 0.01


def test_tall_rows_learn_column_that_sample_lacks():
    X, y = make_rows(0, 200_000)
    is_rare = np.arange(len(y)) % 10_007 == 5
    X = np.column_stack([X, is_rare])
    y[is_rare] = 1
    model = PerceptronCV().fit(sparse.csr_array(X), y)
    reference, X_scaled = fit_reference(model, X, y)
    assert abs(model.predict_proba(X) - reference.predict_proba(X_scaled)).max() < 0.1


@pytest.mark.parametrize("class_count", [2, 3])
def test_leave_one_out_scores_match_refits(class_count):
    X, y = make_rows(2, 60, class_count)
    reference = LogisticRegression(fit_intercept=False, tol=1e-9)
    parameters = np.pad(reference.fit(X, y).coef_, [(0, 0), (0, 1)]).ravel()
    in_sample_scores = reference.decision_function(X).reshape(len(X), -1)
    loss = LogLoss(np.pad(X, [(0, 0), (0, 1)]).T, y, np.ones(len(y)), in_sample_scores.shape[1])
    covariance = np.linalg.inv(loss.compute_hessian(loss.evaluate(parameters)) + np.eye(len(parameters)))
    scores = compute_leave_one_out_scores(loss, parameters, covariance, loss.weights)
    refit_scores = [reference.fit(X[rows], y[rows]).decision_function(X[row]) for rows, row in KFold(60).split(X)]
    refit_scores = np.reshape(refit_scores, scores.shape)
    assert abs(scores - refit_scores).mean() < 0.1 * abs(in_sample_scores - refit_scores).mean()


def test_leave_one_out_metrics_ignore_duplicates():
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(100, 40)), (5, 1))
    model = PerceptronCV().fit(X, np.tile(rng.integers(0, 2, 100), 5))
    assert model.cv_scores_["leave_one_out"]
    assert model.cv_scores_["auc"] < 0.62


@pytest.mark.parametrize("repeat_count", [1, 4])
def test_intervals_cover_true_weights(repeat_count):
    is_covered = []
    for seed in range(60):
        X, y = make_rows(seed, 500)
        groups = np.repeat(np.arange(500), repeat_count) if repeat_count > 1 else None
        noise = np.random.default_rng(seed).normal(0, 1e-3, (500 * repeat_count, 4))
        model = PerceptronCV().fit(X.repeat(repeat_count, axis=0) + noise, y.repeat(repeat_count), groups=groups)
        is_covered.append(abs(model.coef_ - TRUE_COEF) < 1.96 * model.coef_standard_error_)
    assert 0.9 <= np.mean(is_covered) <= 0.99


def test_multiclass_standard_errors_match_simulation():
    models = [PerceptronCV().fit(*make_rows(seed, 1000, 3)) for seed in range(60)]
    observed = np.std([model.coef_ for model in models], axis=0)
    assert models[0].coef_standard_error_ == pytest.approx(observed, rel=0.35)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_updates_of_saved_model_match_refit(tmp_path, class_count, class_weight):
    X, y = make_rows(3, 2600, class_count)
    first_rows, *batches = np.array_split(np.argsort(X[:, 2]), 13)  # The batches differ in one column's range.
    save(PerceptronCV(class_weight=class_weight).fit(X[first_rows], y[first_rows]), tmp_path / "model")
    model = load(tmp_path / "model")
    for rows in batches:
        update(model, X[rows], y[rows], force=True)
    refit = PerceptronCV(class_weight=class_weight).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(log_loss(y, refit.predict_proba(X)), abs=0.005)
    assert model.coef_standard_error_ == pytest.approx(refit.coef_standard_error_, rel=0.35)


@pytest.mark.parametrize("parameters", [{"soft": False}, {"margins": [1]}, {"scoring": "accuracy"}])
def test_search_parameters_select_stochastic_solver(parameters):
    assert not hasattr(PerceptronCV(**parameters).fit(*make_rows(0, 100)), "coef_standard_error_")
