"""The interface of a data file format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rosenblatt.io.description import FileLayout
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.spellings import normalise_string

if TYPE_CHECKING:
    from rosenblatt.io.tables.table import Table

_MAX_MATCHED_BYTES = 2**16


class FilePrefix(NamedTuple):
    """The start of a file, from which its format is detected."""

    file_name: str
    """The name to use in messages. Detection never depends on it."""
    content: bytes
    """The first decompressed bytes for a binary format, or the first UTF-8 block of whole lines for a text format."""
    member_names: Sequence[str] = ()
    """The members of a zip container, such as a workbook."""

    def get_lines(self) -> list[str]:
        """Return the text lines that start within the first `_MAX_MATCHED_BYTES`, without their line feeds."""
        stop = self.content.find(b"\n", _MAX_MATCHED_BYTES)
        content = self.content if stop < 0 else self.content[:stop]
        return content.decode(errors="replace").removesuffix("\n").split("\n")


class ExpectedTable(NamedTuple):
    """What an earlier table, such as a model's training file, says about a later one."""

    header: Sequence[str] = ()
    """The earlier table's column names, or nothing if it had no header."""
    required_names: Sequence[str] = ()
    """The names that locate the later table's header."""
    column_counts: Sequence[int] = ()
    """The possible numbers of columns of a later table without a header."""
    layout: FileLayout | None = None
    may_be_prose: bool = False
    """Whether the later table may be a single column of free text."""
    ordinal_period_names: Sequence[str] = ()
    """The columns in which a pandas period is read as its ordinal, as in the model formats before 4."""


class TableRequest(NamedTuple):
    """The options and expectations with which a table is read."""

    read_options: ReadOptions
    expected: ExpectedTable | None = None
    """None for the first training file."""

    @property
    def known_names(self) -> set[str]:
        """The normalised column names that identify a header."""
        names = [*self.expected.header] if self.expected else []
        if self.read_options.label:
            names += [self.read_options.label, *self.read_options.label.split(",")]
        return {normalise_string(name) for name in names if name}

    @property
    def expected_layout(self) -> FileLayout | None:
        return self.expected.layout if self.expected else None


class FileFormat:
    """A format of tables or of tagged sentences, which is detected from the start of a file."""

    prefix_pattern: ClassVar[bytes]
    """The regular expression that the default `matches_prefix` applies to the start of the file."""

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        """Return whether the file has this format, given that no format registered earlier matches it."""
        return re.match(self.prefix_pattern, prefix.content[:_MAX_MATCHED_BYTES]) is not None


class TableFormat(FileFormat, ABC):
    """A format of tables. `FILE_FORMATS` in `registry.py` holds one instance of each."""

    is_binary: ClassVar[bool] = False
    """Whether the format is detected before the file is decoded, and is read from a path or bytes."""

    @abstractmethod
    def read_table(self, source: InputFile, request: TableRequest) -> Table:
        """Return the table in `source`. An implementation imports its reader here, so detection needs no Polars."""
