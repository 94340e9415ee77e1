"""The registered tasks, and the selection of one for a model or a training request."""

from typing import Any

from rosenblatt.tasks.base import ModelInput, Task
from rosenblatt.tasks.classification.task import ClassificationTask
from rosenblatt.tasks.multilabel.task import MultilabelTask
from rosenblatt.tasks.requests import TrainingRequest
from rosenblatt.tasks.tagging.task import TaggingTask

TASKS: dict[str, Task[Any, Any]] = {
    "tagging": TaggingTask(),
    "multilabel": MultilabelTask(),
    "classification": ClassificationTask(),
}
"""The first task that matches is selected.

Classification matches any model and any request, and reports those that are invalid, so it must be last. Register a
new task first.
"""


def select_task_for_model(model: ModelInput) -> Task[Any, Any]:
    """Return the task of a model file, an estimator or a pipeline."""
    return next(task for task in TASKS.values() if task.matches_model(model))


def select_task_for_request(request: TrainingRequest) -> Task[Any, Any]:
    """Return the task that opens the training job for `request`."""
    return next(task for task in TASKS.values() if task.matches_request(request))


def select_task_for_job(job: object) -> Task[Any, Any]:
    """Return the task that trains a job from `Task.open_training_job`."""
    return next(task for task in TASKS.values() if task.matches_job(job))
