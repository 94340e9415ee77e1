"""Spans in raw text, from taggers that were trained on tokens or on character offsets."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.tagging import CRFsuiteTagger, compute_score, load_corpus
from benchmarks.timing import format_peer_ratios, measure_median_times, print_header, print_row
from rosenblatt import PerceptronTagger

CORPORA = "conll2003", "bc5cdr", "wnut17"
_ATTACHES_LEFT = re.compile(r"[.,;:!?%)\]]+|n't|'(s|m|d|re|ve|ll)?", re.IGNORECASE)
_ATTACHES_RIGHT = re.compile(r"[(\[$]")
_PEER_TOKEN = re.compile(r"\w+|\S")
_CALIBRATION_BIN_COUNT = 10


def _detokenize(tokens: list[str], tags: list[str], infixes: str) -> tuple[str, list[tuple[int, int, str]]]:
    """Return a sentence with the usual English spacing, and its spans. `infixes` have no space on either side."""
    from seqeval.metrics.sequence_labeling import get_entities

    text = ""
    starts = []
    is_space_suppressed = True
    is_quote_open = False
    for token in tokens:
        is_infix = token in set(infixes)
        attaches_left = _ATTACHES_LEFT.fullmatch(token) or is_infix or (token == '"' and is_quote_open)
        if not (is_space_suppressed or attaches_left):
            text += " "
        starts.append(len(text))
        text += token
        is_quote_open ^= token == '"'
        is_space_suppressed = bool(_ATTACHES_RIGHT.fullmatch(token)) or is_infix or (token == '"' and is_quote_open)
    spans = [(starts[first], starts[last] + len(tokens[last]), label) for label, first, last in get_entities(tags)]
    return text, spans


def _detokenize_corpus(corpus: str, sentences, tags):
    # Only bc5cdr splits words at hyphens and slashes. In the others, such a token had spaces around it.
    infixes = "-/" if corpus == "bc5cdr" else ""
    pairs = map(partial(_detokenize, infixes=infixes), sentences, tags, strict=True)
    return map(list, zip(*pairs, strict=True))


def _score_spans(true_spans, predicted_spans) -> tuple[float, float]:
    """Return the F1 over exact character ranges as a percentage, and the expected calibration error."""
    pairs = [
        ((span["start"], span["end"], span["label"]) in expected, span["probability"])
        for expected, spans in zip(true_spans, predicted_spans, strict=True)
        for span in spans
    ]
    is_correct, probabilities = np.array(pairs).T
    bins = np.minimum(probabilities * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    calibration_error = abs(np.bincount(bins, is_correct - probabilities)).sum() / len(pairs)
    return 200 * is_correct.sum() / (len(pairs) + sum(map(len, true_spans))), calibration_error


def _tag_with_peer(peer, texts):
    return peer.predict([_PEER_TOKEN.findall(text) for text in texts])


def benchmark_raw_text() -> None:
    """Span F1 on detokenized sentences. The peer is CRFsuite behind a regular expression, and returns only tags"""
    if not data.check_public_data():
        return
    print_header("corpus", "gold tokens", "raw text", "trained on offsets", "calibration error", "per token", "ratio")
    for corpus in CORPORA:
        X, y = load_corpus(corpus, "train")
        X_test, y_test = load_corpus(corpus, "test")
        texts, spans = _detokenize_corpus(corpus, X_test, y_test)
        tagger = PerceptronTagger().fit(X, y)
        gold_f1 = compute_score(corpus, y_test, tagger.predict(X_test))
        raw_f1, calibration_error = _score_spans(spans, tagger.predict_spans(texts))
        offset_tagger = PerceptronTagger().fit_spans(*_detokenize_corpus(corpus, X, y))
        offset_f1, _ = _score_spans(spans, offset_tagger.predict_spans(texts))
        with tempfile.TemporaryDirectory() as directory:
            peer = CRFsuiteTagger("ap", Path(directory, "model"), is_segmentation=False).fit(X, y)
            times = measure_median_times(partial(tagger.predict_spans, texts), partial(_tag_with_peer, peer, texts))
        token_times = [seconds / sum(map(len, X_test)) for seconds in times]
        scores = [f"{score:.2f}" for score in (gold_f1, raw_f1, offset_f1)]
        print_row(corpus, *scores, f"{calibration_error:.3f}", *format_peer_ratios(token_times))
