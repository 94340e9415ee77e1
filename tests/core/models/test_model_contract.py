"""Every model class keeps the contract of `Model`, and of each optional protocol that it implements."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from rosenblatt import AdditivePerceptron, DualPerceptron, InputError, Perceptron
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.core.models.base import (
    Model,
    SupportsCalibration,
    SupportsDistance,
    SupportsScaling,
    absorb_scaling,
    calibrate_model,
    compute_normal_gram,
    scores_to_labels,
)
from rosenblatt.core.models.kernel_model import DualModel, KernelModel, LinearDualModel, VotedDualModel
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights, SupportsUpdates, require_linear
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.models.voted import VotedModel
from rosenblatt.persistence.model_file import MODEL_CLASSES

CLASS_COUNT = 3
FEATURE_COUNT = 4
X = np.random.default_rng(0).normal(size=(90, FEATURE_COUNT))
Y = X[:, :CLASS_COUNT].argmax(axis=1)
ESTIMATORS = {
    LinearModel: Perceptron(max_iter=3),
    SparseLinearModel: Perceptron(max_iter=3),
    VotedModel: Perceptron(max_iter=2, predictor="vote"),
    AdditiveModel: AdditivePerceptron(),
    KernelModel: DualPerceptron(max_iter=2, kernel="rbf"),
    LinearDualModel: DualPerceptron(max_iter=2),
    VotedDualModel: DualPerceptron(max_iter=2, kernel="rbf", predictor="vote"),
}


@pytest.fixture(scope="module", params=ESTIMATORS, ids=lambda model_class: model_class.__name__)
def model_and_config(request):
    """Return a model of each class, and the configuration that it was trained with."""
    result = ESTIMATORS[request.param].fit(X, Y)._result
    model = result.model
    if request.param is SparseLinearModel:
        model = SparseLinearModel.from_dense(model, np.arange(FEATURE_COUNT), FEATURE_COUNT)
    assert type(model) is request.param
    return model, result.config


def find_subclasses(base):
    return {descendant for child in base.__subclasses__() for descendant in {child, *find_subclasses(child)}}


def test_every_model_class_is_covered():
    concrete_classes = {model_class for model_class in find_subclasses(Model) if not inspect.isabstract(model_class)}
    assert concrete_classes - {DualModel} == ESTIMATORS.keys()


def test_scores_and_labels_agree(model_and_config):
    model, _ = model_and_config
    scores = model.compute_scores(X)
    assert scores.shape == (len(X), CLASS_COUNT)
    assert_allclose(model.compute_scores(sparse.csr_array(X)), scores, atol=1e-5)
    assert_array_equal(model.predict_labels(X, CLASS_COUNT), scores_to_labels(scores))
    assert np.mean(scores_to_labels(scores) == Y) > 0.8


def test_arrays_round_trip(model_and_config):
    model, config = model_and_config
    restored = MODEL_CLASSES[model.type_name].from_arrays(model.to_arrays(), config, CLASS_COUNT, FEATURE_COUNT)
    assert type(restored) is type(model)
    assert_array_equal(restored.compute_scores(X), model.compute_scores(X))


def test_calibration(model_and_config):
    model, _ = model_and_config
    scales = np.array([1.0, 2, 3])
    offsets = np.array([0.5, 0, -1])
    if not isinstance(model, SupportsCalibration):
        with pytest.raises(InputError, match=model.description):
            calibrate_model(model, scales, offsets)
        return
    actual = calibrate_model(model, scales, offsets).compute_scores(X)
    assert_allclose(actual, scales * model.compute_scores(X) + offsets, atol=1e-9)


def test_scaling(model_and_config):
    model, _ = model_and_config
    scaling = Scaling(np.arange(4.0), np.array([1.0, 2, 3, 4]))
    if not isinstance(model, SupportsScaling):
        with pytest.raises(InputError, match=model.description):
            absorb_scaling(model, scaling)
        return
    actual = absorb_scaling(model, scaling).compute_scores(X)
    assert_allclose(actual, model.compute_scores(scaling.transform(X)), atol=1e-9)


def test_normal_gram(model_and_config):
    model, _ = model_and_config
    if not isinstance(model, SupportsDistance):
        with pytest.raises(InputError, match=model.description):
            compute_normal_gram(model)
        return
    gram = compute_normal_gram(model)
    assert_allclose(gram, gram.T, atol=1e-9)
    assert gram.diagonal().min() > 0


def test_linear_weights(model_and_config):
    model, _ = model_and_config
    if not isinstance(model, SupportsLinearWeights):
        with pytest.raises(InputError, match=model.description):
            require_linear(model)
        return
    weights = model.to_dense()
    assert_allclose(X @ weights.coef.T + weights.intercept, model.compute_scores(X), atol=1e-9)
    assert_array_equal(model.get_sparse_weights().toarray().T, weights.coef)


@pytest.mark.parametrize("model_and_config", [LinearModel, SparseLinearModel], indirect=True)
def test_updates(model_and_config):
    model, _ = model_and_config
    assert isinstance(model, SupportsUpdates)
    extended = model.extend(np.eye(CLASS_COUNT), np.arange(FEATURE_COUNT), FEATURE_COUNT + 1)
    change = LinearModel(np.full((CLASS_COUNT, 1), 2.0), np.zeros(CLASS_COUNT))
    updated = extended.add_weights(change, np.array([FEATURE_COUNT]))
    assert_allclose(updated.compute_scores(np.column_stack([X, np.ones(len(X))])), model.compute_scores(X) + 2)


@pytest.mark.parametrize("model_and_config", [AdditiveModel], indirect=True)
def test_terms_sum_to_scores(model_and_config):
    model, _ = model_and_config
    assert isinstance(model, SupportsTerms)
    intercept, terms = model.compute_terms()
    assert_allclose(
        intercept + sum(term.compute_contributions(X) for term in terms), model.compute_scores(X), atol=1e-9
    )
