"""Read ARFF as Weka does: commas and spaces both separate values, and % starts a comment anywhere."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, truncate_text
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.table import CELL_BATCH_SIZE, Table, TableBlock, make_table_from_blocks

type AttributeType = Literal["numeric", "nominal", "string", "date"]
type ArffRow = tuple[int, dict[int, str | None], str]
"""A row's line number, its cells by attribute index (None if missing), and its weight."""

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}%]+""")
_WEIGHTED_ROW = re.compile(r"(?m)^[^%@\n].*[\s,}]\{\s*[\d.eE+-]+\s*\}\s*(%.*)?$")
_WEIGHT_COLUMN_NAME = "instance weight"
_WEIGHT_TOKEN_COUNT = 3
"""A row may end in "{", its weight and "}"."""
_MIN_BLOCK_ROWS = 200
_ATTRIBUTE_TYPES: dict[str, AttributeType] = {
    "numeric": "numeric",
    "real": "numeric",
    "integer": "numeric",
    "string": "string",
}
_ESCAPE_SEQUENCES = {"n": "\n", "t": "\t", "r": "\r"}
_STRPTIME_DIRECTIVES = {
    "y{3,}": "%Y",
    "y+": "%y",
    "M{4,}": "%B",
    "MMM": "%b",
    "M+": "%m",
    "d+": "%d",
    "H+": "%H",
    "h+": "%I",
    "m+": "%M",
    "s+": "%S",
    "S+": "%f",
    "a": "%p",
    "E{4,}": "%A",
    "E+": "%a",
    "[XZ]+": "%z",
    "z+": "%Z",
}
"""The `strptime` directive for each pattern of Java's date format letters. Longer patterns come first."""


class ArffAttribute(NamedTuple):
    """The declaration of one column."""

    attribute_type: AttributeType
    declared_values: list[str]
    """A nominal attribute's values, or a date's format."""

    @property
    def sparse_default(self) -> str | None:
        """The value of a cell that a sparse row omits."""
        if self.attribute_type == "numeric":
            return "0"
        if self.attribute_type == "nominal":
            return self.declared_values[0]
        return None


_WEIGHT_ATTRIBUTE = ArffAttribute("numeric", [])


class ArffReader:
    """An ARFF file in memory, with its header parsed."""

    def __init__(self, source: InputFile) -> None:
        text = b"".join(source.content).decode()
        self.name = source.name
        self.has_weights = bool(_WEIGHTED_ROW.search(text))
        self.attributes: dict[str, ArffAttribute] = {}
        self._lines = text.split("\n")
        self._header_line_count = self._parse_header()

    def _parse_header(self) -> int:
        """Fill `attributes`, and return the number of the @data line."""
        for line_number, line in enumerate(self._lines, 1):
            tokens = _tokenize_line(line)
            if not tokens:
                continue
            match [tokens[0].lower(), *map(_unquote_token, tokens[1:])]:
                case ["@data"]:
                    return line_number
                case ["@attribute", name, *type_tokens] if name not in self.attributes:
                    self.attributes[name] = self._parse_attribute(type_tokens, line_number)
                case ["@relation", *_]:
                    pass
                case _:
                    raise self._make_declaration_error(line_number)
        raise InputError(f"{self.name} has no @data line.")

    def _parse_attribute(self, type_tokens: list[str], line_number: int) -> ArffAttribute:
        match type_tokens:
            case ["{", *values, "}"] if values:
                return ArffAttribute("nominal", list(dict.fromkeys(values)))
            case [type_name, *arguments] if type_name.lower() == "date":
                return ArffAttribute("date", arguments[:1])
            case [type_name, *_] if type_name.lower() in _ATTRIBUTE_TYPES:
                return ArffAttribute(_ATTRIBUTE_TYPES[type_name.lower()], [])
        raise self._make_declaration_error(line_number)

    def _make_declaration_error(self, line_number: int) -> InputError:
        return self.make_error(line_number, "expected a new attribute of type numeric, nominal, string or date")

    def make_error(self, line_number: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line_number}: {cause}.")

    def list_nominal_names(self) -> list[str]:
        return [name for name, attribute in self.attributes.items() if attribute.attribute_type == "nominal"]

    def iter_rows(self) -> Iterator[ArffRow]:
        """Yield the data rows. A sparse row omits the cells that are zero."""
        attribute_count = len(self.attributes)
        for line_number, line in enumerate(self._lines[self._header_line_count :], self._header_line_count + 1):
            tokens = _tokenize_line(line)
            weight = "1"
            if len(tokens) > _WEIGHT_TOKEN_COUNT and tokens[-_WEIGHT_TOKEN_COUNT] == "{" and tokens[-1] == "}":
                weight = tokens[-2]
                tokens = tokens[:-_WEIGHT_TOKEN_COUNT]
            if tokens[:1] == ["{"]:
                yield line_number, self._parse_sparse_row(tokens, line_number), weight
            elif len(tokens) == attribute_count:
                yield line_number, dict(enumerate(map(_parse_cell, tokens))), weight
            elif tokens:
                cause = f"the row has {format_count(len(tokens), 'value')} for {attribute_count:,} attributes"
                raise self.make_error(line_number, cause)

    def _parse_sparse_row(self, tokens: list[str], line_number: int) -> dict[int, str | None]:
        """Return the cells by attribute index, from the tokens of `{index value, ...}`."""
        attribute_count = len(self.attributes)
        # A token that is not an integer becomes an index that is out of range.
        indices = [int(token) if token.isdecimal() else attribute_count for token in tokens[1:-1:2]]
        if tokens[-1] != "}" or len(tokens) % 2 or max(indices, default=0) >= attribute_count:
            cause = f"a sparse row must hold pairs of an index below {attribute_count:,} and a value"
            raise self.make_error(line_number, cause)
        return dict(zip(indices, map(_parse_cell, tokens[2::2]), strict=True))

    def iter_blocks(self) -> Iterator[TableBlock]:
        """Yield the rows as typed columns, of which the first holds the weights if the file has any."""
        block_row_count = max(_MIN_BLOCK_ROWS, CELL_BATCH_SIZE // (1 + len(self.attributes)))
        for rows in itertools.batched(self.iter_rows(), block_row_count, strict=False):
            line_numbers, cells_by_row, weights = zip(*rows, strict=True)
            columns = []
            if self.has_weights:
                columns.append(self._parse_column(_WEIGHT_COLUMN_NAME, list(weights), line_numbers))
            for index, (name, attribute) in enumerate(self.attributes.items()):
                default = attribute.sparse_default
                cells = [row_cells.get(index, default) for row_cells in cells_by_row]
                columns.append(self._parse_column(name, cells, line_numbers))
            yield TableBlock(pl.DataFrame(columns), np.array(line_numbers))

    def _parse_column(self, name: str, cells: list[str | None], line_numbers: Sequence[int]) -> pl.Series:
        """Return `cells` converted to the type of attribute `name`, or raise for the first invalid cell."""
        attribute = self.attributes.get(name, _WEIGHT_ATTRIBUTE)
        strings = pl.Series(name, cells, pl.String)
        column = _convert_column(strings, attribute)
        if column.null_count() > strings.null_count():
            row = int((column.is_null() & strings.is_not_null()).arg_true()[0])
            cause = f"{truncate_text(cells[row])!r} is not a value of the {attribute.attribute_type} attribute {name!r}"
            raise self.make_error(line_numbers[row], cause)
        return column


def read_arff(source: InputFile) -> Table:
    reader = ArffReader(source)
    nominal_names = reader.list_nominal_names()
    type_hints = dict.fromkeys(nominal_names, "category")
    if reader.has_weights:
        type_hints[_WEIGHT_COLUMN_NAME] = "weight"
    return make_table_from_blocks(
        source.name,
        reader.iter_blocks(),
        "ARFF",
        column_type_hints=type_hints,
        nominal_columns=nominal_names,
        has_types=False,
        position_unit="line",
    )


def _convert_column(strings: pl.Series, attribute: ArffAttribute) -> pl.Series:
    """Return `strings` converted to the attribute's type, with null for an invalid cell."""
    if attribute.attribute_type == "numeric":
        return strings.cast(pl.Float64, strict=False)
    if attribute.attribute_type == "nominal":
        return strings.cast(pl.Enum(attribute.declared_values), strict=False)
    if attribute.attribute_type == "date" and attribute.declared_values:
        java_format = attribute.declared_values[0]
        dates = [_convert_to_iso_date(cell, java_format) for cell in strings.to_list()]
        return pl.Series(strings.name, dates, pl.String)
    return strings


def _tokenize_line(line: str) -> list[str]:
    """Return the tokens of `line`, without its comment."""
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquote_token(token: str) -> str:
    is_quoted = len(token) > 1 and token[0] == token[-1] and token[0] in "'\""
    if not is_quoted:
        return token
    return re.sub(r"\\(.)", _unescape_match, token[1:-1])


def _unescape_match(match: re.Match[str]) -> str:
    return _ESCAPE_SEQUENCES.get(match[1], match[1])


def _parse_cell(token: str) -> str | None:
    if token == "?":
        return None
    return _unquote_token(token)


@functools.cache
def _translate_date_format(java_format: str) -> str:
    """Return the `strptime` equivalent of a Java date format, in which literal text is between apostrophes."""
    directives = list(_STRPTIME_DIRECTIVES.values())

    def translate_match(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0][1:-1]
        return directives[match.lastindex - 1]

    field_patterns = [f"({pattern})" for pattern in _STRPTIME_DIRECTIVES]
    return re.sub("|".join([*field_patterns, "'.*?'"]), translate_match, java_format)


def _convert_to_iso_date(cell: str | None, java_format: str) -> str | None:
    """Return `cell` in ISO format, or None if it is invalid. A format without a year gives only the time of day."""
    if not cell:
        return cell
    try:
        timestamp = datetime.strptime(cell, _translate_date_format(java_format))
    except ValueError, re.error:
        return None
    if "y" in java_format:
        return str(timestamp)
    return str(timestamp.time())
