"""The svmlight reader: exact float parsing, encodings and error messages."""

import gzip
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from rosenblatt.io import read_svmlight, read_svmlight_files, text
from rosenblatt.io.formats.svmlight.parser import SvmlightLineError, parse_svmlight_block

FLOAT_PATTERN = r"[+-]?([0-9]{1,30}\.?|[0-9]{0,25}\.[0-9]{1,30})([eE][+-]?[0-9]{1,3})?"
# Has comments, a qid, unsorted indices, a blank line, a row without features, and no final newline.
IRREGULAR_CONTENT = "# 注释\n+1 qid:3 3:2.5\t1:1 # 4:4\n\n-1\n  2 2:-1e-1 "


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a string or bytes to a temporary file, and returns its path."""

    def write_content(content, name="data.svm"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


def assert_parser_matches_float(literals):
    """Assert that the parser and `float` give identical bits for each literal."""
    content = "".join(f"1 1:{literal}\n" for literal in literals).encode()
    actual = parse_svmlight_block(content, True, False).X.data
    expected = np.array([float(literal) for literal in literals])
    assert_array_equal(actual.view(np.uint64), expected.view(np.uint64))


@given(st.lists(st.from_regex(FLOAT_PATTERN, fullmatch=True)))
def test_arbitrary_literals_match_float(literals):
    edge_cases = ["5e-324", "1e400", "-0", "9007199254740993", "1e00000000000000000001"]
    assert_parser_matches_float([*literals, *edge_cases])


@pytest.mark.parametrize("template", ["{!r}", "{:.16g}", "{:.25e}", "{:.6f}", "{:.22f}"])
def test_random_values_match_float(template):
    rng = np.random.default_rng(0)
    mantissas = rng.standard_normal(60_000)
    # Every second exponent is divided by 40, to cover ordinary magnitudes as well as extreme ones.
    exponents = rng.integers(-300, 300, 60_000) // np.tile([1, 40], 30_000)
    values = mantissas * 10.0**exponents
    assert_parser_matches_float([template.format(value) for value in values.tolist()])


@pytest.mark.parametrize("digit_count", [17, 19, 20, 40])
def test_values_near_rounding_boundary_match_float(digit_count):
    values = 1 + 9 * np.random.default_rng(0).random(2000)
    exponent = digit_count - 1
    midpoints = [Fraction(value) + Fraction(np.spacing(value)) / 2 for value in values]
    mantissas = [int(midpoint * 10**exponent) for midpoint in midpoints]
    assert_parser_matches_float([f"{mantissa + offset}e-{exponent}" for mantissa in mantissas for offset in (-1, 0, 1)])


@given(st.lists(st.text("019:: .-e#qid\n\r\t,x", max_size=30), min_size=30))
def test_arbitrary_input_parses_or_reports_line_number(contents):
    for content in contents:
        try:
            parse_svmlight_block(content.encode() + b"\n", False, True).X.check_format()
        except SvmlightLineError as error:
            line_number = error.args[0]
        else:
            line_number = 1
        assert 1 <= line_number <= len((content + "\n").splitlines())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_newlines_encodings_and_compression(write_file, newline, encoding, compress):
    content = IRREGULAR_CONTENT.replace("\n", newline).encode(encoding)
    X, y = read_svmlight(write_file(compress(content)))
    assert X.toarray().tolist() == [[1, 0, 2.5], [0, 0, 0], [0, -0.1, 0]]
    assert y.tolist() == [1, -1, 2]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("1 2:1 2:3", "index 2 appears twice"),
        ("1 2:1 1:0 2:3", "index 2 appears twice"),
        ("1,2 1:1", "only one label"),
        ("1 3000000000:1", "above the limit"),
        ("1 1:abc", "'abc' is not a number"),
        ("1 1:", "not a number"),
        ("1 -1:2", "expected index:value"),
        ("1 7", "expected index:value"),
        ("1:2 3:4", "no label"),
        ("nan 1:1", "not a finite number"),
    ],
)
def test_error_line_number_across_blocks(write_file, monkeypatch, line, expected_message):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    path = write_file("1 1:1\r\n" * 100 + line + "\n1 1:1\n")
    with pytest.raises(ValueError, match=f"data.svm, line 101: .*{expected_message}"):
        read_svmlight(path)


def test_feature_indices_align_across_files(write_file):
    train_path = write_file("1 0:1 2:1\n", "train")
    test_path = write_file("1 1:5 7:1\n", "test")
    # Index 0 in the training file makes both files zero-based. Read alone, the test file is one-based.
    _, _, X_test, _ = read_svmlight_files([train_path, test_path])
    assert X_test.toarray().tolist() == [[0, 5, 0, 0, 0, 0, 0, 1]]
    X, _ = read_svmlight(test_path, n_features=2)
    assert X.toarray().tolist() == [[5, 0]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"", "no rows"), (gzip.compress(b"1 1:1\n" * 99, mtime=0)[:-9], "truncated or damaged archive")],
    ids=["empty", "truncated"],
)
def test_empty_and_truncated_files_are_rejected(write_file, content, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_svmlight(write_file(content))


@pytest.mark.parametrize("name", ["a9a.gz", "heart_scale", "news20-multiclass.gz"])
def test_public_files_match_scikit_learn(public_data, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**17)
    path = public_data / "svmlight" / name
    X, y = read_svmlight(path)
    expected_X, expected_y = load_svmlight_file(path)
    assert (expected_X != X).nnz == 0
    assert_array_equal(y, expected_y)
