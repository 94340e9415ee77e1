"""Seeded fuzz tests of data files and model files. ROSENBLATT_FUZZ sets the number of trials."""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from samples import format_csv, make_customer_rows

from rosenblatt.io import text
from rosenblatt.persistence import container

TRIAL_COUNT = int(os.environ.get("ROSENBLATT_FUZZ", 60))
REPLACEMENT_BYTES = [
    *(bytes([byte]) for byte in b'\n\r\t ,;:"#.-e0\0\xff\xe4'),
    b"",
    b"nan",
    b"1e999",
    b"9" * 30,
    "是".encode(),
]
REPLACEMENT_VALUES = [None, -1, 0, 1.5, 10**30, "x", [], {}, [[]], ["a", "a"], [None], True]

# Each file has 40 rows.
VALID_FILES = {
    "table": format_csv(make_customer_rows(40)).encode(),
    "numbers": format_csv(
        [[f"{row * 0.37 + column:.2f}" for column in range(5)] + [str(row % 2)] for row in range(40)]
    ).encode(),
    "svmlight": b"1 1:0.5 3:2\n-1 2:1e-3 qid:4\n" * 20,
}


def mutate_bytes(content, rng):
    """Return `content` with 1 to 3 mutations, about half of them in the first 40 bytes."""
    mutated = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(rng.choice([40, len(mutated)]))
        replacement = rng.choice(REPLACEMENT_BYTES)
        length = rng.randint(0, 2)
        mutated[offset : offset + length] = replacement
    return bytes(mutated)


def mutate_json(value, rng):
    """Return a copy of `value` with one element, at a random depth, replaced."""
    if isinstance(value, (dict, list)) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        mutated = value.copy()
        mutated[key] = mutate_json(value[key], rng)
        return mutated
    return rng.choice(REPLACEMENT_VALUES)


def mutate_array(array, rng):
    """Return `array` with a different shape, order, dtype or scale."""
    mutations = [
        array[:0],
        array[None],
        array[::-1],
        np.nan_to_num(array).astype(np.int8),
        array.astype(float),
        array * np.int64(-(10**9)),
    ]
    return rng.choice(mutations)


@pytest.mark.parametrize("file_type", VALID_FILES)
def test_corrupt_data_is_read_or_rejected(run_cli, monkeypatch, file_type):
    monkeypatch.setattr(text, "BLOCK_BYTES", 400)
    rng = random.Random(0)
    Path("clean").write_bytes(VALID_FILES[file_type])
    run_cli("train clean -o model")
    statuses = set()
    for _ in range(TRIAL_COUNT):
        content = mutate_bytes(VALID_FILES[file_type], rng)
        Path("corrupt.in").write_bytes(content)
        for command in ("train corrupt.in --epochs 1 --json", "evaluate model corrupt.in --json"):
            result = run_cli(command)
            statuses.add(result.status)
            if result.status:
                assert result.error.startswith("Error: corrupt.in"), content
            else:
                # Each of the three mutations can remove at most two rows, or add one.
                assert 34 <= result.json["rows"] <= 44, content
    assert statuses == {0, 2}


@pytest.mark.parametrize("flags", ["", "--kernel rbf", "--kernel poly --predictor vote --epochs 2"])
def test_corrupt_model_predicts_or_is_rejected(run_cli, flags):
    rng = random.Random(0)
    Path("data").write_bytes(VALID_FILES["table"])
    run_cli("train data -o clean", flags)
    header, arrays = container.read_container("clean")
    for _ in range(TRIAL_COUNT):
        array_name = rng.choice(list(arrays))
        header_key = rng.choice([*header, "features", "features", "classes"])
        # write_container computes a valid checksum, so only validation of the content can reject the file.
        if rng.random() < 0.5:
            container.write_container("model", header | {header_key: mutate_json(header[header_key], rng)}, arrays)
        else:
            container.write_container("model", header, arrays | {array_name: mutate_array(arrays[array_name], rng)})
        result = run_cli("predict model data --json")
        if result.status:
            assert re.match("Error: (model is not a valid model|model has model format|data)", result.error)
        else:
            assert np.isfinite(result.json["score"]).sum() == 40
