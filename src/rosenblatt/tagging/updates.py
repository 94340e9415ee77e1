"""Validate the batch of a tagger's update."""

import math

from rosenblatt.core.sequence.spans import TagSequences, build_tag_sequences, find_spans
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.tagger import Tagger

_MIN_SPAN_RATIO = 0.5
_NOISE_STANDARD_DEVIATIONS = 2


def check_update_batch(tagger: Tagger, sequences: FlatSequences, tags: TagSequences) -> None:
    """Raise `InputError` if the batch has mostly new tags, or far fewer spans than the tagger finds in it."""
    new_tags = [tag for tag in tags.tag_names if tag not in tagger.scheme.tags]
    if len(new_tags) > len(tagger.scheme.tags):
        raise InputError(
            f"Most of these tags are new to the model: {format_list(sorted(new_tags))}. "
            "If they are correct, pass `force=True`."
        )
    if not tagger.scheme.prefixes:
        return
    span_count = len(find_spans(tags).starts)
    predicted_count = len(find_spans(build_tag_sequences(tagger.predict(sequences), sequences.sequence_offsets)).starts)
    min_span_count = _MIN_SPAN_RATIO * predicted_count
    if span_count < min_span_count - _NOISE_STANDARD_DEVIATIONS * math.sqrt(min_span_count):
        raise InputError(
            f"The new sentences have {format_count(span_count, 'span')}, but the model finds {predicted_count:,} in "
            "them, so many tags may be missing. If they are correct, pass `force=True`."
        )
