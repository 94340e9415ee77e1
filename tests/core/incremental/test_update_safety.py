"""An accepted update is never much worse than the old model on fresh rows."""

import numpy as np
import pandas as pd
import pytest
from samples import draw_labels
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from rosenblatt import AdditivePerceptron, PerceptronCV, TableEncoder, update


def make_table(row_count, seed):
    """Return rows with many values exactly on a knot, so some interaction features are only rounding errors."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({f"count_{index}": rng.poisson(0.5 + index, row_count) / 7 for index in range(4)})
    X["balance"] = rng.lognormal(size=row_count) * (rng.random(row_count) < 0.6)
    X["branch"] = rng.choice(list("abcdefghij"), row_count)
    log_odds = 5 * (X["count_0"] > 0) * X["count_3"] - 2 + np.log1p(X["balance"]) * (X["branch"] < "d")
    return X, draw_labels(rng, log_odds)


def make_model(model_type, columns):
    if model_type == "linear":
        return make_pipeline(TableEncoder(), PerceptronCV())
    pairs = [(first, second) for index, first in enumerate(columns) for second in columns[:index]]
    return AdditivePerceptron(interactions=pairs)


@pytest.mark.parametrize(("seed", "batch_size"), [(0, 300), (1, 300), (2, 300), (3, 300), (4, 60), (5, 10)])
@pytest.mark.parametrize("model_type", ["additive", "linear"])
def test_updates_are_accepted_and_approach_refit(model_type, seed, batch_size):
    X, y = make_table(300 + 6 * batch_size, seed)
    X_test, y_test = make_table(3000, seed=99)
    model = make_model(model_type, X.columns).fit(X[:300], y[:300])
    losses = [log_loss(y_test, model.predict_proba(X_test))]
    for start in range(300, len(y), batch_size):
        update(model, X[start : start + batch_size], y[start : start + batch_size])
        losses.append(log_loss(y_test, model.predict_proba(X_test)))
    refit_loss = log_loss(y_test, make_model(model_type, X.columns).fit(X, y).predict_proba(X_test))
    assert np.diff(losses).max() < 0.02
    assert losses[-1] < refit_loss + 0.04
