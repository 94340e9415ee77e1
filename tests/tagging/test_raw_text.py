"""Raw text in, and spans with character offsets out."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rosenblatt import InputError, PerceptronTagger, load, read_sentences, save, update, workflow
from rosenblatt.core.sequence.marginals import compute_path_probabilities
from rosenblatt.io.sentences.raw_text import TokenizedTexts
from rosenblatt.io.sentences.tokenizer import Tokenizer

CHINESE_WORDS = [
    list(words)
    for words in itertools.product(["我们", "她", "同学"], ["去", "离开"], ["上海", "火车站"], ["了", "以后"])
]


def make_documents(count=120):
    rng = random.Random(0)
    texts = []
    spans = []
    for _ in range(count):
        prefix = rng.choice(["", "Today ", "They say that "])
        name = f"{rng.choice(['Ines', 'Olaf', 'Ravi'])} {rng.choice(['Berg', 'Okafor', 'Lund'])}"
        city = rng.choice(["Porto", "Quito", "Riga"])
        text = f"{prefix}{name} {rng.choice(['left', 'flew to'])} {city}."
        texts.append(text)
        spans.append([(len(prefix), len(prefix + name), "PER"), (text.index(city), len(text) - 1, "LOC")])
    return texts, spans


@pytest.fixture(scope="module")
def tagger():
    return PerceptronTagger().fit_spans(*make_documents())


def fit_on_tokens(sentences):
    tags = [[f"T{index % 2}" for index in range(len(sentence))] for sentence in sentences]
    return PerceptronTagger(max_iter=1).fit(sentences, tags)


def get_ranges(spans):
    return [(span["start"], span["end"], span["label"]) for span in spans]


@given(st.lists(st.text() | st.text("aB1.'-\n 字\u0301\u200d\x1c。"), max_size=4), st.booleans())
def test_tokens_cover_text_at_their_offsets(texts, by_character):
    tokens = Tokenizer.create_default(by_character).split_texts(texts)
    tokenized = TokenizedTexts.locate_tokens(texts, tokens)
    ranges = tokenized.split_by_text(list(zip(tokenized.starts, tokenized.ends, strict=True)))
    for text, text_tokens, text_ranges in zip(texts, tokenized.split_by_text(tokens), ranges, strict=True):
        assert [text[start:end] for start, end in text_ranges] == text_tokens
        assert "".join(text_tokens) == "".join(text.split())


@pytest.mark.parametrize(
    ("training_tokens", "text", "expected"),
    [
        ("a well-known R&D firm .", "an ill-fated M&A deal.", "an ill-fated M&A deal ."),
        ("a well - known dose of 2 . 5 mg", "an ill-fated 7.25", "an ill - fated 7 . 25"),
        ("we don't know Bob's dog", "it isn't Ann's", "it isn't Ann's"),
        ("we do n't know Bob 's dog", "it isn't Ann's", "it is n't Ann 's"),
        ("we do n't know Bob 's dog", "O'Neil DIDN'T say 'hello'.", "O'Neil DID N'T say ' hello ' ."),
        ("l' eau d' ici n' est qu' encre d' art aujourd'hui", "l'arbre aujourd'hui", "l' arbre aujourd'hui"),
        ("plain words only", "Dr. Lund left Oslo. (jürgen@a.de)", "Dr. Lund left Oslo . ( jürgen@a.de )"),
        ("9 Elm Blvd. Unit 4-C", "1 Oak Blvd., 22-F", "1 Oak Blvd. , 22-F"),
        ("plain words only", "see https://a.org/b?c=1, 3.14!", "see https://a.org/b?c=1 , 3.14 !"),
        ("قَرَأَ الكِتَابَ", "فَتَحَ البَابَ.", "فَتَحَ البَابَ ."),
        ("نامه\u200cها را", "درخت\u200cها", "درخت\u200cها"),
        ("ภาษา ไทย ง่าย", "อาหาร อร่อย", "อาหาร อร่อย"),
    ],
)
def test_tokenization_follows_corpus_after_loading(tmp_path, training_tokens, text, expected):
    save(fit_on_tokens([training_tokens.split()] * 30), tmp_path / "model")
    assert load(tmp_path / "model").tokenize([text]) == [expected.split()]


def test_path_probabilities_equal_enumeration():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, 3))
    transitions = rng.normal(size=(4, 4))
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    padded = np.pad(paths, [(0, 0), (1, 1)], constant_values=3)
    path_scores = scores[np.arange(4), paths].sum(axis=1) + transitions[padded[:, :-1], padded[:, 1:]].sum(axis=1)
    potentials = np.exp(path_scores / 2)
    tags = np.array([0, 2, 1, 1])
    marginals, conditionals = compute_path_probabilities(scores, transitions, np.array([0, 4]), 2.0, tags)
    expected = potentials[(paths[:, 1:] == tags[1:]).all(axis=1)].sum() / potentials.sum()
    assert marginals[1] * conditionals[2:].prod() == pytest.approx(expected)


def test_spans_cross_line_breaks_and_have_document_offsets(tagger):
    text = "Today Ines\r\nLund left Riga. Ravi Berg flew to Porto."
    empty, spans = tagger.predict_spans([" ", text])
    assert empty == []
    assert [span["text"] for span in spans] == ["Ines\r\nLund", "Riga", "Ravi Berg", "Porto"]
    assert all(text[span["start"] : span["end"]] == span["text"] for span in spans)
    threshold = sorted(span["probability"] for span in spans)[1]
    expected = [span for span in spans if span["probability"] >= threshold]
    assert tagger.predict_spans([text], min_probability=threshold) == [expected]


def test_overlapping_and_misaligned_spans_are_counted():
    spans = [(0, 4, "PER"), (0, 9, "PER"), (15, 18, "LOC")]
    with pytest.warns(UserWarning, match="skipped 1 that overlap.* extended 1"):
        model = PerceptronTagger().fit_spans(["Ines Berg left Porto."], [spans])
    assert get_ranges(model.predict_spans(["Ines Berg left Porto."])[0]) == [(0, 9, "PER"), (15, 20, "LOC")]


@pytest.mark.parametrize(
    "span", [(0, 99, "A"), (2, 2, "A"), (-1, 2, "A"), (0.5, 2, "A"), (0, 2), (0, 2, None), (4, 5, "A")]
)
def test_invalid_span_names_its_text(span):
    with pytest.raises(InputError, match="Text 0"):
        PerceptronTagger().fit_spans(["Ines left"], [[span]])


def to_label_studio_task(text, spans):
    # The emoji takes two of the UTF-16 units that the offsets count.
    values = [{"start": a + 3, "end": b + 3, "text": text[a:b], "labels": [label]} for a, b, label in spans]
    results = [{"type": "labels", "value": value} for value in values]
    return {"data": {"text": f"😀 {text}"}, "annotations": [{"result": results}, {"result": [], "was_cancelled": True}]}


def to_prodigy_task(text, spans):
    span_records = [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans]
    return {"text": text, "tokens": [{"text": word} for word in text.split()], "spans": span_records}


@pytest.mark.parametrize("is_array", [False, True])
@pytest.mark.parametrize(
    "to_record",
    [
        lambda text, spans: {"text": text, "label": spans},
        lambda text, spans: [text, {"entities": spans}],
        lambda text, spans: {
            "text": text,
            "entities": [{"start_offset": start, "end_offset": end, "label": label} for start, end, label in spans],
        },
        to_prodigy_task,
        to_label_studio_task,
    ],
)
def test_annotation_exports_train(tmp_path, to_record, is_array):
    texts, spans = make_documents()
    records = [to_record("Nothing here.", []), *map(to_record, texts, spans, strict=True)]
    path = tmp_path / "export.json"
    path.write_text(json.dumps(records, indent=1) if is_array else "\n".join(map(json.dumps, records)))
    model = workflow.train(path, task="tag").model
    assert list(map(get_ranges, model.predict_spans(texts))) == spans
    assert workflow.evaluate(model, path)["f1"] == 1


def test_rejected_records_are_skipped(tmp_path):
    records = [
        {"text": text, "label": [[0, 3, "PER"]], "answer": answer}
        for text, answer in [("Ann", "accept"), ("Not", "reject")]
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert read_sentences(tmp_path / "a.jsonl") == ([["Ann"]], [["B-PER"]])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_command_tags_text_column_like_python(run_cli, tagger, name):
    texts = ["Olaf\nBerg left Quito.", "", 'They say, "Ravi Lund flew to Riga".']
    frame = pd.DataFrame({"id": ["007", "a2", "a3"], "body": texts})
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    save(tagger, "model")
    run_cli(f"predict model {name} --text body --keep id -o out.jsonl")
    records = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [record["id"] for record in records] == frame["id"].tolist()
    assert [record["spans"] for record in records] == tagger.predict_spans(texts)


def test_column_of_sentences_is_not_tagged_as_tokens(run_cli, tagger):
    Path("a.txt").write_text("1\tOlaf Berg left Quito\n2\tRavi Lund left Riga\n3\tInes Lund left Porto\n")
    save(tagger, "model")
    assert "--text" in run_cli("predict model a.txt").error


def test_segmenter_feeds_word_tagger(run_cli):
    Path("words.txt").write_text("\n".join(map(" ".join, CHINESE_WORDS)), "utf-8")
    segmenter = PerceptronTagger().fit(*read_sentences("words.txt", task="segment"))
    word_tagger = PerceptronTagger().fit(CHINESE_WORDS, [["r", "v", "ns", "u"]] * len(CHINESE_WORDS))
    (words,) = segmenter.segment(["她去San Remo看www.example.org/a1"])
    assert all(any(name in word for word in words) for name in ("San", "Remo", "www.example.org/a1"))
    with pytest.raises(InputError, match="segmenter"):
        word_tagger.predict_spans(["同学离开火车站以后"])

    save(segmenter, "segmenter")
    save(word_tagger, "model")
    Path("raw.txt").write_text("同学离开火车站以后\n", "utf-8")
    record = json.loads(run_cli("predict model raw.txt --segmenter segmenter").stdout)
    assert get_ranges(record["spans"]) == [(0, 2, "r"), (2, 4, "v"), (4, 7, "ns"), (7, 9, "u")]


def test_update_with_missing_tags_is_refused():
    texts, spans = make_documents()
    model = PerceptronTagger().fit_spans(texts, spans)
    sentences = model.tokenize(texts[:30])
    update(model, sentences, model.predict(sentences))
    outside_tags = [["O"] * len(sentence) for sentence in sentences]
    with pytest.raises(InputError, match="force"):
        update(model, sentences, outside_tags)
    assert list(map(get_ranges, model.predict_spans(texts))) == spans
    assert update(model, sentences, outside_tags, force=True).score(sentences, outside_tags) > 0.6
