"""The second-order solver for additive models, against dense reference computations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

from rosenblatt import AdditivePerceptron, load, save, update
from rosenblatt.core.config import NewtonConfig
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.solvers.newton.additive.expansion import measure_curvature
from rosenblatt.core.solvers.newton.additive.loss import PointLoss
from rosenblatt.core.solvers.newton.additive.solver import AdditiveNewtonSolver
from rosenblatt.core.training.driver import run_training_loop


def make_table(row_count, seed=0):
    """Return rows with a curve, a sentinel code, missing values, a flag, a category and an interaction."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=row_count), "pay": rng.normal(size=row_count)})
    X["flag"] = rng.integers(2, size=row_count).astype(float)
    X["town"] = rng.choice(["Bern", "Lyon", "Oslo"], row_count)
    log_odds = 1.5 * np.sin(2 * X["age"]) + X["flag"] + np.where(X["town"] == "Lyon", 1.5, -0.5) * X["pay"]
    X.loc[rng.random(row_count) < 0.05, "pay"] = np.nan
    X.loc[rng.random(row_count) < 0.05, "age"] = -999
    return X, (rng.random(row_count) < expit(log_odds.to_numpy())).astype(int)


@pytest.fixture(scope="module")
def fitted():
    X, y = make_table(3000)
    estimator = AdditivePerceptron().fit(X, y)
    model = estimator._result.model
    assert model.basis.interactions
    assert model.basis.value_effects
    return model, PointSpace(model.basis), make_dataset(estimator.encoder_.transform(X), y, np.arange(2))


def test_point_scores_reproduce_the_model(fitted):
    model, space, dataset = fitted
    expected = model.compute_scores(dataset.X)[:, 0]
    point_scores = space.compute_point_scores(model.weights)
    assert_allclose(space.build_matrix(dataset.X) @ point_scores, expected, atol=1e-9)
    rebuilt_weights = space.build_weights(point_scores[None])
    assert_allclose(rebuilt_weights.compute_scores(model.basis.transform(dataset.X))[:, 0], expected, atol=1e-9)


def test_derivatives_match_dense_reference(fitted):
    model, space, dataset = fitted
    point_scores = space.compute_point_scores(model.weights)
    design = space.build_matrix(dataset.X).toarray()
    probabilities = expit(design @ point_scores)
    hessian = design.T * (probabilities * (1 - probabilities)) @ design

    loss = PointLoss(space, dataset, 1.0)
    curvature = measure_curvature(space, model.weights, dataset, 1.0, is_exact=True)
    assert_allclose(curvature.gradient, (probabilities - dataset.labels) @ design, atol=1e-9)
    assert_allclose(curvature.unpack_hessian(), hessian, rtol=2e-5, atol=1e-9)
    curvatures = loss.compute_row_curvatures(loss.evaluate(point_scores))
    assert_allclose(loss.multiply_hessian(curvatures, point_scores), hessian @ point_scores, atol=1e-8)
    for term, block in zip(space.terms, loss.compute_term_hessians(curvatures), strict=True):
        assert_allclose(block, hessian[term.points, term.points], atol=1e-9)


def make_three_classes(row_count, seed):
    """Return rows in which `x` adds 0.9·x to the score of class 1, which is 0.6·x more than the classes' mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=row_count), "town": rng.choice(["Bern", "Lyon"], row_count)})
    scores = rng.gumbel(size=(row_count, 3))
    scores[:, 1] += 0.9 * X["x"]
    return X, scores.argmax(axis=1)


def test_multiclass_hessian_matches_dense_reference():
    X, y = make_three_classes(400, seed=0)
    estimator = AdditivePerceptron().fit(X, y)
    model = estimator._result.model
    design = PointSpace(model.basis, 3).build_matrix(estimator.encoder_.transform(X)).toarray()
    expected = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for p, row in zip(estimator.predict_proba(X), design, strict=True)
    )
    assert_allclose(model.curvature.unpack_hessian(), expected, rtol=2e-5, atol=1e-9)


def test_multiclass_bands_cover_the_truth_and_narrow_with_updates(tmp_path):
    is_covered = []
    for seed in range(12):
        X, y = make_three_classes(1000, seed)
        model = AdditivePerceptron().fit(X, y)
        table = model.get_term_table("x").drop_nulls("x")
        errors = np.interp(X["x"], table["x"], table["score_1"]) - 0.6 * (X["x"] - X["x"].mean())
        is_covered.append(errors.abs() < 1.96 * np.interp(X["x"], table["x"], table["standard_error_1"]))
    assert np.mean(is_covered) > 0.9

    old_error = model.get_term_table("town")["standard_error_2"][0]
    assert 0.02 < old_error < 0.08
    save(update(model, *make_three_classes(3000, seed=99)), tmp_path / "table.model")
    new_error = load(tmp_path / "table.model").get_term_table("town")["standard_error_2"][0]
    assert new_error == pytest.approx(old_error / 2, rel=0.15)


def test_solver_reaches_the_penalised_minimum(fitted):
    _, space, dataset = fitted
    config = NewtonConfig(max_iter=50, loss_tolerance=1e-4)
    solver = AdditiveNewtonSolver(config, PointLoss(space, dataset, 1.0), 0.0)
    run_training_loop(solver, config)
    design = (space.build_matrix(dataset.X) @ solver.prior.matrix).toarray()
    precisions = solver.prior.compute_precisions(solver.variances)
    weights = np.zeros(len(precisions))
    for _ in range(12):
        probabilities = expit(design @ weights)
        hessian = design.T * (probabilities * (1 - probabilities)) @ design + np.diag(precisions)
        weights -= np.linalg.solve(hessian, (probabilities - dataset.labels) @ design + precisions * weights)
    assert_allclose(solver.evaluation.probabilities[0], expit(design @ weights), atol=2e-3)


def test_seed_hardly_changes_the_probabilities():
    X, y = make_table(3000)
    probabilities = [AdditivePerceptron(random_state=seed).fit(X, y).predict_proba(X)[:, 1] for seed in range(3)]
    assert np.ptp(probabilities, axis=0).max() < 0.03


@pytest.mark.parametrize("interactions", ["auto", [("load", "flag")]])
def test_grid_knots_gather_where_the_interaction_changes(interactions):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"load": rng.random(12_000), "flag": rng.choice([-1.0, 1.0], 12_000)})
    log_odds = 3 * X["flag"] * X["load"].between(0.56, 0.62)
    model = AdditivePerceptron(interactions=interactions).fit(X, rng.random(len(X)) < expit(log_odds))
    rows = pd.DataFrame({"load": [0.59, 0.59, 0.5, 0.68], "flag": [1.0, -1.0, 1.0, 1.0]})
    inside, opposite, below, above = model.decision_function(rows)
    assert inside - opposite > 3  # Evenly spaced knots would leave the whole interval within one cell.
    assert max(abs(below), abs(above)) < 0.6


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("first_row_count", [60, 500])
def test_updates_match_a_refit(first_row_count, class_weight, tmp_path):
    X, y = make_table(6000)
    X = X.replace(-999, 0.0)
    parameters = {"interactions": [("pay", "town")], "class_weight": class_weight}
    model = AdditivePerceptron(**parameters).fit(X[:first_row_count], y[:first_row_count])
    for rows in np.array_split(np.arange(first_row_count, len(y)), 8):
        save(model, tmp_path / "table.model")
        model = update(load(tmp_path / "table.model"), X.iloc[rows], y[rows])
    refitted = AdditivePerceptron(**parameters).fit(X, y)
    X_test, y_test = make_table(8000, seed=1)
    X_test = X_test.replace(-999, 0.0)
    assert log_loss(y_test, model.predict_proba(X_test)) < log_loss(y_test, refitted.predict_proba(X_test)) + 0.005
