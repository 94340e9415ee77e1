"""Dictionaries: as features in training, and as constraints at prediction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tagging_samples import CORPUS_PATH, SENTENCES, TAGS

from rosenblatt import InputError, PerceptronTagger, explain, load, read_sentences, save, update
from rosenblatt.io.sentences.dictionary import load_dictionary
from rosenblatt.preprocessing.tokens.dictionary import PhraseDictionary, Phrases

WORD_LINES = "我们 喜欢 北京\n他 喜欢 我们 的 学校\n他 在 图书馆 看 书\n" * 8


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    path = tmp_path_factory.mktemp("words") / "words.txt"
    path.write_text(WORD_LINES, "utf-8")
    return PerceptronTagger().fit(*read_sentences(path, task="segment"))


def make_name_sentences(names, nouns):
    """Return sentences in which only the word itself tells a drug from another noun."""
    words = [*names, *nouns]
    tags = [["O", "B-DRUG" if word in names else "O", "O"] for word in words]
    return [["take", word, "daily"] for word in words], tags


@given(
    st.lists(st.tuples(st.lists(st.integers(1, 3), min_size=1, max_size=5), st.integers(-1, 2)), max_size=8),
    st.lists(st.lists(st.integers(1, 3), max_size=9), min_size=1, max_size=3),
    st.integers(0, 2),
)
def test_codes_match_a_plain_search(entries, sentences, fold):
    lengths = np.array([len(phrase) for phrase, _ in entries], int)
    phrases = Phrases(
        np.array([token for phrase, _ in entries for token in phrase], np.uint64),
        np.cumsum(lengths) - lengths,
        lengths,
        np.full(len(entries), "", object),
        np.array([entry_fold for _, entry_fold in entries], int),
    )
    visible_phrases = [phrase for phrase, entry_fold in entries if entry_fold != fold]
    expected = []
    for sentence in sentences:
        ranges = [
            range(start, stop)
            for stop in range(len(sentence) + 1)
            for start in range(stop)
            if sentence[start:stop] in visible_phrases
        ]
        for index in range(len(sentence)):
            parts = (slice(0, 1), slice(-1, None), slice(1, -1))
            expected.append([max((len(each) for each in ranges if index in each[part]), default=0) for part in parts])

    tokens = np.array([token for sentence in sentences for token in sentence], np.uint64)
    offsets = np.cumsum([0, *map(len, sentences)])
    codes = PhraseDictionary().add_phrases(phrases).compute_codes(tokens, offsets, np.full(len(tokens), fold))
    assert codes.tolist() == expected


def test_dictionary_finds_names_that_training_lacked(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("abcdeklmnor"), (400, 7))]
    X, y = make_name_sentences(words[:100], words[100:200])
    X_test, y_test = make_name_sentences(words[200:300], words[300:])
    dictionary = dict.fromkeys(words[:100] + words[200:290], "drug")
    assert PerceptronTagger().fit(X, y).score(X_test, y_test) < 0.9

    save(PerceptronTagger(dictionary=dictionary).fit(X, y), tmp_path / "model")
    assert words[0].encode() not in (tmp_path / "model").read_bytes()
    tagger = load(tmp_path / "model")
    assert tagger.predict(X_test[:90]) == y_test[:90]
    assert tagger.predict(X_test[100:]) == y_test[100:]
    assert explain(tagger, X_test[:1], top=None)[0][1]["dictionary drug of length 1 starts here"] > 0

    update(tagger.set_params(dictionary=dict.fromkeys(words[290:300], "drug")), X, y)
    assert tagger.predict(X_test) == y_test


def test_segmenter_keeps_dictionary_words_whole(segmenter):
    texts = ["他喜欢北京的学校", "我们 喜欢北京"]
    assert segmenter.segment(texts)[0] == ["他", "喜欢", "北京", "的", "学校"]
    assert segmenter.segment(texts, dictionary=["北京的学校", "欢北", "他"]) == [
        ["他", "喜欢", "北京的学校"],
        ["我们", "喜", "欢北", "京"],
    ]


@given(st.text("我们喜欢北京他的", min_size=1, max_size=12), st.data())
def test_any_word_can_be_forced(segmenter, text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    word = text[start : data.draw(st.integers(start + 1, len(text)))]
    (words,) = segmenter.segment([text], dictionary=[word])
    assert word in words
    assert "".join(words) == text


def test_labelled_phrase_is_forced_to_be_a_span():
    tagger = PerceptronTagger().fit(SENTENCES, TAGS)
    text = "Maria Lopez flies to the north pole."
    (spans,) = tagger.predict_spans([text], dictionary={"north pole": "LOC", "Maria Lopez": "O"})
    assert [(span["text"], span["label"]) for span in spans] == [("north pole", "LOC")]
    assert spans[0]["probability"] > 0.99
    with pytest.raises(InputError, match=r"label 'CITY'.*has only"):
        tagger.predict_spans([text], dictionary={"north pole": "CITY"})


def test_phrase_is_forced_even_if_training_had_no_span_of_its_length():
    tagger = PerceptronTagger().fit([["Ann", "left", "New", "York"]] * 3, [["B-PER", "O", "B-LOC", "I-LOC"]] * 3)
    dictionary = pd.Series({"Ann Lee": "per", "Rio de Janeiro": "LOC"})
    (spans,) = tagger.predict_spans(["Ann Lee left Rio de Janeiro"], dictionary=dictionary)
    assert [(span["text"], span["label"]) for span in spans] == [("Ann Lee", "PER"), ("Rio de Janeiro", "LOC")]
    other_sentences = [["Lee", "Ann", "York", "left", "New"]]
    assert tagger.predict(other_sentences, dictionary=dictionary) == tagger.predict(other_sentences)


def test_dictionary_without_a_match_warns():
    with pytest.warns(UserWarning, match="match 0 of"):
        PerceptronTagger(dictionary=["北京"]).fit(SENTENCES, TAGS)


def test_label_after_a_space_is_rejected(tmp_path):
    (tmp_path / "words.txt").write_text("north pole LOC\nAda PER\n")
    with pytest.raises(InputError, match="put a tab or a comma"):
        load_dictionary(tmp_path / "words.txt")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Windows 11\nBoeing 747\nKindle\n", {"Windows 11": "", "Boeing 747": "", "Kindle": ""}),
        ("id,name,label\n1,New York,LOC\n", {"New York": "LOC"}),
        ("Places, 2024\n\nphrase,label\nOslo,LOC\nA\tB,ORG\n", {"Oslo": "LOC", "A\tB": "ORG"}),
        ("Company,Kind\nAcme,ORG\n", {"Acme": "ORG"}),
        ("1,Oslo,LOC\n2,Ada,PER\n", {"Oslo": "LOC", "Ada": "PER"}),
        ("词;频率\n北京;5\n", {"北京": ""}),
        ("喜欢，动词\n", {"喜欢": "动词"}),
        ("north pole 5 ns\nzorblax 3 nr\n", {"north pole": "", "zorblax": ""}),
        ("New York\nOslo\n", {"New York": "", "Oslo": ""}),
        ("Boeing 747\nNew York\nSan Marino\n", {"Boeing 747": "", "New York": "", "San Marino": ""}),
        ("New York\tLOC\r\n\r\nAda\tPER\r\n", {"New York": "LOC", "Ada": "PER"}),
        ('\ufeffPhrase;Label\n"Smith; Co";ORG\nAda;PER\n;\n', {"Smith; Co": "ORG", "Ada": "PER"}),
        ("创新办 3 i\n云计算 5\n凱特琳 nz\n台中\n", {"创新办": "", "云计算": "", "凱特琳": "", "台中": ""}),
    ],
)
def test_dictionary_file_is_read(tmp_path, content, expected):
    (tmp_path / "words.txt").write_bytes(content.encode())
    assert load_dictionary(tmp_path / "words.txt") == expected


def test_commands_take_a_dictionary(run_cli):
    Path("words.txt").write_text(WORD_LINES, "utf-8")
    Path("user.txt").write_text("北京的学校 5 n\n", "utf-8")
    Path("raw.txt").write_text("他喜欢北京的学校\n", "utf-8")
    assert run_cli("train words.txt --task segment --dictionary user.txt -o segmenter").status == 0
    assert run_cli("predict segmenter raw.txt --dictionary user.txt").stdout == "他 喜欢 北京的学校\n"

    Path("tagged.txt").write_text("他/r 喜欢/v 北京/ns\n我们/r 喜欢/v 学校/n\n" * 5, "utf-8")
    Path("labelled.txt").write_text("北京的学校\tv\n", "utf-8")
    assert run_cli("train tagged.txt --task tag -o tagger").status == 0
    result = run_cli("predict tagger raw.txt --segmenter segmenter --dictionary labelled.txt --json").json
    assert (result["tokens"][0][-1], result["tags"][0][-1]) == ("北京的学校", "v")
    assert "No such file" in run_cli("train", CORPUS_PATH, "--dictionary absent.txt").stderr


def test_custom_features_take_no_dictionary():
    with pytest.raises(InputError, match="strings"):
        PerceptronTagger(dictionary=["a"]).fit([[{"word": "a"}, {"word": "b"}]], [["X", "Y"]])
