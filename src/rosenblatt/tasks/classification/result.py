"""The result of training a classifier on files, as JSON and as text."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.metrics.evaluation import ClassificationEvaluation, ConfusionMatrix
from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.core.models.base import SupportsCalibration
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.formatting import describe_training_outcome, format_cv_metrics, format_metrics, format_numeric
from rosenblatt.inspection.importances import build_display_model
from rosenblatt.io.description import FileDescription
from rosenblatt.messages import Message
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.tasks.base import Console, Training
from rosenblatt.tasks.classification.evaluation import format_threshold_suffix
from rosenblatt.tasks.printing import format_weighting_suffix

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

DIRECTION_NAMES = {1: "increasing", -1: "decreasing", 0: ""}
_MAX_PRINTED_TERMS = 10
_INTERCEPT_DIGITS = 4


@dataclass
class ClassifierTraining(Training):
    """A classifier that was trained on files, and its metrics."""

    artifact: ModelArtifact
    features: FeatureEncoder
    summary: list[Message]
    """The notes about the data and the model."""
    training_confusion: ConfusionMatrix
    strongest_weights: list[dict[str, Any]]
    leaks: list[str]
    """The columns that each determine the label on their own."""
    test_evaluation: ClassificationEvaluation | None = None

    @property
    def model(self) -> BaseEstimator:
        from rosenblatt.estimators.conversion import build_estimator

        return build_estimator(self.artifact)

    @property
    def description(self) -> FileDescription:
        return self.features.describe_file()

    @cached_property
    def terms(self) -> list[dict[str, Any]]:
        """The terms of an additive model, by decreasing importance. Other models have none."""
        if not isinstance(self.artifact.result.model, SupportsTerms):
            return []
        # This imports Polars, which svmlight files do not need.
        from rosenblatt.inspection.terms import summarise_terms

        return summarise_terms(self.artifact.result, self.features)

    @property
    def intercept(self) -> Array | float | None:
        """The intercept in the file's units: of the positive class, or of each of three or more classes.

        A voted model has none.
        """
        result = self.artifact.result
        positive_sign = 1 if result.positive_index else -1
        if self.terms:
            from rosenblatt.inspection.terms import build_named_terms

            intercept, _ = build_named_terms(result, self.features, positive_sign)
        elif isinstance(result.model, SupportsLinearWeights):
            no_columns = np.arange(0)
            intercept = build_display_model(result, self.features, no_columns).intercept
        elif isinstance(result.model, SupportsCalibration):
            intercept = result.model.get_intercept() * positive_sign
        else:
            return None
        if len(intercept) > 1:
            return intercept
        return float(intercept[0]) + 0.0  # The addition turns -0.0 into 0.0.

    def to_dict(self) -> dict[str, Any]:
        result = self.artifact.result
        fields: dict[str, Any] = {
            "rows": self.training_confusion.row_count,
            "weighted": self.training_confusion.is_weighted,
            "features": result.n_features,
            "classes": result.classes,
        }
        if len(result.classes) == 2:
            fields["positive"] = result.classes.item(result.positive_index)
            fields["threshold"] = result.threshold
        if result.search:
            fields["cv"] = result.search.metrics
            fields["soft"] = result.config.soft
            fields["margin"] = result.search.margin
            fields["gamma"] = result.search.gamma
            fields["leaks"] = self.leaks
            fields["kernel"] = result.search.parameters["kernel"]
        else:
            fields["kernel"] = result.config.kernel
        fields["epochs"] = len(result.history)
        fields["updates"] = result.n_updates
        fields["converged"] = result.has_converged
        fields["stop_reason"] = result.stop_reason
        fields["standardised"] = result.is_standardised
        fields["train_accuracy"] = self.training_confusion.accuracy
        if self.test_evaluation:
            for name, value in self.test_evaluation.compute_metrics().items():
                fields[f"test_{name}"] = value
        fields["intercept"] = self.intercept
        fields["strongest_weights"] = self.strongest_weights
        fields["terms"] = self.terms
        fields["description"] = self.description.to_dict()
        return fields

    def print_summary(self, console: Console) -> None:
        self._print_metrics(console)
        if self.terms:
            self._print_terms(console)
        elif self.strongest_weights:
            self._print_top_weights(console)
        console.print_line()
        self._print_solver_details(console)

    def _print_metrics(self, console: Console) -> None:
        """Print the metrics on rows that the model was not trained on, and the positive class."""
        result = self.artifact.result
        confusion = self.training_confusion
        if result.search:
            console.print_line(format_cv_metrics(result, confusion.is_weighted))
        else:
            self._print_training_accuracy(console)
        if evaluation := self.test_evaluation:
            metrics = format_metrics(evaluation.compute_metrics(), {"accuracy": evaluation.baseline_accuracy})
            console.print_line(f"Test {metrics}{format_weighting_suffix(evaluation.is_weighted)}")
        if len(result.classes) == 2:
            positive_class = result.classes[result.positive_index]
            threshold_suffix = format_threshold_suffix(result.threshold)
            console.print_line(
                f"The positive class is {positive_class}{threshold_suffix}; --positive chooses the other."
            )

    def _print_training_accuracy(self, console: Console) -> None:
        confusion = self.training_confusion
        baseline = f"majority baseline {confusion.baseline_accuracy:.4f}"
        suffix = format_weighting_suffix(confusion.is_weighted)
        console.print_line(f"Training accuracy {confusion.accuracy:.4f} ({baseline}){suffix}")

    def _print_solver_details(self, console: Console) -> None:
        result = self.artifact.result
        if result.search:
            self._print_training_accuracy(console)
        console.print_line(f"Made {describe_training_outcome(result)}.")
        if result.stop_reason == "max_iter" and result.config.tol is not None and result.config.kernel == "linear":
            console.log_message(
                "To learn whether more passes could separate the classes, run: rosenblatt separable DATA"
            )
        intercept = self.intercept
        if intercept is not None:
            console.print_line(f"b = {format_numeric(intercept, _INTERCEPT_DIGITS)}")

    def _print_terms(self, console: Console) -> None:
        terms = self.terms[:_MAX_PRINTED_TERMS]
        header = ["term", "importance"]
        rows = [[" × ".join(term["columns"]), f"{term['importance']:.3g}"] for term in terms]
        if any(term["direction"] for term in terms):
            header.append("direction")
            for row, term in zip(rows, terms, strict=True):
                row.append(DIRECTION_NAMES[term["direction"]])
        console.print_line()
        console.print_table(header, rows)

    def _print_top_weights(self, console: Console) -> None:
        rows = []
        for weight in self.strongest_weights:
            favoured_class = weight["favours"]
            if favoured_class is None:
                favoured_class = f"not {weight['against']}"
            rows.append([weight["feature"], f"{weight['weight']:.4g}", favoured_class, f"{weight['effect']:.3g}"])

        console.print_line()
        console.print_table(["feature", "weight", "favours", "importance"], rows)
