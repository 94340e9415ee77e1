"""An instant gets the same features in whichever zone it is written."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rosenblatt import AdditivePerceptron, TableEncoder, load, read_table, to_onnx, workflow

MINUTES = np.random.default_rng(0).integers(0, 365 * 1440, 800)
INSTANTS = pd.Series(pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(MINUTES, "min"))
ZONES = ["UTC", "America/Denver", "Asia/Kathmandu", "-03:30", "Australia/Sydney"]


def format_instants(zone):
    return [instant.isoformat() for instant in INSTANTS.dt.tz_convert(zone)]


@pytest.mark.parametrize("training_zone", ZONES)
@pytest.mark.parametrize("is_text", [False, True])
def test_instants_are_converted_to_training_zone(training_zone, is_text):
    local_times = INSTANTS.dt.tz_convert(training_zone)
    encoder = TableEncoder().fit({"at": format_instants(training_zone) if is_text else local_times})
    expected = encoder.transform({"at": local_times.dt.tz_localize(None)}).toarray()
    for zone in ZONES:
        for cells in format_instants(zone), INSTANTS.dt.tz_convert(zone):
            assert_allclose(encoder.transform(pd.DataFrame({"at": cells})).toarray(), expected, atol=1e-9)


def test_mixed_offsets_are_converted_in_training():
    cells = np.choose(np.arange(len(INSTANTS)) % 2, [format_instants("Asia/Tokyo"), format_instants("UTC")])
    y = INSTANTS.dt.hour < 12
    assert AdditivePerceptron().fit({"at": cells}, y).score({"at": INSTANTS}, y) > 0.97


@pytest.mark.parametrize("training_zone", ZONES[:3])
def test_files_and_onnx_agree(run_cli, training_zone, onnxruntime):
    y = INSTANTS.dt.tz_convert(training_zone).dt.hour.between(8, 15)
    for name, zone in [("train.csv", training_zone), ("test.csv", "-03:30")]:
        pd.DataFrame({"at": format_instants(zone), "label": y}).to_csv(name, index=False)
    run_cli("train train.csv -o model")
    expected = workflow.predict("model", "train.csv")["score"]
    assert_allclose(workflow.predict("model", "test.csv")["score"], expected, atol=1e-6)
    assert_allclose(load("model").decision_function(read_table("test.csv")[0]), expected, atol=1e-6)
    to_onnx("model", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    naive_cells = [cell[:-6] for cell in format_instants(training_zone)]
    zulu_cells = [cell.replace("+00:00", "Z") for cell in format_instants("UTC")]
    for cells in [*map(format_instants, ZONES), naive_cells, zulu_cells]:
        assert_allclose(session.run(["scores"], {"at": np.array(cells, object)})[0].ravel(), expected, atol=1e-6)
