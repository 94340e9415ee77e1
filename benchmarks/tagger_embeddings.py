"""Taggers with the vectors of a pretrained encoder."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import data
from benchmarks.tagging import CRFsuiteTagger, compute_score, load_corpus
from benchmarks.text import ENCODER_NAME
from benchmarks.timing import format_duration, format_ratio, measure_median_times, measure_time, print_header, print_row
from rosenblatt import PerceptronTagger
from rosenblatt.preprocessing.tokens.contextual_vectors import ContextualVectors

MULTILINGUAL_ENCODER_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SEEDS = range(3)
CASES = [
    ("conll2003", None, ENCODER_NAME),
    ("wnut17", None, ENCODER_NAME),
    ("conll2003", 500, ENCODER_NAME),
    ("bc5cdr", None, ENCODER_NAME),
    ("imst", None, MULTILINGUAL_ENCODER_NAME),
]
"""The corpus, the number of training sentences that each seed draws from it or None for all, and the encoder."""


def _cache_contextual_vectors():
    """Return a context in which the encoder, which does not depend on the seed, runs once for each input."""
    compute_vectors = ContextualVectors.compute_vectors
    results = {}

    def compute_cached_vectors(source, tokens, sequence_offsets, on_progress):
        key = tuple(tokens)
        if key not in results:
            results[key] = compute_vectors(source, tokens, sequence_offsets, on_progress)
        return tuple(array.copy() for array in results[key])

    return patch.object(ContextualVectors, "compute_vectors", compute_cached_vectors)


def _measure_tier(corpus: str, sentence_count: int | None, parameters: dict) -> tuple[str, PerceptronTagger]:
    """Return a cell with the mean score and the first seed's time to fit, and the last tagger."""
    X, y = load_corpus(corpus, "train")
    X_test, y_test = load_corpus(corpus, "test")
    PerceptronTagger(**parameters).fit(X[:50], y[:50])  # Warm up.
    scores = []
    fit_times = []
    with _cache_contextual_vectors():
        for seed in SEEDS:
            indices = np.sort(np.random.default_rng(seed).permutation(len(X))[:sentence_count])
            tagger = PerceptronTagger(random_state=seed, **parameters)
            fit_times.append(measure_time(partial(tagger.fit, [X[i] for i in indices], [y[i] for i in indices])))
            scores.append(compute_score(corpus, y_test, tagger.predict(X_test)))
    return f"{np.mean(scores):.1f}, {format_duration(fit_times[0])}", tagger


def benchmark_tagger_embeddings() -> None:
    """F1, or accuracy on imst, as the mean of three seeds, and the time to fit; then the time to tag a token"""
    if not data.check_public_data():
        return
    print_header("corpus", "plain", "static", "contextual", "static tagging", "CRFsuite's ratio", "contextual tagging")
    for corpus, sentence_count, encoder_name in CASES:
        tiers = [{}, {"embedding": encoder_name, "embedding_layer": 0}, {"embedding": encoder_name}]
        cells, taggers = zip(*(_measure_tier(corpus, sentence_count, parameters) for parameters in tiers), strict=True)
        X, y = load_corpus(corpus, "train")
        X_sample = load_corpus(corpus, "test")[0][:1000]
        token_count = sum(map(len, X_sample))
        with tempfile.TemporaryDirectory() as directory:
            peer = CRFsuiteTagger("ap", Path(directory, "model"), is_segmentation=False)
            peer.fit(X[:sentence_count], y[:sentence_count])
            static_time, peer_time = measure_median_times(
                *(partial(model.predict, X_sample) for model in (taggers[1], peer))
            )
        contextual_time = measure_time(partial(taggers[2].predict, X_sample))
        print_row(
            f"{corpus}, {sentence_count} sentences" if sentence_count else corpus,
            *cells,
            format_duration(static_time / token_count),
            format_ratio(peer_time / static_time),
            format_duration(contextual_time / token_count),
        )
