"""Train a tagger, or continue its training."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count
from rosenblatt.core.sequence.model import LinearChainModel
from rosenblatt.core.sequence.spans import TagScheme, TagSequences
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.core.sequence.training import compute_mean_squared_norm, split_into_segments, train_chain_model
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.options import warn_caller
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.dictionary import load_dictionary
from rosenblatt.io.sentences.tokenizer import Tokenizer
from rosenblatt.preprocessing.tokens.dictionary import PhraseDictionary, Phrases
from rosenblatt.preprocessing.tokens.embedding import TokenEmbedding
from rosenblatt.preprocessing.tokens.encoder import FlatSequences, TokenEncoder
from rosenblatt.tagging.dictionaries import count_matched_tokens, list_training_words, list_user_phrases
from rosenblatt.tagging.tagger import Tagger, check_embedding_device, check_string_tokens
from rosenblatt.tagging.validation import ValidationPredictions, evaluate_validation_model, select_validation_segments

# Without `max_iter`, the epoch count is the number that gives `_TARGET_STEP_COUNT` steps, within these limits.
_MIN_EPOCH_COUNT = 10
_MAX_EPOCH_COUNT = 50
_TARGET_STEP_COUNT = 5000

_MAX_VALIDATION_MODEL_TOKENS = 1_000_000
"""The validation model trains on a sample of a large corpus, since it would otherwise double the memory use."""
_DEFAULT_TEMPERATURE_PER_MARGIN = 0.5
"""The temperature as a fraction of the margin, if there is too little validation data to fit it."""


@dataclass(frozen=True)
class _ChainTrainer:
    """The data and hyperparameters that the final model and the validation model share."""

    tokens: TokenFeatureMatrix
    state_ids: Array
    """Each token's true state."""
    scheme: TagScheme
    feature_count: int
    initial_model: LinearChainModel | None
    prior_step_count: int
    epoch_count: int
    margin: float
    seed: int

    @property
    def default_temperature(self) -> float:
        return _DEFAULT_TEMPERATURE_PER_MARGIN * self.margin

    def train_calibrated_model(
        self, segments: Array, thread_count: int, on_progress: Callable[[float], None] | None
    ) -> tuple[LinearChainModel, ValidationPredictions | None]:
        """Return a model of all the `segments` with its temperature set, and the validation predictions, if any."""
        train_final_model = partial(self._train_model, segments, on_progress)
        is_validation = select_validation_segments(self.tokens, segments, self.seed)
        if not is_validation.any():
            temperature = self.default_temperature
            if self.initial_model:
                temperature = self.initial_model.temperature
            return replace(train_final_model(), temperature=temperature), None
        jobs: list[Callable[[], Any]] = [train_final_model, partial(self._run_validation, segments, is_validation)]
        model, (temperature, predictions) = map_parallel(operator.call, jobs, thread_count)
        return replace(model, temperature=temperature), predictions

    def _run_validation(self, segments: Array, is_validation: Array) -> tuple[float, ValidationPredictions]:
        """Train a model without the validation segments, and return its temperature and its predictions for them."""
        max_segment_count = max(1, len(segments) * _MAX_VALIDATION_MODEL_TOKENS // len(self.state_ids))
        model = self._train_model(sample_rows(segments[~is_validation], max_segment_count))
        return evaluate_validation_model(
            model, self.scheme, self.tokens, self.state_ids, segments[is_validation], self.default_temperature
        )

    def _train_model(self, segments: Array, on_progress: Callable[[float], None] | None = None) -> LinearChainModel:
        is_legal = self.scheme.compute_legal_transitions()
        if self.initial_model:
            model = self.initial_model.extend(self.feature_count, is_legal)
        else:
            model = LinearChainModel.create_untrained(self.feature_count, is_legal, self.tokens.vectors.shape[1])
        return train_chain_model(
            model,
            self.tokens,
            self.state_ids,
            segments,
            self.epoch_count,
            self.seed,
            self.margin,
            self.prior_step_count,
            on_progress=on_progress,
        )


class FeatureOptions(NamedTuple):
    """The user's options for a tagger's further features. `PerceptronTagger` documents them."""

    dictionary: Any = None
    embedding: StrPath | None = None
    embedding_layer: int | None = None
    device: str = "cpu"
    on_note: Callable[[str], None] = lambda message: None
    on_warning: Callable[[str], None] = warn_caller


def train_tagger(
    sequences: FlatSequences,
    tag_sequences: TagSequences,
    previous_tagger: Tagger | None = None,
    *,
    max_iter: int | None = None,
    random_state: int = 0,
    feature_options: FeatureOptions | None = None,
    n_jobs: int | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> tuple[Tagger, ValidationPredictions | None]:
    """Return a tagger and its validation predictions. Training continues from `previous_tagger`, without modifying it.

    A validation model is trained concurrently on 90% of the sequences. The other 10% give the temperature of the final
    model's probabilities, and predictions for unbiased metrics. The predictions are None if the data is too small.
    """
    thread_count = resolve_thread_count(n_jobs)
    encoder = previous_tagger.encoder if previous_tagger else TokenEncoder.from_tokens(sequences.items)
    scheme, state_ids = _resolve_scheme(tag_sequences, previous_tagger).encode_tags(tag_sequences)
    tokenizer = previous_tagger.tokenizer if previous_tagger else Tokenizer.create_default(encoder.is_character_level)
    if len(encoder.templates):
        sequences.check_strings()
        tokenizer = tokenizer.merge_batch(sequences.items, sequences.sequence_offsets.tolist())
        # A segmenter of model format 3 has no weights for dictionary features, so its updates add none.
        is_segmenter = scheme.is_segmentation and encoder.is_character_level
        if is_segmenter and (encoder.dictionary or not previous_tagger):
            encoder = _add_phrases(encoder, list_training_words(sequences, tag_sequences))
    encoder = _apply_feature_options(encoder, feature_options or FeatureOptions(), tokenizer, sequences)
    encoder, tokens = encoder.extend(sequences, thread_count)
    segments = split_into_segments(tokens.sequence_offsets, state_ids, len(scheme.states))
    epoch_count = max_iter or min(_MAX_EPOCH_COUNT, max(_MIN_EPOCH_COUNT, _TARGET_STEP_COUNT // len(segments)))
    step_count = epoch_count * len(segments)

    prior_step_count = 0
    if previous_tagger and previous_tagger.scheme.tags == scheme.tags:
        # The previous weights count in the average for at most as many steps as the new ones, or they would dominate.
        prior_step_count = min(previous_tagger.step_count, step_count)
    trainer = _ChainTrainer(
        tokens=tokens,
        state_ids=state_ids,
        scheme=scheme,
        feature_count=encoder.feature_index.feature_count,
        initial_model=previous_tagger.chain_model if previous_tagger else None,
        prior_step_count=prior_step_count,
        epoch_count=epoch_count,
        margin=compute_mean_squared_norm(tokens),
        seed=random_state,
    )
    chain_model, predictions = trainer.train_calibrated_model(segments, thread_count, on_progress)

    parameters = {"max_iter": max_iter, "random_state": random_state}
    tagger = Tagger(encoder, scheme, chain_model, tokenizer, step_count, parameters)
    if previous_tagger:
        tagger = replace(
            tagger,
            step_count=step_count + previous_tagger.step_count,
            task=previous_tagger.task,
            tag_column=previous_tagger.tag_column,
            encodings=previous_tagger.encodings,
            description=previous_tagger.description,
        )
    return tagger, predictions


def _add_phrases(encoder: TokenEncoder, phrases: Phrases) -> TokenEncoder:
    return replace(encoder, dictionary=(encoder.dictionary or PhraseDictionary()).add_phrases(phrases))


def _add_user_dictionary(
    encoder: TokenEncoder, options: FeatureOptions, tokenizer: Tokenizer, sequences: FlatSequences
) -> TokenEncoder:
    """Return the encoder with the user's dictionary, and report how much of `sequences` that matches."""
    check_string_tokens(encoder, "dictionary")
    entries = load_dictionary(options.dictionary)
    phrases = list_user_phrases(entries, tokenizer)
    matched_count = count_matched_tokens(phrases, sequences)
    message = (
        f"The dictionary has {len(entries):,} entries, such as {format_list(list(entries)[:3])}. "
        f"They match {matched_count:,} of the {len(sequences.items):,} tokens."
    )
    options.on_note(message)
    if not matched_count and encoder.dictionary is None:
        options.on_warning(f"{message} So the tagger cannot learn to use them.")
    return _add_phrases(encoder, phrases)


def _apply_feature_options(
    encoder: TokenEncoder, feature_options: FeatureOptions, tokenizer: Tokenizer, sequences: FlatSequences
) -> TokenEncoder:
    """Return the encoder with the user's dictionary added, and with the pretrained encoder of a new tagger."""
    if feature_options.dictionary is not None:
        encoder = _add_user_dictionary(encoder, feature_options, tokenizer, sequences)
    is_contextual = feature_options.embedding is not None and feature_options.embedding_layer != 0
    check_embedding_device(feature_options.device, is_contextual)
    if feature_options.embedding is None:
        if feature_options.embedding_layer is not None:
            raise InputError("`embedding_layer=` requires `embedding=`, which names the encoder.")
        return encoder
    check_string_tokens(encoder, "embedding")
    embedding = TokenEmbedding.from_name(
        feature_options.embedding, feature_options.embedding_layer, feature_options.device
    )
    return replace(encoder, embedding=embedding)


def _resolve_scheme(tag_sequences: TagSequences, previous_tagger: Tagger | None) -> TagScheme:
    """Return the scheme of the tags, which extends the scheme of `previous_tagger` if there is one."""
    if previous_tagger is None:
        return TagScheme.from_tag_sequences(tag_sequences)
    previous_scheme = previous_tagger.scheme
    previous_tag = previous_scheme.tags[0]
    new_tag = tag_sequences.tag_names[0]
    if type(previous_tag) is not type(new_tag):
        raise InputError(f"The tagger has tags such as {previous_tag!r}, so it cannot take {new_tag!r}.")
    if previous_scheme.tags == ["O"]:  # That tag alone does not identify a scheme.
        return replace(TagScheme.from_tag_sequences(tag_sequences), states=previous_scheme.states)
    return previous_scheme.merge_batch(tag_sequences)
