"""Edit the text of a JSON object in place, since serialising it again would reformat its other values."""

import json
import re
from typing import Any

_KEY_PREFIX = re.compile(r'\s*[{,]\s*(?=")')
"""Matches the brace or comma before a key."""


def set_json_value(line: str, key: str, value: Any, has_key: bool) -> str:
    """Return the JSON object `line` with `key` set to `value`, in the line's style of spacing and escaping."""
    comma, colon = (", ", ": ") if '": ' in line else (",", ":")
    serialised_value = json.dumps(value, ensure_ascii=line.isascii(), separators=(comma, colon))
    if has_key:
        start, stop = _find_value_range(line, key)
        return line[:start] + serialised_value + line[stop:]
    brace_offset = line.rindex("}")
    return line[:brace_offset] + comma + json.dumps(key) + colon + serialised_value + line[brace_offset:]


def _find_value_range(line: str, key: str) -> tuple[int, int]:
    """Return the start and stop offsets of the value of the top-level `key` in the JSON object `line`."""
    decoder = json.JSONDecoder()
    ranges_by_key = {}
    value_stop = 0
    while prefix := _KEY_PREFIX.match(line, value_stop):
        current_key, key_stop = decoder.raw_decode(line, prefix.end())
        value_start = len(line) - len(line[key_stop:].lstrip(" \t:"))
        _, value_stop = decoder.raw_decode(line, value_start)
        ranges_by_key[current_key] = (value_start, value_stop)
    return ranges_by_key[key]
