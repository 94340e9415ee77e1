"""Count and report the categories of an input file that training did not see."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import polars as pl

from rosenblatt.formatting import format_count

_MAX_TRACKED_CATEGORIES = 100
"""Beyond this many examples, only a column's total matters. Counting every identifier would exhaust the memory."""

_EXAMPLE_COUNT = 3
_MAX_EXAMPLE_LENGTH = 40


class UnseenCategoryCounter:
    """For each column, the number of rows with an unseen category, and examples of those categories."""

    def __init__(self) -> None:
        self._counts_by_column = defaultdict[str, Counter[str]](Counter)
        self._row_counts = Counter[str]()

    def add_categories(self, column_name: str, categories: pl.Series) -> None:
        """Count `categories`, which has one element for each affected row."""
        counts = self._counts_by_column[column_name]
        if len(counts) < _MAX_TRACKED_CATEGORIES:
            counts.update(categories)
        self._row_counts[column_name] += len(categories)

    def describe_columns(self, table_name: str) -> Iterator[str]:
        """Yield a note for each column that had an unseen category."""
        for name, counts in self._counts_by_column.items():
            examples = ", ".join(
                repr(category[:_MAX_EXAMPLE_LENGTH] or "(missing)")
                for category, _ in counts.most_common(_EXAMPLE_COUNT)
            )
            rows = format_count(self._row_counts[name], "row")
            yield f"{table_name}, column {name!r}: {rows} with a category that the model lacks, such as {examples}."
