"""A tagger's metrics: by token and, if the tags mark spans, by exactly matching span, as conlleval computes them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.metrics.evaluation import compute_per_class_metrics
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.spans import Tag, build_tag_sequences, find_spans
from rosenblatt.preprocessing.tokens.encoder import FlatSequences

_MAX_REPORTED_CONFUSIONS = 15
_UNTYPED_SPAN_LABEL = "(all)"


type Excerpt = list[tuple[str, Tag, Tag]]
"""Consecutive tokens, each with its true and its predicted tag."""


class _ClassCounts(NamedTuple):
    """The class labels, and the counts for each of them."""

    classes: Array
    counts: Array
    """Shape (3, classes): the true positives, the predicted positives and the actual positives."""


@dataclass
class TagEvaluation:
    """The true and predicted tags of the concatenated tokens of `sequences`."""

    sequences: FlatSequences
    true_tags: list[Tag]
    predicted_tags: list[Tag]
    has_spans: bool
    is_unseen: Array | None = None
    """For each token, whether its word is absent from the training data."""

    @cached_property
    def is_correct(self) -> Array:
        """For each token, whether its predicted tag is its true tag."""
        return np.array(self.true_tags, object) == np.array(self.predicted_tags, object)

    def _find_labelled_spans(self, tags: list[Tag]) -> set[tuple[int, int, Tag]]:
        """Return the (start, stop, label) of each span. If the tags mark no spans, each token counts as one."""
        if not self.has_spans:
            return {(index, index + 1, tag) for index, tag in enumerate(tags)}
        spans = find_spans(build_tag_sequences(tags, self.sequences.sequence_offsets))
        labels = (label or _UNTYPED_SPAN_LABEL for label in spans.labels)
        return set(zip(spans.starts.tolist(), spans.stops.tolist(), labels, strict=True))

    @cached_property
    def _class_counts(self) -> _ClassCounts:
        true_spans = self._find_labelled_spans(self.true_tags)
        predicted_spans = self._find_labelled_spans(self.predicted_tags)
        true_positives = Counter(label for _, _, label in true_spans & predicted_spans)
        predicted_positives = Counter(label for _, _, label in predicted_spans)
        actual_positives = Counter(label for _, _, label in true_spans)
        classes = sorted(predicted_positives | actual_positives, key=str)
        counters = (true_positives, predicted_positives, actual_positives)
        counts = np.array([[counter[label] for label in classes] for counter in counters], int)
        return _ClassCounts(np.array(classes, object), counts)

    def compute_metrics(self) -> dict[str, float]:
        """Return the token accuracies and, if the tags mark spans, the micro-averaged precision, recall and F1."""
        metrics = {"accuracy": float(self.is_correct.mean())}
        if self.is_unseen is not None and self.is_unseen.any():
            metrics["unseen_accuracy"] = float(self.is_correct[self.is_unseen].mean())
        if self.has_spans:
            # Micro-averaging treats all the spans as one class.
            total_counts = self._class_counts.counts.sum(axis=1, keepdims=True)
            span_metrics = compute_per_class_metrics(np.zeros(1), *total_counts)[0]
            metrics |= {name: span_metrics[name] for name in ("precision", "recall", "f1")}
        return metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the counts, the metrics, the per-class metrics and the most frequent confusions, for JSON output."""
        summary: dict[str, Any] = {"sentences": len(self.sequences.sequence_offsets) - 1, "tokens": len(self.true_tags)}
        if self.is_unseen is not None:
            summary["unseen_tokens"] = int(self.is_unseen.sum())
        summary |= self.compute_metrics()
        summary["by_class"] = compute_per_class_metrics(self._class_counts.classes, *self._class_counts.counts)
        error_indices = np.flatnonzero(~self.is_correct).tolist()
        confusions = Counter((self.true_tags[index], self.predicted_tags[index]) for index in error_indices)
        summary["confusions"] = [
            {"true": true_tag, "predicted": predicted_tag, "tokens": count}
            for (true_tag, predicted_tag), count in confusions.most_common(_MAX_REPORTED_CONFUSIONS)
        ]
        return summary

    def sample_error_sentences(self, max_count: int, max_length: int) -> list[Excerpt]:
        """Return an even sample of at most `max_count` sentences with errors.

        Each is truncated to at most `max_length` tokens around its first error.
        """
        offsets = self.sequences.sequence_offsets
        error_indices = np.flatnonzero(~self.is_correct)
        sentence_indices_by_error = np.searchsorted(offsets, error_indices, "right") - 1
        _, first_occurrences = np.unique(sentence_indices_by_error, return_index=True)
        first_error_indices = error_indices[first_occurrences]
        sampled_indices = first_error_indices[sample_indices(len(first_error_indices), max_count)]
        return [self._build_excerpt(token_index, max_length) for token_index in sampled_indices.tolist()]

    def find_confusion_example(self, true_tag: Tag, predicted_tag: Tag, max_length: int) -> Excerpt:
        """Return at most `max_length` tokens around the first token with these two tags."""
        error_indices = np.flatnonzero(~self.is_correct).tolist()
        tags = (true_tag, predicted_tag)
        token_index = next(
            index for index in error_indices if (self.true_tags[index], self.predicted_tags[index]) == tags
        )
        return self._build_excerpt(token_index, max_length)

    def _build_excerpt(self, token_index: int, max_length: int) -> Excerpt:
        offsets = self.sequences.sequence_offsets
        sentence_index = np.searchsorted(offsets, token_index, "right") - 1
        start = max(offsets[sentence_index], token_index - max_length // 2)
        stop = min(start + max_length, offsets[sentence_index + 1])
        return [
            (str(self.sequences.items[index]), self.true_tags[index], self.predicted_tags[index])
            for index in range(start, stop)
        ]
