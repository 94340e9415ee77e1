"""The contract of `FileFormat`, checked for every registered format."""

import gzip
import io
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from rosenblatt.io.formats.base import FileFormat, FilePrefix, TableRequest
from rosenblatt.io.formats.registry import FILE_FORMATS
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.io.tables.table import iter_all_blocks

FRAME = pl.DataFrame({"size": [10, 20, 30, 40], "label": [0, 1, 0, 1]})


class Sample(NamedTuple):
    """A file with the rows of `FRAME`, and the column in which its table has the labels."""

    content: bytes
    label_column: str = "label"


def serialise_with(write_file):
    buffer = io.BytesIO()
    write_file(buffer)
    return buffer.getvalue()


def write_workbook(file):
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([FRAME.columns, *FRAME.rows()]):
            sheet.write_row(index, 0, row)


def format_rows(template):
    return "".join(template.format(**row) for row in FRAME.iter_rows(named=True)).encode()


ARFF_HEADER = b"@relation sample\n@attribute size numeric\n@attribute label {0,1}\n@data\n"
SAMPLES = {
    "parquet": Sample(serialise_with(FRAME.write_parquet)),
    "workbook": Sample(serialise_with(write_workbook)),
    "array": Sample(serialise_with(lambda file: np.save(file, FRAME.to_numpy())), "column 2"),
    "json": Sample(FRAME.write_ndjson().encode()),
    "arff": Sample(ARFF_HEADER + format_rows("{size},{label}\n")),
    "fasttext": Sample(format_rows("__label__{label} size {size}\n")),
    "svmlight": Sample(format_rows("{label} 1:{size}\n"), "column 1"),
    "delimited": Sample(FRAME.write_csv().encode()),
}


@pytest.fixture(params=FILE_FORMATS)
def format_name(request):
    return request.param


def open_content(directory, content):
    (directory / "data").write_bytes(content)
    return open_input_file(str(directory / "data"), ReadOptions())


def test_every_format_has_sample():
    assert SAMPLES.keys() == FILE_FORMATS.keys()


def test_first_match_is_own_format(format_name):
    assert isinstance(FILE_FORMATS[format_name], FileFormat)
    prefix = FilePrefix("data", SAMPLES[format_name].content)
    matching_names = (name for name, file_format in FILE_FORMATS.items() if file_format.matches_prefix(prefix))
    assert next(matching_names) == format_name


@pytest.mark.parametrize("content", [b"", b"\0", b"plain text\n"])
def test_only_delimited_matches_arbitrary_prefix(format_name, content):
    assert FILE_FORMATS[format_name].matches_prefix(FilePrefix("data", content)) is (format_name == "delimited")


@pytest.mark.parametrize("encode", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_read_table(tmp_path, format_name, encode):
    sample = SAMPLES[format_name]
    source = open_content(tmp_path, encode(sample.content))
    assert source.format == format_name
    assert isinstance(source.content, str | bytes) is FILE_FORMATS[format_name].is_binary

    table = FILE_FORMATS[format_name].read_table(source, TableRequest(ReadOptions()))
    blocks = list(iter_all_blocks(table))
    frame = pl.concat([block.frame for block in blocks])
    line_numbers = np.concatenate([block.line_numbers for block in blocks])
    assert table.name == source.name
    assert table.describe_format()
    assert frame.columns == table.column_names
    assert frame[sample.label_column].cast(pl.String).to_list() == ["0", "1", "0", "1"]
    assert line_numbers[0] >= 1
    assert np.diff(line_numbers).tolist() == [1, 1, 1]


def test_npz_is_not_workbook(tmp_path):
    content = serialise_with(lambda file: np.savez(file, X=FRAME.to_numpy()))
    assert open_content(tmp_path, content).format == "array"


def test_detection_imports_no_reader(tmp_path):
    for name, sample in SAMPLES.items():
        (tmp_path / name).write_bytes(sample.content)
    script = """
import sys
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file

for path in sys.argv[1:]:
    open_input_file(path, ReadOptions())
print(*sys.modules)
"""
    command = [sys.executable, "-c", script, *SAMPLES]
    modules = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    format_modules = {name for name in modules if name.startswith("rosenblatt.io.formats.")}
    assert format_modules == {"rosenblatt.io.formats.base", "rosenblatt.io.formats.registry"}
    assert "polars" not in modules
