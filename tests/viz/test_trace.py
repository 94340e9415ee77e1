"""`trace` records every update, and formats the updates as a table."""

import io

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_array_equal
from samples import BOOK_X, BOOK_Y, make_noisy_data, write_numbers

from rosenblatt import BatchPerceptron, DualPerceptron, Perceptron, trace

# The expected columns for the textbook example, `BOOK_X` and `BOOK_Y`.
TEXTBOOK_TRACE = {
    "row": [1, 3, 3, 3, 1, 3, 3],
    "margin": [0, -7, -4, -1, -2, -5, -2],
    "w1": [3, 2, 1, 0, 3, 2, 1],
    "b": [1, 0, -1, -2, -1, -2, -3],
    "alpha1": [1, 1, 1, 1, 2, 2, 2],
    "alpha3": [0, 1, 2, 3, 3, 4, 5],
}


def test_textbook_trace_in_every_format(run_cli):
    write_numbers("book.csv", BOOK_X, BOOK_Y)
    csv_table = pd.read_csv(io.StringIO(run_cli("trace book.csv --algorithm dual --format csv").stdout))
    assert csv_table[list(TEXTBOOK_TRACE)].to_dict("list") == TEXTBOOK_TRACE
    text_table = " ".join(run_cli("trace book.csv --algorithm dual").stdout.split())
    assert "18 21 6 21 25 7 6 7 2" in text_table  # The Gram matrix.
    assert "7 5 3 -2 (1, 1) -3 (2, 0, 5)" in text_table
    assert "| 7 | 5 | 3 | -2 | (1, 1) | -3 |" in run_cli("trace book.csv --format markdown").stdout
    assert r"$7$ & $5$ & $3$ & $-2$ & $(1, 1)$ & $-3$ \\" in run_cli("trace book.csv --format latex").stdout
    assert run_cli("trace book.csv --w0 1,1 --b0 -2 --eta 0.5 --json").json["steps"][0]["coef"] == [0.5, 0.5]


@pytest.mark.parametrize("class_count", [2, 3])
def test_steps_match_reference(class_count):
    X, y = make_noisy_data(40, class_count=class_count)
    online_weights = reference.train_primal(X, y, [range(40)] * 3)
    is_update = np.diff(online_weights, axis=0, prepend=0).any(axis=(1, 2))
    online_weights = online_weights[is_update]
    parameters = {"max_iter": 3, "tol": None}
    for estimator, expected in [
        (Perceptron(shuffle=False, **parameters), online_weights),
        (DualPerceptron(shuffle=False, **parameters), online_weights),
        (BatchPerceptron(**parameters), reference.train_batch(X, y, 3)),
    ]:
        steps = trace(estimator, X, y)
        assert_array_equal([step.coef for step in steps], expected[:, :, :-1].squeeze())
        assert_array_equal([step.intercept for step in steps], expected[:, :, -1].squeeze())
        assert not steps.is_cut
        assert not hasattr(estimator, "classes_")  # `trace` fits a clone.


@pytest.mark.parametrize("estimator", [Perceptron(), BatchPerceptron(), DualPerceptron(kernel="rbf", max_iter=9)])
def test_limit_truncates_trace_but_not_training(estimator):
    X, y = make_noisy_data()
    steps = trace(estimator, X, y, limit=5)
    assert len(steps) == 5
    assert "only the first 5" in steps._repr_html_()
    assert_array_equal(steps.estimator.decision_function(X), estimator.fit(X, y).decision_function(X))
