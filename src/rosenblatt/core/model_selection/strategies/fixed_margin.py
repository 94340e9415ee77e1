"""The search for a linear model of text, where one margin with the hinge update suits nearly every data set."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.model_selection import text_defaults
from rosenblatt.core.model_selection.candidates import MIN_COMPLEXITY_Z_SCORE
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.naive_bayes import (
    NaiveBayesFoldTrainer,
    add_naive_bayes_term,
    count_class_features,
)
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.base import Selection
from rosenblatt.core.model_selection.strategies.linear import LinearStrategy
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads, map_parallel, resolve_thread_count
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.result import TrainingResult


class FixedMarginStrategy(LinearStrategy):
    """The folds only calibrate and measure the model, unless the user gave margins or the labels may be noisy."""

    def __init__(self, problem: SearchProblem) -> None:
        is_multiclass = problem.sample.dataset.output_count > 1
        super().__init__(problem, uses_sparse_weights=is_multiclass and problem.source.supports_sparse_weights)

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        allows_hinge = problem.parameters.soft in ("auto", False)
        return super().is_applicable(problem) and allows_hinge and text_defaults.is_hinge_suitable(problem.sample)

    def make_folds(self) -> list[Fold]:
        folds = super().make_folds()
        if self.problem.margins:
            return folds
        return text_defaults.limit_folds(folds)

    def train_model(self, config: SolverConfig, source: DataSource, mean_scores: Array | None) -> TrainingResult:
        if config.soft:
            return LinearStrategy(self.problem).train_model(config, source, mean_scores)
        result = super().train_model(config, source, mean_scores)
        if not self.problem.sample.is_text:
            return result
        counts = reduce(operator.add, source.map_chunks(count_class_features))
        return replace(result, _model=add_naive_bayes_term(result.model, counts, config))

    def select_candidate(self, folds: list[Fold]) -> Selection:
        problem = self.problem
        hinge = self._select_hinge_candidate(folds)
        if problem.parameters.soft != "auto":
            return hinge
        if not text_defaults.may_have_label_noise(problem.sample, hinge.validation):
            return hinge
        logistic_strategy = LinearStrategy(problem)
        evaluator = logistic_strategy._make_evaluator(folds)
        best = evaluator.find_best_candidate(True, problem.margins, [None], problem.sample.default_gamma)
        if problem.scorer:
            is_better = best.score > hinge.candidate.score
        else:
            is_better = evaluator.compute_z_score(best, hinge.candidate) > MIN_COMPLEXITY_Z_SCORE
        return self._build_selection(evaluator, best, len(folds)) if is_better else hinge

    def _select_hinge_candidate(self, folds: list[Fold]) -> Selection:
        problem = self.problem
        fold_trainer = NaiveBayesFoldTrainer(problem.sample.dataset, folds) if problem.sample.is_text else None
        evaluator = self._make_evaluator(folds, fold_trainer)
        find_best_candidate = partial(
            evaluator.find_best_candidate,
            soft=False,
            margins=problem.margins or [text_defaults.TEXT_MARGIN],
            gammas=[None],
            default_gamma=problem.sample.default_gamma,
        )
        if problem.margins:
            return self._build_selection(evaluator, find_best_candidate(), len(folds))

        jobs: list[Callable[[], Any]] = [find_best_candidate]
        if not problem.sample.is_subsample:
            # The final configuration is already known, so the final model need not wait for the folds.
            final_config = evaluator.build_hinge_config(text_defaults.TEXT_MARGIN)
            jobs.append(partial(self.train_model, final_config, self.get_refit_source(), mean_scores=None))
        with limit_blas_threads():
            best, *prefit_results = map_parallel(operator.call, jobs, resolve_thread_count(self.config.n_jobs))
        selection = self._build_selection(evaluator, best, len(folds))
        if prefit_results:
            selection.prefit_result = prefit_results[0]
        return selection
