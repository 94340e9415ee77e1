"""The interface of a format of tagged sentences."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from rosenblatt.io.description import SEPARATOR_ALIASES, FileDescription
from rosenblatt.io.formats.base import FileFormat, FilePrefix
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.document import SentenceDocument, SentenceText
from rosenblatt.io.sentences.tokenizer import Tokenizer

MIN_AGREEMENT = 0.9
"""The fraction of the sampled lines or tokens that must fit a pattern for the file to have it."""


class SentenceRequest(NamedTuple):
    """The options and expectations with which sentences are read."""

    read_options: ReadOptions
    expected: FileDescription | None = None
    """The description of a model's training file."""
    tokenizer: Tokenizer | None = None
    """A model's tokenizer, for files of raw text with character spans."""

    @property
    def user_separator(self) -> str | None:
        separator = self.read_options.separator
        if not separator:
            return None
        return SEPARATOR_ALIASES.get(separator, separator)

    def find_training_separator(self, format_name: str, lines: list[str]) -> str | None:
        """Return the separator of a training file of this format, if most of the non-blank `lines` contain it."""
        layout = self.expected.layout if self.expected else None
        if not layout or layout.format != format_name or not layout.separator or layout.separator.isspace():
            return None
        if 2 * sum(layout.separator in line for line in lines) > len(lines):
            return layout.separator
        return None


class SentenceFormat(FileFormat, ABC):
    """A format of tagged sentences. `SENTENCE_FORMATS` in `registry.py` holds one instance of each."""

    name: ClassVar[str]
    """The value of `FileLayout.format`."""
    display_name: ClassVar[str]

    def accepts_separator(self, separator: str) -> bool:
        """Return whether a file for which the user gives `separator` may have this format."""
        return separator == "\t"

    def excludes_table(self, prefix: FilePrefix) -> bool:
        """Return whether a file that matches this format is too characteristic of it to be taken for a table."""
        return True

    @abstractmethod
    def open_document(self, text: SentenceText, request: SentenceRequest) -> SentenceDocument:
        """Infer the layout of the file, and return the document that parses it."""
