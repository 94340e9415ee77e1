"""A linear model by the second-order solver, which estimates its own regularisation and so needs no search."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.config import NewtonConfig, PrimalConfig
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.metrics.probabilistic import compute_log_losses
from rosenblatt.core.model_selection.budget import compute_epoch_count
from rosenblatt.core.model_selection.calibration import fit_calibration
from rosenblatt.core.model_selection.candidates import Candidate, build_candidate_table, compute_log_priors
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.newton_setup import (
    NewtonRun,
    build_design,
    compute_mean_squared_norm,
    compute_weight_factor,
    is_hessian_affordable,
    run_newton,
)
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.base import Model, absorb_scaling, calibrate_model
from rosenblatt.core.models.curvature import Curvature
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.threads import limit_blas_threads, resolve_thread_count
from rosenblatt.core.solvers.newton.diagnostics import compute_leave_one_out_scores, estimate_dispersion
from rosenblatt.core.solvers.newton.objectives import LogLoss
from rosenblatt.core.solvers.newton.solver import DEFAULT_PRIOR_VARIANCE, NewtonSolver
from rosenblatt.core.solvers.newton.tall import TallLogLoss
from rosenblatt.parameters import SearchParameters


class NewtonStrategy(SearchStrategy):
    """The metrics come from leave-one-out scores, or from real folds if the rows have groups or times."""

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        sample = problem.sample
        weight_factor = compute_weight_factor(problem)
        self._design = build_design(sample.column_statistics, problem.config.fit_intercept, weight_factor)

        # A sample's rows represent all the rows of their class.
        dataset = sample.dataset
        self._class_factors = np.ones(len(dataset.classes))
        self._sampling_rate = 1.0
        if sample.is_subsample:
            sample_totals = dataset.sum_weights_by_class()
            self._class_factors = sample.class_totals / np.where(sample_totals > 0, sample_totals, np.inf)
            self._sampling_rate = len(dataset.labels) / sample.class_counts.sum()
            dataset = replace(dataset, weights=dataset.get_row_weights() * self._class_factors[dataset.labels])
        self._sample_loss = self._design.build_loss(dataset)
        self._labels_only = replace(dataset, X=np.empty((len(dataset.labels), 0)))

    @property
    def transform(self) -> Scaling:
        return self._design.scaling

    @classmethod
    def is_applicable(cls, problem: SearchProblem) -> bool:
        parameters = problem.parameters
        sample = problem.sample
        source = problem.source
        is_linear = isinstance(problem.config, PrimalConfig) and not problem.additive_options
        requires_search = problem.margins or problem.scorer or not parameters.soft
        if not is_linear or requires_search or sample.is_text:
            return False
        if not is_hessian_affordable(len(sample.dataset.labels), source.feature_count, sample.dataset.output_count):
            return False
        if not sample.is_subsample:
            return True
        return source.in_memory_dataset is not None and sample.dataset.output_count == 1

    def make_folds(self) -> list[Fold]:
        sample = self.problem.sample
        has_default_fold_count = self.problem.parameters.cv == SearchParameters.cv
        # A sample does not show how many duplicates of a row must be omitted with it.
        has_unsampled_duplicates = sample.is_subsample and sample.duplicate_group_ids is not None
        if has_default_fold_count and not has_unsampled_duplicates and not sample.dataset.get_split_metadata():
            return []
        return super().make_folds()

    def select_candidate(self, folds: list[Fold]) -> Selection:
        with limit_blas_threads():
            solver, result = self._fit_all_rows()
            curvature = Curvature(
                solver.hessian, self._design.scaling, solver.prior_variance, self._design.weight_factor
            )
            groups = self.problem.sample.dataset.groups
            if groups is not None:
                curvature.dispersion = estimate_dispersion(
                    self._sample_loss, solver.parameters, solver.covariance, groups
                )
            validation = self._validate_on_folds(folds) if folds else self._validate_by_omission(solver)
        self.curvature = curvature

        losses = compute_log_losses(validation.compute_log_odds(), validation.dataset.labels)
        log_loss = float(np.average(losses, weights=validation.dataset.get_row_weights()))
        margin = self._convert_to_margin(solver.prior_variance)
        candidate = Candidate(
            margin, None, result.config, validation.calibration, validation.scores, log_loss, -log_loss
        )
        return Selection(candidate, validation, build_candidate_table([candidate]), None, prefit_result=result)

    def _fit_sample_rows(self, loss: LogLoss) -> NewtonRun:
        """Return the fit of some rows of the sample, as if there were no others."""
        loss = LogLoss(loss.design, loss.labels, self._sampling_rate * loss.weights, loss.output_count)
        parameters = np.zeros((loss.output_count, len(loss.design)))
        parameters[:, -1] = compute_log_priors(self.problem.sample.class_totals, self.config) or 0
        classes = self.problem.source.classes
        return run_newton(
            self.config,
            loss,
            classes,
            len(loss.labels),
            parameters.ravel(),
            DEFAULT_PRIOR_VARIANCE,
            self.problem.on_progress,
        )

    def _fit_all_rows(self) -> NewtonRun:
        """Return the fit of the sample, continued on all the rows if there are more."""
        run = self._fit_sample_rows(self._sample_loss)
        if not self.problem.sample.is_subsample:
            return run
        dataset = self.problem.source.in_memory_dataset
        assert dataset is not None
        thread_count = resolve_thread_count(self.config.n_jobs)
        statistics = self.problem.sample.column_statistics
        loss = TallLogLoss(dataset, statistics, self._design, self._sample_loss, thread_count)
        row_count = dataset.active_row_count
        return run_newton(
            self.config,
            loss,
            dataset.classes,
            row_count,
            run.solver.parameters,
            run.solver.prior_variance,
            self.problem.on_progress,
        )

    def _validate_by_omission(self, solver: NewtonSolver) -> Validation:
        """Return the leave-one-out scores of the sample. A row is omitted together with its duplicates."""
        sample = self.problem.sample
        loss = self._sample_loss
        omitted_weights = loss.weights / self._class_factors[loss.labels]
        if sample.cluster_ids is not None:
            omitted_weights = np.bincount(sample.cluster_ids, loss.weights)[sample.cluster_ids]
        scores = compute_leave_one_out_scores(loss, solver.parameters, solver.covariance, omitted_weights)
        return Validation(
            self._labels_only,
            sample.cluster_ids,
            scores,
            self._make_identity(),
            sample.cluster_count,
            is_leave_one_out=True,
        )

    def _validate_on_folds(self, folds: list[Fold]) -> Validation:
        """Return the out-of-fold scores. They correct the calibration only if it is significantly wrong."""
        sample = self.problem.sample
        fold_scores = []
        for training_indices, validation_indices in folds:
            fold_solver, _ = self._fit_sample_rows(self._sample_loss.take_rows(training_indices))
            fold_scores.append(self._sample_loss.take_rows(validation_indices).compute_scores(fold_solver.parameters).T)
        scores = np.concatenate(fold_scores)
        indices = np.concatenate([validation_indices for _, validation_indices in folds])
        calibration_set = replace(self._labels_only, weights=self._sample_loss.weights).take_rows(indices)
        config = NewtonConfig.from_config(self.config)
        calibration, _ = fit_calibration(scores, calibration_set, config, sample.cluster_count, self._make_identity())
        cluster_ids = None if sample.cluster_ids is None else sample.cluster_ids[indices]
        return Validation(self._labels_only.take_rows(indices), cluster_ids, scores, calibration, len(folds))

    def _make_identity(self) -> Calibration:
        output_count = self._sample_loss.output_count
        return Calibration(np.ones(output_count), np.zeros(output_count))

    def _convert_to_margin(self, prior_variance: float) -> float:
        """Return the temperature at which the stochastic solver regularises about as much as this prior.

        Each of its epochs adds Σ (y - p)·x / temperature to the weights, and their average has half of the epochs. At
        the penalised minimum, the weights are `prior_variance` times the same sum.
        """
        epoch_count = compute_epoch_count(self.problem.source.active_row_count, is_linear=True)
        mean_squared_norm = compute_mean_squared_norm(self.problem.sample.column_statistics, self._design.scaling)
        return float(f"{epoch_count / 2 / prior_variance / mean_squared_norm:.2g}")

    def finalize_model(self, model: Model, calibration: Calibration) -> Model:
        return absorb_scaling(calibrate_model(model, calibration.scales, calibration.offsets), self._design.scaling)
