"""Compatibility of every estimator with scikit-learn's checks and meta-estimators."""

import pytest
from samples import make_noisy_data
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, PerceptronCV
from rosenblatt.estimators.additive import AdditivePerceptron

ESTIMATORS = [Perceptron(), BatchPerceptron(), DualPerceptron(), DualPerceptron(kernel="rbf")]
CV_ESTIMATORS = [AdditivePerceptron(), PerceptronCV(), PerceptronCV(kernel="rbf")]


def get_expected_failures(estimator):
    if isinstance(estimator, BatchPerceptron):
        return {}
    reason = "for an online solver, a repeated row is not equivalent to one update with a larger sample_weight"
    return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}


@parametrize_with_checks(ESTIMATORS + CV_ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pipeline_grid_search_and_calibration(estimator):
    X, y = make_noisy_data(400)
    search = GridSearchCV(estimator, {"margin": [0, 1]}, n_jobs=2)
    assert make_pipeline(StandardScaler(), search).fit(X, y).score(X, y) > 0.8
    assert CalibratedClassifierCV(estimator).fit(X, y).score(X, y) > 0.8
