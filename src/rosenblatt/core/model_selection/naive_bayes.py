"""A naive Bayes term for the weights of a text model.

The hinge update learns only from the rows near the boundary, so most n-grams of a class get no weight. This term gives
each of them a small one, from the number of the class's rows that have it.
"""

import numpy as np
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.model_selection.fold_trainers import LinearFoldTrainer
from rosenblatt.core.model_selection.summary import MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import require_updatable
from rosenblatt.core.models.sparse_linear import SparseLinearModel

_WEIGHT_PER_MARGIN = 0.05
_SMOOTHING_COUNT = 0.1


def count_class_features(dataset: Dataset, offset: int = 0) -> CsrMatrix:
    """Return the total weight of each class's rows in which each feature is positive, of shape (classes, features)."""
    X: CsrMatrix = dataset.X
    weights = dataset.get_row_weights().astype(np.float32)
    rows = np.flatnonzero(weights).astype(X.indices.dtype)
    class_indices = dataset.labels[rows].astype(rows.dtype)
    membership = sparse.csr_array((weights[rows], (class_indices, rows)), (len(dataset.classes), X.shape[0]))
    return membership @ sparse.csr_array(((X.data > 0).astype(np.float32), X.indices, X.indptr), X.shape)


def add_naive_bayes_term(model: Model, counts: CsrMatrix, config: SolverConfig) -> Model:
    """Return the uncalibrated `model` plus the term for `counts`, which is proportional to the margin of `config`."""
    class_totals = counts.sum(axis=1)
    if not class_totals.any():
        return model
    relative_totals = (class_totals / class_totals[class_totals > 0].mean()).repeat(np.diff(counts.indptr))
    # The learning rate is the inverse of the mean row weight.
    log_ratios = np.log1p(config.eta0 * counts.data / (_SMOOTHING_COUNT * relative_totals))
    assert config.max_squared_norm
    row_norm = (config.max_squared_norm / MAX_SQUARED_NORM_RATIO) ** 0.5
    values = np.float32(_WEIGHT_PER_MARGIN * config.margin / row_norm) * log_ratios
    weights = sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
    weights = weights[[1]] - weights[[0]] if weights.shape[0] == 2 else _centre_common_features(weights)
    term = SparseLinearModel(sparse.csr_array(weights.T), np.zeros(weights.shape[0]))
    return require_updatable(model).add_weights(term, np.arange(weights.shape[1]))


def _centre_common_features(weights: CsrMatrix) -> CsrMatrix:
    """Subtract the mean over the classes from each feature that most have, so that a stop word explains no class."""
    class_count, feature_count = weights.shape
    is_common = 2 * np.bincount(weights.indices, minlength=feature_count) > class_count
    means = sparse.csr_array((is_common * weights.sum(axis=0) / class_count)[None], dtype=weights.dtype)
    return weights - means[np.zeros(class_count, int)]


class NaiveBayesFoldTrainer(LinearFoldTrainer):
    """Adds the term to each fold's model, from that fold's training rows."""

    def _train_model(self, config: SolverConfig, dataset: Dataset) -> Model:
        return add_naive_bayes_term(super()._train_model(config, dataset), count_class_features(dataset), config)
