"""Assign IDs to token features, which are identified by 64-bit hashes, in order of first occurrence."""

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.core.runtime.simd import prefetch
from rosenblatt.core.sequence.tokens import UNKNOWN_FEATURE_ID
from rosenblatt.errors import InputError

_ID_BITS = 26
MAX_TOKEN_FEATURES = 2**_ID_BITS - 1
_ID_MASK = np.uint64(MAX_TOKEN_FEATURES)
_FIRST_FEATURE_ID = UNKNOWN_FEATURE_ID + 1
_PREFETCH_DISTANCE = 16


class FeatureIndex:
    """A hash table with linear probing, from a feature's hash (its key) to its ID.

    A slot holds the ID in its low `_ID_BITS` bits and the key's high bits above them, and is 0 if it is empty. The
    key's low bits select the slot. So one memory read usually finds a feature.
    """

    def __init__(self, keys: Array | None = None) -> None:
        self._keys_by_id = np.zeros(1, np.uint64)
        self._slots = np.zeros(1, np.uint64)
        self.feature_count = _FIRST_FEATURE_ID
        """The number of IDs, including `UNKNOWN_FEATURE_ID`."""
        if keys is not None:
            self.add_keys(keys)

    @property
    def keys(self) -> Array:
        """The keys in order of ID, from 1."""
        return self._keys_by_id[_FIRST_FEATURE_ID : self.feature_count]

    def reserve(self, additional_count: int) -> None:
        """Grow the table if `additional_count` more features would raise its load factor above 2/3."""
        required_count = self.feature_count + additional_count
        if 3 * required_count <= 2 * len(self._slots):
            return
        if required_count > MAX_TOKEN_FEATURES:
            raise InputError(f"The tokens have more than the limit of {MAX_TOKEN_FEATURES:,} different features.")
        old_keys = self.keys
        slot_count = 1 << (2 * required_count).bit_length()
        self._keys_by_id = np.zeros(slot_count, np.uint64)
        self._slots = np.zeros(slot_count, np.uint64)
        unused_ids = np.empty(len(old_keys), np.int32)
        _look_up_keys(self._slots, self._keys_by_id, _FIRST_FEATURE_ID, True, old_keys, unused_ids)

    def add_keys(self, keys: Array) -> Array:
        """Return the int32 ID of each key, assigning the next ID to each new one."""
        self.reserve(len(keys))
        feature_ids = np.empty(len(keys), np.int32)
        self.feature_count = _look_up_keys(self._slots, self._keys_by_id, self.feature_count, True, keys, feature_ids)
        return feature_ids

    def find_keys(self, keys: Array) -> Array:
        """Return the int32 ID of each key, or `UNKNOWN_FEATURE_ID`."""
        feature_ids = np.empty(len(keys), np.int32)
        _look_up_keys(self._slots, self._keys_by_id, self.feature_count, False, keys, feature_ids)
        return feature_ids

    def __reduce__(self) -> tuple[type[FeatureIndex], tuple[Array]]:
        return FeatureIndex, (self.keys,)


@jit_cached
def _look_up_keys(
    slots: Array, keys_by_id: Array, feature_count: int, inserts_new_keys: bool, keys: Array, feature_ids: Array
) -> int:
    """Write the ID of each key to `feature_ids`, and return the new `feature_count`."""
    slot_mask = np.uint64(len(slots) - 1)
    for index in range(len(keys)):
        prefetch(slots, np.int64(keys[min(index + _PREFETCH_DISTANCE, len(keys) - 1)] & slot_mask))
        key = keys[index]
        slot = key & slot_mask
        # Skip the occupied slots whose high bits differ from the key's.
        while slots[slot] and (slots[slot] ^ key) > _ID_MASK:
            slot = (slot + np.uint64(1)) & slot_mask
        if inserts_new_keys and not slots[slot]:
            slots[slot] = (key & ~_ID_MASK) | np.uint64(feature_count)
            keys_by_id[feature_count] = key
            feature_count += 1
        feature_ids[index] = slots[slot] & _ID_MASK
    return feature_count
