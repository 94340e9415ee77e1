"""Updates of a text model of many classes."""

import copy
import tracemalloc

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from rosenblatt import PerceptronCV, TextVectorizer, update

CLASS_COUNT = 120
VOCABULARY = np.array(["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefghij"), (1200, 6))])


def make_texts(labels, seed):
    rng = np.random.default_rng(seed)
    topic_words = VOCABULARY[10 * labels[:, None] + rng.integers(10, size=(len(labels), 2))]
    return [" ".join([*words, *rng.choice(VOCABULARY, 4)]) for words in topic_words], labels


def make_balanced_texts(rows_per_class, seed):
    return make_texts(np.arange(rows_per_class * CLASS_COUNT) % CLASS_COUNT, seed)


@pytest.fixture(scope="module")
def trained_model():
    return make_pipeline(TextVectorizer(), PerceptronCV()).fit(*make_balanced_texts(15, seed=1))


@pytest.fixture
def model(trained_model):
    return copy.deepcopy(trained_model)


def test_corrected_rows_are_learnt_without_forgetting(model):
    texts, labels = make_balanced_texts(10, seed=2)
    accuracy = model.score(*make_balanced_texts(10, seed=3))
    errors = np.flatnonzero(model.predict(texts) != labels)[:15]
    corrected = [texts[index] for index in errors], labels[errors]
    update(model, *corrected)
    assert model.score(*corrected) > 0.8
    assert model.score(*make_balanced_texts(10, seed=3)) > accuracy - 0.01


def test_batch_of_two_classes_does_not_displace_the_others(model):
    test_set = make_balanced_texts(10, seed=3)
    accuracy = model.score(*test_set)
    update(model, *make_texts(np.arange(300) % 2, seed=2), force=True)
    assert model.score(*test_set) > accuracy - 0.025


def test_update_holds_no_weight_for_every_class_and_column(model):
    batch = make_balanced_texts(1, seed=2)
    update(copy.deepcopy(model), *batch)  # Compilation is not measured.
    dense_bytes = 8 * CLASS_COUNT * len(np.unique(model[0].transform(batch[0]).indices))
    old_weight_count = model[-1]._result.model.weights.nnz
    tracemalloc.start()
    update(model, *batch)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model[-1]._result.model.weights.nnz - old_weight_count < dense_bytes / 8 / 10
    assert peak_bytes < 60e6 + dense_bytes
