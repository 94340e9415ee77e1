"""Decompose predictions into feature contributions."""

from typing import Any

from rosenblatt.tasks.base import ModelInput
from rosenblatt.tasks.registry import select_task_for_model


def explain(model: ModelInput, X: Any, *, top: int | None = None, supporting: bool = False) -> list[Any]:
    """Split each row's score into the contributions of its columns and words, relative to the average row.

    Words, and the entries of sparse rows, are measured against their absence. So are the columns of an array for a
    classic perceptron that did not standardise them, because it stores no average row.

    Parameters
    ----------
    model : path, estimator or pipeline
        A linear or additive model, after any transformers, or a tagger.
    X : table, array-like or sparse matrix
        The rows, in the form that the model takes.
    top : int, optional
        The maximum number of contributions for a row. The rest are then summed under "(all else)".
    supporting : bool, default=False
        Whether to list only the contributions toward the predicted class, as the reasons in a notice of decline. The
        prediction uses the model's `threshold`. A tagger does not take this.

    Returns
    -------
    list of dict
        For each row, its contributions under names such as "town = Lyon" or "age = 78 and town = Lyon", the largest
        first, followed by the "(average row)".
        They sum to the score of `positive_class_`, which is `decision_function` or its negative. With more than two
        classes they sum to the score of the predicted class.
        A tagger returns a list for each sequence, with the contributions to each token's tag against the second most
        probable tag.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from rosenblatt import PerceptronCV, TableEncoder, explain, read_table
    >>> model = make_pipeline(TableEncoder(), PerceptronCV()).fit(*read_table("examples/customers.csv"))
    >>> list(explain(model, {"age": 78, "pay": 1500, "town": "Oslo"}, top=1)[0])
    ['age = 78', '(all else)', '(average row)']
    """
    return select_task_for_model(model).explain(model, X, top, supporting)
