"""Text models: n-gram features, sparse weights, feature contributions, top-k predictions and sentence encoders."""

import json
import pickle
import re
import shutil
import tracemalloc
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from paths import FIXTURES_DIRECTORY
from samples import make_ticket_texts
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from rosenblatt import InputError, PerceptronCV, TableEncoder, TextVectorizer, explain, load, save, update, workflow
from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import make_dataset
from rosenblatt.core.model_selection.naive_bayes import add_naive_bayes_term, count_class_features
from rosenblatt.core.model_selection.summary import MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.preprocessing.text import embedding, ngrams

SENTENCE_ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"


def tokenize_text(text):
    """Return the tokens of `text`: CJK characters, other words, and punctuation characters."""
    normalized_text = unicodedata.normalize("NFKC", text).lower()
    return re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|[^\s\0]", normalized_text)


def list_ngrams(sequence, sizes):
    return [sequence[start : start + size] for size in sizes for start in range(len(sequence) - size + 1)]


def extract_word_ngrams(text):
    """Return all token unigrams and bigrams, and the trigrams of CJK characters."""
    return [
        repr(ngram)
        for ngram in list_ngrams(tuple(tokenize_text(text)), sizes=(1, 2, 3))
        if len(ngram) < 3 or re.fullmatch(r"[\u4e00-\u9fff]{3}", "".join(ngram))
    ]


def extract_character_ngrams(text):
    """Return the character 3- to 5-grams of each non-CJK word, padded with spaces."""
    words = [token for token in tokenize_text(text) if re.match(r"[^\W\u4e00-\u9fff]", token)]
    return [ngram for word in words for ngram in list_ngrams(f" {word} ", sizes=(3, 4, 5))]


def make_text_pipeline():
    return make_pipeline(TextVectorizer(), PerceptronCV())


@given(st.lists(st.text("abÉ ,\0\n好吃Ｂя7", max_size=12), min_size=1, max_size=5))
def test_features_match_reference_tfidf(texts):
    # The first text keeps both vocabularies non-empty.
    texts = ["ab 好吃", *texts]
    words, characters = (
        TfidfVectorizer(analyzer=analyzer, sublinear_tf=True, norm=None).fit_transform(texts).toarray()
        for analyzer in (extract_word_ngrams, extract_character_ngrams)
    )
    word_norms, character_norms = np.linalg.norm(words, axis=1), np.linalg.norm(characters, axis=1)
    characters *= np.minimum(1, word_norms / np.maximum(character_norms, 1e-9))[:, None]
    expected = normalize(np.hstack([words, characters]))

    X = TextVectorizer().fit_transform(texts)
    assert X.shape == expected.shape
    assert X.has_canonical_format
    # The column order differs, so compare the Gram matrices.
    assert_allclose((X @ X.T).toarray(), expected @ expected.T, atol=1e-5)


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("ngram_range", [(1, 1), (1, 4), (2, 3), (3, 3)])
@pytest.mark.parametrize("analyzer", ["word", "char_wb"])
def test_ngram_options_match_scikit_learn(tmp_path, analyzer, ngram_range, lowercase):
    texts = ["a b c a b", "The cat saw the Cat", "I I I I", "cat saw a b c"]
    reference = TfidfVectorizer(
        analyzer=analyzer, ngram_range=ngram_range, lowercase=lowercase, sublinear_tf=True, token_pattern=r"\w+"
    )
    expected = reference.fit_transform(texts).toarray()
    vectorizer = TextVectorizer(
        lowercase=lowercase,
        word_ngram_range=ngram_range if analyzer == "word" else None,
        char_ngram_range=None if analyzer == "word" else ngram_range,
    )
    save(make_pipeline(vectorizer, PerceptronCV()).fit(texts, [0, 1, 0, 1]), tmp_path / "model")
    loaded = load(tmp_path / "model")[0]
    assert loaded.get_params() == vectorizer.get_params()
    X = loaded.transform(texts).toarray()
    assert_allclose(X @ X.T, expected @ expected.T, atol=1e-5)


def test_unknown_words_lower_the_probability():
    texts, y = make_ticket_texts(8, 800)
    unknown_words = " ".join(f"щ{'ж' * length}" for length in range(30))
    probabilities = make_text_pipeline().fit(texts, y).predict_proba([texts[0], f"{texts[0]} {unknown_words}"])
    assert probabilities[1].max() < probabilities[0].max() - 0.01


def make_noise_texts(rng, count):
    return [" ".join(map("".join, rng.choice(list("abcdefghijklmnop"), (12, 5)))) for _ in range(count)]


def test_near_duplicates_share_a_fold():
    rng = np.random.default_rng(0)
    texts = [f"{text} #{rng.integers(10**6)}" for text in make_noise_texts(rng, 200) * 5]
    y = np.tile(rng.integers(0, 2, 200), 5)
    assert make_text_pipeline().fit(texts, y)[-1].cv_scores_["accuracy"] < 0.65


def test_naive_bayes_term_matches_formula():
    X = sparse.csr_array([[0.6, 0.8, 0], [1, 0, 0], [0, 0, 1], [0, 1, 0]])
    dataset = make_dataset(X, np.array([0, 0, 1, 2]), np.arange(3), None)
    config = PrimalConfig(margin=2.0, max_squared_norm=MAX_SQUARED_NORM_RATIO)
    zero_model = LinearModel(np.zeros((3, 3)), np.zeros(3))
    model = add_naive_bayes_term(zero_model, count_class_features(dataset), config)
    counts = np.array([[2, 1, 0], [0, 0, 1], [0, 1, 0]])
    expected = 0.1 * np.log1p(counts / (0.1 * np.array([[3], [1], [1]]) / (5 / 3)))
    expected[:, 1] -= expected[:, 1].mean()  # Most classes have this feature.
    assert_allclose(model.coef, expected, rtol=1e-5)


def test_evaluation_counts_rejected_rows_of_unknown_classes():
    texts, y = make_ticket_texts(8, 800)
    frame = pd.DataFrame({"text": texts, "label": y})
    model = workflow.train(frame[y < 6], label="label").model
    levels = workflow.evaluate(model, frame)["abstention"]
    confidences = model.predict_proba(frame[y >= 6][["text"]]).max(axis=1)
    expected = [(confidences < level["min_probability"]).sum() for level in levels]
    assert [level["unseen_rejected"] for level in levels] == expected


def test_ngram_hashes_are_stable():
    """Saved models depend on these values."""
    buckets = ngrams.count_ngrams(["Hi 好"])[0].buckets
    assert buckets.tolist() == [610183, 2342766, 5878428, 10679657, 15333548, 15887114]


def test_features_are_independent_of_batching_and_input_type(monkeypatch):
    texts = [*make_ticket_texts(9, 300)[0], None, ""]
    expected = TextVectorizer(n_jobs=1).fit_transform(texts).toarray()
    monkeypatch.setattr(ngrams, "_CHARACTERS_PER_BATCH", 500)
    assert_array_equal(TextVectorizer().fit(pd.Series(texts)).transform(pl.Series(texts)).toarray(), expected)
    assert_array_equal(TableEncoder(text=["t"]).fit_transform({"t": texts}).toarray(), expected)
    assert not expected[-2:].any()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one text", "a list of one"),
        (["a", 3], "row 1"),
        ([], "no texts"),
        (pd.DataFrame({"a": ["b"]}), "TableEncoder"),
    ],
)
def test_vectorizer_rejects_invalid_input(X, message):
    with pytest.raises(InputError, match=message):
        TextVectorizer().fit(X)


@pytest.mark.parametrize("class_count", [3, 40])
def test_sparse_weights_match_dense_weights(class_count):
    # Integers keep float32 exact, so that no tie is decided by rounding.
    X = sparse.random_array((200, 300), density=0.04, format="csr", rng=0).ceil()
    y = np.arange(200) % class_count
    row_weights = 1 + np.arange(200) % 2
    dataset = make_dataset(X, y, np.arange(class_count), row_weights)
    config = PrimalConfig(margin=5.0, max_iter=1, tol=None, predictor="average", random_state=3)
    # The sparse solver draws this order from random_state=3.
    row_order = np.random.default_rng(3).permutation(200).tolist()

    actual = train_on_dataset(replace(config, uses_sparse_weights=True), dataset)
    expected = train_on_dataset(replace(config, order=row_order), dataset)
    assert actual.n_updates == expected.n_updates
    assert_allclose(actual.model.compute_scores(X), expected.model.compute_scores(X), atol=1e-4)
    assert_allclose(actual.model.to_dense().coef, expected.model.coef, atol=1e-5)


def test_many_classes_use_less_memory_than_dense_weights(tmp_path):
    class_count = 1500
    texts, y = make_ticket_texts(class_count, 7500)
    test_texts, y_test = make_ticket_texts(class_count, 1500, seed=1)
    # A warm-up fit keeps one-time allocations out of the measurement.
    model = make_text_pipeline().fit(texts[:3000:5], y[:3000:5] % 7)

    tracemalloc.start()
    model.fit(texts, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_weight_bytes = model[0].n_features_out_ * class_count * 8
    assert peak_bytes < dense_weight_bytes / 2
    assert model.score(test_texts, y_test) > 0.8

    path = tmp_path / "model"
    save(model, path)
    assert_array_equal(load(path).predict_proba(test_texts[:9]), model.predict_proba(test_texts[:9]))
    assert path.stat().st_size < 10e6


def test_contributions_name_phrases_and_sum_to_score():
    texts, y = make_ticket_texts(5, 600)
    texts += ["送餐太慢了", "味道很好吃"] * 20
    y = np.append(y, [5, 6] * 20)
    model = make_text_pipeline().fit(texts, y)
    queries = [f"{texts[0].upper()} {texts[0]}", "太慢了！", ""]

    explanations = explain(model, queries)
    totals = [sum(contributions.values()) for contributions in explanations]
    assert_allclose(totals, model.decision_function(queries).max(axis=1), atol=1e-5)
    for query, contributions in zip(queries, explanations, strict=True):
        # The last contribution is the intercept.
        for name in list(contributions)[:-1]:
            phrase = re.fullmatch(r'text has "(.*)"', name)[1]
            assert re.search(rf"(?<![a-z]){phrase}(?![a-z])", query.lower())
    assert 'text has "太慢"' in explanations[1]


@pytest.fixture
def tickets(run_cli):
    """Write two samples of tickets to a.csv and b.csv, and return the table of b.csv."""
    for seed, file_name in enumerate(["a.csv", "b.csv"]):
        texts, y = make_ticket_texts(12, 1200, seed)
        pd.DataFrame({"text": texts, "label": [f"team {label}" for label in y]}).to_csv(file_name, index=False)
    return pd.read_csv("b.csv")


def test_top_classes_and_abstention(run_cli, tickets):
    # Truncating the texts to three words makes some predictions uncertain.
    truncated_texts = tickets["text"].str.split().str[:3].str.join(" ")
    tickets.assign(text=truncated_texts).to_csv("b.csv", index=False)
    run_cli("train a.csv -o model")
    model = load("model")
    probabilities = model.predict_proba(pd.read_csv("b.csv"))

    result = run_cli("predict model b.csv --top 2 --min-probability 0.8 --json").json
    top_indices = np.argsort(-probabilities, kind="stable")[:, :2]
    assert_array_equal([result["top_1"], result["top_2"]], model.classes_[top_indices.T])
    assert_allclose(result["top_2_probability"], np.sort(probabilities)[:, -2])
    is_confident = probabilities.max(axis=1) >= 0.8
    assert 0 < is_confident.mean() < 1
    assert [prediction is not None for prediction in result["prediction"]] == is_confident.tolist()

    abstention_table = run_cli("evaluate model b.csv --json").json["abstention"]
    metrics = next(row for row in abstention_table if row["min_probability"] == 0.8)
    assert metrics["kept"] == is_confident.sum()
    assert metrics["right"] == (tickets["label"] == result["prediction"]).sum()
    assert "rows kept" in run_cli("evaluate model b.csv").stdout


def test_report_lists_memorized_label_error(run_cli, tickets):
    tickets.loc[77, "label"] = "team 0"
    tickets.to_csv("b.csv", index=False)
    assert run_cli("train b.csv --report report.html --json").json["train_accuracy"] == 1
    html = Path("report.html").read_text()
    _, _, label_error_section = html.partition("Labels that may be wrong")
    # Row 77 is line 79, since lines count from 1 and include the header.
    assert "line 79" in label_error_section[:400]
    assert "The commonest confusions" in html


@pytest.mark.usefixtures("tickets")
@pytest.mark.parametrize("flags", ["--memory 300KB", "--cluster local", "--checkpoint point"])
def test_streamed_and_distributed_text_training(run_cli, flags):
    assert run_cli("train a.csv --test b.csv --json", flags).json["test_accuracy"] > 0.97


def test_update_learns_new_words_and_classes():
    texts, y = make_ticket_texts(8, 2400)
    test_texts, y_test = make_ticket_texts(8, 800, seed=1)
    initial_indices = [index for index in range(1200) if y[index] < 6]
    model = make_text_pipeline().fit([texts[index] for index in initial_indices], y[initial_indices])
    initial_feature_count = model[0].n_features_out_
    assert update(model, texts[1200:], y[1200:]).score(test_texts, y_test) > 0.97
    assert model[0].n_features_out_ > initial_feature_count


def test_format_1_model_keeps_its_encoding():
    encoder = load(FIXTURES_DIRECTORY / "format-1-table.model")[0]
    assert encoder.transform({"age": 1, "pay": 1, "town": "Oslo", "note": "bad"}).shape[1] > 2**18


@pytest.fixture(scope="module")
def sentence_encoder():
    """Return the pretrained encoder, or skip the test if it is neither cached nor downloadable."""
    try:
        return embedding._load_model(SENTENCE_ENCODER_NAME, may_download=True).transformer
    except (ImportError, InputError) as error:
        pytest.skip(f"needs a sentence encoder: {error}")


def test_embedding_model_generalizes_and_verifies_encoder(run_cli, sentence_encoder):
    texts = [f"{word} {index}" for index in range(6) for word in ("dog", "horse", "cow", "lorry", "bus", "car")]
    labels = (["animal"] * 3 + ["vehicle"] * 3) * 6
    pd.DataFrame({"text": texts, "label": labels}).to_csv("a.csv", index=False)
    sentence_encoder.save("encoder")
    run_cli("train a.csv --text text --embedding encoder -o model")
    unseen_words = {"text": ["sheep", "truck", "kitten", "van"]}
    expected = ["animal", "vehicle"] * 2
    assert load("model").predict(unseen_words).tolist() == expected
    assert next(iter(explain("model", unseen_words)[0])) == "text (its meaning)"

    # After the encoder has moved, its new location is required.
    shutil.move("encoder", "moved")
    embedding._model_cache.clear()
    assert "give --embedding" in run_cli("predict model a.csv").error
    assert run_cli("evaluate model a.csv --embedding moved --json").json["accuracy"] == 1
    assert load("model", embedding=SENTENCE_ENCODER_NAME).predict(unseen_words).tolist() == expected

    # An encoder with two swapped token ids is rejected.
    tokenizer_path = Path("moved/tokenizer.json")
    tokenizer = json.loads(tokenizer_path.read_text())
    token_ids = tokenizer["model"]["vocab"]
    token_ids.update(dog=token_ids["car"], car=token_ids["dog"])
    tokenizer_path.write_text(json.dumps(tokenizer))
    assert "is another one" in run_cli("predict model a.csv --embedding moved").error


def test_encoder_settings_are_verified_and_its_path_is_not_stored(tmp_path, sentence_encoder):
    directory = tmp_path / "private" / "encoder"
    sentence_encoder.save(str(directory))
    texts = ["a dog", "a horse", "a bus", "a car"]
    model = make_pipeline(TextVectorizer(directory, embedding_prompt="query: "), PerceptronCV()).fit(
        texts, [0, 0, 1, 1]
    )
    save(model, tmp_path / "model")
    assert b"private" not in (tmp_path / "model").read_bytes()
    vector = load(tmp_path / "model")[0].transform(["a cow"]).toarray()[0, -384:]
    assert_allclose(vector / np.linalg.norm(vector), sentence_encoder.encode("query: a cow"), atol=1e-4)

    pooling_path = directory / "1_Pooling" / "config.json"
    pooling_path.write_text(json.dumps(json.loads(pooling_path.read_text()) | {"pooling_mode": "cls"}))
    with pytest.raises(InputError, match="pooling"):
        model.predict(texts)
    (directory / "1_Pooling" / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickle"):
        model.predict(texts)


def test_custom_encoder_code_is_not_executed(run_cli, sentence_encoder):
    sentence_encoder.save("encoder")
    Path("encoder/extra.py").write_text("open('ran', 'w')\nclass Step: pass")
    modules_path = Path("encoder/modules.json")
    modules = json.loads(modules_path.read_text())
    modules[-1]["type"] = "extra.Step"
    modules_path.write_text(json.dumps(modules))
    with pytest.raises(InputError, match="cannot be loaded"):
        TextVectorizer(embedding="encoder").fit(["a"])
    assert not Path("ran").exists()


def test_feature_names_are_ngrams_and_are_not_pickled():
    vectorizer = TextVectorizer(char_ngram_range=(4, 4)).fit(["Lost card", "你好"])
    names = vectorizer.get_feature_names_out()
    assert set(names[vectorizer.transform(["你好"]).indices]) == {"你", "好", "你好"}
    assert set(names[vectorizer.transform(["lost"]).indices]) == {"lost", "char: <los", "char: lost", "char: ost>"}
    assert "lost card" in names
    assert b"card" not in pickle.dumps(vectorizer)


def test_latin_word_gets_a_small_share_of_a_chinese_text():
    texts = ["今天上海的天气非常好适合出门散步 NBA"]
    vectorizer = TextVectorizer().fit(texts)
    is_character_ngram = np.char.startswith(vectorizer.get_feature_names_out().astype(str), "char: ")
    squares = vectorizer.transform(texts).toarray()[0] ** 2
    assert squares.sum() == pytest.approx(1)
    assert squares[is_character_ngram].sum() == pytest.approx(is_character_ngram.mean(), abs=0.01)
