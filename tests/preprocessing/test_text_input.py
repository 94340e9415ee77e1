"""Character encoding detection, and one prediction per input line for text models."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_ticket_texts

from rosenblatt import load, read_table, workflow
from rosenblatt.io.encodings import detect_encoding


@pytest.fixture(scope="module", params=["text and label", "with an id", "no header"])
def text_model(request, tmp_path_factory):
    """Return the path of a model, its training table, and whether the training file had a header."""
    directory = tmp_path_factory.mktemp("text_model")
    texts, y = make_ticket_texts(3, 150)
    table = pd.DataFrame({"message": texts, "label": np.array(["thanks", "refund", "login"])[y]})
    if request.param == "with an id":
        table.insert(0, "id", range(150))
    table.to_csv(directory / "train.csv", index=False, header=request.param != "no header")
    workflow.train(directory / "train.csv", output=directory / "model", on_warning=lambda message: None)
    return directory / "model", table, request.param != "no header"


FRAGMENTS = [
    "hello",
    "now, then",
    '"',
    "; ",
    " | ",
    "'",
    "#",
    "12:30",
    " ",
    "1,5",
    "é",
    "\\",
    *make_ticket_texts(3, 3)[0],
]


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=4).map(" ".join), max_size=3))
def test_each_line_gets_one_prediction(text_model, lines):
    model_path, _, has_header = text_model
    lines = [*lines, "no, thank you"]
    path = model_path.with_name("lines.txt")
    path.write_text("\n".join(lines), "utf-8")
    column = "message" if has_header else "column 1"
    result = workflow.predict(model_path, path, keep=column)
    assert result[column] == lines
    assert result["p_login"] == pytest.approx(load(model_path).predict_proba({column: lines})[:, 0], abs=1e-6)


@pytest.mark.parametrize("template", ["{}, please", "call, message, or write {}"])
def test_lines_with_equal_comma_counts_are_not_split(text_model, template):
    model_path, table, has_header = text_model
    lines = [template.format(text) for text in table["message"][:8]]
    path = model_path.with_name("lines.txt")
    path.write_text("\n".join(lines), "utf-8")
    column = "message" if has_header else "column 1"
    assert workflow.predict(model_path, path, keep=column)[column] == lines


def test_table_without_text_column_is_rejected(text_model):
    model_path, table, _ = text_model
    path = model_path.with_name("other.csv")
    pd.DataFrame({"a": 1, "b": 2, "c": 3, "body": table["message"]}).to_csv(path, index=False)
    with pytest.raises(ValueError, match="table of 4 columns"):
        workflow.predict(model_path, path)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("has_header", [False, True])
def test_delimited_table_is_still_split(text_model, separator, has_header):
    model_path, table, _ = text_model
    path = model_path.with_name("table.txt")
    table.to_csv(path, sep=separator, index=False, header=has_header)
    assert workflow.predict(model_path, path, keep="-2")["prediction"] == list(table["label"])


@pytest.mark.parametrize("row_count", [8, 400])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Zürich", "Bern"]),
        ("cp1252", ["Göteborg", "Malmö", "Lund"]),
        ("cp1252", ["Ñandú", "Lima"]),
        ("gbk", ["男性", "女性"]),
        ("big5", ["已婚", "未婚"]),
        ("cp932", ["東京", "大阪"]),
        ("cp949", ["서울", "부산"]),
        ("utf-8", ["Göteborg", "東京"]),
        ("utf-16", ["Göteborg", "東京"]),
    ],
)
def test_few_repeated_words_are_decoded(tmp_path, encoding, words, row_count):
    cells = (words * row_count)[:row_count]
    table = pd.DataFrame({"word": cells, "label": np.arange(row_count) % 2})
    table.to_csv(tmp_path / "table.csv", index=False, encoding=encoding)
    assert read_table(tmp_path / "table.csv")[0]["word"].to_list() == cells


@pytest.mark.parametrize("encoding", ["big5", "cp932"])
def test_model_supplies_encoding_of_short_file(run_cli, encoding):
    words = ["東", "西", "南", "北", "中央", "海外", "大都市", "地方"]
    table = pd.DataFrame({"zone": words * 10, "label": np.arange(80) % 2})
    table.to_csv("train.csv", index=False, encoding=encoding)
    run_cli("train train.csv -o model")
    for word in words:
        Path("new.csv").write_text(f"zone\n{word}\n", encoding)
        assert workflow.predict("model", "new.csv", keep="zone")["zone"] == [word]
    sentence = "我們今天下午在學校的圖書館裡面讀書"
    Path("new.csv").write_text(f"zone\n{sentence}\n", "gbk")
    assert workflow.predict("model", "new.csv", keep="zone")["zone"] == [sentence]


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
@pytest.mark.parametrize("padding", range(3))
def test_detection_window_may_end_within_character(encoding, padding):
    lines = [f"我们今天{index}下午在学校的图书馆里面读书\n" for index in range(9000)]
    # The padding shifts the multibyte characters relative to the end of the window.
    lines[5] = "x" * padding + lines[5]
    assert detect_encoding("".join(lines).encode(encoding)) == encoding
