"""Throughput of the svmlight reader."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import data
from benchmarks.timing import format_comparison, measure_median_times, print_header, print_row
from rosenblatt.io import read_svmlight


def _compare_readers(name: str, path: Path, text_megabytes: float) -> None:
    our_seconds, peer_seconds = measure_median_times(partial(read_svmlight, path), partial(load_svmlight_file, path))
    time_cells = format_comparison(our_seconds, peer_seconds)
    print_row(f"{text_megabytes:.0f} MB, {name}", *time_cells, f"{text_megabytes / our_seconds:.0f}")


def benchmark_reading() -> None:
    """`read_svmlight` against `load_svmlight_file`"""
    print_header("file", "rosenblatt", "scikit-learn", "ratio", "MB of text a second")
    X, y = data.generate_noisy(100_000, 10_000, layout=40)
    values_by_precision = {"16 digits": X.data, "3 digits": X.data.round(2), "ones": np.ones(X.nnz)}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data")
        for name, values in values_by_precision.items():
            X.data = values
            dump_svmlight_file(X, y, str(path))
            text_megabytes = path.stat().st_size / 1e6
            _compare_readers(name, path, text_megabytes)
            if name == "3 digits":
                gzip_path = path.with_suffix(".gz")
                gzip_path.write_bytes(gzip.compress(path.read_bytes(), compresslevel=4))
                _compare_readers(f"{name} .gz", gzip_path, text_megabytes)
