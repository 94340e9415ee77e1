"""The pipeline that `load` returns for a model of tables or texts."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from rosenblatt.core.runtime.jit import Array
from rosenblatt.estimators.base import squeeze_single_output
from rosenblatt.estimators.update_guard import call_on_one_revision


class TablePipeline(Pipeline):
    """A `Pipeline` with a fast path for a few records, for which scikit-learn's overhead would dominate the time."""

    def _try_fast_scores(self, X: Any, params: dict[str, Any]) -> Array | None:
        """Return the scores, of shape (rows, outputs), or None if the fast path does not apply."""
        if params or len(self.steps) != 2:
            return None
        (_, encoder), (_, estimator) = self.steps
        # The user may have replaced a step. These attributes mark a fitted `TableEncoder` and `TextVectorizer`.
        is_fitted_encoder = "features_" in vars(encoder) or "_text_encoder" in vars(encoder)
        if not is_fitted_encoder or "_result" not in vars(estimator):
            return None
        X_encoded = encoder._encode_records(X)
        model = estimator._get_model()
        if X_encoded is None or not model.accepts_csr_parts or X_encoded.shape[1] != estimator.n_features_in_:
            return None
        return model.compute_scores(X_encoded)

    def _get_estimator(self) -> Any:
        _, estimator = self.steps[-1]
        return estimator

    @property
    def terms_(self) -> list[tuple[str, ...]]:
        """The `terms_` of the final `AdditivePerceptron`."""
        return self._get_estimator().terms_

    @property
    def term_importances_(self) -> Array:
        """The `term_importances_` of the final `AdditivePerceptron`."""
        return self._get_estimator().term_importances_

    @property
    def feature_importances_(self) -> Array:
        """The `feature_importances_` of the final `AdditivePerceptron`, for the columns of the table."""
        return self._get_estimator().feature_importances_

    def compute_contributions(self, X: Any) -> Array:
        """Encode X, and return the `compute_contributions` of the final `AdditivePerceptron`."""
        return self._get_estimator().compute_contributions(self[:-1].transform(X))

    def get_term_table(self, term: str | tuple[str, ...]) -> Any:
        """Return the `get_term_table` of the final `AdditivePerceptron`."""
        return self._get_estimator().get_term_table(term)

    def predict(self, X: Any, **params: Any) -> Array:
        return call_on_one_revision(self._get_estimator(), self._predict_classes, X, params)

    def decision_function(self, X: Any, **params: Any) -> Array:
        return call_on_one_revision(self._get_estimator(), self._predict_scores, X, params)

    @available_if(lambda self: hasattr(type(self._get_estimator()), "predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Array:
        return call_on_one_revision(self._get_estimator(), self._predict_probabilities, X, params)

    def _predict_classes(self, X: Any, params: dict[str, Any]) -> Array:
        scores = self._try_fast_scores(X, params)
        if scores is None:
            return super().predict(X, **params)
        return self._get_estimator()._predict_from_scores(scores)

    def _predict_scores(self, X: Any, params: dict[str, Any]) -> Array:
        scores = self._try_fast_scores(X, params)
        if scores is None:
            return super().decision_function(X, **params)
        return squeeze_single_output(scores)

    def _predict_probabilities(self, X: Any, params: dict[str, Any]) -> Array:
        scores = self._try_fast_scores(X, params)
        if scores is None:
            return super().predict_proba(X, **params)
        return self._get_estimator()._result.compute_probabilities(scores)
