"""Small synthetic data sets."""

import numpy as np

BOOK_X = np.array([[3.0, 3], [4, 3], [1, 1]])
BOOK_Y = np.array([1, 1, -1])
XOR_X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
XOR_Y = np.array([0, 1, 1, 0])

_COMMON_WORD_COUNT = 200
_WORDS_PER_CLASS = 6


def make_noisy_data(row_count=120, feature_count=7, class_count=2, seed=0, is_integer=True, noise=0.15):
    """Return rows with many zeros, and labels of which the fraction `noise` is random.

    Integer features keep the arithmetic exact, and make ties common.
    """
    rng = np.random.default_rng(seed)
    shape = (row_count, feature_count)
    X = rng.integers(-4, 5, shape) if is_integer else rng.standard_normal(shape)
    X = X * (rng.random(shape) < 0.6) + 0.0
    y = (X @ rng.standard_normal((feature_count, class_count))).argmax(axis=1)
    y = np.where(rng.random(row_count) < noise, rng.integers(0, class_count, row_count), y)
    y[:class_count] = range(class_count)
    return X, y


def make_separable_data(row_count=300, feature_count=5, margin=0.1, seed=0):
    """Return those of `row_count` random rows that lie further than `margin` from a hyperplane, and their sides."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count))
    normal = rng.standard_normal(feature_count)
    distances = X @ normal / np.linalg.norm(normal) + 0.3
    is_outside_margin = abs(distances) > margin
    return X[is_outside_margin], (distances[is_outside_margin] > 0).astype(int)


def make_customer_rows(row_count=200, seed=0):
    """Return a header and rows of strings, with an id, two numbers, a category and a label."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, row_count)
    pay = (rng.random(row_count) * 3000).round(2)
    town = rng.choice(["Köln", "Lyon", "Oslo"], row_count)
    buys = (age - 45) / 20 + (pay - 1500) / 900 + (town == "Lyon") + rng.normal(0, 0.5, row_count) > 0
    rows = zip(range(1, row_count + 1), age, pay, town, np.where(buys, "yes", "no"), strict=True)
    return [["id", "age", "pay", "town", "buys"], *([str(cell) for cell in row] for row in rows)]


def format_csv(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write_numbers(path, X, y):
    np.savetxt(path, np.column_stack([X, y]), "%.17g", ",")


def make_ticket_texts(class_count, row_count, seed=0):
    """Return texts and their classes. Each text has three of its class's own words, and five common words."""
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    word_count = _COMMON_WORD_COUNT + _WORDS_PER_CLASS * class_count
    letters = np.random.default_rng(9).choice(list("abcdefghiklmnoprstuv"), (word_count, 5))
    vocabulary = ["".join(word_letters) for word_letters in letters]
    class_words = (
        _COMMON_WORD_COUNT + _WORDS_PER_CLASS * y[:, None] + rng.integers(_WORDS_PER_CLASS, size=(row_count, 3))
    )
    common_words = rng.integers(_COMMON_WORD_COUNT, size=(row_count, 5))
    word_indices = rng.permuted(np.hstack([class_words, common_words]), axis=1)
    return [" ".join(vocabulary[index] for index in row) for row in word_indices], y


def draw_labels(rng, log_odds):
    """Return 0/1 labels with these log-odds."""
    return (rng.random(len(log_odds)) < 1 / (1 + np.exp(-np.asarray(log_odds)))).astype(int)
