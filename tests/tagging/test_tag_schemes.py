"""A tagger preserves the tagging scheme, the tag set and the tag column of its training corpus."""

import json
from pathlib import Path

import numpy as np
import pytest

from rosenblatt import InputError, PerceptronTagger, read_sentences, update, workflow

SENTENCE = ["Ann", "Mary", "Lee", "met", "Bob", "in", "New", "York"]
SCHEMES = {
    "IOB1": "I-PER I-PER I-PER O I-PER O I-LOC I-LOC",
    "IOB2": "B-PER I-PER I-PER O B-PER O B-LOC I-LOC",
    "IOE2": "I-PER I-PER E-PER O E-PER O I-LOC E-LOC",
    "BIOES": "B-PER I-PER E-PER O S-PER O B-LOC E-LOC",
    "BILOU": "B-PER I-PER L-PER O U-PER O B-LOC L-LOC",
    "BMES": "B M E S S S B E",
}


@pytest.mark.parametrize("noisy_tag", ["B-PER", "I-PER", "M-PER", "E-PER", "L-PER", "S-PER", "U-PER", "X"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_noisy_tag_does_not_change_scheme(scheme, noisy_tag):
    expected = SCHEMES[scheme].split()
    tags = [list(expected) for _ in range(60)]
    for index, position in enumerate([1, 2, 4]):
        tags[index][position] = noisy_tag
    assert PerceptronTagger(max_iter=5).fit([SENTENCE] * 60, tags).predict([SENTENCE]) == [expected]


@pytest.mark.parametrize("tags", ["N B N V I P E-x N", "S-a B-b V M-c N I-d I-d P", "B B V N S O B S"])
def test_plain_tags_with_scheme_prefixes_are_preserved(tags):
    tagger = PerceptronTagger(max_iter=5).fit([SENTENCE] * 30, [tags.split()] * 30)
    assert tagger.predict([SENTENCE]) == [tags.split()]


@pytest.mark.parametrize("first_slice", [slice(0, 4), slice(3, 6), slice(5, 8), slice(6, 8)])
@pytest.mark.parametrize("scheme", ["IOB2", "BIOES", "BILOU"])
def test_partial_fit_learns_unseen_span_positions(scheme, first_slice):
    expected = SCHEMES[scheme].split()
    tagger = PerceptronTagger(max_iter=5).fit([SENTENCE[first_slice]] * 30, [expected[first_slice]] * 30)
    assert tagger.partial_fit([SENTENCE] * 30, [expected] * 30).predict([SENTENCE]) == [expected]


def write_nested_corpus():
    inner_tags = ["O"] * 7 + ["B-LOC"]
    rows = zip(SENTENCE, SCHEMES["IOB2"].split(), inner_tags, strict=True)
    Path("corpus.txt").write_text(("".join("\t".join(row) + "\n" for row in rows) + "\n") * 30)


@pytest.mark.parametrize("column", [2, 3])
def test_training_column_is_reused(run_cli, column):
    write_nested_corpus()
    run_cli(f"train corpus.txt --task tag --tags {column} -o model")
    assert run_cli("evaluate model corpus.txt --json").json["f1"] == 1
    assert run_cli("predict model corpus.txt").stdout == Path("corpus.txt").read_text()
    run_cli("update model corpus.txt -o updated")
    assert run_cli(f"evaluate updated corpus.txt --tags {column} --json").json["f1"] == 1


def test_ambiguous_column_is_rejected(run_cli):
    write_nested_corpus()
    tagger = PerceptronTagger().fit(*read_sentences("corpus.txt", 2))
    with pytest.raises(InputError, match=r"several columns: 2, 3.*`tags=`"):
        workflow.evaluate(tagger, "corpus.txt")


def test_integer_tags_match_by_name_only(run_cli):
    record = {"tokens": SENTENCE, "chunk_tags": np.arange(8).tolist(), "ner_tags": [1, 2, 2, 0, 1, 0, 3, 4]}
    Path("train.jsonl").write_text((json.dumps(record) + "\n") * 30)
    run_cli("train train.jsonl --task tag --tags chunk_tags -o model")
    Path("new.jsonl").write_text(json.dumps({"tokens": SENTENCE, "ner_tags": record["ner_tags"]}))
    assert "--tags" in run_cli("evaluate model new.jsonl").error
    assert json.loads(run_cli("predict model new.jsonl").stdout)["ner_tags"] == record["ner_tags"]


def test_update_adds_single_tags_to_begin_inside_scheme():
    sentences = [["a", "Ann", "Lee", "b"], ["in", "Rome", "b"]]
    tags = [["O", "B-PER", "I-PER", "O"], ["O", "S-LOC", "O"]]
    tagger = PerceptronTagger().fit(sentences[:1] * 100, tags[:1] * 100)
    update(tagger, sentences * 50, tags * 50, force=True)
    assert tagger.predict(sentences) == tags
