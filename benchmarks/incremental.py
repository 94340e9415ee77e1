"""Monthly incremental updates against one fit to all the rows, and the file size of a model with many classes."""

import copy
import string
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from benchmarks import data
from benchmarks.processes import ROSENBLATT_COMMAND, measure_median_usages
from benchmarks.timing import format_comparison, format_duration, measure_median_times, print_header, print_row
from rosenblatt import AdditivePerceptron, PerceptronCV, TableEncoder, read_table, update

TABLE_FILE_NAMES = (
    "adult.data",
    "bank.csv",
    "bank_churn.csv.gz",
    "hr_attrition.csv.gz",
    "spambase.data",
    "stroke.csv.gz",
    "telco_churn.csv.gz",
)
TEST_MONTH = 13
"""Month 0 trains the initial model, months 1 to 12 update it, and this month is the test set."""
OUTLIER_MONTH = 5
VOCABULARY_SIZE = 5000


def _fit_linear(X, y, earlier_model=None):
    return make_pipeline(TableEncoder(), PerceptronCV()).fit(X, y)


def _fit_additive(X, y, earlier_model=None):
    """Return an additive model, with the interactions of `earlier_model` between plain columns if that is given."""
    if earlier_model is None:
        return AdditivePerceptron().fit(X, y)
    column_types = earlier_model.encoder_.uses_
    pairs = [
        term
        for term in earlier_model.terms_
        if len(term) == 2 and all(column_types[name] in ("number", "category") for name in term)
    ]
    return AdditivePerceptron(interactions=pairs).fit(X, y)


def _assign_months(X: pl.DataFrame, seed: int):
    """Return X with a date column, a branch column and one outlier, and each row's month.

    20% of the rows are in `TEST_MONTH`. Each month adds a category to the branch column.
    """
    rng = np.random.default_rng(seed)
    n_rows = len(X)
    months = np.minimum(rng.permutation(n_rows) * TEST_MONTH / (0.8 * n_rows), TEST_MONTH).astype(int)
    days = np.datetime64("2025-01-01") + 30 * months + rng.integers(30, size=n_rows)
    branches = np.char.add("branch ", rng.integers(3 + months).astype(str))
    X = X.with_columns(day=days.astype(str), branch=branches)
    numeric_column = next(name for name in X.columns if X[name].dtype.is_float() and 12 < X[name].n_unique() < n_rows)
    outlier_index = int(np.argmax(months == OUTLIER_MONTH))
    column_with_outlier = X[numeric_column].clone().scatter(outlier_index, 1e9)
    return X.with_columns(column_with_outlier), months


def _evaluate_updates(fit_model, table: pl.DataFrame, y, seed: int) -> list[float]:
    """Return the test log loss of the initial model, the updated model and a model fitted to all training months."""
    X, months = _assign_months(table, seed)

    def select_rows(mask):
        return X.filter(mask), y[mask]

    initial_model = fit_model(*select_rows(months == 0))
    updated_model = fit_model(*select_rows(months == 0))
    for month in range(1, TEST_MONTH):
        update(updated_model, *select_rows(months == month))
    refitted_model = fit_model(*select_rows(months < TEST_MONTH), initial_model)
    X_test, y_test = select_rows(months == TEST_MONTH)
    return [log_loss(y_test, model.predict_proba(X_test)) for model in (initial_model, updated_model, refitted_model)]


def benchmark_monthly_updates() -> None:
    """Log loss in the month after twelve updates, with later dates, new categories and a wild cell; three splits"""
    if not data.check_public_data():
        return
    print_header(
        "table", "model", "the first month's model", "after the updates", "one fit to all the rows", "difference"
    )
    for file_name in TABLE_FILE_NAMES:
        table, y = data.load_binary_table(file_name)
        for model_name, fit_model in ("linear", _fit_linear), ("additive", _fit_additive):
            mean_losses = np.mean([_evaluate_updates(fit_model, table, y, seed) for seed in range(3)], axis=0)
            _, updated_loss, refitted_loss = mean_losses
            loss_cells = [f"{loss:.4f}" for loss in mean_losses]
            print_row(data.strip_extensions(file_name), model_name, *loss_cells, f"{updated_loss - refitted_loss:+.4f}")


def _format_word(word_id: int) -> str:
    """Return `word_id` with the digits 0 to 9 replaced by the letters a to j."""
    return "".join(string.ascii_lowercase[int(digit)] for digit in str(word_id))


def write_short_texts(path: Path, n_classes: int, n_rows: int) -> Path:
    """Write a CSV file and return `path`. Each text has 3 of its class's 20 keywords and 7 Zipf-distributed words."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    class_keywords = rng.integers(VOCABULARY_SIZE, size=(n_classes, 20))
    keywords = class_keywords[y[:, None], rng.integers(20, size=(n_rows, 3))]
    noise_words = rng.zipf(1.4, (n_rows, 7)) % VOCABULARY_SIZE
    word_ids = rng.permuted(np.hstack([keywords, noise_words]), axis=1)
    texts = [" ".join(map(_format_word, row)) for row in word_ids]
    pl.DataFrame({"text": texts, "label": [f"intent {label}" for label in y]}).write_csv(path)
    return path


def benchmark_large_models_saved() -> None:
    """A plain `rosenblatt train` on short texts of many classes, as a whole process"""
    print_header("data", "time", "peak memory", "model file")
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        synthetic_path = write_short_texts(Path(directory, "texts.csv"), n_classes=300, n_rows=15_000)
        paths = {"300 classes, 15,000 made-up texts": synthetic_path}
        if data.check_public_data():
            paths["banking77"] = next((data.PUBLIC_DIRECTORY / "text").glob("banking77.train*"))
        for name, path in paths.items():
            (usage,) = measure_median_usages([*ROSENBLATT_COMMAND, "train", path, "-o", model_path])
            model_megabytes = model_path.stat().st_size / 1e6
            print_row(
                name, format_duration(usage.seconds), f"{usage.peak_megabytes:.0f} MB", f"{model_megabytes:.1f} MB"
            )


def benchmark_update_times() -> None:
    """`update` with the last twelfth of the shuffled rows, against our own fit on all of them"""
    if not data.check_public_data():
        return
    print_header("model", "data", "update", "fit", "ratio")
    linear_model = make_pipeline(TableEncoder(), PerceptronCV())
    cases = [
        (model_name, model, file_name, *data.load_binary_table(file_name))
        for model_name, model in (("linear", linear_model), ("additive", AdditivePerceptron()))
        for file_name in ("telco_churn.csv.gz", "adult.data")
    ]
    texts, labels = read_table(next((data.PUBLIC_DIRECTORY / "text").glob("banking77.train.*")))
    cases.append(("text", linear_model, "banking77", texts, labels))
    for model_name, model, data_name, X, y in cases:
        order = np.random.default_rng(0).permutation(len(y))
        old_rows, new_rows = np.split(order, [11 * len(y) // 12])
        old_model = clone(model).fit(X[old_rows], y[old_rows])
        update_copy = partial(_update_copy, old_model, X[new_rows], y[new_rows])
        times = measure_median_times(update_copy, partial(model.fit, X, y))
        print_row(model_name, data_name, *format_comparison(*times))


def _update_copy(model, X, y) -> None:
    update(copy.deepcopy(model), X, y)
