"""The features of string tokens, hashed in compiled code.

A token has attributes, such as its last three letters. A template combines up to three attributes of the token and its
neighbours into one feature. A set of templates is an array of shape templates × 3 × 2, whose innermost pairs are an
attribute and the offset of the token that it is taken from. Unused pairs have `NO_ATTRIBUTE`.

Saved models store their templates, but depend on these attributes and hashes.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.preprocessing.text.characters import CharacterTable, is_unspaced, mix_hash

_MAX_AFFIX_LENGTH = 5
_LONG_SHAPE_LENGTH = 8
_MAX_TEMPLATE_SIZE = 3

NO_ATTRIBUTE = 0
SPELLING_ATTRIBUTE = 1
"""The token exactly as written."""
WORD_ATTRIBUTE = 2
"""The token in lower case, with every digit replaced by 0."""
SHAPE_ATTRIBUTE = 3
"""The character classes with repeats collapsed, such as Xx for Paris."""
LONG_SHAPE_ATTRIBUTE = 4
"""The classes of the first `_LONG_SHAPE_LENGTH` characters, such as Xxxxx for Paris."""
FIRST_PREFIX_ATTRIBUTE = 5
"""The prefix of length 1. The longer prefixes follow it, and then the suffixes."""
FIRST_SUFFIX_ATTRIBUTE = FIRST_PREFIX_ATTRIBUTE + _MAX_AFFIX_LENGTH
ATTRIBUTE_COUNT = FIRST_SUFFIX_ATTRIBUTE + _MAX_AFFIX_LENGTH

_ATTRIBUTE_NAMES = [
    "",
    "spelling",
    "word",
    "shape",
    "long shape",
    *(f"first {length}" for length in range(1, _MAX_AFFIX_LENGTH + 1)),
    *(f"last {length}" for length in range(1, _MAX_AFFIX_LENGTH + 1)),
]

BIAS_FEATURE_NAME = "(any token)"
"""The name of the feature that every token has."""

_CHARACTER_LEVEL_FRACTION = 0.9
"""If a larger fraction of the tokens are single characters, `CHARACTER_TEMPLATES` are used."""

_SHAPE_SHIFT = 32
"""The bit position of the shape in a value of `_encode_character`."""

_IMPLICIT_ONES = np.zeros(0, np.float32)

type _Template = list[tuple[int, int]]


class HashedFeatures(NamedTuple):
    """The features of some tokens, in CSR form with one row per token."""

    keys: Array
    """The uint64 hash of each feature."""
    values: Array
    """The value of each feature, or an empty array if every value is 1."""
    indptr: Array

    @classmethod
    def from_key_matrix(cls, keys: Array) -> HashedFeatures:
        """Return the indicator features whose keys have shape (tokens, features per token)."""
        return cls(keys.reshape(-1), _IMPLICIT_ONES, np.arange(0, keys.size + 1, keys.shape[1]))


def _pad_template(template: _Template) -> _Template:
    return template + [(NO_ATTRIBUTE, 0)] * (_MAX_TEMPLATE_SIZE - len(template))


def _make_template(attribute: int, *offsets: int) -> _Template:
    """Return the template that combines one attribute of the tokens at `offsets`."""
    return [(attribute, offset) for offset in offsets]


def _build_word_templates() -> Array:
    longest_prefix = FIRST_PREFIX_ATTRIBUTE + _MAX_AFFIX_LENGTH - 1
    three_letter_suffix = FIRST_SUFFIX_ATTRIBUTE + 2
    templates: list[_Template] = [[]]  # The empty template is the bias feature.
    for attribute in range(SPELLING_ATTRIBUTE, ATTRIBUTE_COUNT):
        if attribute != longest_prefix:
            templates.append(_make_template(attribute, 0))
    templates += [_make_template(WORD_ATTRIBUTE, offset) for offset in (-2, -1, 1, 2)]
    templates += [_make_template(SHAPE_ATTRIBUTE, offset) for offset in (-2, -1, 1, 2)]
    templates += [_make_template(three_letter_suffix, offset) for offset in (-1, 1)]
    templates += [_make_template(WORD_ATTRIBUTE, offset, offset + 1) for offset in (-2, -1, 0, 1)]
    templates.append(_make_template(SHAPE_ATTRIBUTE, -1, 0, 1))
    templates.append([(WORD_ATTRIBUTE, -1), (SHAPE_ATTRIBUTE, 0)])
    templates.append([(SHAPE_ATTRIBUTE, 0), (WORD_ATTRIBUTE, 1)])
    return np.array([_pad_template(template) for template in templates], np.int64)


def _build_character_templates() -> Array:
    templates: list[_Template] = [[]]  # The empty template is the bias feature.
    templates += [_make_template(WORD_ATTRIBUTE, offset) for offset in (-2, -1, 0, 1, 2)]
    templates += [_make_template(WORD_ATTRIBUTE, offset, offset + 1) for offset in (-2, -1, 0, 1)]
    templates.append(_make_template(WORD_ATTRIBUTE, -1, 1))
    templates.append(_make_template(WORD_ATTRIBUTE, -1, 0, 1))
    templates.append(_make_template(SHAPE_ATTRIBUTE, -1, 0, 1))
    return np.array([_pad_template(template) for template in templates], np.int64)


WORD_TEMPLATES = _build_word_templates()
CHARACTER_TEMPLATES = _build_character_templates()
NO_TEMPLATES = np.zeros((0, _MAX_TEMPLATE_SIZE, 2), np.int64)


def select_templates(tokens: Sequence[str]) -> Array:
    """Return the templates for single characters if nearly all the tokens are, and otherwise those for words."""
    single_character_count = sum(len(token) == 1 for token in tokens)
    if single_character_count > _CHARACTER_LEVEL_FRACTION * len(tokens):
        return CHARACTER_TEMPLATES
    return WORD_TEMPLATES


def find_attribute_template(templates: Array, attribute: int) -> int:
    """Return the index of the template that consists of only this attribute of the current token."""
    is_match = (templates == _pad_template(_make_template(attribute, 0))).all(axis=(1, 2))
    return int(is_match.argmax())


def _fold_character(character: str) -> tuple[str, str]:
    """Return the characters that represent `character` in the word attribute and in the shape attributes."""
    if character.isdecimal():
        return "0", "0"
    if character.isnumeric():
        return character, "1"
    is_combining_mark = unicodedata.category(character)[0] == "M"
    if not (character.isalpha() or is_combining_mark):
        return character, character
    lower_case = character.lower()[0]
    if character.isupper():
        return lower_case, "X"
    if is_unspaced(character):
        return lower_case, "字"
    return lower_case, "x"


def _encode_character(character: str) -> int:
    """Return the code points of `_fold_character` in one integer. The shape's is incremented, so it is never 0."""
    normalised = unicodedata.normalize("NFKC", character)
    if len(normalised) == 1:
        character = normalised
    word_character, shape_character = _fold_character(character)
    return ord(word_character) | ((ord(shape_character) + 1) << _SHAPE_SHIFT)


_CHARACTER_CODES = CharacterTable(_encode_character, np.uint64)


def hash_token_attributes(tokens: Sequence[str]) -> Array:
    """Return the uint64 hashes of the attributes, as tokens × `ATTRIBUTE_COUNT`."""
    attributes = np.empty((len(tokens), ATTRIBUTE_COUNT), np.uint64)
    token_lengths = np.fromiter(map(len, tokens), np.int64)
    code_points, character_codes = _CHARACTER_CODES.look_up_text("".join(tokens))
    _hash_attributes(code_points, character_codes, token_lengths, attributes)
    return attributes


def hash_template_keys(attributes: Array, sequence_offsets: Array, templates: Array) -> Array:
    """Return the feature keys, as tokens × templates. `attributes` is the result of `hash_token_attributes`."""
    keys = np.empty((len(attributes), len(templates)), np.uint64)
    _hash_templates(attributes, sequence_offsets, templates, keys)
    return keys


def describe_template_features(tokens: Sequence[str], token_index: int, templates: Array) -> list[str]:
    """Return a name such as "word[-1] of 'in' and shape of 'Paris'" for each feature of one token in a sequence."""
    names = []
    for template in templates.tolist():
        descriptions = [
            _describe_attribute(tokens, token_index, attribute, offset)
            for attribute, offset in template
            if attribute != NO_ATTRIBUTE
        ]
        names.append(" and ".join(descriptions) or BIAS_FEATURE_NAME)
    return names


def _describe_attribute(tokens: Sequence[str], token_index: int, attribute: int, offset: int) -> str:
    name = _ATTRIBUTE_NAMES[attribute]
    if offset:
        name += f"[{offset:+}]"
    source_index = token_index + offset
    if source_index < 0:
        return f"{name} past the start"
    if source_index >= len(tokens):
        return f"{name} past the end"
    return f"{name} of {tokens[source_index]!r}"


@jit_cached
def _hash_attributes(code_points: Array, character_codes: Array, token_lengths: Array, attributes: Array) -> None:
    """Fill `attributes`. The first two arrays have one element per character of the concatenated tokens."""
    start = 0
    word_mask = np.uint64(2**_SHAPE_SHIFT - 1)
    shape_shift = np.uint64(_SHAPE_SHIFT)
    for token_index in range(len(token_lengths)):
        token_attributes = attributes[token_index]
        length = token_lengths[token_index]
        spelling_hash = np.uint64(1)
        word_hash = np.uint64(1)
        shape_hash = np.uint64(1)
        long_shape_hash = np.uint64(1)
        previous_shape = np.uint64(0)
        for index in range(length):
            shape = character_codes[start + index] >> shape_shift
            spelling_hash = mix_hash(spelling_hash, code_points[start + index])
            word_hash = mix_hash(word_hash, character_codes[start + index] & word_mask)
            if shape != previous_shape:
                shape_hash = mix_hash(shape_hash, shape)
                previous_shape = shape
            if index < _LONG_SHAPE_LENGTH:
                long_shape_hash = mix_hash(long_shape_hash, shape)

        prefix_hash = np.uint64(1)
        suffix_hash = np.uint64(1)
        for index in range(_MAX_AFFIX_LENGTH):
            if index < length:
                prefix_hash = mix_hash(prefix_hash, character_codes[start + index] & word_mask)
                suffix_hash = mix_hash(suffix_hash, character_codes[start + length - 1 - index] & word_mask)
            token_attributes[FIRST_PREFIX_ATTRIBUTE + index] = prefix_hash
            token_attributes[FIRST_SUFFIX_ATTRIBUTE + index] = suffix_hash

        token_attributes[NO_ATTRIBUTE] = 0
        token_attributes[SPELLING_ATTRIBUTE] = spelling_hash
        token_attributes[WORD_ATTRIBUTE] = word_hash
        token_attributes[SHAPE_ATTRIBUTE] = shape_hash
        token_attributes[LONG_SHAPE_ATTRIBUTE] = long_shape_hash
        start += length


@jit_cached
def _hash_templates(attributes: Array, sequence_offsets: Array, templates: Array, keys: Array) -> None:
    """Fill `keys`, of shape tokens × templates. A neighbour outside the token's sequence has the attribute hash 0."""
    for sequence_index in range(len(sequence_offsets) - 1):
        start = sequence_offsets[sequence_index]
        stop = sequence_offsets[sequence_index + 1]
        for token_index in range(start, stop):
            for template_index in range(len(templates)):
                key = np.uint64(template_index + 1) << np.uint64(32)  # Each template has its own seed.
                for pair_index in range(_MAX_TEMPLATE_SIZE):
                    attribute = templates[template_index, pair_index, 0]
                    source_index = token_index + templates[template_index, pair_index, 1]
                    if attribute == NO_ATTRIBUTE:
                        break
                    attribute_hash = (
                        attributes[np.uintp(source_index), np.uintp(attribute)]
                        if start <= source_index < stop
                        else np.uint64(0)
                    )
                    key = mix_hash(key, attribute_hash)
                keys[token_index, template_index] = key
