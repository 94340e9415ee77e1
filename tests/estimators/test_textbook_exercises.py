"""Features for textbook exercises: update limits, row orders, traces and separability."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from samples import BOOK_X, BOOK_Y, XOR_X, XOR_Y, make_noisy_data, make_separable_data, write_numbers

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, load, save, trace, update

# The row order that gives the textbook example's second solution, w = (2, 1) and b = -5.
SECOND_SOLUTION_ORDER = [0, 2, 2, 2, 1, 2, 2, 2, 0, 2, 2]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("estimator", [Perceptron(), BatchPerceptron(), DualPerceptron(), DualPerceptron(kernel="rbf")])
def test_max_updates_matches_trace(estimator, class_count):
    X, y = make_noisy_data(60, class_count=class_count)
    steps = trace(estimator.set_params(max_updates=None, tol=None, max_iter=40), X, y)
    for update_count in (1, 7, 30):
        model = estimator.set_params(max_updates=update_count).fit(X, y)
        step = steps[update_count - 1]
        assert model.n_updates_ == update_count
        assert model.stop_reason_ == "max_updates"
        assert model.n_iter_ == step.n_pass
        assert_allclose(model.decision_function(X), step.model.compute_scores(np.asarray(X, float)).squeeze())


def test_max_updates_overrides_plateau_stop():
    X, y = make_noisy_data()
    assert Perceptron(max_updates=5000).fit(X, y).n_updates_ == 5000
    assert Perceptron().fit(X, y).n_updates_ < 5000


def test_pocket_trace_tracks_best_weights(run_cli):
    X, y = make_noisy_data(3000)
    steps = trace(Perceptron(predictor="pocket", max_updates=50), X, y)
    errors = [np.sum((X @ step.coef + step.intercept >= 0) != y) for step in steps]
    assert [step.errors for step in steps] == errors
    assert [step.pocket.errors for step in steps] == np.minimum.accumulate(errors).tolist()
    best_coef = steps[np.argmin(errors)].coef
    assert_array_equal(steps[-1].pocket.coef, best_coef)
    assert_array_equal(steps.estimator.coef_[0], best_coef)
    write_numbers("data.csv", X, y)
    assert "pocket errors" in run_cli("trace data.csv --predictor pocket --max-updates 50").stdout
    assert run_cli("train data.csv --predictor pocket --max-updates 5000 --json").json["updates"] == 5000


@pytest.mark.parametrize("estimator_class", [Perceptron, DualPerceptron])
def test_textbook_second_solution(run_cli, estimator_class):
    steps = trace(estimator_class(), BOOK_X, BOOK_Y, order=SECOND_SOLUTION_ORDER)
    assert [step.row for step in steps] == SECOND_SOLUTION_ORDER
    assert list(steps[-1].coef) == [2, 1]
    assert steps[-1].intercept == -5
    save(steps.estimator, "model")
    loaded = load("model")
    assert loaded.order == SECOND_SOLUTION_ORDER
    assert loaded.converged_
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    assert run_cli("trace book.csv --order 1,3,3,3,2,3,3,3,1,3,3 --json").json["steps"][-1]["coef"] == [2, 1]


@pytest.mark.parametrize("cache_size", [200, 0.01])
def test_explicit_order_matches_reference(cache_size):
    X, y = make_noisy_data(300, class_count=3)
    order = np.random.default_rng(0).integers(0, 300, 1500)
    expected = reference.train_primal(X, y, [order] * 2)[-1]
    parameters = {"order": order, "max_iter": 2, "predictor": "last"}
    primal = Perceptron(**parameters)
    dual = DualPerceptron(kernel="poly", degree=1, gamma=1, cache_size=cache_size, **parameters)
    for model in primal, dual:
        assert_allclose(model.fit(X, y).decision_function(X), X @ expected[:, :-1].T + expected[:, -1])


def test_incomplete_order_does_not_converge():
    model = Perceptron(order=[0, 1]).fit(BOOK_X, BOOK_Y)
    assert not model.converged_
    assert model.stop_reason_ == "order"


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--order 0,1", "from 1"), ("--order 4", "3 rows"), ("--order 1 --algorithm batch", "at once")],
)
def test_invalid_order_is_rejected(run_cli, flags, message):
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    assert message in run_cli("trace book.csv", flags).error


def test_random_cycle_repeats_one_permutation():
    # All-zero rows without an intercept make every step a mistake, so the trace lists every row.
    X = np.zeros((9, 1))
    y = np.arange(9) % 2
    model = Perceptron(order="random-cycle", fit_intercept=False, max_iter=2, tol=None)
    rows = [step.row for step in trace(model, X, y)]
    first_epoch = rows[:9]
    assert rows[9:] == first_epoch
    assert first_epoch != sorted(first_epoch)
    assert sorted(first_epoch) == list(range(9))


def test_random_mistake_samples_uniformly():
    # The initial weight misclassifies rows 3, 4 and 5, so entry is expected in 200 of the 600 runs.
    X = [[1], [2], [3], [-1], [-2], [-3], [-4]]
    y = [1, 1, 1, 1, 1, 1, 0]
    models = (Perceptron(order="random-mistake", max_updates=1, random_state=seed) for seed in range(600))
    counts = Counter(trace(model, X, y, coef_init=[[1]])[0].row for model in models)
    assert sorted(counts) == [3, 4, 5]
    assert min(counts.values()) > 160


def test_random_mistake_converges():
    X, y = make_separable_data(30, 2)
    assert all(Perceptron(order="random-mistake", random_state=seed).fit(X, y).score(X, y) == 1 for seed in range(30))


def test_affirmative_label_is_positive_class(run_cli):
    # 正 (positive) sorts before 负 (negative), so sort order alone would select the wrong positive class.
    Path("book.csv").write_text("x1,x2,类别\n3,3,正\n4,3,正\n1,1,负\n", "utf-8")
    for algorithm in "sgd", "dual":
        last_step = run_cli("trace book.csv --json --algorithm", algorithm).json["steps"][-1]
        assert last_step["coef"] == [1, 1]
        assert last_step["intercept"] == -3
    assert run_cli("trace book.csv --w0 1,1 --b0 -2 --eta 0.5 --json").json["steps"][0]["coef"] == [0.5, 0.5]
    steps = trace(Perceptron(shuffle=False), BOOK_X, list("正正负"), coef_init=[3, 3], intercept_init=1, lang="zh")
    assert len(steps) == 6
    assert list(steps[-1].coef) == [1, 1]
    assert steps[-1].intercept == -3
    assert steps.format_table()[0][2] == "误分类点"
    assert steps.estimator.predict(BOOK_X).tolist() == list("正正负")
    assert "b = -3" in run_cli("train book.csv --no-shuffle --no-scale").stdout
    assert_allclose(run_cli("separable book.csv --max-margin --json").json["coef"], [0.5, 0.5])
    assert run_cli("compare book.csv --json").json["results"][0]["coef"] == [1, 1]


def test_separable_reports_convex_hull_intersection(run_cli):
    write_numbers("xor.csv", XOR_X, XOR_Y)
    assert "(0.5, 0.5)" in run_cli("separable xor.csv --plot xor.png").stdout
    assert Image.open("xor.png").format == "PNG"
    assert ".png" in run_cli("separable xor.csv --plot xor.txt").error


def test_compare_skips_split_on_tiny_dataset(run_cli):
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    result = run_cli("compare book.csv --plot all.png --json").json
    results_by_algorithm = {entry["algorithm"]: entry for entry in result["results"]}
    dual_result = results_by_algorithm["dual"]
    assert dual_result["coef"] == [1, 1]
    assert dual_result["intercept"] == -3
    assert dual_result["updates"] == 7
    assert dual_result["loss"] == 0
    assert results_by_algorithm["batch"]["updates"] == BatchPerceptron().fit(BOOK_X, BOOK_Y).n_updates_
    assert result["split"] is None
    assert Image.open("all.png").format == "PNG"


def test_rounding_error_prints_as_zero():
    steps = trace(Perceptron(shuffle=False, eta0=0.1), BOOK_X, BOOK_Y)
    assert steps[3].coef[0] != 0
    assert steps.format_table()[4][4] == "(0, 0)"


def test_explicit_order_applies_only_to_training_rows(run_cli):
    model = Perceptron(order=np.array([2, 1, 0])).fit(BOOK_X, BOOK_Y)
    assert update(model, [[0, 0], [5, 5]], [-1, 1]).partial_fit([[9, 9]], [1]).score(BOOK_X, BOOK_Y) == 1
    write_numbers("data.csv", *make_noisy_data(30))
    assert run_cli("train data.csv --order 30,1,2,3 --report page.html").status == 0
