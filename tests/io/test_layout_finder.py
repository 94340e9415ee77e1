"""Unit tests of separator, title row and header detection."""

import pytest

from rosenblatt.io.description import NO_SEPARATOR
from rosenblatt.io.formats.delimited.layout import TableLayout, find_layout, find_modal_column_count
from rosenblatt.io.formats.delimited.separators import detect_separator

NAMES = ["age", "income", "town"]
POSITIONAL_NAMES = ["column 1", "column 2", "column 3"]
DATA_LINES = [f"{20 + index},{index}.5,{('Oslo', 'Lyon')[index % 2]}" for index in range(10)]
TEXT_LINES = ["alpha,beta", "gamma,delta", "epsilon,zeta"]


def find_csv_layout(lines, has_header=None, known_names=(), assume_header=False):
    return find_layout([line.split(",") for line in lines], has_header, known_names, assume_header)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " ", "，"])
def test_separator(separator):
    assert detect_separator([line.replace(",", separator) for line in DATA_LINES]) == separator


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(["1,5;2,5", "3,5;4,5"], ";", id="decimal_commas"),
        pytest.param(["a;b,1,2", "c;d,3,4"], ",", id="numeric_tie_break"),
        pytest.param(['"a;b",x', '"c;d;e",y', '"f",z'], ",", id="quoted_separator"),
        pytest.param(["1   2  3", "10 20 30"], " ", id="aligned_columns"),
        pytest.param(["New York,a", "Le Mans,b"], ",", id="spaces_in_cells"),
        pytest.param(["a", "b"], ",", id="default"),
    ],
)
def test_ambiguous_separator(lines, expected):
    assert detect_separator(lines) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(["good film", "bad plot"], NO_SEPARATOR, id="spaces"),
        pytest.param(["good, fun, short", "bad, dull, long"], NO_SEPARATOR, id="three_cells"),
        pytest.param(["good, fun", "bad, dull", "long"], NO_SEPARATOR, id="irregular"),
        pytest.param(["good film\t1", "bad plot\t0"], "\t", id="two_cells"),
    ],
)
def test_prose_separator(lines, expected):
    assert detect_separator(lines, may_be_prose=True) == expected


def test_modal_column_count_tie():
    assert find_modal_column_count([["title"], ["a", "b"]]) == 2


@pytest.mark.parametrize("titles", [[], ["Report"], ["Report,,"], ["# a,b"], ["Report", "Second quarter,,"]])
def test_title_rows(titles):
    layout = find_csv_layout([*titles, "age,income,town", *DATA_LINES])
    assert layout == TableLayout(NAMES, True, first_data_row_index=len(titles) + 1, title_row_count=len(titles))


def test_title_without_header():
    layout = find_csv_layout(["Report", *DATA_LINES])
    assert layout == TableLayout(POSITIONAL_NAMES, False, first_data_row_index=1, title_row_count=1)


def test_sparse_data_row_is_not_title():
    assert find_csv_layout(["19,,", *DATA_LINES]).first_data_row_index == 0


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(DATA_LINES, False, id="data_only"),
        pytest.param(["colour,size", *["red,big", "blue,small"] * 3], True, id="categorical_names"),
        pytest.param(["red,big", "blue,small"] * 3, False, id="categorical_data"),
        pytest.param(["text,Label", *TEXT_LINES], True, id="label_name"),
        pytest.param(["x,y", *TEXT_LINES], False, id="single_letter_label"),
        pytest.param(["0,1,2", "0.5,1.5,2.5", "3.5,4.5,5.5"], True, id="pandas_names"),
        pytest.param(["1,2,3", "7,4,9", "5,8,6"], False, id="consecutive_data"),
        pytest.param(["2019,2020,town", *DATA_LINES], True, id="years"),
        pytest.param(["2020,2019,town", *DATA_LINES], False, id="decreasing_numbers"),
    ],
)
def test_header_detection(lines, expected):
    assert find_csv_layout(lines).has_header is expected


@pytest.mark.parametrize("assume_header", [False, True])
def test_header_default(assume_header):
    assert find_csv_layout(TEXT_LINES, assume_header=assume_header).has_header is assume_header


def test_known_names():
    assert find_csv_layout(TEXT_LINES, known_names={"alpha"}).has_header


def test_known_names_skip_full_title():
    layout = find_csv_layout(["exported,2024,admin", "age,income,town", *DATA_LINES], known_names=NAMES)
    assert layout == TableLayout(NAMES, True, first_data_row_index=2, title_row_count=1)


def test_forced_header():
    assert find_csv_layout(DATA_LINES, has_header=True).column_names == ["20", "0.5", "Oslo"]


def test_forced_no_header():
    assert find_csv_layout(["age,income,town", *DATA_LINES], has_header=False).column_names == POSITIONAL_NAMES


@pytest.mark.parametrize(
    ("header_lines", "expected"),
    [
        pytest.param(["age,income,town,,"], NAMES, id="trailing_separators"),
        pytest.param(["income,town"], ["column 1", "income", "town"], id="unnamed_index"),
        pytest.param(["0,1,2", "age,income,town"], NAMES, id="numbering_row"),
        pytest.param(["age,income,town", "years,euros,name"], NAMES, id="unit_row"),
        pytest.param(["age,age,"], ["age", "age (column 2)", "column 3"], id="duplicate_and_empty"),
    ],
)
def test_column_names(header_lines, expected):
    layout = find_csv_layout([*header_lines, *DATA_LINES])
    assert layout.column_names == expected
    assert layout.first_data_row_index == len(header_lines)


def test_grouped_header():
    data_lines = [f"{index},{20 + index},1,0" for index in range(6)]
    layout = find_csv_layout(["id,age,pets,", "number,years,cat,dog", *data_lines])
    assert layout.column_names == ["id", "age", "pets: cat", "pets: dog"]
