"""JSON records of a text and its character spans, as doccano, Prodigy, Label Studio and spaCy write them."""

from typing import Any, NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.io.sentences.character_spans import CharacterSpan, parse_spans

_TEXT_KEYS = ("text", "data", "content", "sentence")
_SPAN_KEYS = ("spans", "entities", "label", "labels", "ner")


class SpanRecord(NamedTuple):
    text: str
    spans: list[CharacterSpan]


def has_character_spans(values: list[Any]) -> bool:
    """Return whether any JSON value has a text and a list of spans."""
    for value in map(_flatten_record, values):
        spans = _find_spans(value)
        if _find_text(value) is not None and spans and isinstance(spans[0], dict | list):
            return True
    return False


def read_span_records(values: dict[str, Any]) -> list[SpanRecord]:
    """Return the record of each value, by its location, unless it was rejected or has not been annotated."""
    records = []
    for location, value in values.items():
        record = _flatten_record(value)
        text = _find_text(record)
        if text is None:
            raise InputError(f"{location} has no text, unlike the other records.")
        if record.get("answer", "accept") == "accept":
            records.append(SpanRecord(text, parse_spans(text, _find_spans(record), location)))
    return records


def _flatten_record(value: Any) -> dict[str, Any]:
    """Return a record that has its text and spans as top-level keys."""
    match value:
        case [str(text), dict(annotations)]:
            return {"text": text} | annotations
        case {"data": dict(data), "annotations": list(annotations)}:
            return _flatten_label_studio_task(data, annotations)
        case dict():
            return value
    return {}


def _flatten_label_studio_task(data: dict[str, Any], annotations: list[Any]) -> dict[str, Any]:
    """Return the spans of the last annotation that was not cancelled."""
    strings = [value for value in data.values() if isinstance(value, str)]
    text = strings[0] if len(strings) == 1 else _find_text(data)
    for annotation in reversed(annotations):
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                spans = [item.get("value") for item in results if type(item) is dict and item.get("type") == "labels"]
                return {"text": text, "spans": spans}
    return {"text": text, "answer": "ignore"}


def _find_text(record: dict[str, Any]) -> str | None:
    return next((record[key] for key in _TEXT_KEYS if isinstance(record.get(key), str)), None)


def _find_spans(record: dict[str, Any]) -> list[Any]:
    return next((record[key] for key in _SPAN_KEYS if isinstance(record.get(key), list) and record[key]), [])
