"""The training runs whose results `fixtures/golden_masters.json` pins.

After an intended change of results, run this file to record them again.
"""

import json

import numpy as np
from paths import FIXTURES_DIRECTORY
from samples import draw_labels, make_ticket_texts

from rosenblatt import AdditivePerceptron, PerceptronCV, PerceptronTagger, TextVectorizer
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.search import train_by_search
from rosenblatt.core.models.additive.layout import AdditiveOptions, ColumnLayout
from rosenblatt.core.training.chunked import ChunkedSource, InMemoryChunks
from rosenblatt.parameters import SearchParameters

RESULTS_PATH = FIXTURES_DIRECTORY / "golden_masters.json"
SMALL_ROW_COUNT = 500
SAMPLED_ROW_COUNT = 33_000
"""More rows than the search takes whole."""
SAMPLED_KERNEL_ROW_COUNT = 4500
QUERY_ROW_COUNT = 4
CHUNK_COUNT = 3


def make_numeric_data(row_count, class_count=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4)) * [1, 1, 10, 0.1] + [0, 0, 50, 0]
    log_odds = 2 * np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + (X[:, 2] - 50) / 8
    return X, sum(draw_labels(rng, log_odds) for _ in range(class_count - 1))


def make_text_data(row_count, class_count):
    texts, y = make_ticket_texts(class_count, row_count)
    return TextVectorizer().fit_transform(texts), y


def run_estimator(estimator, X, y):
    estimator.fit(X, y)
    return {
        "scores": estimator.decision_function(X[:QUERY_ROW_COUNT]).ravel().tolist(),
        "log_loss": estimator.cv_scores_["log_loss"],
    }


def run_chunked(X, y, is_additive=False, **parameters):
    dataset = make_dataset(X, y, np.unique(y))
    source = ChunkedSource(InMemoryChunks(dataset, CHUNK_COUNT), dataset.classes)
    options = None
    if is_additive:
        feature_count = X.shape[1]
        layout = ColumnLayout(np.full(feature_count, np.nan), np.arange(feature_count + 1), feature_count)
        options = AdditiveOptions(layout)
    result = train_by_search(SearchProblem(SearchParameters(**parameters), source, additive=options))
    return {
        "scores": result.model.compute_scores(X[:QUERY_ROW_COUNT]).ravel().tolist(),
        "log_loss": result.search.metrics["log_loss"],
    }


def run_multilabel():
    X, y = make_numeric_data(SMALL_ROW_COUNT)
    indicators = np.column_stack([y, X[:, 0] > 0, X[:, 2] > 45]).astype(int)
    return {"scores": PerceptronCV().fit(X, indicators).decision_function(X[:QUERY_ROW_COUNT]).ravel().tolist()}


def run_tagger():
    texts, _ = make_ticket_texts(3, 200)
    sentences = [text.split() for text in texts]
    tags = [["B-X" if word[0] < "d" else "O" for word in sentence] for sentence in sentences]
    marginals = PerceptronTagger().fit(sentences[:150], tags[:150]).predict_marginals(sentences[-1:])
    return {"scores": [token["O"] for token in marginals[0]]}


RUNS = {
    "linear-small": lambda: run_estimator(PerceptronCV(), *make_numeric_data(SMALL_ROW_COUNT)),
    "linear-small-multiclass": lambda: run_estimator(PerceptronCV(), *make_numeric_data(SMALL_ROW_COUNT, 3)),
    "linear-small-hinge": lambda: run_estimator(PerceptronCV(soft=False), *make_numeric_data(SMALL_ROW_COUNT)),
    "linear-small-weighted": lambda: run_estimator(
        PerceptronCV(class_weight={0: 1, 1: 3}, scoring="roc_auc"), *make_numeric_data(SMALL_ROW_COUNT)
    ),
    "linear-small-chunked": lambda: run_chunked(*make_numeric_data(SMALL_ROW_COUNT)),
    "linear-sampled": lambda: run_estimator(PerceptronCV(), *make_numeric_data(SAMPLED_ROW_COUNT)),
    "linear-sampled-chunked": lambda: run_chunked(*make_numeric_data(SAMPLED_ROW_COUNT)),
    "fixed-margin-small": lambda: run_estimator(PerceptronCV(), *make_text_data(SMALL_ROW_COUNT, 2)),
    "fixed-margin-small-multiclass": lambda: run_estimator(PerceptronCV(), *make_text_data(SMALL_ROW_COUNT, 4)),
    "fixed-margin-small-chunked": lambda: run_chunked(*make_text_data(SMALL_ROW_COUNT, 4)),
    "fixed-margin-sampled": lambda: run_estimator(PerceptronCV(), *make_text_data(SAMPLED_ROW_COUNT, 4)),
    "fixed-margin-sampled-chunked": lambda: run_chunked(*make_text_data(SAMPLED_ROW_COUNT, 4)),
    "text-given-margins": lambda: run_estimator(PerceptronCV(margins=[1, 5]), *make_text_data(SMALL_ROW_COUNT, 4)),
    # The hinge update would amplify the last bit of a kernel value, which depends on the BLAS library.
    "kernel-small": lambda: run_estimator(PerceptronCV(kernel="rbf", soft=True), *make_numeric_data(SMALL_ROW_COUNT)),
    "kernel-sampled": lambda: run_estimator(
        PerceptronCV(kernel="rbf", soft=True), *make_numeric_data(SAMPLED_KERNEL_ROW_COUNT)
    ),
    "additive-small": lambda: run_estimator(AdditivePerceptron(), *make_numeric_data(SMALL_ROW_COUNT)),
    "additive-small-multiclass": lambda: run_estimator(AdditivePerceptron(), *make_numeric_data(SMALL_ROW_COUNT, 3)),
    "additive-small-chunked": lambda: run_chunked(*make_numeric_data(SMALL_ROW_COUNT), is_additive=True),
    "additive-sampled": lambda: run_estimator(AdditivePerceptron(), *make_numeric_data(SAMPLED_ROW_COUNT)),
    "additive-sampled-chunked": lambda: run_chunked(*make_numeric_data(SAMPLED_ROW_COUNT), is_additive=True),
    "multilabel": run_multilabel,
    "tagger": run_tagger,
}

if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(run())}" for name, run in RUNS.items()]
    RESULTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
