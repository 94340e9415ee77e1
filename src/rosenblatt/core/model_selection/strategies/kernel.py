"""The search for a kernel model's gamma, margin and loss function."""

from dataclasses import replace

from rosenblatt.core.config import DualConfig, SolverConfig
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.kernel_extrapolation import extrapolate_rbf_config
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.result import TrainingResult


class KernelStrategy(SearchStrategy):
    """Hill climbing over grids of gammas and margins, with one Gram matrix for each gamma."""

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        return isinstance(problem.config, DualConfig)

    def select_candidate(self, folds: list[Fold]) -> Selection:
        if self.config.kernel in ("rbf", "poly"):
            return self._select_margin_and_loss(folds, self.problem.gammas)
        return self._select_margin_and_loss(folds, gammas=[None])

    def train_model(self, config: SolverConfig, source: DataSource, mean_scores: Array | None) -> TrainingResult:
        return self._run_solver(config, source, self.transform, mean_scores=None)

    def get_refit_source(self) -> DataSource:
        # The model's support indices must refer to the user's rows, including those of weight 0.
        return self.problem.source

    def extrapolate_config(self, config: SolverConfig, validation: Validation) -> SolverConfig:
        if not isinstance(config, DualConfig) or config.kernel != "rbf":
            return config
        problem = self.problem
        error_rate = 1 - validation.compute_metrics()["accuracy"]
        return extrapolate_rbf_config(
            config,
            problem.sample.scaled_dataset,
            problem.source.active_row_count,
            error_rate,
            may_change_gamma=not problem.gammas,
        )

    def adjust_for_refit(self, config: SolverConfig, training_fraction: float) -> SolverConfig:
        """Return the configuration with its learning rate multiplied by the square root of `training_fraction`.

        A linear model converges within its epochs. A kernel model does not, so its scores grow with the number of
        rows. That is right if the labels are mostly noise, and otherwise it makes the model overconfident. The
        square root lies halfway between no correction and a full one.
        """
        return replace(config, eta0=config.eta0 * training_fraction**0.5)
