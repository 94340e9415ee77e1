"""Normalise strings, and merge the spellings of a value that differ only in case, spacing or punctuation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from rosenblatt.messages import Message

_FULL_STOPS = ".。"
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_MAX_SHORT_CODE_LENGTH = 2
_SHORT_WORDS = ("no", "ok", "ja", "si")
"""Ordinary words that are as short as a code."""
_RARE_SPELLING_RATIO = 10
"""A short code is merged only into a spelling that is at least this many times as frequent."""


def normalise_string(word: str) -> str:
    """Return `word` in Unicode form NFKC, case-folded and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", word).split()).casefold()


def normalise_word(word: str) -> str:
    """Return `word` as `normalise_string` does, but without a final full stop, and with the case of a code kept.

    In a code such as Cm7 or qRsT, the case is significant.
    """
    collapsed = " ".join(unicodedata.normalize("NFKC", word).split())
    word = collapsed.rstrip(_FULL_STOPS) or word
    letter_runs = re.findall(r"[a-zA-Z]+", word)
    has_ordinary_case = all(run.islower() or run.isupper() or run.istitle() for run in letter_runs)
    if has_ordinary_case and not re.search(r"[a-zA-Z]\d|\d[a-zA-Z]", word):
        return word.casefold()
    return word


def normalise_category(word: str, keep_codes: bool = False) -> str:
    """Return `word` normalised, without a final full stop. With `keep_codes`, the case of a code is kept.

    Leading zeros are removed and Booleans become 1 and 0, since spreadsheets convert both to numbers.
    """
    key = normalise_word(word) if keep_codes else normalise_string(word).rstrip(_FULL_STOPS)
    key = key or word
    if key.isdecimal():
        return key.lstrip("0") or "0"
    return _BOOLEAN_DIGITS.get(key, key)


def find_canonical_spellings(
    counts: Counter[str], key: Callable[[str], str], keep_short: bool = True
) -> dict[str, str]:
    """Return a mapping from each word in `counts` to the most frequent word with the same `key`.

    With `keep_short`, codes that are frequent in several spellings, such as Aa and AA or 0389 and 389, stay distinct.
    """
    most_frequent_by_key: dict[str, str] = {}
    canonical_spellings = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        most_frequent = most_frequent_by_key.setdefault(key(word), word)
        is_frequent = _RARE_SPELLING_RATIO * counts[word] > counts[most_frequent]
        if keep_short and is_frequent and _are_codes(word, most_frequent):
            canonical_spellings[word] = word
        else:
            canonical_spellings[word] = most_frequent
    return canonical_spellings


def _are_codes(word: str, other_word: str) -> bool:
    if word.isdecimal() and other_word.isdecimal():
        return len(word) != len(other_word)
    return len(word) == len(other_word) <= _MAX_SHORT_CODE_LENGTH and word.lower() not in _SHORT_WORDS


def describe_merged_spellings(canonical_spellings: dict[str, str]) -> list[str]:
    """Return a phrase such as "'Yes' as 'yes'" for each word that is merged into another."""
    return [
        Message("merged_spelling", spelling=word, canonical=canonical)
        for word, canonical in canonical_spellings.items()
        if word != canonical
    ]
