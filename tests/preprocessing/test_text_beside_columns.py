"""A text column in a table that also has numbers and categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import make_ticket_texts
from sklearn.pipeline import make_pipeline

from rosenblatt import AdditivePerceptron, PerceptronCV, TableEncoder, load, save, update

BUILDERS = {"linear": lambda: make_pipeline(TableEncoder(), PerceptronCV()), "additive": AdditivePerceptron}


def make_tickets(row_count, seed):
    """Return tickets whose amount and town are noise, with a tenth of the labels drawn at random."""
    rng = np.random.default_rng(seed)
    texts, y = make_ticket_texts(3, row_count, seed)
    y = np.where(rng.random(row_count) < 0.1, rng.integers(3, size=row_count), y)
    towns = [f"Town{index}" for index in rng.integers(30, size=row_count)]
    return pd.DataFrame({"text": texts, "amount": rng.normal(size=row_count), "town": towns}), y


@pytest.mark.parametrize("build_model", BUILDERS.values(), ids=BUILDERS)
def test_uninformative_columns_have_no_effect_even_after_an_update(build_model, tmp_path):
    X, y = make_tickets(900, seed=0)
    X_test, _ = make_tickets(200, seed=1)
    model = build_model().fit(X, y)
    text_model = BUILDERS["linear"]().fit(X[["text"]], y)
    assert_allclose(model.predict_proba(X_test), text_model.predict_proba(X_test[["text"]]), atol=2e-3)

    save(model, tmp_path / "model")
    model = update(load(tmp_path / "model"), *make_tickets(300, seed=2))
    assert_allclose(
        model.predict_proba(X_test), model.predict_proba(X_test.assign(amount=2.0, town="Town1")), atol=0.02
    )


@pytest.mark.parametrize("build_model", BUILDERS.values(), ids=BUILDERS)
def test_informative_column_is_used(build_model):
    X, y = make_tickets(1500, seed=0)
    X["amount"] += 8 * y
    assert build_model().fit(X[:900], y[:900]).score(X[900:], y[900:]) > 0.96
