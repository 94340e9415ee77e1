"""The typed description of a data file, which inference returns, parsing follows and a model stores."""

from dataclasses import asdict, dataclass, field
from typing import Any

from rosenblatt.errors import InputError

NO_SEPARATOR = "\x1f"
"""The separator of a table with one column: a control character that text does not normally contain."""
SEPARATOR_DESCRIPTIONS = {
    "\t": "tabs",
    ";": "semicolons",
    ",": "commas",
    "|": "bars",
    " ": "spaces",
    "，": "full-width commas",
}
"""The separators that are detected."""
SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
DROPPED_COLUMN_TYPES = ("identifier", "counter", "unique_string", "empty", "ignore", "unused")

_ENCODING_DISPLAY_NAMES = {
    "gb18030": "GBK",
    "big5hkscs": "Big5",
    "cp932": "Shift JIS",
    "cp949": "EUC-KR",
    "windows-1252": "Windows-1252",
    "cp1252": "Windows-1252",
}


@dataclass(frozen=True)
class FileLayout:
    """How a file is split into rows and cells. A field that does not apply to the format is None.

    Attributes
    ----------
    format : str
        Such as "delimited", "workbook", "parquet" or "conllu".
    encoding : str or None
        The codec of a text file.
    separator : str or None
        The characters between cells, between a word and its tag, or between a segmenter's words.
    quote : str or None
        The character that encloses a cell.
    has_header : bool
        Whether the file names its columns.
    title_row_count : int
        The number of non-blank rows before the data, apart from one header row.
    sheet : str or None
        The name of a workbook's sheet.
    """

    format: str
    encoding: str | None = None
    separator: str | None = None
    quote: str | None = None
    has_header: bool = False
    title_row_count: int = 0
    sheet: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, as a model file stores them."""
        return asdict(self)

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> FileLayout:
        """Return the validated layout from the result of `to_dict`."""
        layout = cls(**entry)
        strings = (layout.format, layout.encoding, layout.separator, layout.quote, layout.sheet)
        if not all(isinstance(value, str | None) for value in strings) or layout.separator == "":
            raise InputError("its file layout is malformed")
        return layout


@dataclass(frozen=True)
class FileDescription:
    """How a file is read: its layout, and the use of each column.

    Parameters
    ----------
    layout : FileLayout or None
        None for a model that was not trained on a table or a file, or that has a format version before 4.
    column_types : dict
        By column name: "number", "duration", "date", "category" or "text" for a feature; "label", "weight" or "group";
        "token", "tag" or "sentence_id"; or the reason why it is dropped, which is "identifier", "counter",
        "unique_string", "empty", "ignore" or "unused".
    """

    layout: FileLayout | None = None
    column_types: dict[str, str] = field(default_factory=dict)

    def select_columns(self, *column_types: str) -> list[str]:
        """Return the columns of some types.

        Parameters
        ----------
        *column_types : str
            Such as "label" or "text".

        Returns
        -------
        list of str
            The names, in the order of the file.
        """
        return [name for name, column_type in self.column_types.items() if column_type in column_types]

    @property
    def dropped_columns(self) -> list[str]:
        """The columns that the model does not read."""
        return self.select_columns(*DROPPED_COLUMN_TYPES)

    def to_dict(self) -> dict[str, Any]:
        """Return the description as `train --json` prints it.

        Returns
        -------
        dict
            The `layout` and the `column_types`.
        """
        return asdict(self)

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> FileDescription:
        """Return the validated description from the result of `to_dict`."""
        layout = FileLayout.from_dict(entry["layout"]) if entry["layout"] else None
        return cls(layout, {str(name): str(value) for name, value in entry["column_types"].items()})


def describe_encoding(encoding: str) -> str:
    """Return the name under which users know a codec."""
    return _ENCODING_DISPLAY_NAMES.get(encoding, encoding.upper().replace("_", "-"))


def describe_separator(separator: str) -> str:
    if separator == NO_SEPARATOR:
        return "one column"
    return SEPARATOR_DESCRIPTIONS.get(separator, repr(separator))
