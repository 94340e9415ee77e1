"""The registry of data file formats, and format detection.

To add a format, subclass `TableFormat` and add an instance to `FILE_FORMATS`. Importing this module loads no reader.
"""

import io
import itertools
import re
from typing import TYPE_CHECKING

from rosenblatt.errors import InputError
from rosenblatt.io.formats.base import FilePrefix, TableFormat, TableRequest
from rosenblatt.io.input_file import InputFile

if TYPE_CHECKING:
    from rosenblatt.io.tables.table import Table

_SVMLIGHT_ROW = re.compile(rb"\s*([^\s:]+\s+)?(qid:\S+\s+)?-?\d+:[^\s,;:]*(\s*$|\s+[^\s,;]*:|\s+[^\s,;]+\s+\d+:)")
_SVMLIGHT_SAMPLE_ROWS = 50
_VOWPAL_WABBIT_ROW = re.compile(
    rb"([-+\d.]+ +)([-+\d.]+ +)*('?[\w-]+)?\|(\w\S*( +[^\s|]+)+|( +[^\s|]+)*? +\S+:[-\d.]+)( |\r?$)"
)
_VOWPAL_WABBIT_MATCHED_BYTES = 1000
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__")


class ParquetFormat(TableFormat):
    """A Parquet file, or a directory of them."""

    is_binary = True
    prefix_pattern = rb"PAR1"

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.parquet import read_parquet

        return read_parquet(source, request)


class WorkbookFormat(TableFormat):
    """A spreadsheet in a zip container (.xlsx, .ods) or an OLE container (.xls)."""

    is_binary = True
    prefix_pattern = rb"PK\x03\x04|\xd0\xcf\x11\xe0"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return super().matches_prefix(prefix) and not _is_npz_archive(prefix)

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.workbook import read_workbook

        return read_workbook(source, request)


class ArrayFormat(TableFormat):
    """NumPy's .npy and .npz, and the IDX files of MNIST."""

    is_binary = True
    prefix_pattern = rb"\x93NUMPY|\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return super().matches_prefix(prefix) or _is_npz_archive(prefix)

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.arrays import read_array

        return read_array(source)


class JsonFormat(TableFormat):
    """JSON lines or a JSON document, which may start with comment lines."""

    prefix_pattern = rb'(\s*(#|//)[^\n]*\n)*\s*(\[\s*)*\{\s*"[^\n]*"\s*:'

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.json_records import read_json

        return read_json(source)


class ArffFormat(TableFormat):
    """Weka's ARFF."""

    prefix_pattern = rb"(?i)(\s*%[^\n]*\n)*\s*@relation\b"

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.arff import read_arff

        return read_arff(source)


class FastTextFormat(TableFormat):
    """fastText's labelled lines."""

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        """Return whether most lines have a word that starts with `__label__`, and the first is no table header."""
        if b"__label__" not in prefix.content:
            return False
        lines = list(filter(str.strip, prefix.get_lines()))
        has_label = [bool(_FASTTEXT_LABEL.search(line)) for line in lines]
        may_have_header = not has_label[0] and ("\t" in lines[0] or "," in lines[0])
        return 2 * sum(has_label) > len(lines) and not may_have_header

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.fasttext import read_fasttext

        return read_fasttext(source, request)


class DelimitedFormat(TableFormat):
    """Delimited text such as CSV. It matches any text, so it is registered last."""

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return True

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        from rosenblatt.io.formats.delimited.reader import read_delimited

        return read_delimited(source, request)


class SvmlightFormat(TableFormat):
    """The svmlight (LIBSVM) format, which `formats.svmlight` parses into sparse matrices without a table."""

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        """Return whether at least half of the first rows are svmlight. Raise for Vowpal Wabbit's similar format."""
        if b":" not in prefix.content and b"|" not in prefix.content:
            return False
        lines = (line.partition(b"#")[0] for line in io.BytesIO(prefix.content))
        lines_with_features = (line for line in lines if len(line.split()) > 1 or b":" in line)
        rows = list(itertools.islice(lines_with_features, _SVMLIGHT_SAMPLE_ROWS))
        if not rows:
            return False
        if all(_VOWPAL_WABBIT_ROW.match(row[:_VOWPAL_WABBIT_MATCHED_BYTES]) for row in rows):
            raise InputError(
                f"{prefix.file_name} is in Vowpal Wabbit's format, which is not read. "
                "Convert it to svmlight or a table."
            )
        match_count = sum(bool(_SVMLIGHT_ROW.match(row)) for row in rows)
        return 2 * match_count >= len(rows)

    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        """Return the lines parsed as delimited text, for a caller that requires a table, such as a file of labels."""
        return DelimitedFormat().read_table(source, request)


FILE_FORMATS: dict[str, TableFormat] = {
    "parquet": ParquetFormat(),
    "workbook": WorkbookFormat(),
    "array": ArrayFormat(),
    "json": JsonFormat(),
    "arff": ArffFormat(),
    "fasttext": FastTextFormat(),
    "svmlight": SvmlightFormat(),
    "delimited": DelimitedFormat(),
}
"""The formats in detection order, keyed by the value of `InputFile.format`."""


def detect_binary_format(prefix: FilePrefix) -> str | None:
    """Return the name of the first binary format that matches `prefix`, or None."""
    for name, file_format in FILE_FORMATS.items():
        if file_format.is_binary and file_format.matches_prefix(prefix):
            return name
    return None


def detect_text_format(prefix: FilePrefix) -> str:
    """Return the name of the first text format that matches `prefix`."""
    return next(
        name
        for name, file_format in FILE_FORMATS.items()
        if not file_format.is_binary and file_format.matches_prefix(prefix)
    )


def _is_npz_archive(prefix: FilePrefix) -> bool:
    return bool(prefix.member_names) and prefix.member_names[0].endswith(".npy")
