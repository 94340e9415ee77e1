"""The tagger, from tokens to the user's tags. The command line uses it without scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rosenblatt.core.config import is_valid_device
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count
from rosenblatt.core.sequence.model import LinearChainModel
from rosenblatt.core.sequence.spans import Tag, TagScheme, TagSequences, build_tag_sequences
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count
from rosenblatt.io.description import FileDescription
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.dictionary import load_dictionary
from rosenblatt.io.sentences.tokenizer import Tokenizer
from rosenblatt.preprocessing.tokens.encoder import FlatSequences, TokenEncoder
from rosenblatt.progress import ProgressBar
from rosenblatt.tagging.dictionaries import PhraseConstraints


def check_tagging_task(task: str) -> None:
    if task not in ("tag", "segment"):
        raise InputError(f"The task must be tag or segment, not {task!r}.")


def check_embedding_device(device: str, is_contextual: bool) -> None:
    """Raise `InputError` if `device` is invalid, or if it is not the CPU and there is no encoder to run on it."""
    if not is_valid_device(device):
        raise InputError(f"`device=` must be 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if device != "cpu" and not is_contextual:
        raise InputError(f"`device={device!r}` applies only to a tagger with an encoder's contextual vectors.")


def check_string_tokens(encoder: TokenEncoder, parameter_name: str) -> None:
    if not len(encoder.templates):
        raise InputError(f"`{parameter_name}=` requires tokens that are strings, and these have custom features.")


@dataclass(frozen=True)
class Tagger:
    """A pipeline from tokens to features (`encoder`), to states (`chain_model`), to tags (`scheme`)."""

    encoder: TokenEncoder
    scheme: TagScheme
    chain_model: LinearChainModel
    tokenizer: Tokenizer
    step_count: int = 0
    """The total number of training steps, including those of all updates."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The `max_iter` and `random_state` of the latest training run."""
    task: str = "tag"
    tag_column: str | None = None
    """The column of the training file that held the tags."""
    encodings: tuple[str, ...] = ()
    """The legacy encodings to expect in a later input file that is short and not Unicode."""
    description: FileDescription | None = None
    """How the training file was read."""
    constraints: PhraseConstraints | None = None
    """From a dictionary at prediction. They are not saved."""

    def replace_task(self, task: str) -> Tagger:
        check_tagging_task(task)
        return replace(self, task=task)

    def configure_encoder(self, embedding: StrPath | None, device: str) -> Tagger:
        """Return the tagger whose pretrained encoder runs on `device` and, with `embedding`, is loaded from there."""
        check_embedding_device(device, self.encoder.has_contextual_vectors)
        if self.encoder.embedding:
            token_embedding = self.encoder.embedding.configure_encoder(embedding, device)
            return replace(self, encoder=replace(self.encoder, embedding=token_embedding))
        if embedding is not None:
            raise InputError("The tagger was trained without an encoder, so `embedding=` does not apply.")
        return self

    def apply_dictionary(self, dictionary: Any, are_tokens: bool = False) -> Tagger:
        """Return a tagger that keeps the phrases of the user's `dictionary` whole, or this one if that is None.

        With `are_tokens`, the phrases are already split into tokens by their spaces.
        """
        if dictionary is None:
            return self
        check_string_tokens(self.encoder, "dictionary")
        tokenizer = None if are_tokens else self.tokenizer
        constraints = PhraseConstraints.from_entries(load_dictionary(dictionary), tokenizer, self.scheme)
        chain_model = self.chain_model
        if constraints.scheme != self.scheme:
            is_legal = constraints.scheme.compute_legal_transitions()
            chain_model = chain_model.extend(self.encoder.feature_index.feature_count, is_legal)
        return replace(self, scheme=constraints.scheme, chain_model=chain_model, constraints=constraints)

    def map_batches[Result](
        self,
        function: Callable[[FlatSequences, TokenFeatureMatrix], Result],
        sequences: FlatSequences,
        n_jobs: int | None,
    ) -> list[Result]:
        """Return the result of `function` for each batch of `sequences` and its features."""

        def process_batch(batch: FlatSequences) -> Result:
            tokens = self.encoder.encode(batch)
            if self.constraints:
                tokens = tokens._replace(score_offsets=self.constraints.compute_score_offsets(batch))
            return function(batch, tokens)

        batches = sequences.split_into_batches(self.encoder.batch_size)
        if not self.encoder.has_contextual_vectors:
            return map_parallel(process_batch, batches, resolve_thread_count(n_jobs))
        results = []
        with ProgressBar("Tagging") as progress_bar:  # PyTorch has threads of its own.
            for batch in batches:
                results.append(process_batch(batch))
                progress_bar.update_progress(len(results) / len(batches))
        return results

    def predict(self, sequences: FlatSequences, n_jobs: int | None = None) -> list[Tag]:
        """Return the concatenated tags of all the sequences."""
        batch_states = self.map_batches(lambda _, tokens: self.chain_model.decode(tokens), sequences, n_jobs)
        if not batch_states:
            return []
        return self.scheme.decode_states(np.concatenate(batch_states), sequences.sequence_offsets).tolist()

    def predict_marginals(self, sequences: FlatSequences, n_jobs: int | None = None) -> Array:
        """Return each token's probability of each of `scheme.tags`, with shape (tokens, tags)."""

        def compute_batch_marginals(batch: FlatSequences, tokens: TokenFeatureMatrix) -> Array:
            state_marginals = self.chain_model.compute_marginals(tokens)
            return self.scheme.sum_marginals_by_tag(state_marginals, batch.sequence_offsets)

        marginals = self.map_batches(compute_batch_marginals, sequences, n_jobs)
        if not marginals:
            return np.zeros((0, len(self.scheme.tags)))
        return np.concatenate(marginals)


def validate_tags(sequences: FlatSequences, y: object) -> TagSequences:
    """Return the encoding of `y`, which must have a list of tags for each sequence, with one tag for each token."""
    tags = FlatSequences.from_nested(y, "tags")
    _check_sequence_lengths(sequences, tags)
    if not tags.items:
        raise InputError("There are no tokens.")
    _check_tag_types(tags)
    tag_sequences = build_tag_sequences(tags.items, tags.sequence_offsets)
    python_tags = [tag.item() if isinstance(tag, np.generic) else tag for tag in tag_sequences.tag_names]
    return tag_sequences._replace(tag_names=python_tags)


def _check_sequence_lengths(sequences: FlatSequences, tags: FlatSequences) -> None:
    token_counts = np.diff(sequences.sequence_offsets)
    tag_counts = np.diff(tags.sequence_offsets)
    if len(token_counts) != len(tag_counts):
        raise InputError(f"There are {len(token_counts):,} sequences of tokens, but {len(tag_counts):,} of tags.")
    mismatched_indices = np.flatnonzero(token_counts != tag_counts)
    if len(mismatched_indices):
        index = mismatched_indices[0]
        counts = f"{format_count(token_counts[index], 'token')} and {format_count(tag_counts[index], 'tag')}"
        raise InputError(f"Sequence {index} (counting from 0) has {counts}.")


def _check_tag_types(tags: FlatSequences) -> None:
    expected_type = str if isinstance(tags.items[0], str) else int | np.integer
    if all(issubclass(tag_type, expected_type) for tag_type in set(map(type, tags.items))):
        return
    index = next(index for index, tag in enumerate(tags.items) if not isinstance(tag, expected_type))
    raise InputError(
        f"Tags must be all strings or all integers, but tag {tags.describe_position(index)} is {tags.items[index]!r}."
    )
