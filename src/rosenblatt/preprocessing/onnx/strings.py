"""Match strings inside an ONNX graph as Python does, regardless of padding and letter case.

ONNX can change letter case only by the machine's locale, and cannot trim a string. But it can test a cell against a
regular expression. So each value gets a pattern for its spellings, and one test per bit of its index finds the match.
"""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rosenblatt.io.tables.spellings import normalise_category, normalise_string
from rosenblatt.preprocessing.onnx.graph import OnnxGraphBuilder
from rosenblatt.preprocessing.table.encoders import CategoryEncoder
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY

_WHITESPACE_PATTERN = r"[\s\pZ\x0b\x1c-\x1f\x85]"
_NEVER_MATCH_PATTERN = r"[^\s\S]"
_TRAILING_FULL_STOPS_PATTERN = "[.。．｡]*"

_MAX_PATTERN_LENGTH = 40_000
"""In characters. RE2 allows one compiled expression 8 MB."""

_UNMATCHED_CODE = -1
_BOOLEAN_BY_DIGIT = {"0": "false", "1": "true"}

_COMPATIBILITY_SYMBOLS = "ßµºª²³"
_LIGATURE_CODE_POINTS = range(0xFB00, 0xFB03)
_WIDTH_VARIANT_CODE_POINTS = range(0xFF01, 0xFF9E)


def escape_regex(text: str) -> str:
    """Return an RE2 pattern that matches `text` literally."""
    return "".join(character if character.isalnum() else rf"\x{{{ord(character):x}}}" for character in text)


def join_alternatives(patterns: Iterable[str]) -> str:
    """Return a group that matches any of the patterns. It matches nothing if there are none."""
    return f"(?:{'|'.join(patterns) or _NEVER_MATCH_PATTERN})"


def add_regex_match(graph: OnnxGraphBuilder, cells: str, pattern: str) -> str:
    """Return a Boolean tensor of whether each cell matches `pattern`, ignoring case and surrounding whitespace."""
    padded_pattern = f"(?i){_WHITESPACE_PATTERN}*(?:{pattern}){_WHITESPACE_PATTERN}*"
    return graph.add("RegexFullMatch", cells, pattern=padded_pattern)


def add_regex_lookup[Key](
    graph: OnnxGraphBuilder,
    cells: str,
    keys: Sequence[Key],
    build_pattern: Callable[[list[Key]], str],
    values: list[int],
) -> str:
    """Return a tensor that is `values[i + 1]` where a cell matches `keys[i]`, and `values[0]` where it matches no key.

    `build_pattern` returns the pattern that matches any key in a list. A cell must match at most one key.
    """
    bit_tensors = []
    for bit_index in range(len(keys).bit_length()):
        bit = 1 << bit_index
        keys_with_bit = [key for value_index, key in enumerate(keys, 1) if value_index & bit]
        is_match = add_regex_match(graph, cells, build_pattern(keys_with_bit))
        bit_tensors.append(graph.add("Where", is_match, bit, 0))
    value_indices = functools.reduce(functools.partial(graph.add, "Add"), bit_tensors)
    return graph.add("Gather", values, value_indices)


def find_graph_code(encoder: CategoryEncoder, category: str) -> int:
    """Return the category's code in a graph, where an unseen category has the code `len(encoder.categories)`."""
    code = encoder.find_code(category)
    return code if code >= 0 else len(encoder.categories)


def add_category_codes(graph: OnnxGraphBuilder, cells: str, encoder: CategoryEncoder) -> str:
    """Return the tensor of `encoder.encode_cell` for each cell, but with `len(encoder.categories)` if it is unseen."""
    category_count = len(encoder.categories)
    codes = graph.add(
        "LabelEncoder",
        cells,
        keys_strings=encoder.categories,
        values_int64s=list(range(category_count)),
        default_int64=_UNMATCHED_CODE,
    )
    # Only the cells that are not spelt as in training need the slower patterns.
    unmatched_cells = graph.add("Where", graph.add("Less", codes, 0), cells, np.array([""], object))
    for code_by_pattern in _build_pattern_tables(encoder):
        batch_size = _MAX_PATTERN_LENGTH // max(map(len, code_by_pattern), default=1) + 1
        for patterns in itertools.batched(code_by_pattern, batch_size, strict=False):
            code_table = [_UNMATCHED_CODE, *(code_by_pattern[pattern] for pattern in patterns)]
            matched_codes = add_regex_lookup(graph, unmatched_cells, patterns, join_alternatives, code_table)
            codes = graph.add("Where", graph.add("Less", codes, 0), matched_codes, codes)
    return graph.add("Where", graph.add("Less", codes, 0), category_count, codes)


def _build_pattern_tables(encoder: CategoryEncoder) -> list[dict[str, int]]:
    """Return mappings from a pattern to a category code, in order of precedence."""
    missing_pattern = join_alternatives(map(escape_regex, sorted(encoder.missing_markers)))
    missing_codes = {missing_pattern: find_graph_code(encoder, MISSING_CATEGORY)}
    # These categories share their normalised spelling with another, which has precedence in `normalised_codes`.
    case_sensitive_codes = {
        f"(?-i:{escape_regex(category)})": code
        for code, category in enumerate(encoder.categories)
        if encoder.normalised_codes[normalise_category(category)] != code
    }
    spelling_codes = {_build_spelling_pattern(key): code for key, code in encoder.normalised_codes.items() if key}
    return [missing_codes, case_sensitive_codes, spelling_codes]


def _build_spelling_pattern(key: str) -> str:
    """Return the pattern of the cells that `parse_category` and then `normalise_category` convert to `key`."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", key):
        return rf"{key}(?:[ T]00:00:00(?:\.0+)?)?"
    if re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", key):
        return rf"{key.replace(' ', '[ T]')}(?:\.0+)?"

    # The pairs ss, ff, fi and fl may be written as one character.
    pattern = "".join(map(_build_character_pattern, re.findall(r"ss|f[fil]|.", key, re.DOTALL)))
    integer_suffix = rf"(?:\.0|{_TRAILING_FULL_STOPS_PATTERN})"
    if key.isdecimal():
        alternatives = [f"{_build_character_pattern('0')}*{pattern}{integer_suffix}"]
        if key in _BOOLEAN_BY_DIGIT:
            alternatives.append(_build_spelling_pattern(_BOOLEAN_BY_DIGIT[key]))
        return join_alternatives(alternatives)
    if re.fullmatch(r"-\d+", key):
        return pattern + integer_suffix
    return pattern + _TRAILING_FULL_STOPS_PATTERN


@functools.cache
def _build_character_pattern(characters: str) -> str:
    """Return the pattern of one character in its composed, decomposed and full-width forms, or of a ligature pair."""
    if characters == " ":
        return f"{_WHITESPACE_PATTERN}+"
    compatibility_forms = _map_compatibility_forms().get(characters, [])
    if len(characters) == 2:
        separate_pattern = _build_character_pattern(characters[0]) + _build_character_pattern(characters[1])
        return join_alternatives([separate_pattern, *compatibility_forms])
    forms = {characters, unicodedata.normalize("NFD", characters), *compatibility_forms}
    if len(forms) == 1:
        return escape_regex(characters)
    return join_alternatives(map(escape_regex, sorted(forms)))


@functools.cache
def _map_compatibility_forms() -> dict[str, list[str]]:
    """Return, by normalised string, the variants that keyboards produce: ß, ligatures, full-width and half-width."""
    forms = defaultdict(list)
    code_points = [*_LIGATURE_CODE_POINTS, *_WIDTH_VARIANT_CODE_POINTS]
    for character in [*_COMPATIBILITY_SYMBOLS, *map(chr, code_points)]:
        if not character.isupper():
            forms[normalise_string(character)].append(character)
    return forms
