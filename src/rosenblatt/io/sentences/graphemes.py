"""Patterns for the smallest units of raw text. Those with set operations need the flag `regex.V1`."""

import re

UNSPACED_CLASS = r"[\p{Han}\p{Hiragana}\p{Line_Break=Complex_Context}]"
"""The scripts in which Unicode cannot find a word without a dictionary."""
LETTER_CLASS = rf"[\w--{UNSPACED_CLASS}]"
ADDRESS_PATTERN = (
    rf"(?:https?://|www\.)[{LETTER_CLASS}!#-~]*[{LETTER_CLASS}/]"
    rf"|(?<![{LETTER_CLASS}.+\-])[{LETTER_CLASS}.+\-]{{1,64}}@[{LETTER_CLASS}\-]+(?:\.[{LETTER_CLASS}\-]+)+"
)
"""A URL or an email address."""

_COMBINING_MARKS = (
    "\u0300-\u036f\u0900-\u0903\u093a-\u094f\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u3099\u309a"  # Accents and vowel signs.
    "\ufe00-\ufe0f"  # Variation selectors.
    "\U0001f3fb-\U0001f3ff"  # Skin tones.
)

split_characters = re.compile(rf"[\U0001f1e6-\U0001f1ff]{{2}}|\S(?:[{_COMBINING_MARKS}]|\u200d\S?)*").findall
"""Return the non-whitespace characters of a string, each with its combining marks. Saved segmenters depend on it."""
