"""Print results on standard output and notes on standard error. The module implements `tasks.base.Console`."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rosenblatt.cli.option_names import replace_parameters_with_flags
from rosenblatt.formatting import escape_control_characters, format_table_lines, truncate_text


def log_message(line: str) -> None:
    """Print a note on standard error, with its Python parameters rewritten as flags."""
    print(escape_control_characters(replace_parameters_with_flags(line)), file=sys.stderr)


def print_line(line: str = "") -> None:
    """Print a line of the result, with its control characters escaped."""
    print(escape_control_characters(line), flush=True)


def print_json(result: dict[str, Any]) -> None:
    """Print `result`, which may contain NumPy arrays and scalars, as one line of JSON."""
    print(json.dumps(result, default=lambda numpy_value: numpy_value.tolist()), flush=True)


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with aligned columns. Long cells are truncated."""
    cells = [[truncate_text(escape_control_characters(cell)) for cell in row] for row in (header, *rows)]
    for line in format_table_lines(cells):
        print_line(line)
