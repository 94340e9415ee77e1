"""Write and read a tagger's model file. docs/model-files.md specifies the format."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.serialization import NamedArrays, downcast_integers, get_checked_array, get_finite_array
from rosenblatt.core.sequence.model import LinearChainModel, mask_illegal_transitions
from rosenblatt.core.sequence.spans import MAX_TAG_STATES, OUTSIDE, TagScheme
from rosenblatt.core.sequence.weights import EmissionWeights
from rosenblatt.errors import InputError
from rosenblatt.io.description import FileDescription
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.tokenizer import Tokenizer
from rosenblatt.persistence.container import Header, read_container, write_container
from rosenblatt.persistence.migrations import migrate_model_format
from rosenblatt.persistence.model_file import TAGGER_KIND, wrap_invalid_model_errors
from rosenblatt.persistence.tagger_features import pack_dictionary, pack_embedding, unpack_dictionary, unpack_embedding
from rosenblatt.preprocessing.tokens.encoder import TokenEncoder
from rosenblatt.preprocessing.tokens.index import FeatureIndex
from rosenblatt.preprocessing.tokens.templates import ATTRIBUTE_COUNT
from rosenblatt.tagging.tagger import Tagger

# The exclusive limit on the magnitude of a template's entries, which are attribute indices and token offsets.
_TEMPLATE_VALUE_LIMIT = 100
_MAX_TRANSITION_WEIGHT = 1e9


def write_tagger(path: StrPath, tagger: Tagger) -> None:
    """Write `tagger` to a model file, atomically."""
    header: Header = {
        "kind": TAGGER_KIND,
        "task": tagger.task,
        "column": tagger.tag_column,
        "encodings": tagger.encodings,
        "description": tagger.description.to_dict() if tagger.description else None,
        "settings": tagger.parameters,
        "n_steps": tagger.step_count,
        "temperature": tagger.chain_model.temperature,
        "letters": tagger.scheme.prefixes,
        "marks_touching": tagger.scheme.is_iob1,
        "states": tagger.scheme.states,
    }
    feature_index = tagger.encoder.feature_index
    feature_ids, state_ids, weights = tagger.chain_model.weights.to_entries()
    # Feature 0 has no key, so its count is not stored.
    weight_counts = np.bincount(feature_ids, minlength=feature_index.feature_count)[1:]
    arrays = {
        "templates": tagger.encoder.templates,
        "keys": feature_index.keys,
        "sizes": tagger.encoder.feature_scales,
        "counts": downcast_integers(weight_counts),
        "tags": downcast_integers(state_ids),
        "weights": weights,
        "moves": tagger.chain_model.get_transition_weights(),
        "tokenizer.keys": np.fromiter(tagger.tokenizer.counts, np.uint32),
        "tokenizer.counts": np.fromiter(tagger.tokenizer.counts.values(), float),
    }
    if dictionary := tagger.encoder.dictionary:
        header["dictionary"], dictionary_arrays = pack_dictionary(dictionary)
        arrays |= dictionary_arrays
    if embedding := tagger.encoder.embedding:
        header["embedding"], embedding_arrays = pack_embedding(embedding, tagger.chain_model.vector_weights)
        arrays |= embedding_arrays
    write_container(path, header, arrays)


def read_tagger(path: StrPath) -> Tagger:
    """Return the tagger in a model file, or raise InputError if the file is invalid.

    Every stored index is validated, because compiled code checks no bounds.
    """
    header, arrays = read_container(path)
    with wrap_invalid_model_errors(path):
        header, arrays = migrate_model_format(header, arrays)
        scheme = _unpack_tag_scheme(header)
        encoder = _unpack_token_encoder(arrays)
        chain_model = _unpack_chain_model(header, arrays, scheme, encoder.feature_index.feature_count)
        if "dictionary" in header:
            encoder = replace(encoder, dictionary=unpack_dictionary(header["dictionary"], arrays))
        if "embedding" in header:
            embedding, vector_weights = unpack_embedding(header["embedding"], arrays, len(scheme.states))
            encoder = replace(encoder, embedding=embedding)
            chain_model = replace(chain_model, vector_weights=vector_weights)
        step_count = int(header["n_steps"])
        parameters = {name: header["settings"][name] for name in ("max_iter", "random_state")}
        description = header.get("description")
        return Tagger(
            encoder,
            scheme,
            chain_model,
            _unpack_tokenizer(arrays, encoder.is_character_level),
            step_count,
            parameters,
            task=header["task"],
            tag_column=header["column"],
            encodings=tuple(header["encodings"]),
            description=FileDescription.from_dict(description) if description else None,
        )


def _unpack_tokenizer(arrays: NamedArrays, by_character: bool) -> Tokenizer:
    if "tokenizer.keys" not in arrays:  # Format 3 has none.
        return Tokenizer.create_default(by_character)
    keys = get_checked_array(arrays, "tokenizer.keys", np.uint32, None)
    counts = get_finite_array(arrays, "tokenizer.counts", len(keys))
    return Tokenizer(dict(zip(keys.tolist(), counts.tolist(), strict=True)), by_character)


def _unpack_tag_scheme(header: Header) -> TagScheme:
    valid_positions = range(OUTSIDE + 1)
    # `index` returns a valid position as an int, and raises ValueError for any other value.
    states = tuple((valid_positions.index(position), span_type) for position, span_type in header["states"])
    scheme = TagScheme(str(header["letters"]), bool(header["marks_touching"]), states)
    if not 0 < len(scheme.tags) <= 2 * len(states) or len(states) > MAX_TAG_STATES:
        raise InputError(f"its tag scheme has an invalid size: {len(scheme.tags)} tags and {len(states)} states")
    return scheme


def _unpack_token_encoder(arrays: NamedArrays) -> TokenEncoder:
    templates = get_checked_array(arrays, "templates", np.int64, None, 3, 2)
    has_valid_attributes = np.isin(templates[..., 0], range(ATTRIBUTE_COUNT)).all()
    # Without the clipping, abs() overflows on the minimum int64.
    max_magnitude = abs(templates.clip(-_TEMPLATE_VALUE_LIMIT)).max(initial=0)
    if not has_valid_attributes or max_magnitude >= _TEMPLATE_VALUE_LIMIT:
        raise InputError("a feature template has an attribute index or an offset that is out of range")

    keys = get_checked_array(arrays, "keys", np.uint64, None)
    feature_index = FeatureIndex(keys)
    if feature_index.feature_count != len(keys) + 1:
        raise InputError("its feature keys are not distinct")

    scale_count = 1 if len(templates) else feature_index.feature_count
    feature_scales = get_finite_array(arrays, "sizes", scale_count)
    if not (feature_scales > 0).all():
        raise InputError(f"its feature scales must be positive; got {feature_scales.min()}")
    return TokenEncoder(templates, feature_index, feature_scales)


def _unpack_chain_model(header: Header, arrays: NamedArrays, scheme: TagScheme, feature_count: int) -> LinearChainModel:
    temperature = header["temperature"]
    if not 0 < temperature < np.inf:
        raise InputError(f"its temperature must be positive and finite; got {temperature}")
    state_count = len(scheme.states)
    emission_weights = _unpack_emission_weights(arrays, feature_count, state_count)
    transitions = get_finite_array(arrays, "moves", state_count + 1, state_count + 1)
    transitions = transitions.clip(-_MAX_TRANSITION_WEIGHT, _MAX_TRANSITION_WEIGHT)
    transitions = mask_illegal_transitions(transitions, scheme.compute_legal_transitions())
    return LinearChainModel(emission_weights, transitions, float(temperature))


def _unpack_emission_weights(arrays: NamedArrays, feature_count: int, state_count: int) -> EmissionWeights:
    """Return the emission weights, which are stored by feature, with each one's state and each feature's count."""
    weight_counts = arrays["counts"].astype(np.uint16).reshape(-1)
    state_ids = arrays["tags"].astype(np.uint16).reshape(-1)
    weights = get_checked_array(arrays, "weights", np.float32, len(state_ids))
    if len(weight_counts) != feature_count - 1 or weight_counts.sum() != len(weights):
        raise InputError(f"its counts do not match its {feature_count - 1} feature keys and {len(weights)} weights")
    if state_ids.max(initial=0) >= state_count:
        raise InputError(f"its state indices must be less than {state_count}; got {state_ids.max(initial=0)}")
    if not np.isfinite(weights).all():
        raise InputError("a value of weights is not finite")
    feature_ids = np.repeat(np.arange(1, feature_count, dtype=np.int32), weight_counts)
    return EmissionWeights.from_entries(feature_count, state_count, feature_ids, state_ids, weights)
