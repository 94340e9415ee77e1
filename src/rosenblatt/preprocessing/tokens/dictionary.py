"""Find the phrases of a dictionary in sequences of tokens. Phrases are stored only as hashes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.tokens import UNKNOWN_FEATURE_ID
from rosenblatt.preprocessing.tokens.index import FeatureIndex

ANY_FOLD = -1
"""The fold of a phrase that the user gave, or that occurs in several folds of the training sentences."""
NO_LABEL = -1
"""The label id of a prefix that is not itself a phrase."""
MAX_PHRASE_LENGTH = 64

_FOLD_COUNT = 10
_MAX_FEATURE_LENGTH = 6
_RELATIONS = ("starts here", "ends here", "covers it")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(29)


class Phrases(NamedTuple):
    """Ranges of tokens, with one element for each in all but the first array."""

    token_hashes: Array
    starts: Array
    lengths: Array
    labels: Array
    """Strings, which are empty for a word without a label."""
    folds: Array


class Matches(NamedTuple):
    """The occurrences of the phrases of one length."""

    length: int
    starts: Array
    label_ids: Array


@dataclass(frozen=True)
class PhraseDictionary:
    """A trie: `index` has an id for each prefix of a phrase, by which the arrays are indexed."""

    index: FeatureIndex = field(default_factory=FeatureIndex)
    label_ids: Array = field(default_factory=lambda: np.full(1, NO_LABEL, np.int32))
    labels: tuple[str, ...] = ()
    folds: Array | None = None
    """During training, the only fold that has the phrase, or `ANY_FOLD`."""

    def add_phrases(self, phrases: Phrases) -> PhraseDictionary:
        """Return a dictionary that also has `phrases`. A phrase that it already has keeps a label that is not empty."""
        index = FeatureIndex(self.index.keys)
        hashes = np.zeros(len(phrases.starts), np.uint64)
        phrase_ids = np.full(len(hashes), UNKNOWN_FEATURE_ID, np.int32)
        active_indices = np.flatnonzero((phrases.lengths > 0) & (phrases.lengths <= MAX_PHRASE_LENGTH))
        for offset in range(int(phrases.lengths[active_indices].max(initial=0))):
            active_indices = active_indices[phrases.lengths[active_indices] > offset]
            hashes[active_indices] = _mix_hashes(
                hashes[active_indices], phrases.token_hashes[phrases.starts[active_indices] + offset]
            )
            phrase_ids[active_indices] = index.add_keys(hashes[active_indices])

        padding = (0, index.feature_count - len(self.label_ids))
        label_ids = np.pad(self.label_ids, padding, constant_values=NO_LABEL)
        folds = np.pad(np.full(len(self.label_ids), ANY_FOLD) if self.folds is None else self.folds, padding)
        is_old = label_ids != NO_LABEL
        is_new_phrase = ~is_old[phrase_ids]
        folds[phrase_ids[is_new_phrase]] = phrases.folds[is_new_phrase]
        folds[phrase_ids[folds[phrase_ids] != phrases.folds]] = ANY_FOLD

        ids_by_label = {
            label: label_id for label_id, label in enumerate(dict.fromkeys([*self.labels, *phrases.labels]))
        }
        phrase_label_ids = np.fromiter(map(ids_by_label.__getitem__, phrases.labels), np.int32, len(hashes))
        is_assigned = is_new_phrase | (phrases.labels != "")
        label_ids[phrase_ids[is_assigned]] = phrase_label_ids[is_assigned]
        label_ids[UNKNOWN_FEATURE_ID] = NO_LABEL
        return PhraseDictionary(index, label_ids, tuple(ids_by_label), folds)

    def find_matches(
        self, token_hashes: Array, sequence_offsets: Array, token_folds: Array | None = None
    ) -> Iterator[Matches]:
        """Yield the matches in ascending order of length. A token never matches a phrase of only its own fold."""
        starts = np.arange(len(token_hashes))
        stops = sequence_offsets[1:].repeat(np.diff(sequence_offsets))
        hashes = np.zeros(len(starts), np.uint64)
        length = 0
        while len(starts):
            hashes = _mix_hashes(hashes, token_hashes[starts + length])
            length += 1
            ids = self.index.find_keys(hashes)
            label_ids = self.label_ids[ids]
            is_match = label_ids != NO_LABEL
            if token_folds is not None and self.folds is not None:
                is_match &= self.folds[ids] != token_folds[starts]
            yield Matches(length, starts[is_match], label_ids[is_match])
            may_continue = (ids != UNKNOWN_FEATURE_ID) & (starts + length < stops[starts])
            starts = starts[may_continue]
            hashes = hashes[may_continue]

    def compute_codes(self, token_hashes: Array, sequence_offsets: Array, token_folds: Array | None = None) -> Array:
        """Return shape (tokens, 3): the code of the longest phrase that starts at, ends at, or covers each token.

        A code combines the phrase's label and its length, and is 0 if there is no such phrase.
        """
        codes = np.zeros((len(_RELATIONS), len(token_hashes)), np.int64)
        for length, starts, label_ids in self.find_matches(token_hashes, sequence_offsets, token_folds):
            match_codes = label_ids * _MAX_FEATURE_LENGTH + min(length, _MAX_FEATURE_LENGTH)
            codes[0, starts] = match_codes
            codes[1, starts + length - 1] = match_codes
            for offset in range(1, length - 1):
                codes[2, starts + offset] = match_codes
        return codes.T

    def describe_codes(self, codes: Array) -> list[str]:
        """Return the feature names of one row of `compute_codes`."""
        names = []
        for relation, code in zip(_RELATIONS, codes.tolist(), strict=True):
            if not code:
                names.append(f"no dictionary entry {relation}")
                continue
            label_id, length_index = divmod(code - 1, _MAX_FEATURE_LENGTH)
            label = self.labels[label_id] or "entry"
            names.append(f"dictionary {label} of length {length_index + 1} {relation}")
        return names


def assign_token_folds(sequence_offsets: Array) -> Array:
    """Return each token's fold. The folds are contiguous, since neighbouring sentences share their rare words."""
    token_count = int(sequence_offsets[-1])
    return (np.arange(token_count) * _FOLD_COUNT // token_count).astype(np.int8)


def hash_codes(codes: Array) -> Array:
    """Return the feature keys of the result of `compute_codes`."""
    relation_hashes = _mix_hashes(np.zeros(1, np.uint64), np.arange(1, len(_RELATIONS) + 1, dtype=np.uint64))
    return _mix_hashes(relation_hashes, codes.astype(np.uint64))


def _mix_hashes(hashes: Array, values: Array) -> Array:
    """Return each hash extended by a value. Saved models depend on this function."""
    products = (hashes * _HASH_MULTIPLIER + values) * _HASH_MULTIPLIER
    return products ^ (products >> _HASH_SHIFT)
