"""The scikit-learn estimator that trains on a Dask cluster."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from distributed import Client, default_client
from numpy.typing import DTypeLike

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.classic import train_classic
from rosenblatt.core.training.data_source import apply_source_class_weights
from rosenblatt.dask.blocks import (
    convert_block_to_matrix,
    ensure_chunk_sizes,
    find_block_classes,
    get_block_shape,
    make_shard,
    to_label_blocks,
    to_row_blocks,
)
from rosenblatt.dask.connection import check_cluster
from rosenblatt.dask.mixing import check_mixing_config
from rosenblatt.dask.shards import DaskSource
from rosenblatt.errors import InputError
from rosenblatt.estimators.classic import ClassicPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.estimators.perceptron import Perceptron
from rosenblatt.estimators.validation import find_validated_classes
from rosenblatt.parameters import ShuffleParameters


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class DaskPerceptron(ClassicPerceptron, ShuffleParameters):
    """The primal perceptron on a Dask cluster: each block trains for one epoch on its worker, then weights are mixed.

    The model depends on how the rows are split into blocks, but not on the workers. `save` writes it as a `Perceptron`.
    Given a Dask collection, `predict`, `decision_function` and `distance` return a lazy Dask array.

    Parameters
    ----------
    client : distributed.Client, str or None, default=None
        A client, a scheduler's address, or None for the current client.
    predictor : {"auto", "last", "average"}, default="auto"
        Which weights are used for prediction, as in `Perceptron`.
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from rosenblatt.dask import DaskPerceptron
    >>> DaskPerceptron("tcp://127.0.0.1:8786", max_iter=20)
    DaskPerceptron(client='tcp://127.0.0.1:8786', max_iter=20)
    """

    _solver_type = "primal"

    client: Client | str | None = field(default=None, kw_only=False)

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model on the workers that hold the rows.

        Parameters
        ----------
        X : Dask array or Dask data frame
            The training rows. The blocks of an array may be dense or sparse.
        y : Dask collection or array-like
            The labels, in blocks of any size.

        Returns
        -------
        self
            The fitted estimator.
        """
        config = self._build_config()
        check_mixing_config(config)
        with self._open_client() as client:
            check_cluster(client, warnings.warn)
            source = apply_source_class_weights(_build_source(client, X, y), config)
            return self._run_training(partial(train_classic, config, source), _get_feature_names(X))

    def _open_client(self) -> AbstractContextManager[Client]:
        """Return a context manager of the client. It closes only a client that it created from an address."""
        if isinstance(self.client, str):
            return Client(self.client)
        return nullcontext(self.client or default_client())

    def _map_method(self, method_name: str, X: Any, dtype: DTypeLike, row_shape: tuple[int, ...]) -> Any:
        """Return the output of a `Perceptron` method on `X`, as a lazy array if `X` is a Dask collection.

        `dtype` and `row_shape` describe the output for one row.
        """
        estimator = Perceptron._from_result(self._get_result(), getattr(self, "feature_names_in_", None))
        if not dask.is_dask_collection(X):
            return getattr(estimator, method_name)(X)

        if isinstance(X, da.Array):
            X = ensure_chunk_sizes(X)
            blocks = to_row_blocks(X)
            row_counts = X.chunks[0]
        else:
            blocks = to_row_blocks(X)
            row_counts = [np.nan] * len(blocks)

        empty_output = np.empty((0, *row_shape), dtype)
        delayed_estimator = dask.delayed(estimator, traverse=False)
        outputs = []
        for block, row_count in zip(blocks, row_counts, strict=True):
            delayed_output = dask.delayed(_call_method_on_block)(delayed_estimator, method_name, block, empty_output)
            outputs.append(da.from_delayed(delayed_output, (row_count, *row_shape), dtype))
        return da.concatenate(outputs, allow_unknown_chunksizes=True)

    def _get_score_shape(self) -> tuple[int, ...]:
        """Return the shape of one row's scores."""
        class_count = len(self._get_result().classes)
        if class_count == 2:
            return ()
        return (class_count,)

    def decision_function(self, X: Any) -> Any:
        return self._map_method("decision_function", X, float, self._get_score_shape())

    def distance(self, X: Any) -> Any:
        return self._map_method("distance", X, float, self._get_score_shape())

    def predict(self, X: Any) -> Any:
        return self._map_method("predict", X, self._get_result().classes.dtype, ())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        if not dask.is_dask_collection(X):
            return float(super().score(X, y, sample_weight))
        if sample_weight is not None:
            raise InputError("score() does not support sample_weight when X is a Dask collection.")
        predictions = ensure_chunk_sizes(self.predict(X).persist())
        label_blocks = to_label_blocks(predictions.chunks[0], y)
        correct_counts = [
            dask.delayed(_count_correct_predictions)(prediction_block, label_block)
            for prediction_block, label_block in zip(predictions.to_delayed(), label_blocks, strict=True)
        ]
        return float(sum(dask.compute(*correct_counts)) / len(predictions))

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False))  # A client cannot be copied.

    def __getstate__(self) -> dict[str, Any]:
        address = self.client if isinstance(self.client, str) else None
        return {**super().__getstate__(), "client": address}


for _method_name in ("decision_function", "distance", "predict", "score"):
    getattr(DaskPerceptron, _method_name).__doc__ = getattr(Perceptron, _method_name).__doc__


def _build_source(client: Client, X: Any, y: Any) -> DaskSource:
    """Return a source with one shard for each block of `X`, computed on the cluster."""
    with client.as_current():
        blocks = client.compute(to_row_blocks(X), optimize_graph=False)
        shapes = client.gather(client.map(get_block_shape, blocks))
        row_counts = [shape[0] for shape in shapes]
        label_blocks = client.compute(to_label_blocks(row_counts, y), optimize_graph=False)
    classes_by_block = client.gather(client.map(find_block_classes, label_blocks))
    classes = find_validated_classes(np.concatenate([labels for labels in classes_by_block if len(labels)]))
    shard_futures = client.map(make_shard, blocks, label_blocks, classes=classes, pure=False)
    return DaskSource.from_futures(client, shard_futures, classes, feature_count=shapes[0][1])


def _get_feature_names(X: Any) -> Array | None:
    """Return a data frame's column names if all of them are strings, and otherwise None."""
    names = list(getattr(X, "columns", ()))
    if names and all(isinstance(name, str) for name in names):
        return np.array(names, object)
    return None


def _call_method_on_block(estimator: Perceptron, method_name: str, block: Any, empty_output: Array) -> Array:
    if not block.shape[0]:
        return empty_output
    if not hasattr(block, "columns"):  # A data frame is passed as it is.
        block = convert_block_to_matrix(block)
    return getattr(estimator, method_name)(block)


def _count_correct_predictions(predictions: Array, labels: Array) -> float:
    from sklearn.metrics import accuracy_score

    if not len(labels):
        return 0.0
    return float(accuracy_score(labels.tolist(), predictions.tolist(), normalize=False))
