"""The coverage of standard errors on made-up data, and the dependence of an additive model on its seed."""

import itertools

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks import data
from benchmarks.timing import print_header, print_row
from rosenblatt import AdditivePerceptron, PerceptronCV

INTERVAL_STANDARD_ERRORS = 1.96
TRUE_COEF = np.array([1.0, -0.6, 0.3, 0.1, 0.0, 0.0])
SHAPE_FUNCTIONS = {"sine": lambda x: np.sin(2 * x), "line": lambda x: 0.8 * x, "corner": abs, "noise": np.zeros_like}


def _draw_columns(rng, row_count: int, column_count: int) -> np.ndarray:
    """Return standard normal columns, of which the first two have a correlation of 0.6."""
    X = rng.standard_normal((row_count, column_count))
    X[:, 1] = 0.6 * X[:, 0] + 0.8 * X[:, 1]
    return X


def _measure_coef_coverage(rng, row_count: int) -> float:
    X = _draw_columns(rng, row_count, len(TRUE_COEF))
    model = PerceptronCV().fit(X, rng.random(row_count) < expit(X @ TRUE_COEF))
    return np.mean(abs(model.coef_ - TRUE_COEF) < INTERVAL_STANDARD_ERRORS * model.coef_standard_error_)


def _measure_band_coverages(rng, row_count: int, class_count: int) -> list[float]:
    """Return, for each shape function, the fraction of the rows at which the band contains it."""
    X = pl.DataFrame(_draw_columns(rng, row_count, len(SHAPE_FUNCTIONS)), list(SHAPE_FUNCTIONS), orient="row")
    effects = {name: function(X[name].to_numpy()) for name, function in SHAPE_FUNCTIONS.items()}
    # The functions raise the score of class 1. Among many classes, its scores are relative to the classes' mean.
    scores = rng.gumbel(size=(row_count, class_count))
    scores[:, 1] += sum(effects.values()) - 0.8
    model = AdditivePerceptron().fit(X, scores.argmax(axis=1))
    suffix = "" if class_count == 2 else "_1"
    scale = 1 if class_count == 2 else 1 - 1 / class_count
    coverages = []
    for name, effect in effects.items():
        points = model.get_term_table(name).drop_nulls(name)
        errors = np.interp(X[name], points[name], points["score" + suffix]) - scale * (effect - effect.mean())
        radii = INTERVAL_STANDARD_ERRORS * np.interp(X[name], points[name], points["standard_error" + suffix])
        coverages.append(np.mean(abs(errors) < radii))
    return coverages


def benchmark_coverage() -> None:
    """Coverage of 95% intervals on made-up data: of a linear model's weights, and of four shape functions"""
    print_header("rows", "classes", "weights", *SHAPE_FUNCTIONS)
    rng = np.random.default_rng(0)
    for class_count, row_count in itertools.product((2, 4), (300, 3000, 20_000, 100_000, 1_000_000)):
        repeat_count = 20 if row_count <= 100_000 else 4
        weight_cell = ""
        if class_count == 2:
            weight_cell = f"{np.mean([_measure_coef_coverage(rng, row_count) for _ in range(5 * repeat_count)]):.0%}"
        coverages = np.mean([_measure_band_coverages(rng, row_count, class_count) for _ in range(repeat_count)], axis=0)
        print_row(f"{row_count:,}", class_count, weight_cell, *(f"{coverage:.0%}" for coverage in coverages))


def benchmark_seeds() -> None:
    """`AdditivePerceptron` with five seeds on bank_churn: the range of each held-out row's probabilities"""
    if not data.check_public_data():
        return
    X, y = data.load_binary_table("bank_churn.csv.gz")
    training_count = 3 * len(y) // 4
    models = [AdditivePerceptron(random_state=seed).fit(X[:training_count], y[:training_count]) for seed in range(5)]
    ranges = np.ptp([model.predict_proba(X[training_count:])[:, 1] for model in models], axis=0)
    print_header("rows within 0.05", "largest range")
    print_row(f"{np.mean(ranges < 0.05):.1%}", f"{ranges.max():.2f}")
