"""Sequence tagging and word segmentation from the command line, in each supported file format."""

import gzip
import json
from pathlib import Path

import pytest
from tagging_samples import CORPUS_PATH, SENTENCES, TAGS, decode_spans

from rosenblatt import read_sentences


def format_columns(line_template, tags=TAGS, sentence_prefix=""):
    """Return `SENTENCES` with one token per line. `line_template` may use {number}, {token} and {tag}."""
    parts = []
    for sentence, sentence_tags in zip(SENTENCES, tags, strict=True):
        parts.append(sentence_prefix)
        for number, (token, tag) in enumerate(zip(sentence, sentence_tags, strict=True), start=1):
            parts.append(line_template.format(number=number, token=token, tag=tag) + "\n")
        parts.append("\n")
    return "".join(parts)


def format_conllu(tags):
    """Return CoNLL-U in which each sentence starts with a comment, a multiword token and an empty node."""
    empty_fields = "\t_" * 8
    prefix = f"# text = a b\n1-2\tab{empty_fields}\n0.1\tgap{empty_fields}\n"
    return format_columns("{number}\t{token}\t_\t{tag}\tNN\t_\t0\troot\t_\tSpaceAfter=No", tags, prefix)


def format_windows_tsv(tags):
    """Return TSV with a header, CRLF line endings and a line of empty fields after each sentence."""
    text = "Word\tTag\n" + format_columns("{token}\t{tag}", tags).replace("\n\n", "\n\t\n\n")
    return text.replace("\n", "\r\n")


def format_json_lines(tags):
    return "".join(
        json.dumps({"id": 1, "tokens": sentence, "ner_tags": sentence_tags}) + "\n"
        for sentence, sentence_tags in zip(SENTENCES, tags, strict=True)
    )


FORMATTERS = {
    "conllu": format_conllu,
    "tabs": lambda tags: format_columns("{token}\t{tag}", tags),
    "spaces": lambda tags: "-DOCSTART- -X- O\n\n" + format_columns("{token}  NN {tag} ", tags),
    "tag first": lambda tags: format_columns("{tag}\t{token}", tags),
    "numbered": lambda tags: format_columns("{number}\t{token}\t{tag}", tags, "# from a book\n"),
    "windows": format_windows_tsv,
    "json": format_json_lines,
}


def make_constant_tags(tag):
    return [[tag] * len(sentence) for sentence in SENTENCES]


def collect_spans(tags):
    """Return the set of (sentence index, start, stop, entity type) over all sentences."""
    return {(index, *span) for index, sentence_tags in enumerate(tags) for span in decode_spans(sentence_tags)}


@pytest.fixture
def model_file(run_cli):
    """Train a tagger on the example corpus, and save it as `model` in the working directory."""
    run_cli("train", CORPUS_PATH, "-o model")


@pytest.mark.parametrize("file_format", FORMATTERS)
def test_file_format_round_trip(run_cli, file_format):
    format_corpus = FORMATTERS[file_format]
    text = format_corpus(TAGS)
    Path("data").write_bytes(gzip.compress(text.encode("utf-16")))
    assert read_sentences("data") == (SENTENCES, TAGS)
    assert run_cli("train data --task tag -o model --test data --json").json["test_f1"] == 1

    Path("untagged").write_bytes(format_corpus(make_constant_tags("O")).encode())
    # The second run overwrites the output of the first.
    for _ in range(2):
        assert run_cli("predict model untagged -o out").status == 0
    assert Path("out").read_bytes() == text.encode()
    assert "not replaced" in run_cli("predict model out -o untagged").error


@pytest.mark.usefixtures("model_file")
def test_predict_adds_tags_to_untagged_file(run_cli):
    path = Path("data")
    path.write_text(format_columns("{token}"))
    assert run_cli("predict model data").stdout == format_columns("{token}\t{tag}")

    path.write_text("O Bergen\n")
    assert run_cli("predict model data").stdout.endswith(" Bergen\n")

    path.write_text(format_columns("{token} NN"))
    assert run_cli("predict model data").stdout == format_columns("{token} NN {tag}")

    path.write_text(format_conllu(make_constant_tags("_")))
    assert "--tags" in run_cli("predict model data").error
    assert run_cli("predict model data --tags upos").stdout == format_conllu(TAGS)

    path.write_text(json.dumps({"tokens": SENTENCES[0]}))
    assert json.loads(run_cli("predict model data").stdout) == {"tokens": SENTENCES[0], "tags": TAGS[0]}


@pytest.mark.usefixtures("model_file")
def test_predict_on_plain_text_returns_span_offsets(run_cli):
    text = "The bus from Oslo was late.\n\n  Ada Berg left New  York for Lima. We met Tom at the station.\n"
    Path("data").write_text(text)
    entities = []
    for line in run_cli("predict model data").stdout.splitlines():
        record = json.loads(line)
        remaining_text = text[record["offset"] :]
        entities += [(remaining_text[span["start"] : span["end"]], span["label"]) for span in record["spans"]]
    assert entities == [("Oslo", "LOC"), ("Ada Berg", "PER"), ("New  York", "LOC"), ("Lima", "LOC"), ("Tom", "PER")]


@pytest.mark.parametrize("text", ["0 a O\n1 b X\n", "# note\na O\nb X\n", "# note\na \tO\nb\t X\n"])
def test_token_indices_and_comments_are_skipped(tmp_path, text):
    (tmp_path / "data").write_text(text)
    assert read_sentences(tmp_path / "data") == ([["a", "b"]], [["O", "X"]])


@pytest.mark.usefixtures("model_file")
def test_predict_preserves_json_formatting(run_cli):
    template = '{ "a": {"tags": 1.10}, "tags" : %s, "tokens": ["Oslo", "."], "b": 1e400 }\n'
    Path("data").write_text(template % '["O", "O"]')
    predicted_tags = run_cli("predict model data --json").json["tags"][0]
    assert run_cli("predict model data").stdout == template % json.dumps(predicted_tags)


def test_token_may_start_with_hash_sign(tmp_path):
    (tmp_path / "data").write_text("# id = 1\n#\tO\n#win\tB-X\n\n#tag\tO\nNew York\tB-X\n")
    assert read_sentences(tmp_path / "data") == ([["#", "#win"], ["#tag", "New York"]], [["O", "B-X"]] * 2)


@pytest.mark.usefixtures("model_file")
def test_evaluate_computes_span_level_metrics(run_cli):
    # The model predicts `TAGS`, so reversing every third tag sequence introduces errors. "Zzz" is an unseen token.
    true_tags = [tags[::-1] if index % 3 == 0 else tags for index, tags in enumerate(TAGS)]
    Path("data").write_text(format_columns("{token} {tag}", true_tags) + "Zzz O\n")
    evaluation = run_cli("evaluate model data --json").json
    unseen_prediction = run_cli("predict model data --json").json["tags"][-1]

    true_spans = collect_spans(true_tags)
    predicted_spans = collect_spans([*TAGS, unseen_prediction])
    correct_spans = true_spans & predicted_spans
    assert evaluation["f1"] == pytest.approx(2 * len(correct_spans) / (len(true_spans) + len(predicted_spans)))
    assert evaluation["unseen_tokens"] == 1
    assert evaluation["unseen_accuracy"] == float(unseen_prediction == ["O"])

    person_metrics = next(entry for entry in evaluation["by_class"] if entry["class"] == "PER")
    correct_person_count = sum(entity_type == "PER" for *_, entity_type in correct_spans)
    assert person_metrics["recall"] == pytest.approx(correct_person_count / person_metrics["rows"])
    assert "F1" in run_cli("evaluate model data").stdout


@pytest.mark.parametrize(("language", "heading"), [("en", "commonest confusions"), ("zh", "最常见的混淆")])
def test_report_highlights_errors_and_escapes_html(run_cli, language, heading):
    Path("data").write_text("<script> B-PER\nflies B-<b>\n")
    assert run_cli("train", CORPUS_PATH, f"--test data --report report.html --lang {language}").status == 0
    report = Path("report.html").read_text()
    assert heading in report
    assert "<mark>flies" in report
    assert "<script>" not in report
    assert "B-<b>" not in report


@pytest.mark.usefixtures("model_file")
def test_update_reports_new_tags(run_cli):
    Path("data").write_text(format_columns("{token} {tag}").replace("station O", "station B-STOP"))
    summary = run_cli("update model data -o updated --json").json
    assert summary["new_classes"] == ["B-STOP"]
    assert summary["held_out"]["before"]["f1"] < summary["held_out"]["after"]["f1"] == 1
    assert run_cli("evaluate updated data --json").json["f1"] == 1


def test_segmentation_preserves_input_characters(run_cli):
    Path("data").write_bytes(("我们  喜欢 北京 。\n他\u3000喜欢 我们 的 学校 。\n" * 20).encode("gb18030"))
    assert run_cli("train data --task segment -o model --test data --json").json["test_f1"] == 1

    # Each is one grapheme cluster of several code points.
    emoji = "👨\u200d👩\u200d👧"
    accented_letter = "e\u0301"
    text = f"他喜欢北京。\r\n\r\n 我们\t喜欢{emoji}{accented_letter}ＡB１2\x85。\n"
    Path("input").write_bytes(text.encode())
    run_cli("predict model input -o out")
    segmented = Path("out").read_bytes().decode()
    assert segmented.startswith("他 喜欢 北京 。\r\n\r\n 我们\t喜欢")
    assert segmented.replace(" ", "") == text.replace(" ", "")
    assert emoji in segmented
    assert accented_letter in segmented

    Path("input").write_text(format_conllu(TAGS))
    assert "plain text" in run_cli("predict model input").error


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a O\nb\nc B-X\n", "", "line 2: 'b' has 1 column, where most lines have 2"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}\n', "", "line 1 has 2 tokens and 1 tag"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens\n', "", "line 2"),
        ("a~O\nb~B-X\n", "", "--separator"),
        ("a O\nb O\n", "", "two tags"),
        ("a O\nb B-X\n", "--tags xpos", "no tags called 'xpos'"),
        ("a _\nb _\n", "", "only _. Name another with --tags"),
        ("a O\nb B-X\n", "--kernel rbf", "takes no --kernel"),
        ("a O\nb B-X\n", "--label 2", "--tags"),
        ("我们喜欢北京\n", "--task segment", "spaces between its words"),
        ("\n", "", "empty"),
    ],
)
def test_invalid_input_is_rejected(run_cli, text, flags, message):
    Path("data").write_text(text)
    assert message in run_cli("train data --task tag", flags).error


def test_segment_reader_strips_part_of_speech_suffixes(tmp_path):
    (tmp_path / "plain").write_text("我们 喜欢 中央 电台 [ 1/2\n", "utf-8")
    (tmp_path / "tagged").write_text("我们/r  喜欢/v [中央/n 电台/n]nt [/w 1/2/m\n", "utf-8")
    assert read_sentences(tmp_path / "tagged", task="segment") == read_sentences(tmp_path / "plain", task="segment")
