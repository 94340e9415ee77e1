"""Text classification from raw strings, against tf-idf with `LinearSVC` and against fastText."""

import ctypes
import gzip
import os
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from benchmarks import data
from benchmarks.incremental import write_short_texts
from benchmarks.processes import ROSENBLATT_COMMAND, measure_process
from benchmarks.timing import (
    format_duration,
    format_peer_ratios,
    measure_median_times,
    measure_time,
    print_header,
    print_row,
)
from rosenblatt import PerceptronCV, TextVectorizer, load, save

TEXT_DIRECTORY = data.PUBLIC_DIRECTORY / "text"
DATASETS = "sst2", "trec", "thucnews", "waimai", "banking77", "clinc150", "languages"
CHINESE_DATASETS = "thucnews", "waimai"
ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDING_SIZE = 384
_M_PERTURB = -6
"""The `mallopt` parameter that makes glibc fill new memory with the complement of a byte, so 255 fills with zeros."""


def _load_csv_split(name: str, split: str):
    frame = pl.read_csv(TEXT_DIRECTORY / f"{name}.{split}.csv.gz", infer_schema=False)
    return frame[:, 0].fill_null("").to_list(), frame[:, 1].to_numpy()


def _load_dataset(name: str):
    """Return (X, y, X_test, y_test), where X and X_test are lists of texts."""
    if name == "waimai":
        frame = pl.read_csv(TEXT_DIRECTORY / "waimai_10k.csv")
        X, X_test, y, y_test = train_test_split(frame["review"].to_list(), frame["label"].to_numpy(), random_state=0)
        return X, y, X_test, y_test
    return *_load_csv_split(name, "train"), *_load_csv_split(name, "test")


def _load_multilabel_split(name: str, split: str):
    """Return the texts, and a list of labels for each text."""
    if name == "cooking":  # This data set is in fastText's format.
        path = TEXT_DIRECTORY / f"{name}.{split}.txt.gz"
        lines = gzip.decompress(path.read_bytes()).decode().splitlines()
        texts = [re.sub(r"__label__\S+", "", line) for line in lines]
        return texts, [re.findall(r"__label__(\S+)", line) for line in lines]
    texts, label_cells = _load_csv_split(name, split)
    return texts, [cell.split(",") for cell in label_cells]


def _build_model():
    return make_pipeline(TextVectorizer(), PerceptronCV())


def _build_linear_svc(is_chinese: bool):
    token_pattern = r"\w|\S" if is_chinese else r"\w+|\S"
    character_ngram_range = (2, 4) if is_chinese else (3, 5)
    word_vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=token_pattern)
    character_vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=character_ngram_range, sublinear_tf=True)
    return make_pipeline(make_union(word_vectorizer, character_vectorizer), LinearSVC())


class _FastTextClassifier:
    """fastText with a fit/predict interface, including the tokenisation that its tutorial recommends."""

    def __init__(self, **options) -> None:
        self._options = {"epoch": 25, "lr": 0.5, "dim": 50, "bucket": 500_000, "verbose": 0} | options

    @staticmethod
    def _tokenise(text: str) -> str:
        return " ".join(re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|\S", text.lower()))

    def fit(self, texts, y):
        import fasttext

        self._classes, class_indices = np.unique(y, return_inverse=True)
        with tempfile.NamedTemporaryFile("w") as file:
            order = np.random.default_rng(0).permutation(len(texts))
            file.write("".join(f"__label__{class_indices[index]} {self._tokenise(texts[index])}\n" for index in order))
            file.flush()
            # With few threads, fastText leaves most of its matrix uninitialised, and returns NaN unless it is zeroed.
            ctypes.CDLL(None).mallopt(_M_PERTURB, 255)
            self._model = fasttext.train_supervised(
                file.name, minn=min(3, self._options["maxn"]), thread=os.cpu_count(), **self._options
            )
            ctypes.CDLL(None).mallopt(_M_PERTURB, 0)
        return self

    def predict(self, texts):
        label_lists, _ = self._model.predict(list(map(self._tokenise, texts)))
        class_indices = [int(labels[0].removeprefix("__label__")) for labels in label_lists]
        return self._classes[class_indices]


def _tune_fasttext(texts, y) -> _FastTextClassifier:
    """Return the most accurate model of a small grid, on a 20% validation split. The search is not timed."""
    X_train, X_validation, y_train, y_validation = train_test_split(texts, y, test_size=0.2, random_state=0)

    def compute_validation_accuracy(model):
        model.fit(X_train, y_train)
        return np.mean(model.predict(X_validation) == y_validation)

    models = [_FastTextClassifier(wordNgrams=word_ngrams, maxn=maxn) for word_ngrams in (1, 2) for maxn in (0, 5)]
    return max(models, key=compute_validation_accuracy)


def _predict_individually(model, texts) -> None:
    for text in texts:
        model.predict([text])


def _measure_times_per_text(predict_calls: list, text_count: int) -> list[float]:
    return [seconds / text_count for seconds in measure_median_times(*predict_calls, min_seconds=0.5)]


def _format_accuracies(accuracies) -> tuple[str, str]:
    our_accuracy, svc_accuracy, fasttext_accuracy = accuracies
    return f"{our_accuracy:.4f}", f"{svc_accuracy:.4f}, {fasttext_accuracy:.4f}"


def benchmark_texts() -> None:
    """One label a text. Each cell with two values has `LinearSVC`'s, then fastText's"""
    if not data.check_public_data():
        return
    print_header(
        "set",
        "accuracy",
        "the peers'",
        "our log loss",
        "fit",
        "ratios",
        "a batch, per text",
        "ratios",
        "one text",
        "ratios",
        "model file",
    )
    dataset_accuracies = []
    for name in DATASETS:
        X, y, X_test, y_test = _load_dataset(name)
        our_model = _build_model().fit(X, y)  # Warm up.
        peers = [_build_linear_svc(is_chinese=name in CHINESE_DATASETS), _tune_fasttext(X, y)]
        fit_times = [measure_time(partial(model.fit, X, y)) for model in (our_model, *peers)]
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model")
            save(our_model, model_path)
            our_model = load(model_path)
            model_megabytes = model_path.stat().st_size / 1e6
        models = [our_model, *peers]
        accuracies = [np.mean(model.predict(X_test) == y_test) for model in models]
        dataset_accuracies.append(accuracies)
        batch_times = _measure_times_per_text([partial(model.predict, X_test) for model in models], len(X_test))
        latencies = _measure_times_per_text(
            [partial(_predict_individually, model, X_test[:50]) for model in models], 50
        )
        print_row(
            name,
            *_format_accuracies(accuracies),
            f"{log_loss(y_test, our_model.predict_proba(X_test), labels=our_model.classes_):.4f}",
            *format_peer_ratios(fit_times),
            *format_peer_ratios(batch_times),
            *format_peer_ratios(latencies),
            f"{model_megabytes:.1f} MB",
        )
    print_row("**mean**", *_format_accuracies(np.mean(dataset_accuracies, axis=0)), *[""] * 8)


def benchmark_label_sets() -> None:
    """Several labels a text"""
    if not data.check_public_data():
        return
    print_header("set", "labels", "precision at 1", "micro F1", "fit", "model file")
    for name in "cooking", "goemotions":
        X, train_labels = _load_multilabel_split(name, "train")
        X_test, test_labels = _load_multilabel_split(name, "test")
        binarizer = MultiLabelBinarizer().fit(train_labels + test_labels)
        y = binarizer.transform(train_labels)
        y_test = binarizer.transform(test_labels)
        model = _build_model().fit(X[:2000], y[:2000])  # Warm up.
        seconds = measure_time(partial(model.fit, X, y))
        top_labels = model.decision_function(X_test).argmax(axis=1)
        precision_at_1 = y_test[np.arange(len(y_test)), top_labels].mean()
        micro_f1 = f1_score(y_test, model.predict(X_test), average="micro")
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model")
            save(model, model_path)
            model_megabytes = model_path.stat().st_size / 1e6
        metric_cells = [f"{precision_at_1:.4f}", f"{micro_f1:.4f}"]
        print_row(name, y_test.shape[1], *metric_cells, format_duration(seconds), f"{model_megabytes:.1f} MB")


def _evaluate_encoder(texts, y, test_texts, y_test) -> list[float]:
    """Return the accuracy with n-grams only, with n-grams and embeddings, and of the best peer on embeddings only."""
    vectorizer = TextVectorizer(ENCODER_NAME)
    X = vectorizer.fit_transform(texts)
    X_test = vectorizer.transform(test_texts)
    embeddings = X[:, -EMBEDDING_SIZE:].toarray()
    test_embeddings = X_test[:, -EMBEDDING_SIZE:].toarray()
    peers = (LogisticRegression(alpha=alpha, max_iter=1000).fit(embeddings, y) for alpha in (1, 0.1, 0.01))
    return [
        _build_model().fit(texts, y).score(test_texts, y_test),
        PerceptronCV().fit(X, y).score(X_test, y_test),
        max(peer.score(test_embeddings, y_test) for peer in peers),
    ]


def benchmark_sentence_encoder() -> None:
    """Accuracy with all-MiniLM-L6-v2. The peer is logistic regression on its vectors, at the best of three penalties"""
    if not data.check_public_data():
        return
    print_header("set", "rows a class", "terms alone", "with the encoder", "the peer")
    for name in "banking77", "clinc150":
        X, y, X_test, y_test = _load_dataset(name)
        rng = np.random.default_rng(0)
        few_shot_indices = np.concatenate([rng.permutation(np.flatnonzero(y == label))[:10] for label in np.unique(y)])
        for rows_per_class, indices in ("all", np.arange(len(y))), (10, few_shot_indices):
            texts = [X[index] for index in indices]
            accuracies = _evaluate_encoder(texts, y[indices], X_test, y_test)
            print_row(name, rows_per_class, *(f"{accuracy:.4f}" for accuracy in accuracies))


def benchmark_many_texts() -> None:
    """`rosenblatt train --memory 500MB` on made-up short texts of 20 classes, as a whole process"""
    print_header("texts", "time", "peak memory")
    with tempfile.TemporaryDirectory() as directory:
        for n_rows in 10_000, 100_000, 1_000_000:
            path = write_short_texts(Path(directory, "texts.csv"), n_classes=20, n_rows=n_rows)
            usage = measure_process([*ROSENBLATT_COMMAND, "train", path, "--memory", "500MB"])
            print_row(f"{n_rows:,}", format_duration(usage.seconds), f"{usage.peak_megabytes:.0f} MB")
