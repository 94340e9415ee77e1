"""Store a tagger's dictionary and its pretrained embedding. docs/model-files.md specifies the format."""

import numpy as np

from rosenblatt.core.data.serialization import NamedArrays, get_checked_array
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.persistence.container import Header
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.tokens.contextual_vectors import ContextualVectors
from rosenblatt.preprocessing.tokens.dictionary import NO_LABEL, PhraseDictionary
from rosenblatt.preprocessing.tokens.embedding import TokenEmbedding
from rosenblatt.preprocessing.tokens.index import FeatureIndex
from rosenblatt.preprocessing.tokens.pieces import PieceTokenizer
from rosenblatt.preprocessing.tokens.static_vectors import StaticVectors


def pack_dictionary(dictionary: PhraseDictionary) -> tuple[Header, NamedArrays]:
    arrays = {"dictionary.keys": dictionary.index.keys, "dictionary.labels": dictionary.label_ids}
    return {"labels": dictionary.labels}, arrays


def unpack_dictionary(header: Header, arrays: NamedArrays) -> PhraseDictionary:
    """Return the validated dictionary that `pack_dictionary` stored."""
    index = FeatureIndex(get_checked_array(arrays, "dictionary.keys", np.uint64, None))
    label_ids = get_checked_array(arrays, "dictionary.labels", np.int32, index.feature_count)
    labels = tuple(map(str, header["labels"]))
    if label_ids[0] != NO_LABEL or label_ids.min() < NO_LABEL or label_ids.max() >= len(labels):
        raise InputError("its dictionary is malformed")
    return PhraseDictionary(index, label_ids, labels)


def pack_embedding(embedding: TokenEmbedding, vector_weights: Array) -> tuple[Header, NamedArrays]:
    assert embedding.standardisation is not None
    arrays = {"embedding.standardisation": embedding.standardisation, "embedding.weights": vector_weights}
    source = embedding.source
    if isinstance(source, ContextualVectors):
        return {"layer": source.layer, "encoder": source.encoder.to_header()}, arrays
    arrays["embedding.table"] = source.table
    arrays["embedding.tokenizer"] = np.frombuffer(source.tokenizer.definition.encode(), np.uint8)
    return {"layer": source.layer, "name": source.name}, arrays


def unpack_embedding(header: Header, arrays: NamedArrays, state_count: int) -> tuple[TokenEmbedding, Array]:
    """Return the validated embedding and vector weights that `pack_embedding` stored."""
    standardisation = get_checked_array(arrays, "embedding.standardisation", np.float32, 2, None)
    dimension = standardisation.shape[1]
    vector_weights = get_checked_array(arrays, "embedding.weights", np.float32, state_count, dimension)
    layer = int(header["layer"])
    if layer < 0 or not dimension or not (np.isfinite(standardisation).all() and np.isfinite(vector_weights).all()):
        raise InputError("its embedding is malformed")
    source: StaticVectors | ContextualVectors
    if layer:
        source = ContextualVectors(SentenceEncoder.from_header(header["encoder"]), layer, dimension)
    else:
        tokenizer = PieceTokenizer(get_checked_array(arrays, "embedding.tokenizer", np.uint8, None).tobytes().decode())
        table = get_checked_array(arrays, "embedding.table", np.int8, None, dimension)
        if len(table) < tokenizer.piece_count:
            raise InputError(f"its embedding table has {len(table)} rows for {tokenizer.piece_count} pieces")
        source = StaticVectors(str(header["name"]), tokenizer, table)
    return TokenEmbedding(source, standardisation), vector_weights.copy()
