"""Use a dictionary in training, as features, and at prediction, as constraints on the tags."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.spans import BEGIN, END, INSIDE, OUTSIDE, SINGLE, TagScheme, TagSequences, find_spans
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list, truncate_text
from rosenblatt.io.sentences.dictionary import Entries
from rosenblatt.io.sentences.raw_text import TokenizedTexts
from rosenblatt.io.sentences.tokenizer import Tokenizer
from rosenblatt.preprocessing.tokens.dictionary import (
    ANY_FOLD,
    MAX_PHRASE_LENGTH,
    PhraseDictionary,
    Phrases,
    assign_token_folds,
)
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.preprocessing.tokens.templates import SPELLING_ATTRIBUTE, WORD_ATTRIBUTE, hash_token_attributes

_VIOLATION_SCORE = -1e5
"""It outweighs any weights. It is finite, since tags without a B cannot separate two adjacent phrases of one label."""


def list_user_phrases(entries: Entries, tokenizer: Tokenizer | None, attribute: int = WORD_ATTRIBUTE) -> Phrases:
    """Return the entries as `tokenizer`, or else their spaces, split them. They match tokens by `attribute`."""
    phrases = list(entries)
    tokens = " ".join(phrases).split()
    if tokenizer and not tokenizer.has_unspaced_words:  # The tokenizer cannot find the words of such a script.
        tokens = tokenizer.split_texts(phrases)
    tokenized = TokenizedTexts.locate_tokens(phrases, tokens)
    lengths = np.diff(tokenized.text_offsets)
    if lengths.max(initial=0) > MAX_PHRASE_LENGTH:
        raise InputError(
            f"The dictionary entry {truncate_text(phrases[lengths.argmax()])!r} has {lengths.max()} tokens, and the "
            f"limit is {MAX_PHRASE_LENGTH}. Give one entry on each line."
        )
    token_hashes = _hash_tokens(FlatSequences(tokenized.tokens, tokenized.text_offsets), attribute)
    labels = np.array(list(entries.values()), object)
    return Phrases(token_hashes, tokenized.text_offsets[:-1], lengths, labels, np.full(len(phrases), ANY_FOLD))


def list_training_words(sequences: FlatSequences, tag_sequences: TagSequences) -> Phrases:
    """Return every span of a segmenter's training sentences, with its fold."""
    spans = find_spans(tag_sequences)
    folds = assign_token_folds(sequences.sequence_offsets)[spans.starts]
    labels = np.full(len(folds), "", object)
    return Phrases(_hash_tokens(sequences, WORD_ATTRIBUTE), spans.starts, spans.stops - spans.starts, labels, folds)


def _hash_tokens(sequences: FlatSequences, attribute: int) -> Array:
    hashes = [hash_token_attributes(batch.items)[:, attribute].copy() for batch in sequences.split_into_batches()]
    return np.concatenate([np.zeros(0, np.uint64), *hashes])


def count_matched_tokens(phrases: Phrases, sequences: FlatSequences) -> int:
    """Return the number of tokens of `sequences` that are part of one of `phrases`."""
    token_hashes = _hash_tokens(sequences, WORD_ATTRIBUTE)
    codes = PhraseDictionary().add_phrases(phrases).compute_codes(token_hashes, sequences.sequence_offsets)
    return int(np.count_nonzero(codes.any(axis=1)))


def _match_labels(entries: Entries, scheme: TagScheme) -> Entries:
    """Return the entries with their labels spelt as in `scheme`. Letter case is ignored."""
    known_labels = set(scheme.list_state_labels())
    if known_labels <= {"", "O"}:  # The spans have no labels, as a segmenter's words have none.
        return dict.fromkeys(entries, "")
    spellings = {label.casefold(): label for label in sorted(known_labels)} | {"": ""}
    matched_entries = {}
    for phrase, label in entries.items():
        if not (label or scheme.prefixes):
            raise InputError(f"This tagger's tags mark no spans, so the dictionary entry {phrase!r} must have a tag.")
        if label.casefold() not in spellings:
            raise InputError(
                f"The dictionary entry {truncate_text(phrase)!r} has the label {truncate_text(label)!r}, but the "
                f"tagger has only {format_list(sorted(known_labels))}. If that line is a header, write phrase,label."
            )
        matched_entries[phrase] = label if label in known_labels else spellings[label.casefold()]
    return matched_entries


def _to_score_offsets(is_allowed: Array) -> Array:
    return np.where(is_allowed, 0, _VIOLATION_SCORE).astype(np.float32)


class _Match(NamedTuple):
    start: int
    length: int
    label_id: int


@dataclass(frozen=True)
class PhraseConstraints:
    """Forces each phrase of a dictionary to be one span, with its label if it has one."""

    dictionary: PhraseDictionary
    scheme: TagScheme
    """The tagger's scheme, followed by the states that a phrase may require but that training never had."""
    score_offsets: Array
    """Shape (labels, positions in a span, states): 0 for a state that is allowed, and otherwise `_VIOLATION_SCORE`."""
    default_offsets: Array
    """For a token outside of any phrase, which may have only the trained states."""

    @classmethod
    def from_entries(cls, entries: Entries, tokenizer: Tokenizer | None, scheme: TagScheme) -> PhraseConstraints:
        """Return the constraints. Raise `InputError` if `scheme` lacks a label, or requires one that is absent."""
        entries = _match_labels(entries, scheme)
        dictionary = PhraseDictionary().add_phrases(list_user_phrases(entries, tokenizer, SPELLING_ATTRIBUTE))
        trained_state_count = len(scheme.states)
        scheme = scheme.add_span_states()
        state_labels = np.array(scheme.list_state_labels(), object)
        state_positions = np.array([position for position, _ in scheme.states])
        has_position = state_positions == np.arange(OUTSIDE)[:, None]
        is_allowed = np.zeros((len(dictionary.labels), *has_position.shape), bool)
        for label, label_mask in zip(dictionary.labels, is_allowed, strict=True):
            label_mask[:] = has_position
            if label:
                label_mask[:] = (has_position | (state_positions == OUTSIDE)) & (state_labels == label)
        is_trained = np.arange(len(scheme.states)) < trained_state_count
        return cls(dictionary, scheme, _to_score_offsets(is_allowed), _to_score_offsets(is_trained))

    def compute_score_offsets(self, batch: FlatSequences) -> Array:
        """Return `TokenFeatureMatrix.score_offsets`."""
        offsets = np.tile(self.default_offsets, (len(batch.items), 1))
        for start, length, label_id in self._select_matches(batch):
            positions = [SINGLE] if length == 1 else [BEGIN, *[INSIDE] * (length - 2), END]
            offsets[start : start + length] = self.score_offsets[label_id, positions]
        return offsets

    def _select_matches(self, batch: FlatSequences) -> list[_Match]:
        """Return matches that do not overlap. A longer one has priority, and then an earlier one."""
        token_hashes = hash_token_attributes(batch.items)[:, SPELLING_ATTRIBUTE]
        is_covered = bytearray(len(token_hashes))
        selected = []
        matches_by_length = list(self.dictionary.find_matches(token_hashes, batch.sequence_offsets))
        for length, starts, label_ids in reversed(matches_by_length):
            for start, label_id in zip(starts.tolist(), label_ids.tolist(), strict=True):
                # An earlier selection is no shorter, so it cannot lie strictly inside this match.
                if not (is_covered[start] or is_covered[start + length - 1]):
                    is_covered[start : start + length] = b"\1" * length
                    selected.append(_Match(start, length, label_id))
        return selected
