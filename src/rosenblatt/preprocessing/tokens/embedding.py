"""A tagger's dense features: the standardised token vectors of a pretrained encoder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.optional_dependencies import require_extra
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.tokens.contextual_vectors import ContextualVectors
from rosenblatt.preprocessing.tokens.static_vectors import StaticVectors

_MEAN_SQUARED_NORM = 10.0
"""Beside the thirty or so sparse features of a word, each of which is 1."""
_MIN_RELATIVE_DEVIATION = 0.3
"""No dimension is divided by less than this fraction of the median standard deviation."""
_STATISTICS_SAMPLE_SIZE = 20_000
_MAX_VECTOR_VALUES = 2**31
"""They take 8 GB."""


@dataclass(frozen=True)
class TokenEmbedding:
    """A source of vectors, and their standardisation."""

    source: StaticVectors | ContextualVectors
    standardisation: Array | None = None
    """Shape (2, dimensions): the means and the factors. It is None until the first training tokens set it."""

    @classmethod
    def from_name(cls, name: str | os.PathLike[str], layer: int | None, device: str) -> TokenEmbedding:
        """Return the embedding of a hub name or a directory, after `layer` layers, or by default half of them."""
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"`embedding=` must be a model's name or directory; got {name!r}.")
        require_extra("embedding", "sentence_transformers")
        from rosenblatt.preprocessing.tokens.network import load_network, resolve_device

        encoder = SentenceEncoder.from_name(name, prompt="", device=resolve_device(device))
        network = load_network(encoder, device)
        layer_count = len(network.layers)
        if layer is None:
            layer = max(1, layer_count // 2)
        if not isinstance(layer, Integral) or not 0 <= layer <= layer_count:
            raise InputError(f"`embedding_layer=` must be from 0 to {layer_count} for {name}; got {layer!r}.")
        if layer:
            return cls(ContextualVectors(encoder, int(layer), network.dimension, device))
        stored_name = encoder.to_header()["name"]
        return cls(StaticVectors.from_input_embeddings(stored_name, network.tokenizer, network.get_input_embeddings()))

    def configure_encoder(self, name: str | os.PathLike[str] | None, device: str) -> TokenEmbedding:
        """Return the embedding whose encoder runs on `device` and, with `name`, is loaded from there."""
        source = self.source
        if isinstance(source, StaticVectors):
            return self
        encoder = source.encoder if name is None else source.encoder.reload_from(name)
        return replace(self, source=replace(source, encoder=encoder, device=device))

    def embed_tokens(
        self, tokens: Sequence[str], sequence_offsets: Array, on_progress: Callable[[float], None] | None = None
    ) -> tuple[TokenEmbedding, Array, Array]:
        """Return the embedding with a standardisation, the vectors, and each token's row among them."""
        max_token_count = _MAX_VECTOR_VALUES // self.source.dimension
        if self.source.layer and len(tokens) > max_token_count:
            raise InputError(
                f"The vectors of {len(tokens):,} tokens exceed the limit of {max_token_count:,} for this encoder. "
                "Train on a part and update with the others, or pass `embedding_layer=0`."
            )
        vectors, vector_indices = self.source.compute_vectors(tokens, sequence_offsets, on_progress)
        standardisation = self.standardisation
        if standardisation is None:
            standardisation = _fit_standardisation(vectors[sample_rows(vector_indices, _STATISTICS_SAMPLE_SIZE)])
        means, factors = standardisation
        vectors -= means
        vectors *= factors
        return replace(self, standardisation=standardisation), vectors, vector_indices


def _fit_standardisation(vectors: Array) -> Array:
    deviations = vectors.std(axis=0, dtype=float)
    factors = 1 / np.maximum(deviations, _MIN_RELATIVE_DEVIATION * np.median(deviations) or 1)
    mean_squared_norm = np.sum((deviations * factors) ** 2) or 1
    factors *= (_MEAN_SQUARED_NORM / mean_squared_norm) ** 0.5
    means = vectors.mean(axis=0, dtype=float)
    return np.array([means, factors], np.float32)
