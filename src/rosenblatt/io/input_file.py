"""An opened data file of a known format, as the readers receive it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from rosenblatt.io.text import TextFile

FRAME_FORMAT = "frame"
"""The format of a table in memory."""


class InMemoryTable(str):
    """A data frame that stands where a path is expected. As a string, it is the name to use in messages."""

    data: Any

    def __new__(cls, data: Any) -> Self:
        name = super().__new__(cls, "the data frame")
        name.data = data
        return name

    def __getnewargs__(self) -> tuple[Any]:
        return (self.data,)


class SvmlightNames(NamedTuple):
    """The names behind the indices and labels of svmlight rows that were converted from a format with names."""

    feature_names: list[str]
    label_name: str
    classes: list[str]


@dataclass(slots=True)
class InputFile:
    """An opened data file whose content has not been parsed."""

    name: str
    """The name to use in messages."""
    format: str
    """A key of `FILE_FORMATS`, such as "delimited" or "svmlight"."""
    content: Any
    """For a text format, an iterator over UTF-8 blocks of whole lines. For a binary format, the path or the bytes."""
    text_file: TextFile | None = None
    reopen: Callable[[], InputFile] | None = None
    """Opens a text file again from its start. It is None for a pipe."""
    svmlight_names: SvmlightNames | None = None

    def peek_first_block(self) -> bytes:
        """Return the first block of a text file, without consuming it."""
        first_block: bytes = next(self.content)
        self.content = itertools.chain([first_block], self.content)
        return first_block
