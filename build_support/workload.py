"""Run the usual jobs on synthetic data, so that Numba compiles and caches their signatures."""

import contextlib
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.pipeline import make_pipeline

import rosenblatt
from rosenblatt import workflow
from rosenblatt.cli import main

_RNG = np.random.default_rng(0)
_VOCABULARY = np.array(["".join(letters) for letters in _RNG.choice(list("abcdeklmnor"), (600, 5))])


def run_file_commands(path: str, **options: Any) -> None:
    workflow.train(path, output="model", **options)
    workflow.predict("model", path)
    workflow.evaluate("model", path)


def draw_rows(row_count: int, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    X = _RNG.normal(size=(row_count, 4))
    scores = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + _RNG.normal(size=row_count) / 2
    return X, np.searchsorted(np.quantile(scores, np.arange(1, class_count) / class_count), scores)


def draw_texts(labels: np.ndarray) -> list[str]:
    word_indices = _RNG.integers(len(_VOCABULARY), size=(len(labels), 8))
    word_indices[:, :3] = 10 * labels[:, None] + _RNG.integers(10, size=(len(labels), 3))
    return [" ".join(words) for words in _VOCABULARY[word_indices]]


def run_tables() -> None:
    # The sizes select the stochastic solver, Newton's method, and a search on a sample.
    for row_count, class_count in (60, 2), (2000, 2), (600, 3), (31_000, 2):
        X, y = draw_rows(row_count, class_count)
        table = pl.DataFrame(X).with_columns(label=pl.Series(y))
        for frame in table, table.with_columns(town=pl.Series(_RNG.choice(_VOCABULARY[:5], row_count))):
            frame.write_csv("table.csv")
            run_file_commands("table.csv", label="label")


def run_texts() -> None:
    for class_count in 2, 5:
        y = _RNG.integers(class_count, size=600)
        texts = draw_texts(y)
        pl.DataFrame({"text": texts, "label": y}).write_csv("texts.csv")
        run_file_commands("texts.csv")
        make_pipeline(rosenblatt.TextVectorizer(), rosenblatt.PerceptronCV()).fit(texts, y).predict(texts[:1])


def run_taggers() -> None:
    lines = [
        " ".join(f"{word}/{'B-X' if word < 'c' else 'O'}" for word in text.split())
        for text in draw_texts(np.zeros(60, int))
    ]
    Path("corpus.txt").write_text("\n".join(lines))
    run_file_commands("corpus.txt", task="tag")
    rosenblatt.load("model").predict_spans(["Some raw text."])


def run_estimators() -> None:
    for class_count in 2, 3:
        X, y = draw_rows(300, class_count)
        for estimator in rosenblatt.Perceptron(), rosenblatt.PerceptronCV(), rosenblatt.AdditivePerceptron():
            estimator.fit(X, y).predict(X)


def run_demo() -> None:
    with contextlib.suppress(SystemExit):
        main(["demo"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for run_jobs in run_tables, run_texts, run_taggers, run_estimators, run_demo:
            run_jobs()
