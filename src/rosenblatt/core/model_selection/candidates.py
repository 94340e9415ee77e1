"""Evaluate loss functions, margins and gammas by their out-of-fold scores, and search for the best by hill climbing.

`soft=True` means the logistic update, whose margin is a temperature, and `soft=False` means the hinge update.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.config import DualConfig, PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.metrics.probabilistic import compute_brier_scores, compute_log_losses, compute_macro_auc
from rosenblatt.core.model_selection.calibration import downweight_large_norm_rows, fit_calibration
from rosenblatt.core.model_selection.fold_trainers import FoldTrainer, KernelFoldTrainer, LinearFoldTrainer
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.model_selection.summary import INTERCEPT_SQUARED_NORM_RATIO, MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import class_logits_to_outputs
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import MIN_OPERATIONS_PER_THREAD, map_parallel, resolve_thread_count
from rosenblatt.errors import InputError

type FoldScorer = Callable[[Model, Calibration, Array], float]
"""Scores a fold's model and calibration on the rows with these indices. Higher is better."""

_MARGIN_GRID = [0.012, 0.05, 0.2, 0.8, 3.0, 12.0, 50.0]
"""Margins in units of the mean ‖x‖², which is the amount by which one update changes its own row's score.

At the smallest, one update satisfies a row, and at the largest a row needs a hundred. The validation loss changes
slowly with the margin, so the grid is coarse.
"""

INITIAL_MARGIN = 0.8
_GAMMA_FACTORS = [3.0**power for power in range(-3, 4)]

_HINGE_MARGIN_PER_TEMPERATURE = 2
"""At a score gap of 2 temperatures the logistic update is at its minimum size, so that margin suits the same data."""

MIN_COMPLEXITY_Z_SCORE = 0.5
"""A more complex model whose log loss is lower by this many standard errors is better with probability 0.7."""
_MIN_REFINEMENT_GAIN = 2.0
"""A gain in log-likelihood below this is within the noise."""

_AUC_TOLERANCE = 0.002
"""A decrease in AUC below this is within the standard error of any test set of under 10,000 rows."""

_STEP_OVERHEAD_OPERATIONS = 100
"""However few features a row has, a step takes as long as this many multiplications."""

_MIN_MEAN_SQUARED_NORM = 1e-290
_MAX_MEAN_SQUARED_NORM = 1e290


@dataclass(slots=True)
class Candidate:
    """One combination of hyperparameters, with its cross-validation results."""

    margin: float
    """As a multiple of the mean ‖x‖²."""
    gamma: float | None
    config: SolverConfig
    calibration: Calibration
    scores: Array
    """The uncalibrated out-of-fold scores."""
    log_loss: float
    score: float
    """The user's score, or else the negative log loss. Higher is better."""

    def compute_log_odds(self) -> Array:
        return self.calibration.transform_scores(self.scores)


class _CandidateKey(NamedTuple):
    """The hyperparameters that identify a candidate."""

    soft: bool
    margin: float
    gamma: float | None


class CandidateEvaluator:
    """Cross-validates candidates on fixed folds, and caches the results."""

    def __init__(
        self,
        sample: SearchSample,
        folds: list[Fold],
        config: SolverConfig,
        scorer: FoldScorer | None = None,
        fold_trainer: FoldTrainer | None = None,
    ) -> None:
        dataset = sample.scaled_dataset
        self._folds = folds
        self._config = config
        self._scorer = scorer
        self._cluster_count = sample.cluster_count
        self._inlier_weights = dataset.get_row_weights() * sample.is_inlier
        self._log_priors = compute_log_priors(dataset.sum_weights_by_class(), config)
        self._fold_trainer = fold_trainer or _make_fold_trainer(dataset, folds, config)
        self._candidates: dict[_CandidateKey, Candidate] = {}

        self.validation_indices = np.concatenate([indices for _, indices in folds])
        labels_only = replace(dataset, X=np.empty((len(dataset.labels), 0)))
        self.validation_set = labels_only.take_rows(self.validation_indices)
        # A row whose class is absent from its fold's training rows would drive that class's probability to 0.
        calibration_weights = self.validation_set.get_row_weights() * _compute_seen_class_mask(dataset, folds)
        self._calibration_set = replace(self.validation_set, weights=calibration_weights)

        epoch_operations = dataset.output_count * dataset.X.size + _STEP_OVERHEAD_OPERATIONS * len(dataset.labels)
        is_large = config.max_iter * epoch_operations > 2 * MIN_OPERATIONS_PER_THREAD
        self.thread_count = 1
        if is_large or isinstance(config, DualConfig) or fold_trainer:
            self.thread_count = resolve_thread_count(config.n_jobs)

    def find_best_candidate(
        self, soft: bool, margins: list[float] | None, gammas: Sequence[float | None] | None, default_gamma: float
    ) -> Candidate:
        """Return the best candidate with this loss function.

        Every value in `margins` and `gammas` is evaluated. Where either is None, hill climbing on a grid replaces it.
        `gammas=[None]` means that the model has no gamma.
        """
        find_best_margin = partial(self._find_best_margin, soft, margins)
        if gammas:
            return max(map(find_best_margin, gammas), key=_get_ranking_key)
        gamma_grid = [default_gamma * factor for factor in _GAMMA_FACTORS]
        if margins:
            return _run_hill_climbing(gamma_grid, default_gamma, find_best_margin)
        best = _run_hill_climbing(gamma_grid, default_gamma, partial(self._evaluate_candidate, soft, INITIAL_MARGIN))
        assert best.gamma is not None
        best = self._refine_candidate(best, gamma_grid, best.gamma, partial(_CandidateKey, soft, best.margin))
        return find_best_margin(best.gamma)

    def build_hinge_config(self, margin: float) -> SolverConfig:
        """Return the configuration of the hinge update at this margin, without evaluating it."""
        key = _CandidateKey(soft=False, margin=margin, gamma=None)
        return self._build_config(key, self._fold_trainer.compute_squared_norms(None))

    def evaluate_logistic_margin(self, margin: float) -> Candidate:
        return self._evaluate_candidate(soft=True, margin=margin, gamma=None)

    def search_margin_grid(self, soft: bool = True, gamma: float | None = None) -> Candidate:
        """Return the candidate that hill climbing on the margin grid finds."""
        # Hill climbing always needs the first two values, and evaluating them together keeps more threads busy.
        initial_index = _MARGIN_GRID.index(INITIAL_MARGIN)
        self._evaluate_margins(soft, _MARGIN_GRID[initial_index : initial_index + 2], gamma)
        return _run_hill_climbing(_MARGIN_GRID, INITIAL_MARGIN, partial(self._evaluate_candidate, soft, gamma=gamma))

    def compute_z_score(self, candidate: Candidate, baseline: Candidate) -> float:
        """Return by how many standard errors `candidate` has a lower log loss than `baseline`, on the same folds."""
        return compute_gain_z_score(candidate.compute_log_odds(), baseline.compute_log_odds(), self._calibration_set)

    def select_loss(
        self, logistic: Candidate, margins: list[float] | None, gammas: Sequence[float | None] | None
    ) -> Candidate:
        """Return the best hinge candidate, or `logistic` if that has a significantly better Brier score or AUC.

        The hinge update depends only on rows near the boundary, so it makes fewer updates and often classifies better.
        The Brier score shows that, whereas the log loss is dominated by rows far from the boundary. The AUC guards
        against the hinge update's failure to learn a rare class.
        """
        margins = margins or [_round_to_two_digits(_HINGE_MARGIN_PER_TEMPERATURE * logistic.margin)]
        hinge_candidates = []
        for gamma in gammas or [logistic.gamma]:
            hinge_candidates += self._evaluate_margins(soft=False, margins=margins, gamma=gamma)
        hinge = max(hinge_candidates, key=_get_ranking_key)
        if self._scorer:
            return max(logistic, hinge, key=_get_ranking_key)

        # With a kernel, the logistic update also has 50% more support vectors, so it must be better by twice as much.
        tolerance_factor = 1 if isinstance(self._config, PrimalConfig) else 2
        dataset = self.validation_set
        logistic_log_odds = logistic.compute_log_odds()
        hinge_log_odds = hinge.compute_log_odds()
        hinge_brier_scores = compute_brier_scores(hinge_log_odds, dataset.labels)
        logistic_brier_scores = compute_brier_scores(logistic_log_odds, dataset.labels)
        brier_increases = dataset.get_row_weights() * (hinge_brier_scores - logistic_brier_scores)
        standard_error = np.linalg.norm(brier_increases)
        if brier_increases.sum() > tolerance_factor * standard_error:
            return logistic

        min_auc = compute_macro_auc(logistic_log_odds, dataset) - tolerance_factor * _AUC_TOLERANCE
        if compute_macro_auc(hinge_log_odds, dataset) > min_auc:
            return hinge
        return logistic

    def build_candidate_table(self, soft: bool) -> dict[str, list[Any]]:
        """Return the hyperparameters and metrics of every evaluated candidate with this loss function, by column."""
        candidates = [candidate for candidate in self._candidates.values() if candidate.config.soft == soft]
        candidates.sort(key=lambda candidate: (candidate.gamma or 0, candidate.margin))
        return build_candidate_table(candidates)

    def _find_best_margin(self, soft: bool, margins: list[float] | None, gamma: float | None) -> Candidate:
        if margins:
            return max(self._evaluate_margins(soft, margins, gamma), key=_get_ranking_key)
        best = self.search_margin_grid(soft, gamma)
        return self._refine_candidate(best, _MARGIN_GRID, best.margin, partial(_CandidateKey, soft, gamma=gamma))

    def _refine_candidate(
        self, best: Candidate, grid: list[float], best_value: float, make_key: Callable[[float], _CandidateKey]
    ) -> Candidate:
        """Return the better of `best` and the minimum of a parabola through its loss and that of its grid neighbours.

        That minimum is evaluated only if its predicted gain exceeds the noise. `best_value` is the value of `best` on
        `grid`, and `make_key` gives the hyperparameters for any value.
        """
        index = grid.index(best_value)
        neighbourhood = [self._candidates.get(make_key(value)) for value in grid[max(0, index - 1) : index + 2]]
        total_losses = [candidate.log_loss * len(candidate.scores) for candidate in neighbourhood if candidate]
        if len(total_losses) < 3 or self._scorer:
            return best

        previous_loss, best_loss, next_loss = total_losses
        slope = (next_loss - previous_loss) / 2
        curvature = previous_loss - 2 * best_loss + next_loss
        if slope**2 <= 2 * curvature * _MIN_REFINEMENT_GAIN:
            return best
        grid_ratio = grid[index + 1] / grid[index]
        refined_value = _round_to_two_digits(grid[index] * grid_ratio ** (-slope / curvature))
        return max(best, self._evaluate_candidate(*make_key(refined_value)), key=_get_ranking_key)

    def _evaluate_candidate(self, soft: bool, margin: float, gamma: float | None) -> Candidate:
        return self._evaluate_margins(soft, [margin], gamma)[0]

    def _evaluate_margins(self, soft: bool, margins: list[float], gamma: float | None) -> list[Candidate]:
        """Return the candidate for each margin. Those that are not cached are cross-validated concurrently."""
        keys = [_CandidateKey(soft, margin, gamma) for margin in margins]
        new_keys = [key for key in keys if key not in self._candidates]
        if new_keys:
            squared_norms = self._fold_trainer.compute_squared_norms(gamma)
            configs = [self._build_config(key, squared_norms) for key in new_keys]
            for key, config, scores in zip(new_keys, configs, self._compute_out_of_fold_scores(configs), strict=True):
                self._candidates[key] = self._build_candidate(key, config, scores, squared_norms)
        return [self._candidates[key] for key in keys]

    def _compute_out_of_fold_scores(self, configs: list[SolverConfig]) -> list[Array]:
        """Return the scores of `validation_set` under each configuration. Each fold is one single-threaded job."""
        fold_count = len(self._folds)
        jobs: list[Callable[[], Array]] = []
        for config in configs:
            compute_scores = partial(self._fold_trainer.compute_fold_scores, replace(config, n_jobs=1))
            jobs += [partial(compute_scores, fold_index) for fold_index in range(fold_count)]
        fold_scores = map_parallel(operator.call, jobs, self.thread_count)
        return [np.concatenate(fold_scores[start : start + fold_count]) for start in range(0, len(jobs), fold_count)]

    def _build_candidate(
        self, key: _CandidateKey, config: SolverConfig, scores: Array, squared_norms: Array
    ) -> Candidate:
        """Return the candidate with its out-of-fold `scores` calibrated and measured."""
        dataset = downweight_large_norm_rows(self._calibration_set, squared_norms[self.validation_indices], config)
        calibration, log_loss = fit_calibration(scores, dataset, config, self._cluster_count)
        score = -log_loss
        if self._scorer:
            score = self._compute_user_score(self._scorer, config, calibration)
        return Candidate(key.margin, key.gamma, config, calibration, scores, log_loss, score)

    def _build_config(self, key: _CandidateKey, squared_norms: Array) -> SolverConfig:
        """Return the solver configuration for `key`, whose margin is relative to the inliers' mean ‖x‖²."""
        weights = self._inlier_weights
        total_weight = weights.sum() or 1.0
        mean_squared_norm = float(np.where(weights > 0, squared_norms, 0) @ weights / total_weight) or 1.0
        if not _MIN_MEAN_SQUARED_NORM < mean_squared_norm < _MAX_MEAN_SQUARED_NORM:
            raise InputError(
                f"The rows' mean squared norm, or the kernel's mean K(x, x), is out of range: {mean_squared_norm:g}. "
                "Scale the data."
            )
        config = replace(
            self._config,
            soft=key.soft,
            margin=key.margin * mean_squared_norm,
            intercept_scaling=(INTERCEPT_SQUARED_NORM_RATIO * mean_squared_norm) ** 0.5,
            max_squared_norm=MAX_SQUARED_NORM_RATIO * mean_squared_norm,
            log_priors=self._log_priors if key.soft else None,
        )
        if key.gamma:
            assert isinstance(config, DualConfig)
            return replace(config, gamma=key.gamma)
        return config

    def _compute_user_score(self, scorer: FoldScorer, config: SolverConfig, calibration: Calibration) -> float:
        """Return the mean of the folds' scores, ignoring NaN, or -inf if all of them are NaN."""
        fold_scores = []
        for fold_index, (_, validation_indices) in enumerate(self._folds):
            model = self._fold_trainer.train_fold_model(config, fold_index)
            score = scorer(model, calibration, validation_indices)
            if not math.isnan(score):
                fold_scores.append(score)
        if not fold_scores:
            return -math.inf
        return float(np.mean(fold_scores))


def build_candidate_table(candidates: list[Candidate]) -> dict[str, list[Any]]:
    """Return the hyperparameters and metrics of `candidates`, by column."""
    return {
        "margin": [candidate.margin for candidate in candidates],
        "gamma": [candidate.gamma for candidate in candidates],
        "log_loss": [candidate.log_loss for candidate in candidates],
        "score": [candidate.score for candidate in candidates],
    }


def compute_gain_z_score(log_odds: Array, baseline_log_odds: Array, dataset: Dataset) -> float:
    """Return by how many standard errors `log_odds` have a lower log loss on `dataset` than `baseline_log_odds`."""
    weights = dataset.get_row_weights()
    gains = compute_log_losses(baseline_log_odds, dataset.labels) - compute_log_losses(log_odds, dataset.labels)
    standard_error = np.linalg.norm(weights * gains) or 1
    return float(weights @ gains / standard_error)


def compute_log_priors(class_totals: Array, config: SolverConfig) -> list[float] | None:
    """Return each output's prior log-odds from each class's total weight, or None if `fit_intercept` is false.

    A class without rows is treated as being as rare as the rarest class with rows.
    """
    is_present = class_totals > 0
    log_totals = np.log(np.where(is_present, class_totals, class_totals[is_present].min()))
    if not config.fit_intercept:
        return None
    return class_logits_to_outputs(log_totals).tolist()


def _make_fold_trainer(dataset: Dataset, folds: list[Fold], config: SolverConfig) -> FoldTrainer:
    if isinstance(config, DualConfig):
        return KernelFoldTrainer(dataset, folds, config)
    return LinearFoldTrainer(dataset, folds)


def _compute_seen_class_mask(dataset: Dataset, folds: list[Fold]) -> Array:
    """Return, for the validation rows of each fold in turn, whether the fold's training rows include their class."""
    masks = []
    for training_indices, validation_indices in folds:
        class_counts = np.bincount(dataset.labels[training_indices], minlength=len(dataset.classes))
        masks.append(class_counts[dataset.labels[validation_indices]] > 0)
    return np.concatenate(masks)


def _run_hill_climbing(grid: list[float], initial_value: float, evaluate: Callable[[float], Candidate]) -> Candidate:
    """Return the local optimum on `grid`. Larger values are tried first, and smaller ones only if that fails."""
    initial_candidate = evaluate(initial_value)
    index = grid.index(initial_value)
    best = initial_candidate
    for values in (grid[index + 1 :], grid[:index][::-1]):
        for value in values:
            candidate = evaluate(value)
            if _get_ranking_key(candidate) <= _get_ranking_key(best):
                break
            best = candidate
        if best is not initial_candidate:
            break
    return best


def _get_ranking_key(candidate: Candidate) -> tuple[float, float]:
    """Return a key that is greater for a better candidate. The log loss breaks ties, which are common in accuracy."""
    return candidate.score, -candidate.log_loss


def _round_to_two_digits(value: float) -> float:
    """Return `value` rounded to two significant digits."""
    return float(f"{value:.2g}")
