"""Recognise the paragraph ids and the markup in a corpus that has a sentence on each line."""

import re

from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT

_LINE_ID = re.compile(r"[\[(<]?[A-Za-z_]*\d[\w.:-]*[\])>]?(/[a-z]+)?", re.ASCII)
"""Such as 19980101-01-001-002/m, S12 or 7."""
_MARKUP = re.compile(r"\s*</?[A-Za-z][^<>]*>\s*")
_MIN_LINE_COUNT = 3


def has_line_ids(lines: list[str]) -> bool:
    """Return whether nearly all of the non-blank `lines` start with a distinct id, before other words."""
    first_words = [words[0] for line in lines if len(words := line.split(maxsplit=1)) > 1]
    distinct_ids = set(filter(_LINE_ID.fullmatch, first_words))
    return len(distinct_ids) >= max(_MIN_LINE_COUNT, MIN_AGREEMENT * len(lines))


def is_markup_line(line: str) -> bool:
    """Return whether `line` is a single SGML tag, such as <S ID=1> in the Chinese Treebank."""
    return "<" in line and _MARKUP.fullmatch(line) is not None
