"""The structured perceptron, compared with reference implementations, and the `PerceptronTagger` estimator."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from paths import FIXTURES_DIRECTORY
from reference import enumerate_tag_sequences, find_best_tags, train_structured
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from tagging_samples import SENTENCES, TAGS, decode_spans

from rosenblatt import InputError, PerceptronTagger, explain, load, save, to_onnx, update
from rosenblatt.core.sequence.model import LinearChainModel, mask_illegal_transitions
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.core.sequence.training import split_into_segments, train_chain_model
from rosenblatt.core.sequence.weights import EmissionWeights
from rosenblatt.persistence.container import read_container, write_container

# The tag prefixes of a span's first, inner and last tokens, and of a single-token span.
SCHEME_PREFIXES = {"IOB1": "IIII", "IOB2": "BIIB", "BIOES": "BIES", "BILOU": "BILU"}
EDGE_CASE_SENTENCES = [[], ["", "İ\0", "\ud800", "Oslo"], []]


def make_token_matrix(sentences):
    """Return the `TokenFeatureMatrix` of sentences that are dense arrays with one row per token."""
    matrix = sparse.csr_array(np.vstack(sentences))
    sequence_offsets = np.cumsum([0, *map(len, sentences)])
    return TokenFeatureMatrix(
        matrix.indices.astype(np.int32),
        matrix.data.astype(np.float32),
        matrix.indptr.astype(np.int64),
        sequence_offsets,
    )


def get_dense_weights(model):
    feature_indices, tag_indices, values = model.weights.to_entries()
    shape = (len(model.weights.feature_extents), model.tag_count)
    return sparse.coo_array((values, (feature_indices, tag_indices)), shape).toarray()


def encode_spans(spans, token_count, scheme):
    """Return the tags that mark `spans` in `scheme`. It is the inverse of `decode_spans`."""
    first, inner, last, single = SCHEME_PREFIXES[scheme]
    tags = ["O"] * token_count
    previous_end = None
    for start, stop, entity_type in spans:
        length = stop - start
        prefixes = [first, *[inner] * (length - 2), last] if length > 1 else [single]
        # IOB1 uses B only to separate adjacent spans of the same type.
        if scheme == "IOB1" and previous_end == (start, entity_type):
            prefixes[0] = "B"
        tags[start:stop] = [f"{prefix}-{entity_type}" for prefix in prefixes]
        previous_end = (stop, entity_type)
    return tags


@pytest.fixture(scope="module")
def fitted_tagger():
    """Return a tagger fitted on the example corpus. Tests must not modify it."""
    return PerceptronTagger().fit(SENTENCES, TAGS)


@pytest.mark.parametrize(("tag_count", "max_length"), [(1, 3), (3, 6), (9, 4), (17, 3), (30, 2), (60, 2)])
def test_viterbi_and_marginals_match_brute_force(tag_count, max_length):
    temperature = 0.7
    rng = np.random.default_rng(tag_count)
    weights = sparse.random_array((8, tag_count), density=0.5, rng=rng, dtype=np.float32)
    is_legal = rng.random((tag_count + 1, tag_count + 1)) < 0.7
    # Every transition from or to tag 0 is legal, so that a legal path exists.
    is_legal[0] = True
    is_legal[:, 0] = True
    padded_transitions = mask_illegal_transitions(rng.normal(size=is_legal.shape), is_legal)
    transitions = padded_transitions[:, : tag_count + 1]
    emission_weights = EmissionWeights.from_entries(
        8, tag_count, weights.row.astype(np.int32), weights.col.astype(np.uint16), weights.data
    )
    model = LinearChainModel(emission_weights, padded_transitions, temperature)
    sentences = [rng.integers(-2, 3, (length, 8)) for length in range(1, max_length + 1)]
    tokens = make_token_matrix(sentences)

    decoded_tags = model.decode(tokens)
    marginals = model.compute_marginals(tokens)
    for sentence, (start, stop) in zip(sentences, pairwise(tokens.sequence_offsets), strict=True):
        emission_scores = sentence @ weights
        assert tuple(decoded_tags[start:stop]) == find_best_tags(emission_scores, transitions)
        expected = np.zeros((len(sentence), tag_count))
        for tags, score in enumerate_tag_sequences(emission_scores, transitions):
            expected[range(len(sentence)), tags] += np.exp(score / temperature)
        assert_allclose(marginals[start:stop], expected / expected.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("sparse_count", [6, 2], ids=["sparse", "with vectors"])
@pytest.mark.parametrize(("tag_count", "max_length"), [(3, 4), (40, 2)])
def test_training_matches_reference(tag_count, max_length, sparse_count):
    epoch_count = 3
    shuffle_seed = 5
    margin = 2.0
    rng = np.random.default_rng(0)
    sentences = [rng.normal(size=(rng.integers(1, max_length + 1), 6)).astype(np.float32) for _ in range(12)]
    true_tags = [rng.integers(tag_count, size=len(sentence)) for sentence in sentences]
    # The reference breaks ties differently from the Viterbi decoder. Small random transitions prevent ties.
    initial_transitions = rng.normal(size=(tag_count + 1, tag_count + 1)) / 100

    tokens = make_token_matrix([sentence[:, :sparse_count] for sentence in sentences])
    vectors = np.vstack(sentences)[:, sparse_count:].copy()
    if vectors.size:
        tokens = tokens._replace(vectors=vectors, vector_indices=np.arange(len(vectors), dtype=np.int32))
    flat_tags = np.concatenate(true_tags).astype(np.int32)
    segments = split_into_segments(tokens.sequence_offsets, flat_tags, tag_count)
    is_legal = np.ones((tag_count + 1, tag_count + 1), bool)
    initial_model = LinearChainModel.create_untrained(sparse_count, is_legal, vectors.shape[1])
    initial_model.transitions[:, : tag_count + 1] = initial_transitions
    model = train_chain_model(
        initial_model, tokens, flat_tags, segments, epoch_count, shuffle_seed, margin, dropout=False
    )

    shuffle_rng = np.random.default_rng(shuffle_seed)
    order = np.concatenate([shuffle_rng.permutation(len(sentences)) for _ in range(epoch_count)])
    expected_weights, expected_transitions = train_structured(
        sentences, true_tags, order, np.zeros((6, tag_count)), initial_transitions, margin
    )
    assert_allclose(np.vstack([get_dense_weights(model), model.vector_weights.T]), expected_weights, atol=1e-4)
    assert_allclose(model.transitions[:, : tag_count + 1], expected_transitions, atol=1e-9)


@pytest.mark.parametrize("type_count", [2, 40])
@pytest.mark.parametrize("scheme", SCHEME_PREFIXES)
def test_predictions_are_valid_in_training_scheme(scheme, type_count):
    rng = np.random.default_rng(0)
    digits_to_letters = str.maketrans("0123456789", "abcdefghij")
    sentences = []
    tags = []
    for _ in range(150):
        boundaries = np.cumsum([0, *rng.integers(1, 4, 5)]).tolist()
        token_count = boundaries[-1]
        spans = [
            (start, stop, f"K{rng.integers(type_count)}") for start, stop in pairwise(boundaries) if rng.random() < 0.7
        ]
        tags.append(encode_spans(spans, token_count, scheme))
        # Each token encodes its BIOES tag, so the tags are fully predictable.
        sentences.append([f"w{tag}".translate(digits_to_letters) for tag in encode_spans(spans, token_count, "BIOES")])
    tagger = PerceptronTagger().fit(sentences, tags)
    assert tagger.predict(sentences) == tags

    tokens = [token for sentence in sentences for token in sentence]
    random_sentences = [rng.choice(tokens, length).tolist() for length in [*range(1, 40), 3000]]
    for predicted_tags in tagger.predict(random_sentences):
        assert encode_spans(decode_spans(predicted_tags), len(predicted_tags), scheme) == predicted_tags

    random_marginals = tagger.predict_marginals(random_sentences)
    assert_allclose([sum(marginal.values()) for sentence in random_marginals for marginal in sentence], 1)
    marginals = tagger.predict_marginals(sentences)
    assert [[max(marginal, key=marginal.get) for marginal in sentence] for sentence in marginals] == tags


@pytest.mark.parametrize("tag_set", [["B", "E", "A"], ["S", "M", "L"], ["B", "E"], [3, 1, 2]])
def test_non_span_tags_are_unconstrained(tag_set):
    tags = np.random.default_rng(0).choice(tag_set, (40, 5)).tolist()
    sentences = [["abc"[tag_set.index(tag)] * 2 for tag in sentence_tags] for sentence_tags in tags]
    assert PerceptronTagger().fit(sentences, tags).predict(sentences) == tags


def test_marginals_are_calibrated():
    rng = np.random.default_rng(0)
    word_ids = rng.integers(2, size=(3000, 8))
    tags = np.where(rng.random(word_ids.shape) < 0.8, word_ids, 1 - word_ids).tolist()
    sentences = np.array(["low", "high"])[word_ids].tolist()
    marginals = PerceptronTagger().fit(sentences, tags).predict_marginals(sentences)
    probabilities = np.array([[marginal[1] for marginal in sentence] for sentence in marginals])
    assert_allclose(probabilities[word_ids == 1].mean(), 0.8, atol=0.04)
    assert_allclose(probabilities[word_ids == 0].mean(), 0.2, atol=0.04)


@pytest.mark.parametrize(
    "make_features",
    [
        lambda value: {"size": 1e6 * value, "noise": "x", "missing": None},
        lambda value: {"outer": {"is_high": bool(value > 0)}, "names": ["a", "b"]},
        lambda value: ["bias", f"high={value > 0}"],
    ],
)
def test_tokens_may_be_feature_dicts_or_lists(make_features, tmp_path):
    values = np.random.default_rng(0).choice([-2, -1, 1, 2], (60, 6))
    sentences = [[make_features(value) for value in row] for row in values]
    tags = np.where(values > 0, "up", "down").tolist()
    save(PerceptronTagger().fit(sentences[:40], tags[:40]), tmp_path / "model")
    assert load(tmp_path / "model").predict(sentences[40:]) == tags[40:]


def test_long_sequence_with_many_tags():
    tags = np.random.default_rng(0).integers(500, size=100_000).tolist()
    # Each tag has a distinct token, made from a CJK character.
    tokens = [chr(0x4E00 + tag) * 2 for tag in tags]
    tagger = PerceptronTagger(max_iter=10).fit([tokens[:30_000]], [tags[:30_000]])
    assert tagger.score([tokens], [tags]) > 0.999


def test_update_adds_tags_and_retains_accuracy():
    tagger = PerceptronTagger().fit(SENTENCES, TAGS)
    new_sentences = [["Book", "a", "train", "with", name, "."] for name in ("RailCo", "FastCo", "BusCo")]
    new_tags = [["O", "O", "O", "O", "B-ORG", "O"]] * 3
    assert update(tagger, new_sentences, new_tags).predict(new_sentences) == new_tags
    assert "B-ORG" in tagger.classes_
    assert tagger.score(SENTENCES, TAGS) > 0.98


def test_partial_fit_may_start_with_one_tag():
    tagger = PerceptronTagger().partial_fit([["no", "names"]], [["O", "O"]])
    tagger.partial_fit(SENTENCES, TAGS)
    assert tagger.predict(SENTENCES) == TAGS


def test_predict_before_fit_raises():
    with pytest.raises(NotFittedError):
        PerceptronTagger().predict(SENTENCES)


def test_serialization_and_n_jobs_preserve_marginals(fitted_tagger, tmp_path):
    sentences = SENTENCES[:9] + EDGE_CASE_SENTENCES
    save(fitted_tagger, tmp_path / "model")
    expected = fitted_tagger.predict_marginals(sentences)
    assert load(tmp_path / "model").predict_marginals(sentences) == expected
    assert pickle.loads(pickle.dumps(fitted_tagger)).predict_marginals(sentences) == expected
    assert PerceptronTagger(n_jobs=1).fit(SENTENCES, TAGS).predict_marginals(sentences) == expected


def test_predict_accepts_empty_and_unusual_input(fitted_tagger):
    assert [len(tags) for tags in fitted_tagger.predict(EDGE_CASE_SENTENCES)] == [0, 4, 0]
    assert fitted_tagger.predict([]) == []
    assert fitted_tagger.predict([[]]) == [[]]


def test_tagger_supports_cross_val_score():
    assert cross_val_score(PerceptronTagger(), SENTENCES, TAGS, cv=3).min() > 0.98


def test_predict_is_thread_safe(fitted_tagger):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fitted_tagger.predict, [SENTENCES * 3] * 8)) == [TAGS * 3] * 8


def test_onnx_export_is_rejected(fitted_tagger, tmp_path):
    with pytest.raises(InputError, match="tagger"):
        to_onnx(fitted_tagger, tmp_path / "model.onnx")


def test_contributions_sum_to_log_odds():
    tagger = PerceptronTagger().fit([["aa"], ["bb"], ["cc", "aa"]], [["x"], ["y"], ["y", "x"]])
    [[contributions]] = explain(tagger, [["aa"]], top=3)
    [[probabilities]] = tagger.predict_marginals([["aa"]])
    # The top 3 contributions, and the remainder.
    assert len(contributions) == 4
    assert sum(contributions.values()) == pytest.approx(np.log(probabilities["x"] / probabilities["y"]))


@pytest.mark.parametrize(
    ("sentences", "tags", "message"),
    [
        ([["a"], ["b", "c"]], [["x"], ["y"]], "Sequence 1 .* 2 tokens and 1 tag"),
        ([["a"]], [["x"], ["y"]], "1 sequences of tokens, but 2"),
        (["a b"], [["x", "y"]], "sequence 0 .* str"),
        ([["a", None]], [["x", "y"]], "Token 1 of sequence 0 .* NoneType"),
        ([["a", "b"]], [["x", None]], "tag 1 of sequence 0"),
        ([[{"a": 1}, {"a": np.inf}]], [["x", "y"]], "Token 1 of sequence 0 .* infinite"),
        ([[]], [[]], "no tokens"),
        ([list("ab" * 2500)], [list(range(5000))], "limit is 4,096"),
    ],
)
def test_invalid_input_is_rejected(sentences, tags, message):
    with pytest.raises(InputError, match=message):
        PerceptronTagger().fit(sentences, tags)


@pytest.mark.parametrize("array_name", ["tags", "counts", "templates"])
def test_corrupt_model_file_is_rejected(fitted_tagger, tmp_path, array_name):
    path = tmp_path / "model"
    save(fitted_tagger, path)
    header, arrays = read_container(path)
    write_container(path, header, arrays | {array_name: arrays[array_name] + 100})
    with pytest.raises(InputError, match="not a valid model"):
        load(path)


def test_format_3_model_file_loads():
    tagger = load(FIXTURES_DIRECTORY / "format-3-tagger.model")
    assert tagger.predict(SENTENCES[:15]) == TAGS[:15]
    [[probabilities]] = tagger.predict_marginals([["Oslo"]])
    assert probabilities["B-LOC"] == pytest.approx(0.0365359)
