"""The averaged perceptron, with its loss and margin selected and its scores calibrated by cross-validation."""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import DualConfig
from rosenblatt.core.model_selection import text_defaults
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.model_selection.folds import Fold, get_fold_type
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.refit import Refit, refit_selection
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.strategies.additive import AdditiveStrategy
from rosenblatt.core.model_selection.strategies.additive_newton import AdditiveNewtonStrategy
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.model_selection.strategies.fixed_margin import FixedMarginStrategy
from rosenblatt.core.model_selection.strategies.kernel import KernelStrategy
from rosenblatt.core.model_selection.strategies.linear import LinearStrategy
from rosenblatt.core.model_selection.strategies.newton import NewtonStrategy
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.model_selection.text_columns import has_residual_signal, list_text_columns, restrict_to_text
from rosenblatt.core.model_selection.training_distributions import measure_training_distributions
from rosenblatt.core.model_selection.validation import ValidationCallback
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import SupportsUpdates, require_updatable
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import SearchResult
from rosenblatt.parameters import SearchParameters

STRATEGIES: dict[str, type[SearchStrategy]] = {
    "additive newton": AdditiveNewtonStrategy,
    "additive": AdditiveStrategy,
    "kernel": KernelStrategy,
    "fixed margin": FixedMarginStrategy,
    "newton": NewtonStrategy,
    "linear": LinearStrategy,
}
"""A search uses the first strategy that is applicable."""


def select_strategy(problem: SearchProblem) -> SearchStrategy:
    """Return the first of `STRATEGIES` that is applicable to `problem`."""
    strategy_class = next(strategy for strategy in STRATEGIES.values() if strategy.is_applicable(problem))
    return strategy_class(problem)


def train_by_search(problem: SearchProblem, on_validated: ValidationCallback | None = None) -> CalibratedResult:
    """Return the calibrated model. `on_validated` gets the rows and log-odds on which its metrics were measured."""
    search = _search_text_or_all_columns(problem)
    validation = search.refit.validation
    if on_validated:
        on_validated(validation.dataset, validation.compute_log_odds(), search.validation_rows)
    return _build_result(search)


class _SearchOutcome(NamedTuple):
    """A finished search."""

    strategy: SearchStrategy
    selection: Selection
    refit: Refit
    model: Model
    """The calibrated model of the input rows."""
    validation_rows: Array | None
    omitted_column_count: int = 0
    """If only a table's text was used, the number of columns before that text. They have zero weights."""


def _run_search(strategy: SearchStrategy) -> _SearchOutcome:
    problem = strategy.problem
    folds = problem.user_folds or strategy.make_folds()
    selection = strategy.select_candidate(folds)
    refit = refit_selection(strategy, selection, folds)
    # Class weights shape the model, but its metrics describe the rows as they are.
    refit.validation.dataset = problem.remove_class_weights(refit.validation.dataset)
    model = strategy.finalize_model(refit.result.model, refit.validation.calibration)
    return _SearchOutcome(strategy, selection, refit, model, _list_validation_rows(problem, folds))


def _search_text_or_all_columns(problem: SearchProblem) -> _SearchOutcome:
    """Return the search of all the columns, or that of a table's text alone if its log loss is no higher."""
    strategy = select_strategy(problem)
    text_problem = restrict_to_text(problem)
    if text_problem is None:
        return _run_search(strategy)
    text_search = _run_search(select_strategy(text_problem))
    text_validation = text_search.refit.validation
    if has_residual_signal(problem, text_validation, text_search.validation_rows):
        search = _run_search(strategy)
        if search.refit.validation.compute_metrics()["log_loss"] < text_validation.compute_metrics()["log_loss"]:
            return search
    assert problem.layout
    model = require_updatable(text_search.model)
    identity = np.eye(len(model.get_intercept()))
    model = model.extend(identity, list_text_columns(problem.layout), problem.layout.feature_count)
    return text_search._replace(
        strategy=strategy,
        model=strategy.convert_linear_model(model),
        omitted_column_count=int(problem.layout.input_offsets[-1]),
    )


def _list_validation_rows(problem: SearchProblem, folds: list[Fold]) -> Array | None:
    if problem.sample.is_subsample:
        return None
    if not folds:
        return np.arange(len(problem.sample.dataset.labels))
    return np.concatenate([validation_indices for _, validation_indices in folds])


def _build_result(search: _SearchOutcome) -> CalibratedResult:
    """Return the calibrated final model, with its search results and the summary of its training rows."""
    strategy, selection, refit, model, _, omitted_column_count = search
    problem = strategy.problem
    calibration = refit.validation.calibration
    statistics = problem.sample.column_statistics
    if problem.config.class_weight:
        statistics, _ = compute_column_statistics(problem.unweighted_source, problem.config.n_jobs)
    if omitted_column_count and isinstance(model, SupportsUpdates):
        statistics = statistics.clear_columns(slice(omitted_column_count))
    model, statistics = strategy.attach_statistics(model, statistics)

    log_odds_step = float(calibration.scales.mean() * refit.config.margin / selection.candidate.margin)
    row_count = problem.unweighted_source.active_row_count
    summary = TrainingSummary.from_statistics(row_count, problem.unweighted_class_totals, log_odds_step, statistics)
    summary.curvature = strategy.curvature
    feature_count = problem.source.feature_count
    result = replace(refit.result, _model=model, n_features=feature_count, positive_index=problem.positive_index)
    result = CalibratedResult(**vars(result), search=_describe_search(strategy, selection, refit), summary=summary)
    if omitted_column_count:
        result.search.metrics["text_offset"] = omitted_column_count
    result.distributions = measure_training_distributions(problem, model, refit.validation)
    return text_defaults.quantise_result(result) if problem.sample.is_text else result


def _describe_search(strategy: SearchStrategy, selection: Selection, refit: Refit) -> SearchResult:
    problem = strategy.problem
    parameters = {field.name: getattr(problem.parameters, field.name) for field in fields(SearchParameters)}
    metrics = refit.validation.compute_metrics(problem.parameters.threshold, problem.positive_index)
    if problem.user_folds:
        metrics["folds_by"] = "splitter"
    else:
        metrics["folds_by"] = get_fold_type(problem.sample.dataset, problem.sample.duplicate_group_ids)
    gamma = None
    if selection.candidate.gamma and isinstance(refit.config, DualConfig):
        gamma = float(refit.config.gamma)
    is_standardised = strategy.transform is not None
    return SearchResult(
        parameters, selection.candidate.margin, gamma, selection.candidate_table, metrics, is_standardised
    )
