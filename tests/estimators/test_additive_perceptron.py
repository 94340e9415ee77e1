"""`AdditivePerceptron`: its basis expansion, its accuracy, and the explanations and exports of its terms."""

import itertools
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from scipy.interpolate import RegularGridInterpolator
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosenblatt import AdditivePerceptron, InputError, TableEncoder, explain, load, save, to_onnx, update, workflow
from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.persistence import container
from rosenblatt.viz import plot_terms

# Points on each axis of an interaction grid. The last is for missing values and infrequent categories.
GRID_SIZE = 8


def make_customers(row_count, seed=0, class_count=2):
    """Return a data frame, its labels and the true probabilities of the binary problem.

    The log-odds are quadratic in `age`, higher where `pay` is missing, and linear in `visits` in one town only.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, row_count).round(1),
            "pay": np.where(rng.random(row_count) < 0.15, np.nan, rng.lognormal(8, 0.6, row_count).round()),
            "visits": rng.poisson(4, row_count),
            "town": rng.choice(["Lyon", "Oslo", "Kyiv"], row_count),
            "joined": (np.datetime64("2022-01-01") + rng.integers(900, size=row_count)).astype(str),
        }
    )
    log_odds = ((X.age - 50) / 16) ** 2 - 1.5 + 1.5 * X.pay.isna() + (X.visits - 4) * (X.town == "Oslo")
    thresholds = [0] if class_count == 2 else [-1, 1]
    y = np.digitize(log_odds + rng.logistic(size=row_count), thresholds)
    return X, y, special.expit(log_odds)


@pytest.fixture(scope="module", params=[2, 3])
def model(request):
    X, y, _ = make_customers(4000, class_count=request.param)
    return AdditivePerceptron().fit(X, y)


def make_edge_case_rows():
    """Return 60 rows that include an outlier, missing values and an unknown category."""
    X, _, _ = make_customers(60, seed=1)
    X.loc[0, "age"] = 1e9
    X.loc[1, "age"] = np.nan
    X.loc[2, "town"] = "Lima"
    X.loc[3, "joined"] = ""
    X.loc[4, "town"] = ""
    return X


def evaluate_piecewise_basis(values, knots):
    """Return the centred piecewise-linear basis functions, one column for each interval."""
    fractions = (values[:, None] - knots.locations[:-1]) / np.diff(knots.locations)
    return np.clip(fractions, 0, 1) - knots.basis_means


def compute_grid_weights(basis, X, column):
    """Return each row's interpolation weights on the grid axis of `column`."""
    last_index = GRID_SIZE - 1
    if column >= basis.layout.numeric_count:
        level_columns = basis.frequent_level_columns[column]
        indicators = np.pad(X[:, level_columns], [(0, 0), (0, last_index - len(level_columns))])
        return np.column_stack([indicators, 1 - indicators.sum(axis=1)])
    locations = basis.select_grid_knots(column).locations
    is_missing = (X[:, column] == basis.layout.fill_values[column]) & (column in basis.columns_with_missing)
    coordinates = np.where(is_missing, last_index, np.interp(X[:, column], locations, range(len(locations))))
    return np.maximum(0, 1 - abs(coordinates[:, None] - np.arange(GRID_SIZE)))


def expand_features(basis, X):
    """Return the basis expansion of `X`: the reference implementation of `basis.transform`."""
    features = np.zeros((len(X), basis.feature_count))
    for column, knots in enumerate(basis.knots):
        values = X[:, column]
        amplitudes = basis.compute_amplitudes(column)
        features[:, column] = amplitudes[0] * evaluate_piecewise_basis(values, knots.limit_intervals(1))[:, 0]
        interval_count = len(knots.basis_means)
        if interval_count > 1:
            feature_indices = basis.interval_offsets[column] + np.arange(interval_count)
            features[:, feature_indices] = amplitudes[1] * evaluate_piecewise_basis(values, knots)

    grids = []
    for first_column, second_column in basis.interactions:
        first_weights = compute_grid_weights(basis, X, first_column)
        second_weights = compute_grid_weights(basis, X, second_column)
        grids.append(np.einsum("ri,rj->rij", first_weights, second_weights).reshape(-1, GRID_SIZE**2))
    is_missing = X[:, basis.columns_with_missing] == basis.layout.fill_values[basis.columns_with_missing]
    features[:, basis.interval_offsets[-1] :] = np.hstack([is_missing, *grids, X[:, basis.passthrough_columns]])
    return features


def sum_contributions(explanations):
    return [sum(contributions.values()) for contributions in explanations]


def locate_on_axis(labels, value):
    """Return the labels and knots of the exported axis that applies to `value`, and the coordinate of `value`."""
    if isinstance(value, str):
        return [value], [0], 0
    if np.isnan(value):
        return ["(missing)"], [0], 0
    numeric_labels = [label for label in dict.fromkeys(labels) if label[-1].isdigit()]
    knots = [float(label) for label in numeric_labels]
    return numeric_labels, knots, np.clip(value, knots[0], knots[-1])


def interpolate_term(term, record):
    """Return the contribution of `term`, a slice of the exported table, to the score of `record`."""
    value_fields = []
    axes = []
    for column_field, value_field in ("column", "value"), ("column_2", "value_2"):
        column = term[column_field][0]
        if column:
            value_fields.append(value_field)
            axes.append(locate_on_axis(term[value_field], record[column]))
    labels, knots, coordinates = zip(*axes, strict=True)
    scores_by_point = {row[:-1]: row[-1] for row in term[[*value_fields, "score"]].rows()}
    scores = [scores_by_point[point] for point in itertools.product(*labels)]
    grid = np.reshape(scores, [len(axis_labels) for axis_labels in labels])
    return RegularGridInterpolator(knots, grid)([coordinates]).item()


def test_implicit_basis_matches_explicit_matrix(model):
    basis = model._result.model.basis
    frame, y, _ = make_customers(300, seed=2, class_count=len(model.classes_))
    X = model.encoder_.transform(pd.concat([make_edge_case_rows(), frame[60:]]))
    X_expanded = expand_features(basis, X.toarray())
    assert basis.interactions
    assert_allclose(basis.transform(X).to_csr().toarray(), X_expanded, atol=1e-9)

    config = PrimalConfig(margin=3.0, max_iter=3, tol=None, predictor="average")
    actual = train_on_dataset(config, basis.transform_dataset(make_dataset(X, y, model.classes_))).model
    expected = train_on_dataset(config, make_dataset(X_expanded, y, model.classes_)).model
    assert_allclose(actual.coef, expected.coef, atol=1e-8)


def test_recovers_true_terms():
    X, y, _ = make_customers(6000)
    X_test, y_test, true_probabilities = make_customers(20_000, seed=1)
    model = AdditivePerceptron().fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < log_loss(y_test, true_probabilities) + 0.015
    assert set(model.terms_[:4]) == {("age",), ("pay",), ("visits",), ("visits", "town")}
    assert (np.diff(model.term_importances_) <= 0).all()
    assert abs(model.cv_scores_["auc"] - roc_auc_score(y_test, model.decision_function(X_test))) < 0.015


def make_linear_data(rng):
    X = rng.normal(size=(10_400, 12))
    y = X[:, :4].sum(axis=1) + rng.logistic(size=len(X)) > 0
    return X, y


@pytest.mark.parametrize("seed", range(4))
def test_additive_matches_linear_on_linear_data(seed):
    X, y = make_linear_data(np.random.default_rng(seed))
    additive = AdditivePerceptron().fit(X[:400], y[:400])
    linear = LogisticRegression().fit(X[:400], y[:400])
    linear_loss = log_loss(y[400:], linear.predict_proba(X[400:]))
    assert log_loss(y[400:], additive.predict_proba(X[400:])) < linear_loss + 0.015


@pytest.mark.parametrize("seed", range(4))
def test_cv_auc_is_unbiased_on_noise(seed):
    rng = np.random.default_rng(seed)
    X, _ = make_linear_data(rng)
    random_labels = rng.random(600) < 0.5
    assert AdditivePerceptron().fit(X[:600], random_labels).cv_scores_["auc"] < 0.57


def test_outliers_in_prediction_and_training():
    X, y, _ = make_customers(4000)
    X_test, y_test, _ = make_customers(5000, seed=1)
    baseline = AdditivePerceptron().fit(X, y)
    # A shape function is constant beyond the training range, which ends at age 80.
    scores_at_maximum = baseline.decision_function(X_test.assign(age=80))
    assert_allclose(scores_at_maximum, baseline.decision_function(X_test.assign(age=1e6)))

    X.loc[7, "age"] = 1e12
    assert AdditivePerceptron().fit(X, y).score(X_test, y_test) > baseline.score(X_test, y_test) - 0.01


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nan_is_distinguished_from_column_mean(dtype):
    X = np.tile([1, 2, 3, np.nan], 100).astype(dtype)[:, None]
    y = np.isnan(X[:, 0])
    model = AdditivePerceptron().fit(X, y)
    expected = [False, False, False, True]
    assert model.predict(X[:4]).tolist() == expected
    assert model.predict(np.asfortranarray(X[:4])).tolist() == expected
    assert next(iter(explain(model, X[3:4])[0])) == "x0 is missing"
    assert update(model, X, y).score(X, y) == 1


def test_monotonic_constraints_hold_after_fit_and_update():
    X, y, _ = make_customers(3000)
    X_new, y_new, _ = make_customers(2000, seed=1)
    model = AdditivePerceptron(monotonic_cst={"age": 1, "visits": -1}).fit(X, y)
    updated = update(pickle.loads(pickle.dumps(model)), X_new, y_new)
    for estimator in model, updated:
        for column, sign in ("age", 1), ("visits", -1):
            scores = np.array([estimator.decision_function(X[:30].assign(**{column: value})) for value in range(90)])
            assert (sign * np.diff(scores, axis=0) > -1e-12).all()
        assert estimator.term_importances_[estimator.terms_.index(("age",))] > 0.2

    positional = clone(model).set_params(monotonic_cst=[1, 0, -1, 0, 0]).fit(X, y)
    assert_array_equal(positional.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("interactions", "expected"),
    [(0, []), ([("town", "age")], [("age", "town")]), ([(1, 2)], [("pay", "visits")]), (1, [("visits", "town")])],
)
def test_interactions_parameter(interactions, expected):
    X, y, _ = make_customers(2000)
    model = AdditivePerceptron(interactions=interactions).fit(X, y)
    assert [term for term in model.terms_ if len(term) == 2] == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"interactions": [("age", "height")]}, "'height'"),
        ({"interactions": ["age", "pay"]}, "list of pairs"),
        ({"interactions": [("age", "pay")], "monotonic_cst": {"age": 1}}, "none that is in"),
        ({"monotonic_cst": {"town": 1}}, "'town', which is not among the numbers"),
        ({"monotonic_cst": [1, 0]}, "each of the 5"),
        ({"monotonic_cst": {"age": 2}}, "-1, 0 or 1"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    X, y, _ = make_customers(100)
    with pytest.raises(InputError, match=message):
        AdditivePerceptron(**parameters).fit(X, y)


def test_sample_weight_excludes_mislabelled_rows():
    X, y, _ = make_customers(3000)
    is_correct = np.arange(3000) < 1500
    y_corrupted = np.where(is_correct, y, 1 - y)
    assert AdditivePerceptron().fit(X, y_corrupted, sample_weight=is_correct).score(X, y) > 0.7


def test_class_weight_shifts_predictions():
    X, y, _ = make_customers(3000)
    assert AdditivePerceptron(class_weight={1: 5}).fit(X, y).predict(X).mean() > y.mean() + 0.3


def test_repeated_id_column_groups_the_folds():
    X, y, _ = make_customers(3000)
    patients = X[:150].assign(patient_id=np.arange(150) + 500)
    visits = pd.concat([patients] * 10).assign(day=np.arange(1500) % 7)
    # The labels come from other rows, so only leakage between folds can raise the AUC.
    unrelated_labels = np.tile(1 - y[1500:1650], 10)
    assert AdditivePerceptron().fit(visits, unrelated_labels).cv_scores_["auc"] < 0.65


def test_text_column_is_one_term():
    X, y, _ = make_customers(3000)
    X["note"] = [f"the call was {'long' if label else 'short'} on day {index % 300}" for index, label in enumerate(y)]
    model = AdditivePerceptron().fit(X, y)
    assert model.terms_[0] == ("note",)
    assert model.score(X, y) == 1
    explanations = explain(model, X[:3])
    assert "note has" in next(iter(explanations[0]))
    assert_allclose(sum_contributions(explanations), model.decision_function(X[:3]))


def test_contributions_sum_to_score_and_are_centred(model):
    X = make_edge_case_rows()
    scores = model.decision_function(X)
    explanations = explain(model, X)
    assert_allclose(sum_contributions(explanations), scores.reshape(60, -1).max(axis=1))
    assert f"visits = {X.visits[9]} and town = {X.town[9]}" in explanations[9]
    if scores.ndim == 1:
        assert_allclose([contributions["(average row)"] for contributions in explanations], model.intercept_[0])
        X_train, _, _ = make_customers(4000)
        assert model.intercept_[0] == pytest.approx(model.decision_function(X_train).mean(), abs=0.05)


def test_record_csv_and_onnx_predictions_match(model, onnxruntime, tmp_path):
    X = make_edge_case_rows()
    expected = model.predict_proba(X)
    save(model, tmp_path / "m")
    X.to_csv(tmp_path / "a.csv", index=False)
    loaded = load(tmp_path / "m")
    assert type(loaded) is AdditivePerceptron
    assert loaded.terms_ == model.terms_
    assert loaded.get_params() == model.get_params()
    assert_allclose(np.vstack([loaded.predict_proba(record) for record in X.to_dict("records")]), expected)
    assert_allclose(workflow.predict(tmp_path / "m", tmp_path / "a.csv")["p_1"], expected[:, 1])

    to_onnx(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    inputs = {name: X[name].to_numpy(object if name in ("town", "joined") else float) for name in X}
    assert_allclose(session.run(None, inputs)[2], expected, atol=1e-9)
    empty_inputs = {name: values[:0] for name, values in inputs.items()}
    assert len(session.run(None, empty_inputs)[0]) == 0


@pytest.mark.parametrize("transformer", [None, StandardScaler(), TableEncoder()], ids=str)
def test_array_input_and_pipelines(transformer, onnxruntime, tmp_path):
    X, y, _ = make_customers(1500)
    if isinstance(transformer, TableEncoder):
        X = X.drop(columns="joined")
        onnx_inputs = {name: X[name].to_numpy(object if name == "town" else float) for name in X}
    else:
        X = X[["age", "pay", "visits"]].fillna(0).to_numpy()
        onnx_inputs = {"X": X}
    estimator = make_pipeline(transformer, AdditivePerceptron()) if transformer else AdditivePerceptron()
    save(estimator.fit(X, y), tmp_path / "m")
    model = load(tmp_path / "m")
    scores = model.decision_function(X)
    assert roc_auc_score(y, scores) > 0.75
    assert_allclose(sum_contributions(explain(model, X[:50])), scores[:50])

    to_onnx(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(None, onnx_inputs)[1][:, 0], scores, atol=1e-9)


def test_sparse_input_gives_linear_model():
    X = sparse.random_array((600, 200), density=0.05, format="csr", rng=0)
    y = X @ np.linspace(-1, 1, 200) > 0
    model = AdditivePerceptron().fit(X, y)
    scores = [model.decision_function(X * factor) for factor in range(3)]
    assert_allclose(np.diff(scores, n=2, axis=0), 0, atol=1e-9)
    assert model.score(X, y) > 0.9


def test_exported_terms_reproduce_scores(run_cli):
    X, y, _ = make_customers(3000)
    X.drop(columns="joined").assign(label=np.where(y, "churn", "stay")).to_csv("a.csv", index=False)
    run_cli("train a.csv -o m")
    run_cli("export m --terms -o terms.csv")
    table = pl.read_csv("terms.csv", infer_schema_length=None)
    scores = run_cli("predict m a.csv --json").json["score"]

    intercept = table["score"][0]
    terms = table[1:].partition_by("term")
    for record, expected in zip(X[:25].to_dict("records"), scores, strict=False):
        actual = intercept + sum(interpolate_term(term, record) for term in terms)
        assert actual == pytest.approx(expected, abs=1e-6)

    run_cli("train a.csv --kernel linear -o line")
    assert "Only an additive" in run_cli("export line --terms -o terms.csv").error


def test_train_defaults_to_additive_for_tables(run_cli):
    X, y, _ = make_customers(2000)
    X.assign(label=y).to_csv("a.csv", index=False)
    result = run_cli("train a.csv -o m --json")
    summary = result.json
    linear_summary = run_cli("train a.csv --kernel linear --json").json
    assert summary["kernel"] == "additive"
    assert linear_summary["kernel"] == "linear"
    assert linear_summary["terms"] == []
    assert "Model: additive, with curves" in result.stderr
    assert summary["cv"]["auc"] > linear_summary["cv"]["auc"] + 0.1

    model = load("m")
    assert_allclose(model.predict_proba(X), AdditivePerceptron().fit(X, y).predict_proba(X))
    assert [list(term) for term in model.terms_] == [term["columns"] for term in summary["terms"]]
    slopes = {entry["feature"]: entry["weight"] for entry in summary["strongest_weights"]}
    assert slopes["visits"] == pytest.approx(1 / 3, abs=0.1)  # The true slope is 1 in one of the three towns.
    assert run_cli("compare a.csv --json").json["winner"] == "additive"
    assert "classic perceptron" in run_cli("train a.csv --kernel additive --epochs 3").error


def test_train_defaults_to_linear_for_sparse_files(run_cli):
    Path("sparse").write_text("1 1:2\n-1 2:3\n" * 20)
    assert "linear, since the rows are sparse" in run_cli("train sparse").stderr
    assert "cannot be additive" in run_cli("train sparse --kernel additive").error


@pytest.mark.parametrize("flags", ["--memory 400KB", "--cluster local"])
def test_streaming_and_distributed_training(run_cli, flags):
    X, y, _ = make_customers(40_000)
    X_test, y_test, true_probabilities = make_customers(10_000, seed=1)
    X.assign(label=y).to_csv("a.csv", index=False)
    assert run_cli("train a.csv -o m --json", flags).json["kernel"] == "additive"
    assert log_loss(y_test, load("m").predict_proba(X_test)) < log_loss(y_test, true_probabilities) + 0.015


def test_peak_memory_is_below_input_size():
    X = np.random.default_rng(0).normal(size=(400_000, 20))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > 0
    AdditivePerceptron().fit(X[:500], y[:500])  # Keeps JIT compilation out of the measurement.
    tracemalloc.start()
    model = AdditivePerceptron().fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < X.nbytes
    assert model.score(X, y) > 0.95


def add_new_town(X, y, start_index):
    """Move every tenth row from `start_index` to the town Lima, and make 90% of those labels positive."""
    X.loc[(X.index >= start_index) & (X.index % 10 == 0), "town"] = "Lima"
    y[start_index::10] = np.arange(len(y[start_index::10])) % 10 > 0


def test_update_matches_refit_and_learns_new_category():
    X, y, _ = make_customers(9000)
    X_test, y_test, _ = make_customers(10_000, seed=1)
    add_new_town(X, y, start_index=3000)
    add_new_town(X_test, y_test, start_index=0)
    model = AdditivePerceptron().fit(X[:3000], y[:3000])
    for start in range(3000, 9000, 1000):
        update(model, X[start : start + 1000], y[start : start + 1000])
    refitted = AdditivePerceptron(interactions=[("visits", "town")]).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < log_loss(y_test, refitted.predict_proba(X_test)) + 0.05
    assert model.predict_proba(X_test[::10])[:, 1].mean() > 0.8


def test_plot_terms_uses_original_units(model):
    from matplotlib import pyplot

    axes_by_title = {axes.get_title(): axes for axes in plot_terms(model).axes if axes.get_title()}
    assert list(axes_by_title)[:3] == [" × ".join(term) for term in model.terms_[:3]]
    ages = axes_by_title["age"].lines[1].get_xdata()
    assert 19 < ages[0] < 21
    assert 79 < ages[-1] < 81
    assert [label.get_text() for label in axes_by_title["town"].get_yticklabels()] == ["Kyiv", "Lyon", "Oslo"]
    pyplot.close()


def test_load_rejects_out_of_range_basis_index(model, tmp_path):
    path = tmp_path / "m"
    save(model, path)
    header, arrays = container.read_container(path)
    # These are the on-disk names of the basis's index arrays.
    for name in ("starts", "gapped", "passed", "pairs", "commonest", "n_knots"):
        key = f"basis.{name}"
        container.write_container(path, header, arrays | {key: arrays[key] + 1000})
        with pytest.raises(InputError, match="not a valid model"):
            load(path)


@pytest.mark.parametrize("flags", ["", "--kernel linear", pytest.param(None, id="estimator")])
def test_store_id_is_a_category_not_a_group(run_cli, flags):
    rng = np.random.default_rng(0)
    store_ids = rng.integers(40, size=4000)
    true_probabilities = special.expit(2 * rng.normal(size=40))[store_ids]
    X = pd.DataFrame({"x": rng.normal(size=4000), "store_id": store_ids})
    y = rng.random(4000) < true_probabilities
    if flags is None:
        model = AdditivePerceptron().fit(X[:2000], y[:2000])
    else:
        X.assign(label=y)[:2000].to_csv("a.csv", index=False)
        assert "groups" not in run_cli("train a.csv -o m", flags).stderr
        model = load("m")
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < log_loss(y[2000:], true_probabilities[2000:]) + 0.03


def test_integer_in_date_column_raises(model):
    with pytest.raises(InputError, match="'20230707' is not a date"):
        model.predict(make_edge_case_rows().assign(joined=20230707))


def test_monotonic_constraint_on_date_raises():
    X, y, _ = make_customers(100)
    with pytest.raises(InputError, match="cannot constrain the date"):
        AdditivePerceptron(monotonic_cst={"joined": 1}).fit(X, y)


def test_empty_and_timedelta_columns():
    days = np.arange(60) % 7
    X = pd.DataFrame({"empty": np.nan, "wait": pd.to_timedelta(days, "D")})
    model = AdditivePerceptron().fit(X, np.where(days > 3, "fraud", "ok"))
    assert model.predict(X[3:5].to_dict("records")).tolist() == ["ok", "fraud"]
    assert model.positive_class_ == "fraud"
