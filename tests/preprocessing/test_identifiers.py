"""Identifiers are dropped with a warning, and measurements are kept."""

import numpy as np
import pandas as pd
import pytest

from rosenblatt import TableEncoder

RNG = np.random.default_rng(0)
SPARSE_INTEGERS = RNG.choice(4000, 300, replace=False)
PERMUTATION = RNG.permutation(300)
COUNTER_WITH_ERROR = np.where(np.arange(300) == 120, 12, np.arange(300))


def fit_encoder(name, values):
    return TableEncoder().fit(pd.DataFrame({"noise": np.random.default_rng(1).normal(size=300), name: values}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("voltage", np.sort(SPARSE_INTEGERS)),
        ("voltage", np.sort(SPARSE_INTEGERS)[::-1]),
        ("voltage", PERMUTATION),
        ("Dose_mg", np.arange(300) * 5),
        ("air_quality_index", SPARSE_INTEGERS),
        ("UvIndex", np.sort(SPARSE_INTEGERS)),
        ("cost_index", PERMUTATION),
        ("reynolds_number", SPARSE_INTEGERS),
        ("CopyNumber", SPARSE_INTEGERS),
        ("dose_ug", np.arange(300) * 5),
    ],
)
def test_measurement_is_kept(name, values):
    assert fit_encoder(name, values).uses_[name] == "number"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("InvoiceNumber", SPARSE_INTEGERS),
        ("ticketno", SPARSE_INTEGERS),
        ("Kundennummer", SPARSE_INTEGERS),
        ("Account #", SPARSE_INTEGERS),
        ("CustomerKey", SPARSE_INTEGERS),
        ("订单号", SPARSE_INTEGERS),
        ("index", SPARSE_INTEGERS),
        ("image_index", PERMUTATION),
        ("booking", 500_000 + PERMUTATION),
        ("line", COUNTER_WITH_ERROR),
        ("user_id", np.where(PERMUTATION == 7, 0.5, SPARSE_INTEGERS)),
    ],
)
def test_identifier_is_dropped_with_warning(name, values):
    with pytest.warns(UserWarning, match=repr(name)):
        assert fit_encoder(name, values).uses_[name] == "left out"
