"""A tagger with the token vectors of a pretrained encoder, on the device that `ROSENBLATT_DEVICE` names."""

import copy
import os
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from tagging_samples import CORPUS_PATH, SENTENCES, TAGS

from rosenblatt import InputError, PerceptronTagger, explain, load, save, update
from rosenblatt.preprocessing.tokens.contextual_vectors import split_into_windows
from rosenblatt.preprocessing.tokens.embedding import TokenEmbedding

pytest.importorskip("sentence_transformers")

ENCODER_NAME = os.environ.get("ROSENBLATT_ENCODER", "sentence-transformers/all-MiniLM-L6-v2")
DEVICE = os.environ.get("ROSENBLATT_DEVICE", "cpu")
FRUITS = [
    "apple",
    "banana",
    "cherry",
    "grape",
    "lemon",
    "mango",
    "peach",
    "plum",
    "melon",
    "pear",
    "orange",
    "strawberry",
    "pineapple",
    "lime",
]
TOOLS = [
    "hammer",
    "wrench",
    "drill",
    "saw",
    "pliers",
    "chisel",
    "shovel",
    "axe",
    "knife",
    "ladder",
    "screwdriver",
    "scissors",
    "spade",
    "rake",
]


def make_shopping_sentences(words):
    tags = [["O", "O", "B-FRUIT" if word in FRUITS else "B-TOOL"] for word in words]
    return [["I", "bought", word] for word in words], tags


@pytest.fixture(scope="module", params=[0, None], ids=["static", "contextual"])
def tagger(request):
    device = "cpu" if request.param == 0 else DEVICE
    estimator = PerceptronTagger(embedding=ENCODER_NAME, embedding_layer=request.param, device=device)
    return estimator.fit(*make_shopping_sentences(FRUITS[:9] + TOOLS[:9]))


def test_unseen_words_are_tagged_by_their_meaning(tagger):
    X, y = make_shopping_sentences(FRUITS[9:] + TOOLS[9:])
    assert sum(map(list.__eq__, tagger.predict(X), y, strict=False)) >= 9
    contributions = explain(tagger, X[:1], top=None)[0][2]
    assert max(contributions, key=contributions.get) == "embedding of 'pear'"


def test_contextual_vectors_match_the_transformer():
    import torch
    from transformers import AutoModel, AutoTokenizer

    sentences = [["Unbelievably", "fast", "trains", "!"], ["Oslo"], [], ["We", "left", "Ouagadougou", "at", "10:30"]]
    tokenizer = AutoTokenizer.from_pretrained(ENCODER_NAME)
    network = AutoModel.from_pretrained(ENCODER_NAME)
    expected = []
    for sentence in filter(None, sentences):
        inputs = tokenizer(sentence, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = network(**inputs, output_hidden_states=True).hidden_states[2][0].numpy()
        expected += [states[np.equal(inputs.word_ids(), index)].mean(axis=0) for index in range(len(sentence))]
    source = TokenEmbedding.from_name(ENCODER_NAME, 2, DEVICE).source
    tokens = [token for sentence in sentences for token in sentence]
    vectors, _ = source.compute_vectors(tokens, np.cumsum([0, *map(len, sentences)]), None)
    assert_allclose(vectors, expected, atol=1e-4)


@given(st.lists(st.lists(st.integers(0, 8), max_size=60), min_size=1, max_size=3), st.integers(16, 40))
def test_windows_cover_every_piece_once(sentences, max_piece_count):
    sequence_offsets = np.cumsum([0, *map(len, sentences)])
    piece_offsets = np.cumsum([0, *(count for sentence in sentences for count in sentence)])
    covered_pieces = []
    for context_start, start, stop, context_stop in split_into_windows(
        sequence_offsets, piece_offsets, max_piece_count
    ):
        assert piece_offsets[context_stop] - piece_offsets[context_start] <= max_piece_count
        assert any(
            first <= context_start <= start < stop <= context_stop <= last for first, last in pairwise(sequence_offsets)
        )
        covered_pieces += range(piece_offsets[start], piece_offsets[stop])
    assert covered_pieces == list(range(piece_offsets[-1]))


def test_long_and_unusual_sentences_are_tagged(tagger):
    sentences = [["I", "bought", "pear"] * 400, [], ["", "\0", "\ud800", "[SEP]", "x" * 5000], [""]]
    tags = tagger.predict(sentences)
    assert list(map(len, tags)) == [1200, 0, 5, 1]
    assert tags[0][-1] == "B-FRUIT"
    assert tagger.predict([[""]]) == tags[-1:]


def test_saved_tagger_predicts_and_updates(tagger, tmp_path):
    X, _ = make_shopping_sentences(FRUITS + TOOLS)
    save(tagger, tmp_path / "model")
    loaded = load(tmp_path / "model")
    for restored in loaded, pickle.loads(pickle.dumps(tagger)):
        assert restored.predict_marginals(X)[0][2] == pytest.approx(tagger.predict_marginals(X)[0][2], abs=1e-3)
    assert clone(loaded).embedding == ENCODER_NAME
    assert [span["text"] for span in loaded.predict_spans(["I bought pear"])[0]] == ["pear"]

    update(loaded, SENTENCES + X, TAGS + tagger.predict(X), force=True)
    assert loaded.score(SENTENCES, TAGS) > 0.99


def test_static_model_needs_no_pytorch_or_encoder(run_cli, tmp_path):
    arguments = f"--embedding {ENCODER_NAME} --embedding-layer 0 -o model --report report.html"
    assert run_cli("train", CORPUS_PATH, arguments).status == 0
    script = (
        "import sys, rosenblatt; print(rosenblatt.workflow.evaluate('model', sys.argv[1])['accuracy']); "
        "assert 'torch' not in sys.modules"
    )
    environment = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", script, CORPUS_PATH], env=environment, text=True)
    assert float(output) > 0.99


def test_hub_name_needs_no_organisation():
    assert TokenEmbedding.from_name("all-MiniLM-L6-v2", None, "cpu").source.layer == 3


def test_update_rejects_another_layer(tagger):
    with pytest.raises(InputError, match="differs"):
        copy.copy(tagger).set_params(embedding_layer=5).partial_fit(SENTENCES, TAGS)


def test_commands_run_the_encoder_on_a_device(run_cli):
    assert run_cli("train", CORPUS_PATH, f"--embedding {ENCODER_NAME} -o model --device {DEVICE}").status == 0
    assert run_cli("evaluate model", CORPUS_PATH, f"--json --device {DEVICE}").json["accuracy"] > 0.99
    command = [sys.executable, "-m", "rosenblatt", "evaluate", "model", CORPUS_PATH]
    assert "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "no GPU" in run_cli("evaluate model", CORPUS_PATH, "--device cuda:99").stderr


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"embedding_layer": 0}, "requires `embedding=`"),
        ({"embedding": ENCODER_NAME, "embedding_layer": 7}, "from 0 to 6"),
        ({"device": "cuda"}, "applies only"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        PerceptronTagger(**parameters).fit(SENTENCES, TAGS)
