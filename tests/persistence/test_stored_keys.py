"""Every type of saved model loads with the same predictions, and is saved again under the same keys."""

import json
from dataclasses import fields

import numpy as np
import pytest
from paths import FIXTURES_DIRECTORY

from rosenblatt import load, save, stored_keys
from rosenblatt.core.config import CONFIG_CLASSES
from rosenblatt.persistence.container import read_container, write_container
from rosenblatt.preprocessing.table.schema import Schema

PREDICTIONS = json.loads((FIXTURES_DIRECTORY / "predictions.json").read_text("utf-8"))


@pytest.mark.parametrize("name", PREDICTIONS)
def test_fixture_predictions(name):
    case = PREDICTIONS[name]
    actual = getattr(load(FIXTURES_DIRECTORY / f"{name}.model"), case["method"])(case["input"])
    if case["method"] == "decision_function":
        np.testing.assert_allclose(actual, case["expected"], rtol=1e-5)
    else:
        assert actual == case["expected"]


def assert_contains(actual, expected):
    """Assert that nested dicts have all the entries of `expected`. A later format may add others."""
    if isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
        return
    if not isinstance(expected, dict):
        assert actual == expected
        return
    for key, value in expected.items():
        assert_contains(actual[key], value)


@pytest.mark.parametrize("path", sorted(FIXTURES_DIRECTORY.glob("format-[34]-*.model")), ids=lambda path: path.stem)
def test_resaved_model_keeps_entries(path, tmp_path):
    save(load(path), tmp_path / "resaved.model")
    expected_header, expected_arrays = read_container(path)
    actual_header, actual_arrays = read_container(tmp_path / "resaved.model")
    del expected_header["version"]
    expected_header.pop("steps", None)  # The command line stores no step names.
    if path.stem == "format-3-monotonic":
        expected_header["search"]["parameters"]["monotonic_cst"] = {"age": 1}
    assert_contains(actual_header, expected_header)
    assert actual_arrays.keys() - {"tokenizer.keys", "tokenizer.counts"} == expected_arrays.keys()
    for name, expected in expected_arrays.items():
        np.testing.assert_array_equal(actual_arrays[name], expected, strict=True)


@pytest.mark.parametrize("location", [["settings"], ["search"], ["search", "parameters"], ["features", "schema"]])
def test_unknown_key_is_rejected(location, tmp_path):
    header, arrays = read_container(FIXTURES_DIRECTORY / "format-4-additive.model")
    entry = header
    for key in location:
        entry = entry[key]
    entry["renamed"] = 1
    write_container(tmp_path / "changed.model", header, arrays)
    with pytest.raises(ValueError, match=r"unknown keys \['renamed'\]"):
        load(tmp_path / "changed.model")


@pytest.mark.parametrize(
    ("classes", "key_table"),
    [(CONFIG_CLASSES.values(), stored_keys.SOLVER_CONFIG_KEYS), ([Schema], stored_keys.SCHEMA_KEYS)],
)
def test_key_table_matches_dataclass_fields(classes, key_table):
    assert {field.name for dataclass in classes for field in fields(dataclass)} == key_table.keys_by_attribute.keys()
