"""Each search strategy gives the recorded result."""

import json

import numpy as np
import pytest
from golden_masters import RESULTS_PATH, RUNS

EXPECTED_RESULTS = json.loads(RESULTS_PATH.read_text())


@pytest.mark.parametrize("name", RUNS)
def test_result_matches_record(name):
    actual = RUNS[name]()
    # Kernel values are float32 products, which differ between BLAS libraries.
    tolerance = 0.05 if name.startswith("kernel") else 1e-5
    for key, expected in EXPECTED_RESULTS[name].items():
        np.testing.assert_allclose(actual[key], expected, rtol=0, atol=tolerance)
