"""Every solver keeps the contract of `Solver`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from rosenblatt.core.config import BatchConfig, DualConfig, PrimalConfig
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.solvers.base import UNLIMITED_COUNT
from rosenblatt.core.solvers.batch import BatchSolver
from rosenblatt.core.solvers.dual.nystroem import NystroemSolver
from rosenblatt.core.solvers.dual.solver import KernelSolver, LinearDualSolver
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.sparse_primal import SparsePrimalSolver
from rosenblatt.core.solvers.stopping import STOP_MAX_ITER, TrainingHistory
from rosenblatt.core.training.driver import run_training_loop
from rosenblatt.dask.mixing import MixingSolver

CLASS_COUNT = 3
FEATURE_COUNT = 5
EPOCH_COUNT = 6
# The margin keeps every solver from converging before the last epoch.
OPTIONS = {"max_iter": EPOCH_COUNT, "tol": None, "margin": 20.0, "predictor": "average"}
X = np.random.default_rng(0).normal(size=(200, FEATURE_COUNT))
Y = X[:, :CLASS_COUNT].argmax(axis=1)
DATASET = make_dataset(X, Y, np.arange(CLASS_COUNT))


def make_state(config):
    return PrimalState(config, CLASS_COUNT, FEATURE_COUNT, False)


def make_sparse_solver(config):
    dataset = make_dataset(sparse.csr_array(X), Y, DATASET.classes)
    return SparsePrimalSolver(config, lambda epoch: [dataset], FEATURE_COUNT, CLASS_COUNT)


def make_mixing_solver(config):
    shards = [DATASET.take_rows(slice(0, 100)), DATASET.take_rows(slice(100, 200))]

    def map_shards(function, *arguments):
        return [function(index, shard, *arguments) for index, shard in enumerate(shards)]

    return MixingSolver(config, map_shards, np.array([100, 100]), CLASS_COUNT, FEATURE_COUNT)


SOLVERS = {
    "primal": (PrimalConfig(**OPTIONS), lambda config: PrimalSolver(config, DATASET, make_state(config))),
    "batch": (BatchConfig(**OPTIONS), lambda config: BatchSolver(config, DATASET, make_state(config))),
    "linear dual": (DualConfig(**OPTIONS), lambda config: LinearDualSolver(config, DATASET, None)),
    "kernel": (DualConfig(kernel="rbf", **OPTIONS), lambda config: KernelSolver(config, DATASET, None)),
    "nystroem": (DualConfig(kernel="rbf", **OPTIONS), lambda config: NystroemSolver(config, DATASET, np.arange(50))),
    "sparse": (PrimalConfig(**OPTIONS), make_sparse_solver),
    "mixing": (PrimalConfig(**OPTIONS), make_mixing_solver),
}


@pytest.mark.parametrize(("config", "make_solver"), SOLVERS.values(), ids=SOLVERS)
def test_solver_learns_and_stops(config, make_solver):
    solver = make_solver(config)
    history = run_training_loop(solver, config)
    assert history.stop_code == STOP_MAX_ITER
    assert history.n_iter == EPOCH_COUNT
    assert history.n_updates > 0
    assert np.mean(solver.build_model("average").predict_labels(X, CLASS_COUNT) == Y) > 0.85


@pytest.mark.parametrize(("config", "make_solver"), SOLVERS.values(), ids=SOLVERS)
def test_inspection_between_steps_changes_nothing(config, make_solver):
    solver = make_solver(config)
    history = TrainingHistory(config, solver.stopping_rule)
    while not history.stop_code:
        previous_epoch_count = history.n_iter
        solver.run_steps(history, 1, UNLIMITED_COUNT)
        assert history.n_iter - previous_epoch_count in (0, 1)
        assert 0 <= solver.get_progress() <= 1
        solver.build_model("average")
    reference_solver = make_solver(config)
    run_training_loop(reference_solver, config)
    expected = reference_solver.build_model("average").compute_scores(X)
    assert_array_equal(solver.build_model("average").compute_scores(X), expected)
