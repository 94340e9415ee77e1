"""Tag the raw text in a column of tables, and build a JSON record for each text."""

import json
from collections.abc import Iterator
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.tagging.raw_text import TaggedTexts, TextTagger

type Record = dict[str, Any]

_RECORD_KEYS = ("text", "tokens", "tags", "spans")
_BATCH_ROW_COUNT = 2000


def build_records(tagged_texts: TaggedTexts) -> list[Record]:
    tokenized = tagged_texts.tokenized
    tokens = tokenized.split_by_text(tokenized.tokens)
    rows = zip(tokenized.texts, tokens, tokenized.split_by_text(tagged_texts.tags), tagged_texts.spans, strict=True)
    return [dict(zip(_RECORD_KEYS, row, strict=True)) for row in rows]


def format_records(records: list[Record]) -> str:
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    return "".join(encoder.encode(record) + "\n" for record in records)


def tag_text_column(text_tagger: TextTagger, path: str, read_options: ReadOptions) -> Iterator[list[Record]]:
    """Yield the records of a table in batches. A kept column whose name is in use gets the prefix "input "."""
    from rosenblatt.io.formats.table_reader import open_table
    from rosenblatt.io.tables.cells import cast_to_string
    from rosenblatt.io.tables.table import iter_all_blocks

    table = open_table(open_input_file(path, read_options), read_options)
    text_names = table.resolve_columns(read_options.text)
    if len(text_names) > 1:
        raise InputError(f"A tagger takes one `text=` column; got {text_names}.")
    table.check_dtypes(text_names)
    kept_names = table.resolve_columns(read_options.keep)
    renamed_columns = {name: f"input {name}" for name in kept_names if name in _RECORD_KEYS}
    for block in iter_all_blocks(table):
        for frame in block.frame.iter_slices(_BATCH_ROW_COUNT):
            texts = cast_to_string(frame[text_names[0]]).fill_null("").to_list()
            records = build_records(text_tagger.tag_texts(texts))
            if kept_names:
                kept_rows = frame[kept_names].fill_nan(None).rename(renamed_columns).iter_rows(named=True)
                records = [kept | record for kept, record in zip(kept_rows, records, strict=True)]
            yield records
