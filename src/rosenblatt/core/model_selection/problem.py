"""The validated inputs of one search, which every strategy shares."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rosenblatt.core.config import DualConfig, PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset, apply_class_weights, compute_class_weights
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.models.additive.layout import AdditiveOptions, ColumnLayout
from rosenblatt.core.models.kernel_model import import_torch_backend
from rosenblatt.core.models.linear import check_weight_count
from rosenblatt.core.models.probabilities import check_threshold
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.data_source import DataSource, apply_source_class_weights, compute_source_class_totals
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.parameters import SearchParameters

type ResultScorer = Callable[[TrainingResult, Dataset], float]
"""The user's score of a calibrated model on validation rows. Higher is better."""

DEFAULT_SAMPLE_BYTES = 2**30
FIXED_SOLVER_OPTIONS = {"soft": False, "predictor": "average", "tol": None, "repeats_weighted_rows": True}
"""The solver options that a search starts from, whatever the user's parameters."""


class SearchProblem:
    """The user's parameters, the training rows, and the sample of them on which candidates are compared."""

    def __init__(
        self,
        parameters: SearchParameters,
        source: DataSource,
        *,
        folds: list[Fold] | None = None,
        scorer: ResultScorer | None = None,
        memory: int = DEFAULT_SAMPLE_BYTES,
        positive: int = 1,
        additive: AdditiveOptions | None = None,
        layout: ColumnLayout | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        """Validate the parameters, and draw the sample.

        `folds` require the rows in memory, and make the search use all of them. `memory` bounds, in bytes, a sample
        from any other source. `positive` is the positive class's index. With `additive`, the model is additive.
        `layout` says which columns of an encoded table are text.
        """
        self.parameters = parameters
        self.user_folds = folds
        self.scorer = scorer
        self.positive_index = positive
        self.additive_options = additive
        self.layout = layout
        self.memory = memory
        self.on_progress = on_progress

        solver_parameters = replace(parameters, kernel="linear") if additive else parameters
        config = _build_config(solver_parameters)
        self.margins = _parse_positive_numbers("margins", parameters.margins)
        self.gammas = _parse_positive_numbers("gammas", parameters.gammas)
        check_weight_count(1, source.feature_count)
        check_threshold(parameters.threshold, len(source.classes))

        self.unweighted_source = source
        """The rows without class weights, which the reported metrics and statistics describe."""
        self.source = apply_source_class_weights(source, config)
        uses_all_rows = folds is not None or config.kernel == "precomputed"
        max_bytes = None if uses_all_rows else memory
        self.sample = SearchSample(self.source, config, max_bytes, is_additive=bool(additive))

        self.unweighted_class_totals = self.sample.class_totals
        self._class_weights = None
        if config.class_weight:
            self.unweighted_class_totals = compute_source_class_totals(source)
            self._class_weights = compute_class_weights(
                config.class_weight, source.classes, self.unweighted_class_totals
            )

        # The learning rate divides by the mean weight, so that a margin means the same under any row weights.
        learning_rate = 1 / self.sample.dataset.mean_weight
        self.config = replace(config, max_iter=self.sample.budget.search_epoch_count, eta0=learning_rate)
        """The configuration that every candidate starts from."""

    def remove_class_weights(self, dataset: Dataset) -> Dataset:
        """Return rows of `source` with only their own weights."""
        if self._class_weights is None:
            return dataset
        inverse_weights = 1 / np.where(self._class_weights > 0, self._class_weights, 1)
        return apply_class_weights(dataset, inverse_weights, "joint")


def _build_config(parameters: SearchParameters) -> SolverConfig:
    """Return the validated solver configuration, which has no loss or margin yet."""
    options = vars(parameters) | FIXED_SOLVER_OPTIONS
    # This validates the kernel's parameters, even if they go unused.
    config: SolverConfig = DualConfig.from_options(options)
    if parameters.kernel == "linear":
        config = PrimalConfig.from_options(options)
    if not isinstance(parameters.soft, bool | np.bool_) and parameters.soft != "auto":
        raise InputError(f"The 'soft' parameter must be 'auto', True or False. Got {parameters.soft!r} instead.")
    if isinstance(parameters.cv, int) and parameters.cv < 2:
        raise InputError(f"The 'cv' parameter must be at least 2, or a splitter. Got {parameters.cv!r} instead.")
    if config.device != "cpu":
        import_torch_backend().find_device(config.device)  # A missing GPU is reported before the search, not after it.
    config.random_state = config.draw_seed()
    return config


def _parse_positive_numbers(parameter_name: str, value: ArrayLike | None) -> list[float] | None:
    """Return a number or a sequence of numbers as a list. Raise `InputError` unless all are finite and positive."""
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        numbers = np.array(value, float, ndmin=1)
        if numbers.ndim == 1 and 0 < numbers.min() <= numbers.max() < np.inf:
            return numbers.tolist()
    raise InputError(f"The '{parameter_name}' parameter must be None, or numbers above 0. Got {value!r} instead.")
