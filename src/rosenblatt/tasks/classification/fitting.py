"""Fit a classifier on encoded rows, by a cross-validated search or as the classic perceptron."""

from typing import TYPE_CHECKING, cast

from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.search import train_by_search
from rosenblatt.core.model_selection.validation import ValidationCallback
from rosenblatt.core.models.additive.layout import AdditiveOptions
from rosenblatt.core.training.classic import train_classic
from rosenblatt.core.training.data_source import apply_source_class_weights
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.parameters import AdditiveParameters, SearchParameters
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.data_loading import TrainingData
from rosenblatt.tasks.options import TrainingConfig, find_additive_conflict, limit_epochs_for_text, resolve_auto_kernel

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_SEARCH_MEMORY_DIVISOR = 4
"""A search may use the memory limit divided by this."""


def fit_classifier(
    config: TrainingConfig,
    training_data: TrainingData,
    progress_title: str,
    on_validated: ValidationCallback | None = None,
    positive_index: int = 1,
    additive_parameters: AdditiveParameters | None = None,
) -> TrainingResult:
    """Return the model trained on every row of `training_data`.

    Only a search uses `positive_index`, and calls `on_validated` with its validation rows and their log-odds.
    """
    source = training_data.source
    features = training_data.features
    if not source.active_row_count:
        raise InputError("Every row has a weight of zero.")
    with ProgressBar(progress_title) as progress_bar:
        if isinstance(config, SearchParameters):
            parameters = resolve_auto_kernel(config, features, len(source.classes))
            additive_options = None
            if additive_parameters:
                additive_options = _resolve_additive_options(config, additive_parameters, training_data, positive_index)
            elif parameters.kernel == "additive":
                additive_options = AdditiveOptions(features.build_layout())
            problem = SearchProblem(
                parameters,
                source,
                memory=training_data.memory_limit // _SEARCH_MEMORY_DIVISOR,
                positive=positive_index,
                additive=additive_options,
                layout=features.build_layout() if features.has_text else None,
                on_progress=progress_bar.update_epoch_progress,
            )
            result = train_by_search(problem, on_validated)
            if additive_parameters:
                result.search.parameters["interactions"] = additive_parameters.interactions
                result.search.parameters["monotonic_cst"] = additive_parameters.monotonic_cst
            return result

        if features.has_text:
            config = limit_epochs_for_text(config)
        return train_classic(config, apply_source_class_weights(source, config), progress_bar.update_epoch_progress)


def _resolve_additive_options(
    config: SearchParameters, parameters: AdditiveParameters, training_data: TrainingData, positive_index: int
) -> AdditiveOptions:
    from rosenblatt.estimators.additive_options import build_additive_options

    features = training_data.features
    class_count = len(training_data.source.classes)
    if conflict := find_additive_conflict(config, features, class_count):
        raise InputError(f"`monotonic=` and `interactions=` require an additive model, but {conflict}.")
    table_features = cast("TableFeatureEncoder", features)  # Only tables have the inputs of an additive model.
    layout = features.build_layout()
    return build_additive_options(parameters, layout, table_features, class_count, positive_index, "`monotonic=`")
