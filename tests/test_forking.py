"""A forked child gives the same results as its parent, although it inherits Polars without its thread pool."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, warnings
import numpy as np, pandas as pd, polars as pl
import rosenblatt
from rosenblatt import AdditivePerceptron, InputError, workflow

warnings.filterwarnings("ignore", "Dropped")
rng = np.random.default_rng(0)
times = pd.Timestamp("2024-01-01", tz="Europe/Berlin") + pd.to_timedelta(rng.integers(9000, size=6000), "h")
X = pd.DataFrame({"id": range(6000), "x": rng.normal(size=6000), "town": rng.choice(["a", "b"], 6000), "at": times})
y = (X["x"] + rng.normal(size=6000) > 0).to_numpy()
X.assign(label=y).to_csv("data.csv", index=False)


def run_workflows(_):
    with warnings.catch_warnings(record=True, action="always") as recorded:
        model = AdditivePerceptron().fit(X, y)
    rosenblatt.save(model, "table.model")
    plain_model = AdditivePerceptron().fit(X[["x", "town"]], y)
    table, _ = rosenblatt.read_table("data.csv")
    log_messages = []
    try:
        model.predict(X.drop(columns="x"))
    except InputError as error:
        message = str(error)
    return [
        [str(warning.message) for warning in recorded],
        message,
        rosenblatt.load("table.model").predict_proba(X).tolist(),
        plain_model.predict_proba(X).tolist(),
        model.predict_proba(table).tolist(),
        rosenblatt.explain(model, X[:3]),
        workflow.evaluate(model, "data.csv")["log_loss"],
        workflow.train("data.csv", on_note=log_messages.append).model.predict_proba(X).tolist(),
        log_messages,
        workflow.trace("data.csv", ignore="at", max_updates=3).to_csv(),
        rosenblatt.update(model, X[:500], y[:500], force=True).predict_proba(X).tolist(),
    ]


expected = run_workflows(None)
with multiprocessing.get_context("fork").Pool(1) as pool:
    actual = pool.map_async(run_workflows, [None]).get(timeout=120)[0]
print([index for index, (parent, child) in enumerate(zip(expected, actual, strict=True)) if parent != child])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_forked_child_matches_parent(tmp_path):
    process = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "[]\n", process.stderr
