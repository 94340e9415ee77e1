"""Token vectors from a middle layer of a pretrained encoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.tokens import concatenate_ranges
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.tokens.pieces import MAX_PIECES_PER_WORD, index_distinct_words

_MAX_WINDOW_PIECES = 128
"""The cost of attention per piece grows with the length, and sentence encoders are trained on about this many."""
_CONTEXT_FRACTION = 1 / 8
"""A window of a long sequence has this fraction of its pieces on either side only as context."""
_CPU_BATCH_PIECES = 1024
_GPU_BATCH_PIECES = 32768


class Window(NamedTuple):
    """The tokens that the encoder sees together, and the part of them that gets its vectors from this window."""

    context_start: int
    start: int
    stop: int
    context_stop: int


@dataclass(frozen=True)
class ContextualVectors:
    """A reference to an encoder, whose weights are loaded on use and are not saved with a model."""

    encoder: SentenceEncoder
    layer: int
    dimension: int
    device: str = "cpu"

    @property
    def name(self) -> str:
        return self.encoder.name

    def compute_vectors(
        self, tokens: Sequence[str], sequence_offsets: Array, on_progress: Callable[[float], None] | None
    ) -> tuple[Array, Array]:
        """Return the mean of each token's pieces after `layer` layers, and each token's row among those vectors."""
        from rosenblatt.preprocessing.tokens.network import load_network

        network = load_network(self.encoder, self.device)
        words, word_indices = index_distinct_words(tokens)
        word_pieces = network.tokenizer.split_words(words)
        word_starts = word_pieces.indptr[word_indices]
        word_stops = word_pieces.indptr[word_indices + 1]
        piece_ids = word_pieces.piece_ids[concatenate_ranges(word_starts, word_stops)]
        piece_offsets = np.cumulative_sum(word_stops - word_starts, include_initial=True)

        prefix, suffix = network.tokenizer.find_special_pieces()
        max_piece_count = min(_MAX_WINDOW_PIECES, network.max_length) - len(prefix) - len(suffix)
        windows = np.array(list(split_into_windows(sequence_offsets, piece_offsets, max_piece_count)), np.intp)
        window_pieces = piece_offsets[windows.reshape(-1, len(Window._fields))]
        lengths = window_pieces[:, -1] - window_pieces[:, 0] + len(prefix) + len(suffix)

        vectors = np.zeros((len(tokens), self.dimension), np.float32)
        completed_length = 0
        for batch in _group_by_length(lengths, _GPU_BATCH_PIECES if "cuda" in self.device else _CPU_BATCH_PIECES):
            input_ids = np.full((len(batch), lengths[batch].max()), network.padding_id)
            for row, (first_piece, _, _, stop_piece) in zip(input_ids, window_pieces[batch].tolist(), strict=True):
                window_ids = np.concatenate([prefix, piece_ids[first_piece:stop_piece], suffix])
                row[: len(window_ids)] = window_ids
            states = network.compute_hidden_states(input_ids, lengths[batch], self.layer)
            # Piece p of a window is in this row of the flattened states.
            row_shifts = np.arange(len(batch)) * input_ids.shape[1] + len(prefix) - window_pieces[batch, 0]
            _average_pieces(states.reshape(-1, self.dimension), row_shifts, windows[batch], piece_offsets, vectors)
            completed_length += lengths[batch].sum()
            if on_progress:
                on_progress(float(completed_length / lengths.sum()))
        return vectors, np.arange(len(tokens), dtype=np.int32)


def split_into_windows(sequence_offsets: Array, piece_offsets: Array, max_piece_count: int) -> Iterator[Window]:
    """Yield windows of at most `max_piece_count` pieces. `piece_offsets` has the first piece of each token."""
    context_size = int(_CONTEXT_FRACTION * max_piece_count)
    centre_size = max(MAX_PIECES_PER_WORD, max_piece_count - 2 * context_size)
    for sequence_start, sequence_stop in pairwise(sequence_offsets.tolist()):
        piece_count = piece_offsets[sequence_stop] - piece_offsets[sequence_start]
        if 0 < piece_count <= max_piece_count:
            yield Window(sequence_start, sequence_start, sequence_stop, sequence_stop)
            continue
        start = sequence_start
        while piece_count and start < sequence_stop:
            stop = min(sequence_stop, _find_last_token(piece_offsets, piece_offsets[start] + centre_size))
            context_start = int(piece_offsets.searchsorted(piece_offsets[start] - context_size))
            context_stop = _find_last_token(piece_offsets, piece_offsets[stop] + context_size)
            yield Window(max(sequence_start, context_start), start, stop, min(sequence_stop, context_stop))
            start = stop


def _find_last_token(piece_offsets: Array, max_offset: int) -> int:
    return int(piece_offsets.searchsorted(max_offset, "right")) - 1


def _group_by_length(lengths: Array, max_batch_pieces: int) -> Iterator[Array]:
    """Yield the indices of windows of similar length, which have about `max_batch_pieces` with their padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch_size = max(1, max_batch_pieces // lengths[order[0]])
        yield order[:batch_size]
        order = order[batch_size:]


def _average_pieces(states: Array, row_shifts: Array, windows: Array, piece_offsets: Array, vectors: Array) -> None:
    """Write the mean of each token's rows of `states` to `vectors`, for the central tokens of `windows`."""
    _, starts, stops, _ = windows.T
    token_indices = concatenate_ranges(starts, stops)
    first_rows = piece_offsets[token_indices] + row_shifts.repeat(stops - starts)
    piece_counts = piece_offsets[token_indices + 1] - piece_offsets[token_indices]
    weights = 1 / piece_counts.repeat(piece_counts).astype(np.float32)
    indptr = np.cumulative_sum(piece_counts, include_initial=True)
    row_indices = concatenate_ranges(first_rows, first_rows + piece_counts)
    vectors[token_indices] = (
        sparse.csr_array((weights, row_indices, indptr), (len(token_indices), len(states))) @ states
    )
