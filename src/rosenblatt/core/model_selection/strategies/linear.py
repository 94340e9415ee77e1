"""The search for a linear model's margin and loss function."""

from dataclasses import replace

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.models.linear import check_weight_count
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.result import TrainingResult


class LinearStrategy(SearchStrategy):
    """Hill climbing over a grid of margins, on standardised columns."""

    def __init__(self, problem: SearchProblem, uses_sparse_weights: bool = False) -> None:
        super().__init__(problem)
        self._nonempty_columns: Array | None = None
        """The columns that the solver is given, if most columns are empty."""
        if uses_sparse_weights:
            assert isinstance(self.config, PrimalConfig)
            self.config = replace(self.config, uses_sparse_weights=True)
            return
        self._nonempty_columns = problem.sample.find_nonempty_columns()
        feature_count = problem.source.feature_count
        if self._nonempty_columns is not None:
            feature_count = len(self._nonempty_columns)
        check_weight_count(problem.sample.dataset.output_count, feature_count)

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        return isinstance(problem.config, PrimalConfig) and not problem.additive_options

    def select_candidate(self, folds: list[Fold]) -> Selection:
        return self._select_margin_and_loss(folds, gammas=[None])

    def train_model(self, config: SolverConfig, source: DataSource, mean_scores: Array | None) -> TrainingResult:
        sample = self.problem.sample
        if sample.is_text:
            mean_scores = None  # Text has no one-hot columns to centre.
        if self._nonempty_columns is None:
            return self._run_solver(config, source, sample.scaling, mean_scores)
        scaling = sample.scaling or Scaling.identity(source.feature_count)
        result = self._run_solver(
            config, source, replace(scaling, selected_columns=self._nonempty_columns), mean_scores
        )
        model = SparseLinearModel.from_dense(
            result.linear_model.to_dense(), self._nonempty_columns, source.feature_count
        )
        return replace(result, _model=model)
