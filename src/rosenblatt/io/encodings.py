"""Detect a text encoding with a single call to chardet."""

import codecs
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_LEGACY_ENCODINGS = ("gb18030", "big5hkscs", "cp932", "cp949", "cp1252")
# No byte below 0x30 is part of a multibyte character in any of these encodings, UTF-16 apart.
_NON_ASCII_WORD = re.compile(rb"(?<![\x30-\xff])[\x30-\x7f]*+[\x80-\xff][\x30-\xff]*+")
_WINDOW_BYTES = 200_000
_MAX_WORD_COUNT = 20_000
_MIN_CONCLUSIVE_BYTES = 24
"""From this many non-ASCII bytes in distinct words, detection among all the encodings is reliable."""
_MIN_ENCODABLE_FRACTION = 0.9
_MAX_ASCII_BYTE = 127
_ASCII_BYTES = bytes(range(_MAX_ASCII_BYTE + 1))
_SUPERSET_CODECS = {"gbk": "gb18030", "gb2312": "gb18030", "big5": "big5hkscs"}


def detect_encoding(content: bytes, expected_encodings: Sequence[str] = ()) -> str:
    """Return the codec name for `content`. A short sample is limited to Unicode and `expected_encodings`."""
    import chardet

    sample = content if b"\0" in content else _sample_non_ascii_words(content)
    legacy_encodings: Sequence[str] = _LEGACY_ENCODINGS
    if expected_encodings and len(sample.translate(None, _ASCII_BYTES)) < _MIN_CONCLUSIVE_BYTES:
        legacy_encodings = expected_encodings
    result = chardet.detect(
        sample,
        include_encodings=[*_UNICODE_ENCODINGS, *legacy_encodings],
        no_match_encoding=legacy_encodings[-1],
        compat_names=False,  # The older names are those of narrower codecs, which fail on rarer characters.
    )
    return (result["encoding"] or "utf-8").lower()


def _sample_non_ascii_words(content: bytes) -> bytes:
    """Return the distinct non-ASCII words in a window that starts at the first line with one.

    chardet classifies text with few distinct characters as Windows-1252, however often a table repeats them.
    """
    first_offset = int(np.argmax(np.frombuffer(content, np.uint8) > _MAX_ASCII_BYTE))
    line_start = content.rfind(b"\n", 0, first_offset) + 1
    window = content[line_start : first_offset + _WINDOW_BYTES]
    words = _NON_ASCII_WORD.findall(window)
    sample = b" ".join(dict.fromkeys(words))
    # chardet tolerates an incomplete character at the end of a sample. Only a truncated word may have one.
    if words and window.endswith(words[-1]):
        return sample
    return sample + b" "


def find_expected_encodings(training_encoding: str | None, words: Iterable[str]) -> list[str]:
    """Return the legacy encodings that a model's later files are likely to have.

    That is the encoding of the training file, or else each one that can represent the model's `words`.
    """
    codec_name = codecs.lookup(training_encoding or "ascii").name
    codec_name = _SUPERSET_CODECS.get(codec_name, codec_name)
    if codec_name in _LEGACY_ENCODINGS:
        return [codec_name]
    non_ascii_words = itertools.islice(itertools.filterfalse(str.isascii, words), _MAX_WORD_COUNT)
    letters = {letter for letter in "".join(non_ascii_words) if letter.isalpha() and not letter.isascii()}
    if not letters:
        return []
    encodings = [encoding for encoding in _LEGACY_ENCODINGS if _can_encode(encoding, letters)]
    # The East Asian encodings have some accented letters too, but are not used for European text.
    if "cp1252" in encodings:
        return ["cp1252"]
    return encodings


def _can_encode(encoding: str, letters: set[str]) -> bool:
    """Return whether `encoding` represents at least `_MIN_ENCODABLE_FRACTION` of `letters`."""
    encodable_count = sum(bool(letter.encode(encoding, "ignore")) for letter in letters)
    return encodable_count >= _MIN_ENCODABLE_FRACTION * len(letters)
