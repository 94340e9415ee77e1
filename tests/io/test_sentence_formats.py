"""Each layout of a tagged corpus gives the same sentences, and is written back with its tags."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from tagging_samples import SENTENCES, TAGS

from rosenblatt import InputError, PerceptronTagger, describe_file, describe_training_file, read_sentences, workflow
from rosenblatt.io.sentences.formats.registry import SENTENCE_FORMATS

CHINESE_WORDS = [["老师", "参观", "图书馆"], ["我们", "去", "学校"], ["他", "喜欢", "北京", "。"]] * 4


def format_rows(build_cells, tags=TAGS, separator="\t", header=None, end=""):
    """Return a line for each token, from `build_cells(sentence_number, token_number, token, tag)`."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    if header:
        writer.writerow(header)
    for sentence_number, (tokens, sentence_tags) in enumerate(zip(SENTENCES, tags, strict=True), 1):
        for token_number, (token, tag) in enumerate(zip(tokens, sentence_tags, strict=True), 1):
            writer.writerow(build_cells(sentence_number, token_number, token, tag))
        buffer.write("" if end is None else end + "\n")
    return buffer.getvalue()


def format_attached(template, tags):
    lines = [" ".join(map(template.format, *pair, strict=True)) + "\n" for pair in zip(SENTENCES, tags, strict=True)]
    return "".join(lines)


def list_records(tags):
    return [{"words": tokens, "labels": each} for tokens, each in zip(SENTENCES, tags, strict=True)]


def list_mecab_features(token):
    return ["名詞", "一般", "*", "*"] + [token] * (len(token) % 3)


# By name: the registered format, and a function from the tags to the text.
LAYOUTS = {
    "conllu": ("conllu", lambda tags: format_rows(lambda s, n, w, t: [n, w, "_", t, *"______"], tags)),
    "universal ner": (
        "universal_ner",
        lambda tags: format_rows(lambda s, n, w, t: [n, w, t, "-", "ann2" if n % 2 else "-"], tags),
    ),
    "mecab with tabs": ("mecab", lambda tags: format_rows(lambda s, n, w, t: [w, *list_mecab_features(w), t], tags)),
    "mecab with commas": (
        "mecab",
        lambda tags: format_rows(lambda s, n, w, t: [w, ",".join(list_mecab_features(w)), t], tags, end="EOS"),
    ),
    "csv": (
        "token_csv",
        lambda tags: format_rows(lambda s, n, w, t: [s, w, t], tags, ",", ["sentence_id", "word", "tag"], None),
    ),
    "csv with ids on first rows": (
        "token_csv",
        lambda tags: format_rows(
            lambda s, n, w, t: [f"Sentence: {s}" if n == 1 else "", w, "NN", t],
            tags,
            ";",
            ["Sentence #", "Word", "POS", "Tag"],
            None,
        ),
    ),
    "csv without a header": ("token_csv", lambda tags: format_rows(lambda s, n, w, t: [s, w, t], tags, ",", end=None)),
    "csv with empty rows": (
        "token_csv",
        lambda tags: format_rows(lambda s, n, w, t: [w, t], tags, ",", ["token", "label"], ","),
    ),
    "tsv with the id last": (
        "token_csv",
        lambda tags: format_rows(lambda s, n, w, t: [w, t, s], tags, "\t", ["word", "ner", "sent_id"], None),
    ),
    "slashes": ("word_tags", lambda tags: format_attached("{}/{}", tags)),
    "underscores": ("word_tags", lambda tags: format_attached("{}_{}", tags)),
    "two attached tags": ("word_tags", lambda tags: format_attached("{}|NN|{}", tags)),
    "slashes, a word on each line": ("word_tags", lambda tags: format_rows(lambda s, n, w, t: [f"{w}/{t}"], tags)),
    "json lines": ("json_lines", lambda tags: "".join(json.dumps(each) + "\n" for each in list_records(tags))),
    "json array": ("json_array", lambda tags: json.dumps(list_records(tags), indent=2) + "\n"),
    "json array in an object": ("json_array", lambda tags: json.dumps({"data": list_records(tags)}) + "\n"),
    "restarting token ids": ("conll", lambda tags: format_rows(lambda s, n, w, t: [n, w, t], tags, end=None)),
    "comments with as many words as columns": (
        "conll",
        lambda tags: "# Part 1\n" + format_rows(lambda s, n, w, t: [w, "NN", t], tags, " ", end="\n# Sentence 7"),
    ),
}


@pytest.fixture(scope="module")
def tagger():
    return PerceptronTagger().fit(SENTENCES, TAGS)


@pytest.fixture
def write_text(tmp_path):
    def write(text):
        (tmp_path / "data.txt").write_text(text, "utf-8")
        return tmp_path / "data.txt"

    return write


def predict_text(model, path, **options):
    output = io.BytesIO()
    workflow.predict(model, path, output=output, **options)
    return output.getvalue().decode()


def test_every_format_has_layout():
    assert {format_name for format_name, _ in LAYOUTS.values()} == SENTENCE_FORMATS.keys()


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_read_and_rewritten(write_text, tagger, name):
    format_name, format_corpus = LAYOUTS[name]
    path = write_text(format_corpus(TAGS))
    assert read_sentences(path) == (SENTENCES, TAGS)
    assert describe_file(path, task="tag").layout.format == format_name

    write_text(format_corpus([["O"] * len(tokens) for tokens in SENTENCES]))
    assert predict_text(tagger, path) == format_corpus(TAGS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_corpus_is_not_trained_as_table(write_text, name):
    with pytest.raises(InputError, match="task='tag'"):
        workflow.train(write_text(LAYOUTS[name][1](TAGS)))


def test_named_label_reads_corpus_as_table(write_text):
    training = workflow.train(write_text(LAYOUTS["csv"][1](TAGS)), label="tag", algorithm="sgd", ignore="sentence_id")
    assert training.description.column_types == {"sentence_id": "ignore", "word": "category", "tag": "label"}


def test_json_pairs_are_read(write_text):
    pairs = [list(zip(*each, strict=True)) for each in zip(SENTENCES, TAGS, strict=True)]
    assert read_sentences(write_text(json.dumps(pairs))) == (SENTENCES, TAGS)
    assert read_sentences(write_text("\n".join(map(json.dumps, pairs)))) == (SENTENCES, TAGS)


def test_csv_tokens_may_be_separators_and_quotes(write_text):
    text = 'sentence,word,tag\n1,"1,5",B-X\n1,",",O\n1,"""",O\n2,,,O\n2,NA,O\n'
    assert read_sentences(write_text(text)) == ([["1,5", ",", '"'], [",", "NA"]], [["B-X", "O", "O"], ["O", "O"]])


def test_mecab_part_of_speech_is_default_tag(write_text):
    path = write_text("猫\t名詞,一般,*,*,猫\nだ\t助動詞,*,*,*\nEOS\n" * 2)
    assert read_sentences(path) == ([["猫", "だ"]] * 2, [["名詞", "助動詞"]] * 2)
    assert read_sentences(path, 3)[1] == [["一般", "*"]] * 2


def test_space_is_token(write_text):
    assert read_sentences(write_text("纽 B-X\n  O\n约 O\n")) == ([["纽", " ", "约"]], [["B-X", "O", "O"]])


def test_outer_entities_are_preferred_to_nested_ones(write_text):
    text = format_rows(lambda s, n, w, t: [n, w, t, "B-PART" if t.startswith("I-") else "O"])
    assert read_sentences(write_text(text)) == (SENTENCES, TAGS)


def test_entities_are_preferred_to_chunks(write_text):
    assert read_sentences(write_text(format_rows(lambda s, n, w, t: [w, "B-NP", t]))) == (SENTENCES, TAGS)


@pytest.mark.parametrize(
    "build_last_cell", [lambda tag: "B-VERB" if tag == "O" else "O", lambda tag: f"note{len(tag)}"]
)
def test_competing_tag_columns_are_rejected(write_text, run_cli, build_last_cell):
    path = write_text(format_rows(lambda s, n, w, t: [w, t, build_last_cell(t)]))
    assert "Name one with --tags" in run_cli("train", path, "--task tag").error
    with pytest.raises(InputError, match="`column=`"):
        read_sentences(path)
    assert read_sentences(path, 2) == (SENTENCES, TAGS)


def test_unspecified_upos_is_skipped_with_warning(write_text):
    path = write_text(format_rows(lambda s, n, w, t: [n, w, "_", "_" if n == 2 else "X", *"______"]))
    with pytest.warns(UserWarning, match="300 tokens whose upos is _"):
        sentences, _ = read_sentences(path)
    assert sentences == [[tokens[0], *tokens[2:]] for tokens in SENTENCES]


@pytest.mark.parametrize("template", ["SpaceAfter=No|{}", "NE={}|SpaceAfter=No"])
def test_misc_keeps_other_attributes(write_text, tagger, template):
    def format_corpus(build_misc):
        return format_rows(lambda s, n, w, t: [n, w, *"_______", build_misc(t)])

    expected = format_corpus(template.format)
    untagged_misc = template.format("O").removesuffix("|O")
    assert predict_text(tagger, write_text(format_corpus(lambda tag: untagged_misc)), tags="misc") == expected
    assert read_sentences(write_text(expected), "misc") == (SENTENCES, TAGS)


def test_spans_follow_new_tags(write_text, tagger):
    record = {"text": "We  met Tom", "tokens": ["We", "met", "Tom"], "tags": ["O"] * 3, "spans": []}
    tagged_record = json.loads(predict_text(tagger, write_text(json.dumps(record))))
    assert tagged_record["spans"] == [{"start": 8, "end": 11, "label": "PER", "text": "Tom"}]


@pytest.mark.parametrize("text", ["Tom and/or Ada", "Hello,Tom\nThanks,Ada", "see a_b/c"])
def test_prose_is_not_taken_for_tagged_layout(write_text, tagger, text):
    records = map(json.loads, predict_text(tagger, write_text(text + " was late again")).splitlines())
    assert "\n".join(record["text"] for record in records) == text + " was late again"


def test_model_remembers_separator(write_text, tmp_path):
    path = write_text(format_rows(lambda s, n, w, t: [w, t], separator="~"))
    workflow.train(path, task="tag", separator="~", output=tmp_path / "model")
    assert describe_training_file(tmp_path / "model").layout.separator == "~"
    assert workflow.evaluate(tmp_path / "model", path)["f1"] == 1


@pytest.mark.parametrize(
    ("format_line", "options"),
    [
        (lambda index, words: " ".join(f"{word}_NN" for word in words), {}),
        (lambda index, words: f"20270109-02-{index:03}/m " + " ".join(f"{word}/n" for word in words), {}),
        (lambda index, words: f"<S ID={index}>\nP{index}\t{' '.join(words)}\n</S>", {}),
        (lambda index, words: "|".join(words), {"separator": "|"}),
        (lambda index, words: "/ ".join(words), {"separator": "/"}),
        (lambda index, words: "".join(f"{word}\tNN\n" for word in words), {}),
        (lambda index, words: "".join(f"{c} {'BI'[n > 0]}\n" for word in words for n, c in enumerate(word)), {}),
    ],
)
def test_segmenter_reads_only_words(write_text, format_line, options):
    expected = read_sentences(write_text("\n".join(map(" ".join, CHINESE_WORDS))), task="segment")
    path = write_text("\n".join(format_line(index, words) for index, words in enumerate(CHINESE_WORDS)))
    assert read_sentences(path, task="segment", **options) == expected


def test_segmenter_writes_separator(write_text):
    model = workflow.train(write_text("\n".join(map(" ".join, CHINESE_WORDS))), task="segment").model
    assert predict_text(model, write_text("我们去学校\n"), separator="|") == "我们|去|学校\n"


@pytest.mark.parametrize("separator", "-_")
def test_tags_with_final_letter_mark_spans(write_text, separator):
    tags = [[tag if tag == "O" else tag[2:] + separator + tag[0] for tag in each] for each in TAGS]
    model = PerceptronTagger().fit(SENTENCES, tags)
    assert model.predict(SENTENCES) == tags
    evaluation = workflow.evaluate(model, write_text(format_rows(lambda s, n, w, t: [w, t], tags)))
    assert evaluation["f1"] == 1
    assert {entry["class"] for entry in evaluation["by_class"]} == {tag[2:] for each in TAGS for tag in each} - {""}


def test_edited_output_is_not_replaced(write_text, tagger, tmp_path):
    output_path = Path(tmp_path / "tagged.jsonl")
    for text in ("We met Tom today.", "We met Ada today."):
        workflow.predict(tagger, write_text(text), output=output_path)
    status = output_path.stat()
    output_path.write_text(output_path.read_text().replace("PER", "ORG"))
    os.utime(output_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="was edited"):
        workflow.predict(tagger, write_text("We met Tom today."), output=output_path)


@pytest.mark.parametrize(
    "text",
    [
        format_rows(lambda s, n, w, t: [s, w, "NN", t], TAGS, ",", ["sentence_id", "Token", "POS", "NE"], None),
        format_rows(lambda s, n, w, t: [w, t, s], TAGS, ",", ["word", "tag", "text_id"], None),
        format_rows(lambda s, n, w, t: [s % 2, w, t], TAGS, ",", ["s_id", "word", "tag"], None),
        format_rows(lambda s, n, w, t: [s, w, "NN", t], TAGS, ",", ["Satz", "Wort", "Art", "Name"], None),
        format_rows(lambda s, n, w, t: [s, w, "NN", t], TAGS, ",", ["#", "word", "pos", "tag"], None),
        format_rows(lambda s, n, w, t: [w, t, "ann1"]),
        format_rows(lambda s, n, w, t: [w, t], end="\n## klue-1\t<Ann:PS> went"),
        format_rows(lambda s, n, w, t: [w, t], end="</s>\n<s>"),
        "".join(json.dumps(pair) + "\n" for pair in zip(SENTENCES, TAGS, strict=True)),
        "".join(json.dumps({"sentence": x, "labels": y}) + "\n" for x, y in zip(SENTENCES, TAGS, strict=True)),
    ],
    ids=range(10),
)
def test_unconventional_columns_and_markers_are_read(write_text, text):
    assert read_sentences(write_text(text)) == (SENTENCES, TAGS)


def test_tags_before_tokens_are_not_read_as_tokens(write_text):
    path = write_text(format_rows(lambda s, n, w, t: [t, 10 * n, w, f"POS{n}"]))
    with pytest.raises(InputError, match="tags in several columns"):
        read_sentences(path)
    assert read_sentences(path, column=1) == (SENTENCES, TAGS)


def test_attached_tag_may_contain_underscore(write_text):
    path = write_text("Ann_B_PER Lee_I_PER saw_O NEW_YORK_O\nBo_B_PER ran_O off_O\nCy_B_PER sat_O down_O\n")
    sentences, tags = read_sentences(path)
    assert (sentences[0], tags[0]) == (["Ann", "Lee", "saw", "NEW_YORK"], ["B_PER", "I_PER", "O", "O"])


def test_sentence_in_one_cell_is_rejected(write_text):
    lines = [" ".join(tokens) + "\t" + " ".join(tags) for tokens, tags in zip(SENTENCES, TAGS, strict=True)]
    with pytest.raises(InputError, match="several tags in one cell"):
        read_sentences(write_text("\n".join(lines)))


@pytest.mark.parametrize(("template", "separator"), [("{}", " / "), ("{}", "/ "), ("{}(Na)", " ")])
def test_segmenter_does_not_learn_separators(write_text, template, separator):
    lines = [separator.join(map(template.format, words)) for words in CHINESE_WORDS]
    with pytest.raises(InputError, match="in many of its words"):
        read_sentences(write_text("\n".join(lines)), task="segment")
