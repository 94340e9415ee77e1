"""Tokens that are given as user-defined features, in the forms that sklearn-crfsuite accepts."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rosenblatt.preprocessing.tokens.templates import (
    BIAS_FEATURE_NAME,
    SPELLING_ATTRIBUTE,
    HashedFeatures,
    hash_token_attributes,
)


class InvalidFeatureError(Exception):
    """The token at `token_index`, counted over all the sequences, has invalid features, as `cause` describes."""

    def __init__(self, token_index: int, cause: Exception) -> None:
        super().__init__(token_index, cause)
        self.token_index = token_index
        self.cause = cause


def list_custom_features(token: object) -> list[tuple[str, float]]:
    """Return the name and value of the bias feature and of each of the token's features.

    {"word": "cat", "length": 3} has the features ("word:cat", 1.0) and ("length", 3.0).
    """
    return [(BIAS_FEATURE_NAME, 1.0), *_flatten_features(token, "")]


def _flatten_features(features: object, prefix: str) -> Iterator[tuple[str, float]]:
    """Yield the features of a nested dict or list, with `prefix` before each name."""
    if isinstance(features, Mapping):
        return _flatten_mapping(features, prefix)
    if isinstance(features, set | frozenset):
        return _flatten_sequence(sorted(features), prefix)
    if isinstance(features, list | tuple | np.ndarray):
        return _flatten_sequence(features, prefix)
    subject = f"its feature {prefix.removesuffix(':')!r}" if prefix else "it"
    raise ValueError(f"{subject} is of type {type(features).__name__}, not a dict or a list of features")


def _flatten_mapping(features: Mapping[Any, object], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield an indicator feature for each string and a numeric one for each number. 0, NaN and None yield none."""
    for key, value in features.items():
        if isinstance(value, str):
            yield f"{prefix}{key}:{value}", 1.0
        elif isinstance(value, float | int | np.bool_ | numbers.Real):
            if math.isinf(value):
                raise ValueError(f"its feature {key!r} is infinite")
            if value and not math.isnan(value):
                yield f"{prefix}{key}", float(value)
        elif value is not None:
            yield from _flatten_features(value, f"{prefix}{key}:")


def _flatten_sequence(features: Sequence[object] | np.ndarray, prefix: str) -> Iterator[tuple[str, float]]:
    """Yield an indicator feature for each string. Any other element is named by its index."""
    for index, element in enumerate(features):
        if isinstance(element, str):
            yield prefix + element, 1.0
        else:
            yield from _flatten_mapping({index: element}, prefix)


def hash_custom_features(tokens: Sequence[object]) -> HashedFeatures:
    """Return the features of the tokens. Raise `InvalidFeatureError` for the first token with an invalid one."""
    id_by_name: dict[str, int] = {}
    name_ids = []
    values = []
    indptr = [0]
    for token_index, token in enumerate(tokens):
        try:
            for name, value in list_custom_features(token):
                name_ids.append(id_by_name.setdefault(name, len(id_by_name)))
                values.append(value)
        except (ValueError, TypeError) as error:
            raise InvalidFeatureError(token_index, error) from None
        indptr.append(len(name_ids))
    name_hashes = hash_token_attributes(list(id_by_name))[:, SPELLING_ATTRIBUTE]
    return HashedFeatures(name_hashes[name_ids], np.array(values), np.array(indptr))
