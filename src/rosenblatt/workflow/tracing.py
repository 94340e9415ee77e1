"""Record each update of training on the rows of files."""

import os
from functools import partial
from typing import Any

import numpy as np

from rosenblatt.core.config import DualConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.core.training.tracing import TraceRecorder
from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.formatting import format_list
from rosenblatt.io import output_kinds
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath, check_output_paths
from rosenblatt.parameters import DEFAULT_CLI_TRACE_LIMIT
from rosenblatt.preprocessing.positive_class import resolve_positive_index
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.data_loading import Paths, read_training_data, to_path_list
from rosenblatt.tasks.options import parse_solver_options
from rosenblatt.viz.language import Translator
from rosenblatt.viz.tracing import Trace

_MAX_PLOT_DIMENSIONS = 3
_MAX_TITLE_FILES = 3


@fork_safe
def trace(
    data: Paths,
    *,
    animate: StrPath | None = None,
    w0: Any = None,
    b0: float = 0.0,
    limit: int = DEFAULT_CLI_TRACE_LIMIT,
    positive: Any = None,
    lang: str = "en",
    memory: str | None = None,
    **options: Any,
) -> Trace:
    """List the updates of training on the files, as `rosenblatt trace` does.

    Parameters
    ----------
    data : path or list of paths
        The files, whose rows are neither scaled nor shuffled unless `scale` or `shuffle` is true.
    animate : path, optional
        The animation of the updates to write, as .gif or .html.
    w0 : list of floats or str, optional
        The initial weights.
    b0 : float, default=0.0
        The initial intercept.
    limit : int
        The maximum number of updates to record.
    positive : optional
        The class that has y = +1.
    lang : {"en", "zh"}, default="en"
        The language of the table and the animation.
    memory : str, optional
        The memory limit for rows, such as "500MB".
    **options : dict
        The command's other flags, as in `train`.

    Returns
    -------
    Trace
        The updates, as `rosenblatt.trace` returns them.
    """
    options = {"scale": False, "shuffle": False, "predictor": "last", **options}
    paths = to_path_list(data)
    read_options = ReadOptions.pop_from_options(options)
    config = parse_solver_options(**options)
    translator = Translator(lang)
    recorder = TraceRecorder(limit, partial(resolve_positive_index, positive))
    check_output_paths([(animate, output_kinds.ANIMATION_OUTPUT)], [*paths, read_options.labels])

    training_data = read_training_data(paths, read_options, memory, in_memory_operation="Tracing")
    dataset = training_data.in_memory_dataset
    initial_model = None
    if w0 is not None or b0:
        initial_model = _build_initial_model(w0, b0, config, dataset)
        # The user's weights favour the positive class, and the solver's favour class 1.
        if resolve_positive_index(positive, dataset.classes) == 0:
            initial_model = initial_model.negate()
    with ProgressBar("Training") as progress_bar:
        result = train_on_dataset(
            config, dataset, initial_model, on_progress=progress_bar.update_epoch_progress, recorder=recorder
        )

    feature_names = training_data.features.get_feature_names(range(min(_MAX_PLOT_DIMENSIONS, result.n_features)))
    steps = Trace(recorder, result, feature_names, translator)
    if animate:
        file_names = [os.path.basename(path) for path in paths]
        steps.animate(animate, format_list(file_names, _MAX_TITLE_FILES))
        read_options.on_note(f"Wrote the animation to {animate}.")
    return steps


def _build_initial_model(w0: Any, b0: float, config: SolverConfig, dataset: Dataset) -> LinearModel:
    """Return the model with intercept `b0` and weights `w0`: numbers, a string such as "1,2", or None for zeros."""
    if isinstance(config, DualConfig) or dataset.output_count > 1:
        raise InputError("`w0=` and `b0=` need two classes, and do not apply to the dual form, which starts at α = 0.")
    feature_count = dataset.X.shape[1]
    error = InputError(
        f"`w0=` must be {feature_count} finite numbers separated by commas, and `b0=` one finite number; "
        f"got {w0!r} and {b0!r}."
    )
    if w0 is None:
        w0 = np.zeros(feature_count)
    elif isinstance(w0, str):
        w0 = w0.strip("()[] ").replace(",", " ").split()
    try:
        coef = np.array(w0, float)
    except ValueError:
        raise error from None
    if coef.shape != (feature_count,) or not np.isfinite([*coef, b0]).all():
        raise error
    return LinearModel(coef[None], np.array([b0], float))
