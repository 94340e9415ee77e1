"""The steps of a search that differ between families of models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.scaling import RowTransform
from rosenblatt.core.model_selection.candidates import Candidate, CandidateEvaluator
from rosenblatt.core.model_selection.fold_trainers import FoldTrainer
from rosenblatt.core.model_selection.folds import Fold, make_folds
from rosenblatt.core.model_selection.intercept import compute_mean_scores, train_from_intercept
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.base import Model, absorb_scaling, calibrate_model
from rosenblatt.core.models.curvature import Curvature
from rosenblatt.core.models.linear import SupportsUpdates
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult


@dataclass(slots=True)
class Selection:
    """The best candidate, with its cross-validation results."""

    candidate: Candidate
    validation: Validation
    candidate_table: dict[str, list[Any]]
    """The margin, gamma, log loss and score of each candidate with the same loss function."""
    mean_scores: Array | None
    """The candidate's mean score on each output, from which the final model's intercept starts."""
    prefit_result: TrainingResult | None = None
    """The final model, if selection has already trained it on all the rows."""


class SearchStrategy(ABC):
    """How to select and train one family of models. An instance serves one search."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem = problem
        self.config = problem.config

        self.curvature: Curvature | None = None
        """The curvature of the final model's loss, if the strategy computes it."""

    @property
    def transform(self) -> RowTransform | None:
        """The map from input rows to the rows that the solver sees."""
        return self.problem.sample.scaling

    @classmethod
    @abstractmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        """Return whether this strategy can solve `problem`."""

    def make_folds(self) -> list[Fold]:
        """Return the folds of the search sample, or none for leave-one-out validation."""
        sample = self.problem.sample
        return make_folds(
            sample.dataset, sample.duplicate_group_ids, self.problem.parameters.cv, self.config.random_state
        )

    @abstractmethod
    def select_candidate(self, folds: list[Fold]) -> Selection:
        """Return the candidate that does best on `folds`."""

    def train_model(self, config: SolverConfig, source: DataSource, mean_scores: Array | None) -> TrainingResult:
        """Return an uncalibrated model of `source`, which takes transformed rows. It keeps no solver state."""
        return self._run_solver(config, source, self.transform, mean_scores)

    def get_refit_source(self) -> DataSource:
        """Return the source for the final model, where the search sample holds all the rows."""
        if self.problem.source.checkpoint:
            return self.problem.source
        # Training on a cluster would give scores of another size than those of the folds.
        return InMemorySource(self.problem.sample.dataset)

    def extrapolate_config(self, config: SolverConfig, validation: Validation) -> SolverConfig:
        """Return the configuration for all the rows, given one that was selected on a sample."""
        return config

    def adjust_for_refit(self, config: SolverConfig, training_fraction: float) -> SolverConfig:
        """Return the configuration for a model of all the rows that is calibrated by models of a fraction of them."""
        return config

    def finalize_model(self, model: Model, calibration: Calibration) -> Model:
        """Return the calibrated model that takes input rows."""
        model = calibrate_model(model, calibration.scales, calibration.offsets)
        scaling = self.problem.sample.scaling
        return absorb_scaling(model, scaling) if scaling else model

    def convert_linear_model(self, model: SupportsUpdates) -> Model:
        """Return a linear model of the input rows, which has weights only for text, in the form of `finalize_model`."""
        return model

    def attach_statistics(self, model: Model, statistics: ColumnStatistics) -> tuple[Model, ColumnStatistics]:
        """Return the model, and the statistics of the columns that its weights apply to."""
        return model, statistics

    def _make_evaluator(self, folds: list[Fold], fold_trainer: FoldTrainer | None = None) -> CandidateEvaluator:
        scorer = self._score_fold if self.problem.scorer else None
        return CandidateEvaluator(self.problem.sample, folds, self.config, scorer, fold_trainer)

    def _score_fold(self, model: Model, calibration: Calibration, validation_indices: Array) -> float:
        """Return the value of the user-supplied scorer for a fold."""
        problem = self.problem
        assert problem.scorer
        # As in scikit-learn, class weights shape training, and a scorer gets only the rows' own weights.
        dataset = problem.remove_class_weights(problem.sample.dataset.take_rows(validation_indices))
        model = self.finalize_model(model, calibration)
        result = TrainingResult(
            self.config,
            problem.source.classes,
            problem.source.feature_count,
            model,
            positive_index=problem.positive_index,
        )
        return problem.scorer(result, dataset)

    def _select_margin_and_loss(self, folds: list[Fold], gammas: Sequence[float | None] | None) -> Selection:
        """Return the best margin and gamma. With soft="auto", the hinge update then competes with the logistic one."""
        problem = self.problem
        evaluator = self._make_evaluator(folds)
        best = evaluator.find_best_candidate(
            bool(problem.parameters.soft), problem.margins, gammas, problem.sample.default_gamma
        )
        # A sample in which a rare class is common cannot show whether the hinge update would lose that class.
        if problem.parameters.soft == "auto" and not problem.sample.has_oversampled_class:
            best = evaluator.select_loss(best, problem.margins, gammas)
        return self._build_selection(evaluator, best, len(folds))

    def _build_selection(self, evaluator: CandidateEvaluator, best: Candidate, fold_count: int) -> Selection:
        """Return what must outlive `evaluator`, which may hold a large Gram matrix."""
        sample = self.problem.sample
        cluster_ids = None
        if sample.cluster_ids is not None:
            cluster_ids = sample.cluster_ids[evaluator.validation_indices]
        validation = Validation(evaluator.validation_set, cluster_ids, best.scores, best.calibration, fold_count)
        mean_scores = compute_mean_scores(best.scores, evaluator.validation_set, sample.class_totals)
        return Selection(best, validation, evaluator.build_candidate_table(best.config.soft), mean_scores)

    def _run_solver(
        self, config: SolverConfig, source: DataSource, transform: RowTransform | None, mean_scores: Array | None
    ) -> TrainingResult:
        """Return the result of one run on transformed rows, without the solver state, which may be large."""
        transformed_source = source.apply_transform(transform) if transform else source
        if mean_scores is not None and config.soft and config.fit_intercept:
            result = train_from_intercept(config, transformed_source, mean_scores, self.problem.on_progress)
        else:
            result = transformed_source.run_solver(config, self.problem.on_progress)
        return TrainingResult(
            result.config,
            result.classes,
            source.feature_count,
            result.model,
            result.history,
            result.n_updates,
            result.stop_reason,
        )
