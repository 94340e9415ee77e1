"""Tags that mark spans, such as B-PER I-PER O, in any of the standard schemes (IO, IOB1, IOB2, IOBES, BILOU, BMES).

A span tag consists of a one-letter *prefix* and an *entity type*, which includes the separator, such as "-PER". Inside
the model, a token of a span has one of four *positions*: BEGIN, INSIDE, END, or SINGLE for a span of one token. A
*state* is a pair of a position and an entity type. So every scheme trains the same model, and only the transitions
that form complete spans are legal. Any other tag has the position OUTSIDE, and is its own entity type.

Some corpora write the letter last, as in PER-B. The entity type then ends with the separator: "PER-".
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

type Tag = Any
"""A user's tag. The tags of one tagger are all strings or all integers."""

# The order matters: a span continues after the positions below END.
BEGIN = 0
INSIDE = 1
END = 2
SINGLE = 3
OUTSIDE = 4
_POSITION_COUNT = 5
_SPAN_POSITIONS = (BEGIN, INSIDE, END, SINGLE)

MAX_TAG_STATES = 4096
_MIN_AGREEMENT = 0.95
"""The fraction of the tags that must follow a scheme. The others are annotation errors."""
_MIN_DIVISOR = 1e-300
_IO_PREFIXES = "IIII"
_POSITIONS_BY_PREFIX = {"B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}
_SPAN_TAG_PATTERN = re.compile(r"[BIMELSU]([-_].+)?", re.DOTALL)
_LETTER_LAST_TAG_PATTERN = re.compile(r"[^-_].*[-_][BIMELSU]", re.DOTALL)
_SEPARATORS = ("-", "_")


class TagSequences(NamedTuple):
    """The concatenated tags of many sequences."""

    tag_names: list[Tag]
    """The distinct tags."""
    tag_ids: Array
    """Each token's index into `tag_names`."""
    sequence_offsets: Array
    """The index of each sequence's first token, followed by the token count."""


class Spans(NamedTuple):
    """The token range and the label of each span."""

    starts: Array
    stops: Array
    labels: Array
    """The entity types without their separators, such as "PER"."""


class _TokenPositions(NamedTuple):
    """Each token's position, and its entity type as an index into `entity_types`."""

    positions: Array
    type_ids: Array
    entity_types: list[Tag]


class _PrefixCounts(NamedTuple):
    """The prefixes that the tags use."""

    by_position: list[Counter[str]]
    has_adjacent_begin: bool
    """Whether a span that directly follows another of its entity type has the prefix B."""


def build_tag_sequences(tags: Sequence[Tag], sequence_offsets: Array) -> TagSequences:
    """Return the encoding of `tags`, the concatenated tags of all the sequences."""
    ids_by_tag = {tag: tag_id for tag_id, tag in enumerate(dict.fromkeys(tags))}
    tag_ids = np.fromiter(map(ids_by_tag.__getitem__, tags), np.int32, len(tags))
    return TagSequences(list(ids_by_tag), tag_ids, sequence_offsets)


def find_spans(tag_sequences: TagSequences) -> Spans:
    """Return the spans that the tags mark, in any scheme."""
    positions, type_ids, entity_types = _resolve_positions(tag_sequences, has_spans=True)
    starts = np.flatnonzero((positions == BEGIN) | (positions == SINGLE))
    stops = np.flatnonzero((positions == END) | (positions == SINGLE)) + 1
    labels = [_remove_separator(str(entity_type)) for entity_type in entity_types]
    return Spans(starts, stops, np.array(labels, object)[type_ids[starts]])


def split_span_tag(tag: Tag) -> tuple[str, Tag]:
    """Return the letter and the entity type of a span tag, or "" and the whole of any other tag."""
    if not isinstance(tag, str):
        return "", tag
    if _SPAN_TAG_PATTERN.fullmatch(tag):
        return tag[0], tag[1:]
    if _LETTER_LAST_TAG_PATTERN.fullmatch(tag):
        return tag[-1], tag[:-1]
    return "", tag


def _join_span_tag(letter: str, entity_type: str) -> str:
    if entity_type.startswith(_SEPARATORS):
        return letter + entity_type
    return entity_type + letter


def _remove_separator(entity_type: str) -> str:
    if entity_type.startswith(_SEPARATORS):
        return entity_type[1:]
    return entity_type[:-1]


def _parse_tag(tag: Tag, has_spans: bool) -> tuple[int, Tag]:
    """Return the position that the tag's letter denotes, and its entity type."""
    letter, entity_type = split_span_tag(tag)
    if has_spans and letter:
        return _POSITIONS_BY_PREFIX[letter], entity_type
    return OUTSIDE, tag


def _resolve_positions(tag_sequences: TagSequences, has_spans: bool) -> _TokenPositions:
    """Return each token's position, given its neighbours. Malformed spans are interpreted as conlleval does."""
    parsed_tags = [_parse_tag(tag, has_spans) for tag in tag_sequences.tag_names]
    entity_types = list(dict.fromkeys(entity_type for _, entity_type in parsed_tags))
    ids_by_type = {entity_type: type_id for type_id, entity_type in enumerate(entity_types)}
    tag_positions = np.array([position for position, _ in parsed_tags], int)
    tag_type_ids = np.array([ids_by_type[entity_type] for _, entity_type in parsed_tags], int)
    prefix_positions = tag_positions[tag_sequences.tag_ids]
    type_ids = tag_type_ids[tag_sequences.tag_ids]

    # is_boundary[i] is whether no span contains both token i - 1 and token i.
    is_boundary = np.zeros(len(type_ids) + 1, bool)
    is_boundary[tag_sequences.sequence_offsets] = True
    is_type_change = type_ids[1:] != type_ids[:-1]
    is_previous_closed = prefix_positions[:-1] >= END
    is_new_start = (prefix_positions[1:] == BEGIN) | (prefix_positions[1:] >= SINGLE)
    is_boundary[1:-1] |= is_type_change | is_previous_closed | is_new_start

    has_boundary_before = is_boundary[:-1].view(np.uint8)
    has_boundary_after = is_boundary[1:].view(np.uint8)
    span_positions = np.array([[INSIDE, END], [BEGIN, SINGLE]])[has_boundary_before, has_boundary_after]
    return _TokenPositions(np.where(prefix_positions == OUTSIDE, OUTSIDE, span_positions), type_ids, entity_types)


def _count_prefixes(tag_sequences: TagSequences) -> _PrefixCounts:
    """Return the counts of the prefixes at each span position.

    A token that directly follows a span of its entity type is not counted, because IOB1 gives it a different prefix.
    """
    positions, type_ids, _ = _resolve_positions(tag_sequences, has_spans=True)
    is_adjacent = np.zeros(len(positions) + 1, bool)
    is_adjacent[1:-1] = (type_ids[1:] == type_ids[:-1]) & np.isin(positions[:-1], (END, SINGLE))
    is_adjacent[tag_sequences.sequence_offsets] = False
    is_adjacent = is_adjacent[:-1]

    prefixes = [split_span_tag(tag)[0] for tag in tag_sequences.tag_names]
    counts = [Counter[str]() for _ in _SPAN_POSITIONS]
    for position in _SPAN_POSITIONS:
        tag_counts = np.bincount(tag_sequences.tag_ids[(positions == position) & ~is_adjacent])
        for tag_id in np.flatnonzero(tag_counts).tolist():
            counts[position][prefixes[tag_id]] += int(tag_counts[tag_id])
    adjacent_tag_ids = np.unique(tag_sequences.tag_ids[is_adjacent]).tolist()
    return _PrefixCounts(counts, has_adjacent_begin=any(prefixes[tag_id] == "B" for tag_id in adjacent_tag_ids))


def _select_prefix(counts: Counter[str], candidates: str, default: str) -> str:
    """Return the most frequent of the letters in `candidates`, or `default` if none occurs."""
    most_frequent = max(candidates, key=counts.__getitem__)
    return most_frequent if counts[most_frequent] else default


@dataclass(frozen=True)
class TagScheme:
    """The mapping between the user's tags and the model's states."""

    prefixes: str = ""
    """The prefixes for BEGIN, INSIDE, END and SINGLE, such as "BIIB" for IOB2. Empty if the tags mark no spans."""
    is_iob1: bool = False
    """Whether B marks only a span that directly follows another of its entity type."""
    states: tuple[tuple[int, Tag], ...] = ()
    """The position and the entity type of each state. A state's index is the model's tag id."""

    @classmethod
    def from_tag_sequences(cls, tag_sequences: TagSequences) -> TagScheme:
        """Return the scheme that most of the tags follow. It has no prefixes if they do not mark spans."""
        tag_names = tag_sequences.tag_names
        is_span_tag = np.array([_parse_tag(tag, has_spans=True)[0] != OUTSIDE for tag in tag_names])
        if not is_span_tag.any():
            return cls()
        is_outside = np.array([tag == "O" for tag in tag_names])
        is_prefix_only = np.array([len(str(tag)) == 1 for tag in tag_names]) & is_span_tag
        tag_counts = np.bincount(tag_sequences.tag_ids, minlength=len(tag_names))

        scheme = cls._from_prefix_counts(tag_sequences)
        has_only_span_tags = tag_counts[is_span_tag | is_outside].sum() >= _MIN_AGREEMENT * tag_counts.sum()
        has_entity_types = 2 * tag_counts[is_prefix_only].sum() < tag_counts[is_span_tag].sum()
        if has_only_span_tags and has_entity_types and is_outside.any():
            return scheme
        # A final letter beside other tags is usually a morphological feature, as in NOUN-M and NOUN-F.
        has_first_letters = any(_SPAN_TAG_PATTERN.fullmatch(str(tag)) for tag in tag_names)
        if not (has_only_span_tags or (has_entity_types and has_first_letters)):
            return cls()

        # Other tag sets may have tags such as B or S-pl by coincidence. Those neither form spans nor follow a scheme.
        extended_scheme, state_ids = scheme.encode_tags(tag_sequences)
        decoded_tags = extended_scheme.decode_states(state_ids, tag_sequences.sequence_offsets)
        is_reproduced = decoded_tags == np.array(tag_names, object)[tag_sequences.tag_ids]
        agreement = is_reproduced[is_span_tag[tag_sequences.tag_ids]].mean()
        has_multi_token_spans = any(position == END for position, _ in extended_scheme.states)
        if agreement >= _MIN_AGREEMENT and has_multi_token_spans:
            return scheme
        return cls()

    @classmethod
    def _from_prefix_counts(cls, tag_sequences: TagSequences) -> TagScheme:
        """Return the scheme with the most frequent prefix at each position. A position without tokens is inferred."""
        counts, has_adjacent_begin = _count_prefixes(tag_sequences)
        inside = _select_prefix(counts[INSIDE] + counts[END], "IM", default="I")
        end = _select_prefix(counts[END], f"{inside}EL", default="")
        if not end:  # S implies IOBES, and U implies BILOU.
            most_frequent = _select_prefix(sum(counts, Counter[str]()), "BISU", default="B")
            end = {"S": "E", "U": "L"}.get(most_frequent, inside)
        if end == inside:
            begin = _select_prefix(counts[BEGIN] + counts[SINGLE], f"B{inside}", default="B")
            single = _select_prefix(counts[SINGLE], f"{begin}SU", default=begin)
        else:
            begin = _select_prefix(counts[BEGIN], f"B{inside}", default="B")
            single = _select_prefix(counts[SINGLE], f"SU{begin}{end}", default="U" if end == "L" else "S")
        return cls(prefixes=begin + inside + end + single, is_iob1=begin == inside and has_adjacent_begin)

    def merge_batch(self, tag_sequences: TagSequences) -> TagScheme:
        """Return the scheme after a further batch, which sets the prefixes of the positions that had no tokens yet."""
        if not self.prefixes:
            return self
        batch_prefixes = TagScheme._from_prefix_counts(tag_sequences).prefixes
        counts, has_adjacent_begin = _count_prefixes(tag_sequences)
        known_positions = {position for position, _ in self.states}
        if OUTSIDE not in known_positions and counts[SINGLE] and batch_prefixes[:SINGLE] == self.prefixes[:SINGLE]:
            known_positions.discard(SINGLE)  # `encode_tags` may have added that state without any such token.
        merged_prefixes = list(self.prefixes)
        for position in _SPAN_POSITIONS:
            if counts[position] and position not in known_positions:
                merged_prefixes[position] = batch_prefixes[position]
        prefixes = "".join(merged_prefixes)
        # IOB1 has so few B tags that the first batch may have had none.
        is_iob1 = self.is_iob1 or (prefixes == _IO_PREFIXES and has_adjacent_begin)
        return replace(self, prefixes=prefixes, is_iob1=is_iob1)

    def encode_tags(self, tag_sequences: TagSequences) -> tuple[TagScheme, Array]:
        """Return this scheme with any new states appended, and each token's state id."""
        positions, type_ids, entity_types = _resolve_positions(tag_sequences, has_spans=bool(self.prefixes))
        state_codes = type_ids * _POSITION_COUNT + positions
        distinct_codes = np.flatnonzero(np.bincount(state_codes))
        batch_states = [
            (code % _POSITION_COUNT, entity_types[code // _POSITION_COUNT]) for code in distinct_codes.tolist()
        ]
        states = list(dict.fromkeys([*self.states, *batch_states]))
        if all(position < SINGLE for position, _ in states):  # A sequence of one token must have a legal state.
            _, first_entity_type = batch_states[0]
            states.append((SINGLE, first_entity_type))
        if len(states) > MAX_TAG_STATES:
            raise InputError(
                f"There are {len(states):,} tags, counting each position in a span, and the limit is "
                f"{MAX_TAG_STATES:,}. Check that the tags are read from the correct column."
            )
        ids_by_state = {state: state_id for state_id, state in enumerate(states)}
        ids_by_code = np.zeros(_POSITION_COUNT * len(entity_types), np.int32)
        ids_by_code[distinct_codes] = [ids_by_state[state] for state in batch_states]
        return replace(self, states=tuple(states)), ids_by_code[state_codes]

    @property
    def is_segmentation(self) -> bool:
        """Whether every token is in a span, as a segmenter's characters are in words."""
        return bool(self.prefixes) and "O" not in self.tags

    def add_span_states(self) -> TagScheme:
        """Return the scheme in which each entity type has a state for every position in a span."""
        entity_types = [entity_type for position, entity_type in self.states if position != OUTSIDE]
        span_states = [(position, entity_type) for entity_type in entity_types for position in _SPAN_POSITIONS]
        return replace(self, states=tuple(dict.fromkeys([*self.states, *span_states])))

    def list_state_labels(self) -> list[str]:
        """Return each state's label: the entity type of a span without its separator, or else the whole tag."""
        return [str(tag) if position == OUTSIDE else _remove_separator(str(tag)) for position, tag in self.states]

    @cached_property
    def _state_positions(self) -> Array:
        """Each state's position, followed by OUTSIDE for the sequence boundary."""
        return np.array([*(position for position, _ in self.states), OUTSIDE])

    @cached_property
    def _state_type_ids(self) -> Array:
        """An id of each state's entity type, followed by -1 for the sequence boundary."""
        ids_by_type = {entity_type: index for index, (_, entity_type) in enumerate(self.states)}
        return np.array([*(ids_by_type[entity_type] for _, entity_type in self.states), -1])

    def _find_adjacent_span_transitions(self) -> Array:
        """Return a mask of the transitions from the end of a span to the start of another of the same entity type."""
        ends_span = np.isin(self._state_positions, (END, SINGLE))
        begins_span = np.isin(self._state_positions, (BEGIN, SINGLE))
        is_same_type = self._state_type_ids[:, None] == self._state_type_ids
        return ends_span[:, None] & begins_span & is_same_type

    def compute_legal_transitions(self) -> Array:
        """Return a mask indexed by [previous state, state], whose last row and column are the sequence boundary."""
        positions = self._state_positions
        leaves_span_open = positions <= INSIDE
        continues_span = np.isin(positions, (INSIDE, END))
        is_same_type = self._state_type_ids[:, None] == self._state_type_ids
        is_legal = np.where(leaves_span_open[:, None], continues_span & is_same_type, ~continues_span)
        # With only I and O, two adjacent spans of one entity type would be read as one span.
        if self.prefixes == _IO_PREFIXES and not self.is_iob1 and (positions[:-1] == OUTSIDE).any():
            is_legal &= ~self._find_adjacent_span_transitions()
        return is_legal

    @cached_property
    def tags_by_state(self) -> Array:
        """Shape (2, states): each state's tag in general, and directly after a span of the same entity type."""
        default_tags = []
        adjacent_tags = []
        for position, entity_type in self.states:
            tag = entity_type
            if position != OUTSIDE:
                tag = _join_span_tag(self.prefixes[position], entity_type)
            default_tags.append(tag)
            if self.is_iob1 and position in (BEGIN, SINGLE):
                tag = _join_span_tag("B", entity_type)
            adjacent_tags.append(tag)
        return np.array([default_tags, adjacent_tags], object)

    @cached_property
    def tags(self) -> list[Tag]:
        """The sorted tags that the scheme can produce."""
        return sorted(set(self.tags_by_state.flat))

    def decode_states(self, state_ids: Array, sequence_offsets: Array) -> Array:
        """Return the user's tag for each token's state id."""
        follows_same_type = np.zeros(len(state_ids) + 1, np.uint8)
        if self.is_iob1:
            type_ids = self._state_type_ids[state_ids]
            follows_same_type[1:-1] = type_ids[1:] == type_ids[:-1]
            follows_same_type[sequence_offsets] = 0
        return self.tags_by_state[follows_same_type[:-1], state_ids]

    def sum_marginals_by_tag(self, marginals: Array, sequence_offsets: Array) -> Array:
        """Return the probabilities of `tags`, of shape (tokens, tags), from `marginals` of shape (tokens, states)."""
        adjacency_probabilities = np.zeros_like(marginals)
        if self.is_iob1:
            # P(a span of the same entity type has just ended | a span begins here) is approximated from the previous
            # token's marginals, as P(it ends a span of that type) / P(it leaves no span open).
            end_probabilities = marginals[:-1] @ self._find_adjacent_span_transitions()[:-1, :-1]
            closed_probabilities = marginals[:-1] @ (self._state_positions[:-1] >= END)
            adjacency_probabilities[1:] = end_probabilities / np.maximum(closed_probabilities, _MIN_DIVISOR)[:, None]
            sequence_starts = sequence_offsets[sequence_offsets < len(marginals)]
            adjacency_probabilities[sequence_starts] = 0

        indices_by_tag = {tag: index for index, tag in enumerate(self.tags)}
        tag_marginals = np.zeros((len(self.tags), len(marginals)))
        default_marginals = marginals * (1 - adjacency_probabilities)
        adjacent_marginals = marginals * adjacency_probabilities
        for state_tags, state_marginals in zip(
            self.tags_by_state, (default_marginals, adjacent_marginals), strict=True
        ):
            for state_id, tag in enumerate(state_tags):
                tag_marginals[indices_by_tag[tag]] += state_marginals[:, state_id]
        return tag_marginals.T.clip(0, 1)
