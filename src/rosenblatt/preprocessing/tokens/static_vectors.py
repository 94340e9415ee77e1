"""Word vectors from the input embeddings of a pretrained encoder, which do not depend on the context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rosenblatt.core.runtime.jit import Array
from rosenblatt.preprocessing.tokens.pieces import PieceTokenizer, index_distinct_words

_MAX_DIMENSION = 128
_MAX_QUANTISED_VALUE = 127


@dataclass(frozen=True)
class StaticVectors:
    """All that a saved model needs to compute its vectors."""

    name: str
    """The encoder's name, which is only reported."""
    tokenizer: PieceTokenizer
    table: Array
    """Shape (pieces, dimensions), in int8. Each dimension has its own scale, which standardisation removes."""

    layer = 0
    device = "cpu"

    @classmethod
    def from_input_embeddings(cls, name: str, tokenizer: PieceTokenizer, embeddings: Array) -> StaticVectors:
        """Return the principal components of the centred and normalised `embeddings`."""
        embeddings = embeddings - embeddings.mean(axis=0)
        embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), np.finfo(np.float32).tiny)
        _, axes = np.linalg.eigh((embeddings.T @ embeddings).astype(float))
        components = embeddings @ axes[:, ::-1][:, :_MAX_DIMENSION].astype(np.float32)
        components *= _MAX_QUANTISED_VALUE / np.maximum(abs(components).max(axis=0), np.finfo(np.float32).eps)
        return cls(name, tokenizer, np.rint(components).astype(np.int8))

    @property
    def dimension(self) -> int:
        return self.table.shape[1]

    def compute_vectors(
        self, tokens: Sequence[str], sequence_offsets: Array, on_progress: Callable[[float], None] | None
    ) -> tuple[Array, Array]:
        """Return a vector for each distinct word, and each token's index among them.

        A word's vector is the sum of its pieces' vectors, divided by the square root of their number.
        """
        words, word_indices = index_distinct_words(tokens)
        piece_ids, indptr = self.tokenizer.split_words(words)
        piece_counts = np.diff(indptr)
        weights = piece_counts.repeat(piece_counts).astype(np.float32) ** -0.5
        pooling = sparse.csr_array((weights, np.arange(len(piece_ids)), indptr), (len(words), len(piece_ids)))
        return pooling @ self.table[piece_ids].astype(np.float32), word_indices
