"""A file of sentences in any format, and the selection of the tag column that matches a model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.description import FileDescription, FileLayout
from rosenblatt.io.sentences.character_spans import AlignedSpans

# The conventional column names and JSON keys, in order of preference.
TOKEN_COLUMN_NAMES = ("tokens", "token", "words", "word", "form", "char", "character")
PART_OF_SPEECH_NAMES = ("upos", "pos_tags", "pos_tag", "pos")
TAG_COLUMN_NAMES = (
    *("tags", "tag", "ner_tags", "labels", "label", "ner", "ner_tag", "entity", "iob", "bio"),
    *PART_OF_SPEECH_NAMES,
)
PREDICTED_TAGS_KEY = "predicted_tags"
"""The key of the predictions in a JSON record whose `tags` hold something else."""
EMPTY_TAG = "_"
"""CoNLL's placeholder for a field without a value."""
JSON_FORMAT_NAMES = ("json_lines", "json_array")
"""The formats whose columns are keys, which have no positions."""
_MIN_KNOWN_FRACTION = 0.5


def are_text_tags(tags: Collection[Any]) -> bool:
    """Return whether any tag is something other than an integer or its digits."""
    return not all(str(tag).isdecimal() for tag in tags)


class SentenceText(NamedTuple):
    """The decoded content of a text file."""

    name: str
    lines: list[str]
    """The lines without their line feeds, but with any carriage returns."""
    encoding: str


class SentenceDocument(ABC):
    """A file of tokenized sentences, which keeps its `lines` so that it can be written back with new tags.

    The constructor only records the inferred layout. `parse_sentences` then reads the tokens by it.
    """

    def __init__(self, text: SentenceText, layout: FileLayout) -> None:
        self.name = text.name
        self.lines = text.lines
        self.layout = layout
        self.column_types: dict[str, str] = {}
        """The type of each column, where the tag column still counts as "unused"."""
        self.sentences: list[list[Any]] = []
        self.tag_columns: list[str] = []
        """The columns that could hold tags, the most likely first."""
        self.aligned_spans: AlignedSpans | None = None
        """The source of the sentences, if the file has raw text with character spans."""

    @abstractmethod
    def parse_sentences(self) -> None:
        """Fill `sentences`."""

    @abstractmethod
    def read_tags(self, column: str) -> list[list[Any]]:
        """Return the tags in `column`, as a list for each sentence. A tag that the file leaves unspecified is None."""

    @abstractmethod
    def format_with_tags(self, tags: Sequence[Sequence[Any]], column: str | None) -> str:
        """Return the file's text with `tags` in `column`, or in a new column if that is None, and no other change."""

    def is_prose(self, known_tags: Collection[Any], by_character: bool) -> bool:
        """Return whether a file to be tagged is raw text that only resembles this format.

        `known_tags` are the model's tags, and `by_character` is whether its tokens are characters.
        """
        return False

    def describe_file(self, tag_column: str | None) -> FileDescription:
        """Return the description of the file, with the tags in `tag_column`."""
        column_types = dict(self.column_types)
        if tag_column:
            column_types[tag_column] = "tag"
        return FileDescription(self.layout, column_types)

    def select_default_tag_column(self) -> str | None:
        """Return the column to learn if neither an option nor a model selects one."""
        return next(iter(self.tag_columns), None)

    def find_column(self, name: str) -> str | None:
        """Return the tag column for a name in any case, or for a position from 1 or backwards from -1, or None."""
        column_names = list(self.column_types)
        if name.removeprefix("-").isdecimal() and self.layout.format not in JSON_FORMAT_NAMES:
            position = int(name)
            if 0 < position <= len(column_names):
                name = column_names[position - 1]
            elif -len(column_names) <= position < 0:
                name = column_names[position]
        return next((column for column in self.tag_columns if column.casefold() == name.casefold()), None)

    def select_tag_column(
        self, requested_name: str | None, training_name: str | None = None, known_tags: Collection[Any] = ()
    ) -> str | None:
        """Return the column `requested_name`, or else the one that matches a model, or None.

        `training_name` is the name or position of the model's tag column in training, and `known_tags` are its tags.
        """
        if requested_name is not None:
            if column := self.find_column(requested_name):
                return column
            available_names = format_list(self.tag_columns) or "none"
            raise InputError(f"{self.name} has no tags called {requested_name!r}. It has: {available_names}.")

        training_column = None
        is_named = False
        if training_name:
            training_column = self.find_column(training_name)
            is_named = not training_name.isdecimal()
        if training_column and is_named:
            return training_column
        if not known_tags or (is_named and not are_text_tags(known_tags)):
            return None  # Integer tags of different tag sets look alike, so only their name identifies them.
        return self._find_column_by_tags(set(known_tags), training_column)

    def _find_column_by_tags(self, known_tags: set[Any], training_column: str | None) -> str | None:
        """Return the only column that holds `known_tags`, or else an empty one. `training_column` is preferred."""
        training_fraction = 0.0
        if training_column:
            training_fraction = self._compute_tag_fraction(training_column, known_tags)
            if training_fraction > _MIN_KNOWN_FRACTION or self._is_empty_column(training_column):
                return training_column
        matches = [
            column
            for column in self.tag_columns
            if column != PREDICTED_TAGS_KEY and self._compute_tag_fraction(column, known_tags) > _MIN_KNOWN_FRACTION
        ]
        if matches and training_column and training_fraction:
            matches.append(training_column)
        if len(matches) > 1:
            raise InputError(
                f"{self.name} has the model's tags in several columns: {format_list(sorted(matches))}. "
                "Name one with `tags=`."
            )
        if matches:
            return matches[0]
        return next(filter(self._is_empty_column, self.tag_columns), None)

    def _is_empty_column(self, column: str) -> bool:
        return self._compute_tag_fraction(column, {EMPTY_TAG, None}) == 1

    def _compute_tag_fraction(self, column: str, tag_set: set[Any]) -> float:
        """Return the fraction of the tags in `column` that are in `tag_set`, or 0 if it does not hold tags."""
        try:
            tags = [tag for sentence_tags in self.read_tags(column) for tag in sentence_tags]
        except InputError:  # For example, a JSON list whose length differs from the token count.
            return 0
        return sum(tag in tag_set for tag in tags) / max(1, len(tags))
