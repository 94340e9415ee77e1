"""The contract of every `SearchStrategy`, and the parts that the strategies share."""

import numpy as np
import pytest
from golden_masters import make_numeric_data, make_text_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from rosenblatt import InputError
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.model_selection.budget import SearchBudget
from rosenblatt.core.model_selection.folds import make_stratified_folds
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.refit import refit_selection
from rosenblatt.core.model_selection.search import STRATEGIES, select_strategy
from rosenblatt.core.model_selection.text_defaults import limit_folds
from rosenblatt.core.models.additive.layout import AdditiveOptions, ColumnLayout
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.parameters import SearchParameters

ROW_COUNT = 400


def make_problem(X, y, additive=None, **parameters):
    source = InMemorySource(make_dataset(X, y, np.unique(y)))
    return SearchProblem(SearchParameters(**parameters), source, additive=additive)


def make_additive_problem(row_count):
    X, y = make_numeric_data(row_count)
    layout = ColumnLayout(np.full(4, np.nan), np.arange(5), 4)
    return make_problem(X, y, AdditiveOptions(layout))


PROBLEMS = {
    "additive newton": lambda: make_additive_problem(ROW_COUNT),
    "additive": lambda: make_additive_problem(75),
    "kernel": lambda: make_problem(*make_numeric_data(ROW_COUNT), kernel="rbf"),
    "fixed margin": lambda: make_problem(*make_text_data(ROW_COUNT, 2)),
    "newton": lambda: make_problem(*make_numeric_data(ROW_COUNT), cv=4),
    "linear": lambda: make_problem(*make_numeric_data(ROW_COUNT), soft=False),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_strategy_contract(name):
    problem = PROBLEMS[name]()
    dataset = problem.sample.dataset
    strategy = select_strategy(problem)
    assert type(strategy) is STRATEGIES[name]

    folds = strategy.make_folds()
    for training_indices, validation_indices in folds:
        assert not np.intersect1d(training_indices, validation_indices).size
    selection = strategy.select_candidate(folds)
    assert len(selection.validation.scores) == sum(len(validation_indices) for _, validation_indices in folds)
    assert selection.candidate.margin in selection.candidate_table["margin"]

    refit = refit_selection(strategy, selection, folds)
    model = strategy.finalize_model(refit.result.model, refit.validation.calibration)
    assert roc_auc_score(dataset.labels, model.compute_scores(dataset.X)[:, 0]) > 0.7


def test_best_of_given_margins_is_selected():
    strategy = select_strategy(make_problem(*make_numeric_data(ROW_COUNT), margins=[0.01, 1, 30], soft=True))
    selection = strategy.select_candidate(strategy.make_folds())
    assert selection.candidate_table["margin"] == [0.01, 1, 30]
    assert selection.candidate.log_loss == min(selection.candidate_table["log_loss"])


def test_class_weights_are_removed_for_metrics():
    problem = make_problem(*make_numeric_data(ROW_COUNT), class_weight={0: 1, 1: 4})
    dataset = problem.sample.dataset
    assert_array_equal(dataset.weights, np.where(dataset.labels, 4, 1))
    assert_allclose(problem.remove_class_weights(dataset).weights, 1)


@pytest.mark.parametrize("parameters", [{"margins": [0]}, {"gammas": "wide"}, {"cv": 1}, {"soft": "yes"}])
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        make_problem(*make_numeric_data(50), **parameters)


def test_stratified_folds_balance_classes():
    labels = np.repeat([0, 1, 2], [90, 30, 3])
    folds = make_stratified_folds(labels, 3, 0)
    assert [np.bincount(labels[indices]).tolist() for _, indices in folds] == [[30, 10, 1]] * 3


@pytest.mark.parametrize(("row_count", "expected_fold_count"), [(300, 3), (6000, 1)])
def test_large_text_data_uses_one_fold(row_count, expected_fold_count):
    assert len(limit_folds(make_stratified_folds(np.arange(row_count) % 2, 3, 0))) == expected_fold_count


def test_budget_samples_large_data_and_keeps_rare_class():
    budget = SearchBudget.from_class_counts(np.array([1_000_000.0, 200]), 10, True, 1_000_200)
    assert budget.class_sample_sizes[0] < 10_000
    assert budget.class_sample_sizes[1] == 200
    assert budget.holdout_fraction > 0
