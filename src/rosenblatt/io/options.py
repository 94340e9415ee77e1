"""The options that control how a file is read and how its columns are used."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import IO, Any


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` that points at the first frame outside this package."""
    package_directory = os.path.dirname(os.path.dirname(__file__))
    warnings.warn(message, skip_file_prefixes=(package_directory,), stacklevel=2)


@dataclass(slots=True, kw_only=True)
class ReadOptions:
    """How to read a file.

    An option that is None or empty is inferred from the file. A column is given by name or by position, from 1.
    """

    encoding: str | None = None
    expected_encodings: Sequence[str] = ()
    """A model's legacy encodings, to which detection is restricted if a file is too short to be conclusive."""
    separator: str | None = None
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    header: bool | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    """Additional strings that mark a missing value."""
    label: str | None = None
    """The label column, or several 0/1 columns with commas between them."""
    expected_labels: Sequence[str] = ()
    """A model's classes, which identify the label column in a file without a header."""
    multi_label: bool | None = None
    """Whether a row may have several labels."""
    weights: str | None = None
    """The column of sample weights for training."""
    groups: str | None = None
    """The column of group ids. Rows with the same id stay in the same fold."""
    time: str | None = None
    """The column of dates or numbers by which the folds are ordered."""
    finds_groups: bool = False
    """Whether an identifier column with repeated values gives the groups, if `groups` and `time` are not set."""
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    ignore: Sequence[str] = ()
    embedding: Any = None
    """The name or directory of a sentence encoder for the text columns."""
    embedding_prompt: str | None = None
    """The prefix of each text for that encoder, in training."""
    drop_remainder: bool = False
    """Whether columns without an explicit type are dropped."""
    scale: bool = True
    marks_missing_values: bool = False
    """Whether a missing number is imputed with a value very close to the mean, by which a model can recognise it."""
    keep: Sequence[str] = ()
    """The columns to copy to the predictions."""
    shown_input_count: int = 0
    """How many of the model's input columns to pass to a report, which never shows any other column."""
    date_order: str | None = None
    """Either "dmy" or "mdy"."""
    labels: str | os.PathLike[str] | None = None
    """The path of a separate file of labels."""
    zero_based: bool | None = None
    """Whether svmlight indices count from 0."""
    extends_model: bool = False
    """Whether these rows update a model, which then gains their new categories and feature indices."""
    pipe_copies: dict[str, IO[bytes]] = field(default_factory=dict)
    """A temporary copy of each pipe, by path, for operations that may read a file twice."""
    on_progress: Callable[[float | None], None] | None = None
    """Called with the fraction of the file that has been read, or None if its size is unknown."""
    on_note: Callable[[str], None] = lambda note: None
    """Called with each informational message."""
    on_warning: Callable[[str], None] = warn_caller
    """Called with each message that a Python caller must see even if it ignores the notes."""

    def __post_init__(self) -> None:
        """Normalise Python arguments: a position may be an integer, and a single item may replace a list."""
        self.missing = _convert_to_strings(self.missing)
        self.numeric = _convert_to_strings(self.numeric)
        self.categorical = _convert_to_strings(self.categorical)
        self.text = _convert_to_strings(self.text)
        self.ignore = _convert_to_strings(self.ignore)
        self.keep = _convert_to_strings(self.keep)
        self.label = ",".join(_convert_to_strings(self.label)) or None
        self.weights = _convert_to_optional_string(self.weights)
        self.groups = _convert_to_optional_string(self.groups)
        self.time = _convert_to_optional_string(self.time)

    @property
    def columns_by_type(self) -> dict[str, Sequence[str]]:
        """The columns that were given an explicit type."""
        return {"number": self.numeric, "category": self.categorical, "text": self.text, "ignore": self.ignore}

    @classmethod
    def pop_from_options(cls, options: dict[str, Any]) -> ReadOptions:
        """Return the read options among the keyword arguments `options`, and remove them from it."""
        names = [option.name for option in fields(cls) if option.name in options]
        return cls(**{name: options.pop(name) for name in names})


def _convert_to_strings(value: Iterable[object] | int | None) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str | int):
        return [str(value)]
    return list(map(str, value))


def _convert_to_optional_string(value: object) -> str | None:
    if value is None:
        return None
    return str(value)
