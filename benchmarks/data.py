"""Seeded synthetic data, and loaders for the public data sets in the directory `ROSENBLATT_DATA`."""

import gzip
import os
from pathlib import Path

import numpy as np
from scipy import sparse

from rosenblatt import read_table

type Layout = str | int
"""A dtype name for a dense array, or the mean number of nonzeros per row for a CSR matrix."""

PUBLIC_DIRECTORY = Path(os.environ.get("ROSENBLATT_DATA", Path(__file__).parents[2] / "shared" / "data"))
MNIST_DIRECTORY = PUBLIC_DIRECTORY / "mnist"
FASHION_MNIST_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
"""The default is the installation directory of Debian's package dataset-fashion-mnist."""

BINARY_TABLE_LABELS = {
    "adult.data": "column 15",
    "bank.csv": "y",
    "bank_churn.csv.gz": "Exited",
    "banknote.csv": None,
    "hr_attrition.csv.gz": "left",
    "hw1_15_train.dat": None,
    "hw1_18_train.dat": None,
    "loan.csv.gz": "Loan_Status",
    "mammography.csv.gz": None,
    "Raisin_Dataset.xlsx": "Class",
    "sonar.csv": None,
    "spambase.data": None,
    "stroke.csv.gz": "stroke",
    "telco_churn.csv.gz": "Churn",
    "titanic.csv": "Survived",
    "travel_claims.csv.gz": "Claim",
}
"""The label column of each binary classification table, by file name. None means the last column."""


def check_public_data() -> bool:
    """Return whether the public data sets are available, and print a skip message if they are not."""
    if PUBLIC_DIRECTORY.is_dir():
        return True
    print("Public data sets skipped: set ROSENBLATT_DATA to their folder.")
    return False


def generate_matrix(n_rows: int, n_features: int, layout: Layout):
    """Return a matrix of standard normal values, seeded by its shape."""
    rng = np.random.default_rng(n_rows + n_features)
    if isinstance(layout, str):
        return rng.standard_normal((n_rows, n_features), dtype=layout)
    row_lengths = rng.poisson(layout, n_rows)
    indptr = np.concatenate([[0], np.cumsum(row_lengths)]).astype(np.int32)
    indices = rng.integers(0, n_features, indptr[-1], dtype=np.int32)
    values = rng.standard_normal(indptr[-1])
    X = sparse.csr_matrix((values, indices, indptr), shape=(n_rows, n_features))
    X.sum_duplicates()
    return X


def generate_noisy(n_rows: int, n_features: int, layout: Layout, n_classes: int = 2):
    """Return (X, y), labelled by a random linear model, with 10% label noise."""
    X = generate_matrix(n_rows, n_features, layout)
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((n_features, n_classes), dtype=X.dtype)
    y = (X @ weights).argmax(axis=1)
    is_mislabelled = rng.random(n_rows) < 0.1
    wrong_labels = (y + rng.integers(1, n_classes, n_rows)) % n_classes
    return X, np.where(is_mislabelled, wrong_labels, y)


def generate_separable(n_rows: int, n_features: int, margin: float, layout: Layout = "float64"):
    """Return (X, y), labelled by a random hyperplane, without the rows within `margin` standard deviations of it."""
    X = generate_matrix(n_rows, n_features, layout)
    scores = X @ np.random.default_rng(0).standard_normal(n_features)
    scores = scores / scores.std() + 0.3
    is_outside_margin = abs(scores) > margin
    return X[is_outside_margin], (scores[is_outside_margin] > 0).astype(int)


def describe_matrix(X) -> str:
    n_rows, n_features = X.shape
    layout = f"CSR, {X.nnz / n_rows:.0f} a row" if sparse.issparse(X) else X.dtype
    return f"{n_rows:,} × {n_features:,} {layout}"


def encode_labels(labels) -> np.ndarray:
    """Return each label's index among the sorted distinct labels."""
    return np.unique(labels, return_inverse=True)[1]


def _read_idx_file(path: Path, header_size: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def load_mnist(split: str, directory: Path = MNIST_DIRECTORY):
    """Return the uint8 pixels and the labels of `split`, which is "train" or "t10k"."""
    pixels = _read_idx_file(directory / f"{split}-images-idx3-ubyte.gz", header_size=16)
    labels = _read_idx_file(directory / f"{split}-labels-idx1-ubyte.gz", header_size=8)
    return pixels.reshape(-1, 784), labels


def load_scaled_images(directory: Path = MNIST_DIRECTORY):
    """Return (X, y, X_test, y_test) of MNIST or Fashion-MNIST, with float32 pixels from 0 to 1."""
    X, y = load_mnist("train", directory)
    X_test, y_test = load_mnist("t10k", directory)
    return X / np.float32(255), y, X_test / np.float32(255), y_test


def load_keel_tables() -> dict:
    """Return (X, y) by table name. Numeric columns are unscaled, and categorical columns are one-hot encoded."""
    import pandas as pd

    tables = {}
    for path in sorted((PUBLIC_DIRECTORY / "keel").glob("*.csv.gz")):
        frame = pd.read_csv(path, header=None, skipinitialspace=True)
        labels = frame.pop(frame.columns[-1]).to_numpy(str)
        X = np.ascontiguousarray(pd.get_dummies(frame), float)
        tables[path.name.removesuffix(".csv.gz")] = X, encode_labels(labels)
    return tables


def load_binary_table(file_name: str):
    """Return the Polars frame and the labels of a file in `BINARY_TABLE_LABELS`."""
    return read_table(PUBLIC_DIRECTORY / "tables" / file_name, label=BINARY_TABLE_LABELS[file_name])


def strip_extensions(file_name: str) -> str:
    return file_name.split(".")[0]


def load_sonar():
    table = np.loadtxt(PUBLIC_DIRECTORY / "tables" / "sonar.csv", delimiter=",", dtype=str)
    return table[:, :-1].astype(float), table[:, -1]


def load_svmlight(*file_names: str):
    """Return X and y for each file, in one flat list."""
    from sklearn.datasets import load_svmlight_files

    arrays = load_svmlight_files([PUBLIC_DIRECTORY / "svmlight" / name for name in file_names])
    # scikit-learn's estimators reject the 64-bit indices that its reader returns.
    for X in arrays[::2]:
        X.indices = X.indices.astype(np.int32)
        X.indptr = X.indptr.astype(np.int32)
    return arrays
