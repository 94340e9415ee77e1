"""Select the column of entity tags among several columns without names."""

from collections import Counter
from collections.abc import Iterable, Mapping

from rosenblatt.core.sequence.spans import split_span_tag
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list

_MIN_SPAN_TAG_FRACTION = 0.9
_MIN_NESTED_FRACTION = 0.9
_NOUN_PHRASE_TYPE = "-NP"
"""A column with this entity type holds syntactic chunks."""


def is_span_tag(cell: str) -> bool:
    """Return whether `cell` is O, or has a letter and an entity type, as B-PER and PER-B do."""
    letter, entity_type = split_span_tag(cell)
    return cell == "O" or bool(letter and entity_type)


def are_span_tags(cells: Iterable[str]) -> bool:
    counts = Counter(cells)
    span_tag_count = sum(count for cell, count in counts.items() if is_span_tag(cell))
    return span_tag_count >= _MIN_SPAN_TAG_FRACTION * counts.total()


def select_unnamed_tag_column(file_name: str, columns: Mapping[str, list[str]]) -> str:
    """Return the last of `columns`, or the outermost of several nested entity columns.

    Raise `InputError` if the entity tags are not last, or if several columns have entities that are not nested.
    """
    # A constant column, such as the annotator's name, has nothing to learn from.
    columns = {name: cells for name, cells in columns.items() if len(set(cells)) > 1 or cells[0] == "O"} or columns
    last_name = list(columns)[-1]
    entity_names = [name for name, cells in columns.items() if has_entities(cells)]
    if entity_names in ([], [last_name]):
        return last_name
    if are_span_tags(columns[last_name]):
        for name in entity_names:
            if all(_is_nested(columns[other], columns[name]) for other in entity_names if other != name):
                return name
    candidates = [f"{name} ({_list_examples(columns[name])})" for name in dict.fromkeys([*entity_names, last_name])]
    raise InputError(f"{file_name} has tags in several columns: {format_list(candidates)}. Name one with `tags=`.")


def has_entities(cells: list[str]) -> bool:
    """Return whether `cells` are span tags that mark named entities."""
    entity_types = {split_span_tag(cell)[1] for cell in set(cells) if cell != "O" and is_span_tag(cell)}
    return bool(entity_types) and _NOUN_PHRASE_TYPE not in entity_types and are_span_tags(cells)


def _is_nested(inner_cells: list[str], outer_cells: list[str]) -> bool:
    """Return whether `inner_cells` tag fewer tokens, which nearly all lie in the spans of `outer_cells`."""
    is_covered = [outer != "O" for inner, outer in zip(inner_cells, outer_cells, strict=True) if inner != "O"]
    outer_count = len(outer_cells) - outer_cells.count("O")
    return len(is_covered) < outer_count and sum(is_covered) >= _MIN_NESTED_FRACTION * len(is_covered)


def _list_examples(cells: list[str]) -> str:
    return ", ".join(cell for cell, _ in Counter(cells).most_common(3))
