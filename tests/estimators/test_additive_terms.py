"""Effects of single values, ordered categories, standard errors, and the exported table of terms."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from rosenblatt import AdditivePerceptron, InputError, load, save, update, workflow


def draw_labels(log_odds, seed=1):
    return (np.random.default_rng(seed).random(len(log_odds)) < expit(log_odds)).astype(int)


def export_terms(model, directory):
    """Return the intercept and the other rows of the exported table."""
    workflow.export_terms(model, directory / "terms.csv")
    table = pd.read_csv(directory / "terms.csv", dtype={"value": str})
    return table["score"][0], table[1:]


def interpolate_term(table, column, values, statistic="score"):
    knots = table[(table["term"] == column) & ~table["value"].str.startswith("(")]
    return np.interp(values, list(map(float, knots["value"])), knots[statistic])


@pytest.fixture(scope="module")
def amounts():
    """Return a model, its rows and their true log-odds. Two codes and two ordinary amounts have their own effects."""
    rng = np.random.default_rng(0)
    amount = rng.normal(500, 40, 12_000).round()
    log_odds = (amount - 500) / 40
    for index, (value, effect) in enumerate({-9: 2, -8: -2, 480: 2.5, 530: -2}.items()):
        amount[index::40] = value
        log_odds[amount == value] = effect
    X = pd.DataFrame({"amount": amount})
    return AdditivePerceptron().fit(X, draw_labels(log_odds)), X, log_odds


def test_frequent_values_have_effects_that_spare_their_neighbours(amounts):
    model, X, log_odds = amounts
    values = [-9, -8, 420, 479, 480, 481, 530, 531]
    expected = [expit(log_odds[X["amount"] == value][0]) for value in values]
    assert model.predict_proba({"amount": values})[:, 1] == pytest.approx(expected, abs=0.08)


def test_value_effects_are_saved_and_exported(amounts, tmp_path):
    model, _, _ = amounts
    values = np.concatenate([np.arange(-10, -7, 0.05), np.arange(478, 482, 0.05)])
    expected = model.decision_function({"amount": values})
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").decision_function({"amount": values}) == pytest.approx(expected)
    intercept, table = export_terms(load(tmp_path / "model"), tmp_path)
    assert intercept + interpolate_term(table, "amount", values) == pytest.approx(expected, abs=1e-6)
    assert table["share"].sum() == pytest.approx(1)
    assert table["share"][table["value"] == "-9"].item() == pytest.approx(1 / 40, abs=0.01)


def test_smooth_column_of_integers_gets_no_value_effects():
    X = np.random.default_rng(0).integers(0, 80, (5000, 3)).astype(float)
    model = AdditivePerceptron().fit(X, draw_labels(np.sin(X[:, 0] / 20)))
    assert not model._result.model.basis.value_effects


@pytest.mark.parametrize("transform", [lambda z: 1e15 + 1000 * z, lambda z: np.exp(9 * z)], ids=["offset", "skewed"])
def test_term_table_keeps_every_digit(tmp_path, transform):
    latent = np.random.default_rng(0).normal(size=2000)
    X = pd.DataFrame({"size": transform(latent)})
    model = AdditivePerceptron().fit(X, draw_labels(2 * np.sin(2 * latent)))
    intercept, table = export_terms(model, tmp_path)
    assert intercept + interpolate_term(table, "size", X["size"]) == pytest.approx(model.decision_function(X), abs=0.05)


def test_term_table_lists_missing_markers(tmp_path):
    size = np.random.default_rng(0).choice([-1, 1, 2, 3], 500)
    model = AdditivePerceptron(missing=["-1"]).fit({"size": size}, draw_labels(3.0 * (size < 0) - 1))
    intercept, table = export_terms(model, tmp_path)
    score = table["score"][table["value"] == "(missing: -1)"].item()
    assert intercept + score == pytest.approx(model.decision_function({"size": [-1]})[0])


def test_bands_cover_true_shape_functions(tmp_path):
    functions = {"a": np.tanh, "b": lambda x: 0.5 * x, "noise": np.zeros_like}
    coverages = []
    for seed in range(10):
        X = pd.DataFrame(np.random.default_rng(seed).normal(size=(1500, 3)), columns=list(functions))
        effects = {name: function(X[name].to_numpy()) for name, function in functions.items()}
        _, table = export_terms(AdditivePerceptron().fit(X, draw_labels(sum(effects.values()), 100 + seed)), tmp_path)
        for name, effect in effects.items():
            errors = interpolate_term(table, name, X[name]) - (effect - effect.mean())
            radii = 1.96 * interpolate_term(table, name, X[name], "standard_error")
            coverages.append(np.mean(abs(errors) < radii))
            assert np.median(radii) < 0.4
    assert np.mean(coverages) > 0.9


def test_update_narrows_bands(tmp_path):
    X = pd.DataFrame({"size": np.random.default_rng(0).normal(size=4000)})
    y = draw_labels(X["size"].to_numpy())
    model = AdditivePerceptron().fit(X[:400], y[:400])
    before = export_terms(model, tmp_path)[1]["standard_error"].median()
    after = export_terms(update(model, X[400:], y[400:]), tmp_path)[1]["standard_error"].median()
    assert 0.2 * before < after < 0.6 * before


def test_ordered_categories_keep_their_order_and_take_constraints(tmp_path):
    levels = ["small", "medium", "large", "huge"]
    codes = np.random.default_rng(0).integers(-1, 4, 2000)
    X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, levels, ordered=True)})
    y = draw_labels(np.array([0, -1, 1, 2, -2])[codes])
    save(AdditivePerceptron(monotonic_cst={"size": 1}).fit(X, y), tmp_path / "model")
    _, table = export_terms(update(load(tmp_path / "model"), X[:300], y[:300]), tmp_path)
    assert table["value"][:5].tolist() == [*levels, "(missing)"]
    *level_scores, missing_score = table["score"][:5]
    assert level_scores == sorted(level_scores)
    assert missing_score < level_scores[0] < level_scores[-1] - 1
    with pytest.raises(InputError, match="ordered categories"):
        AdditivePerceptron(monotonic_cst={"size": 1}).fit(X.astype(str), y)


def test_update_learns_column_that_was_constant():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X[:1000, 1] = 0
    y = draw_labels(np.sin(2 * X[:, 2]) + 3 * X[:, 1])
    model = update(AdditivePerceptron().fit(X[:1000], y[:1000]), X[1000:2000], y[1000:2000])
    assert roc_auc_score(y[2000:], model.decision_function(X[2000:])) > 0.88


def test_degenerate_input_gives_model_or_input_error(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = draw_labels(3 * X[:, 1])
    model = AdditivePerceptron(interactions=[(0, 1)]).fit(X * [1e-310, 1], y, np.full(300, 1e100))
    assert model.score(X, y) > 0.75
    with pytest.raises(InputError, match="infinite"):
        model.predict(np.array([[0, np.inf]]))
    save(AdditivePerceptron().fit(sparse.csr_array((300, 2)), y), tmp_path / "model")
    assert load(tmp_path / "model").predict_proba(sparse.csr_array((1, 2)))[0, 1] == pytest.approx(y.mean(), abs=0.05)
