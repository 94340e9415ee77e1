"""Sequence tagging from Python strings, against CRFsuite and NLTK."""

import gzip
import re
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.processes import ROSENBLATT_COMMAND, measure_process
from benchmarks.timing import (
    format_duration,
    format_peer_ratios,
    measure_median_times,
    measure_time,
    print_header,
    print_row,
)
from rosenblatt import PerceptronTagger, read_sentences

CORPORA = "ewt", "imst", "conll2003", "bc5cdr", "wnut17", "atis", "sxu"
PART_OF_SPEECH_CORPORA = "ewt", "imst"
SEGMENTATION_CORPUS = "sxu"
CRFSUITE_PARAMETERS = {"ap": {"max_iterations": 10}, "lbfgs": {"max_iterations": 100, "c1": 0.1, "c2": 0.1}}
"""The parameters of each training algorithm: the averaged perceptron and L-BFGS."""


def load_corpus(corpus: str, split: str):
    """Return the sentences and the tags of `split`, which is "train" or "test"."""
    path = next((data.PUBLIC_DIRECTORY / "tagging").glob(f"{corpus}.{split}.*"))
    return read_sentences(path, task="segment" if corpus == SEGMENTATION_CORPUS else "tag")


def _compute_word_shape(token: str) -> str:
    symbols = []
    for character in token:
        if character.isdecimal():
            symbols.append("0")
        elif character.isnumeric():
            symbols.append("1")
        elif character.isupper():
            symbols.append("X")
        elif character.isalpha():
            symbols.append("x")
        else:
            symbols.append(character)
    return "".join(symbols)


@cache
def _analyse_token(token: str):
    """Return the normalised word, its shape with repeated symbols collapsed, and its context-independent features."""
    word = re.sub(r"\d", "0", token.lower())
    shape = _compute_word_shape(token)
    features = ["bias", "w=" + token, "long=" + shape[:8]]
    features += [f"p{length}={word[:length]}" for length in range(1, 5)]
    features += [f"s{length}={word[-length:]}" for length in range(1, 6)]
    return word, re.sub(r"(.)\1+", r"\1", shape), features


def _extract_features(sentence: list[str], is_segmentation: bool) -> list[list[str]]:
    """Return each token's CRFsuite features, from the same templates as `PerceptronTagger`'s."""
    padding = [("", "", None)] * 2
    words, shapes, token_features = zip(*padding, *map(_analyse_token, sentence), *padding, strict=True)
    sentence_features = []
    for index in range(2, len(words) - 2):
        previous_word = words[index - 1]
        next_word = words[index + 1]
        features = [f"w{offset}={words[index + offset]}" for offset in range(-2, 3)]
        features += [f"ww{offset}={words[index + offset]}|{words[index + offset + 1]}" for offset in range(-2, 2)]
        features.append(f"sss={shapes[index - 1]}|{shapes[index]}|{shapes[index + 1]}")
        if is_segmentation:
            features += ["bias", f"w_w={previous_word}|{next_word}", f"www={previous_word}|{words[index]}|{next_word}"]
        else:
            features += token_features[index]
            features += [f"h{offset}={shapes[index + offset]}" for offset in range(-2, 3)]
            features += [
                f"e-={previous_word[-3:]}",
                f"e+={next_word[-3:]}",
                f"wh={previous_word}|{shapes[index]}",
                f"hw={shapes[index]}|{next_word}",
            ]
        sentence_features.append(features)
    return sentence_features


class CRFsuiteTagger:
    """CRFsuite with a fit/predict interface. Both methods include feature extraction."""

    def __init__(self, algorithm: str, model_path: Path, is_segmentation: bool) -> None:
        self._algorithm = algorithm
        self._model_path = str(model_path)
        self._is_segmentation = is_segmentation

    def fit(self, X, y):
        import pycrfsuite

        _analyse_token.cache_clear()
        parameters = CRFSUITE_PARAMETERS[self._algorithm] | {"feature.possible_transitions": True}
        trainer = pycrfsuite.Trainer(self._algorithm, parameters, verbose=False)
        for sentence, tags in zip(X, y, strict=True):
            trainer.append(_extract_features(sentence, self._is_segmentation), tags)
        trainer.train(self._model_path)
        self._tagger = pycrfsuite.Tagger()
        self._tagger.open(self._model_path)
        return self

    def predict(self, X):
        return [self._tagger.tag(_extract_features(sentence, self._is_segmentation)) for sentence in X]


class _NLTKTagger:
    """NLTK's part-of-speech tagger with a fit/predict interface."""

    def fit(self, X, y):
        from nltk.tag import perceptron

        self._tagger = perceptron.PerceptronTagger(load=False)
        self._tagger.train([list(zip(sentence, tags, strict=True)) for sentence, tags in zip(X, y, strict=True)])
        return self

    def predict(self, X):
        return [[tag for _, tag in self._tagger.tag(sentence)] for sentence in X]


def _build_peers(corpus: str, directory: Path) -> list:
    is_segmentation = corpus == SEGMENTATION_CORPUS
    peers: list = [
        CRFsuiteTagger(algorithm, directory / algorithm, is_segmentation) for algorithm in CRFSUITE_PARAMETERS
    ]
    if corpus in PART_OF_SPEECH_CORPORA:
        peers.append(_NLTKTagger())
    return peers


def _convert_to_iobes(tag_sequences) -> list[list[str]]:
    """Return BMES segmentation tags in seqeval's IOBES scheme, with the entity type W for a word."""
    return [[tag.replace("M", "I") + "-W" for tag in tags] for tags in tag_sequences]


def compute_score(corpus: str, true_tags, predicted_tags) -> float:
    """Return token accuracy for a part-of-speech corpus, and otherwise span F1, as a percentage."""
    from seqeval.metrics import f1_score

    if corpus in PART_OF_SPEECH_CORPORA:
        return 100 * np.mean(np.concatenate(true_tags) == np.concatenate(predicted_tags))
    if corpus == SEGMENTATION_CORPUS:
        return 100 * f1_score(_convert_to_iobes(true_tags), _convert_to_iobes(predicted_tags))
    return 100 * f1_score(true_tags, predicted_tags)


def benchmark_taggers() -> None:
    """Accuracy on ewt and imst, and else seqeval's F1. The peers are CRFsuite's perceptron, its L-BFGS, and NLTK"""
    if not data.check_public_data():
        return
    print_header("corpus", "score", "the peers'", "fit", "ratios", "tagging, per token", "ratios")
    for corpus in CORPORA:
        X, y = load_corpus(corpus, "train")
        X_test, y_test = load_corpus(corpus, "test")
        X_sample = X_test[:1000]
        with tempfile.TemporaryDirectory() as directory:
            tagger = PerceptronTagger().fit(X[:100], y[:100])  # Warm up.
            models = [tagger, *_build_peers(corpus, Path(directory))]
            fit_times = [measure_time(partial(model.fit, X, y)) for model in models]
            scores = [f"{compute_score(corpus, y_test, model.predict(X_test)):.2f}" for model in models]
            predict_times = measure_median_times(*(partial(model.predict, X_sample) for model in models))
        token_count = sum(map(len, X_sample))
        token_times = [seconds / token_count for seconds in predict_times]
        print_row(
            corpus, scores[0], ", ".join(scores[1:]), *format_peer_ratios(fit_times), *format_peer_ratios(token_times)
        )


def _write_corpus_copies(path: Path, conllu_text: str, copy_count: int) -> None:
    """Write copies of a corpus. Each inserts a different third letter into words of 5 or more characters."""
    with path.open("w") as file:
        for letter in "abcdefghij"[:copy_count]:
            file.write(re.sub(r"(?m)^(\d+\t\w{2})(?=\w{3})", rf"\1{letter}", conllu_text))


def benchmark_many_sentences() -> None:
    """`rosenblatt train` on copies of ewt, each with its own spelling of the longer words, as a whole process"""
    if not data.check_public_data():
        return
    print_header("times ewt", "time", "peak memory")
    corpus_path = data.PUBLIC_DIRECTORY / "tagging" / "ewt.train.conllu.gz"
    conllu_text = gzip.decompress(corpus_path.read_bytes()).decode()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "copies.conllu")
        for copy_count in 1, 10:
            _write_corpus_copies(path, conllu_text, copy_count)
            usage = measure_process([*ROSENBLATT_COMMAND, "train", path])
            print_row(copy_count, format_duration(usage.seconds), f"{usage.peak_megabytes:.0f} MB")
