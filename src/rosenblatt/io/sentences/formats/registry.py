"""The registry of sentence formats, and format detection.

To add a format, subclass `SentenceFormat` and add an instance to `SENTENCE_FORMATS`.
"""

from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.formats.base import SentenceFormat
from rosenblatt.io.sentences.formats.columns import ConllFormat
from rosenblatt.io.sentences.formats.conllu import ConlluFormat, UniversalNerFormat
from rosenblatt.io.sentences.formats.json_records import JsonArrayFormat, JsonLinesFormat
from rosenblatt.io.sentences.formats.mecab import MecabFormat
from rosenblatt.io.sentences.formats.token_csv import TokenCsvFormat
from rosenblatt.io.sentences.formats.word_tags import WordTagFormat

SENTENCE_FORMATS: dict[str, SentenceFormat] = {
    sentence_format.name: sentence_format
    for sentence_format in (
        JsonLinesFormat(),
        JsonArrayFormat(),
        ConlluFormat(),
        UniversalNerFormat(),
        MecabFormat(),
        TokenCsvFormat(),
        WordTagFormat(),
        ConllFormat(),
    )
}
"""The formats in detection order."""


def detect_sentence_format(prefix: FilePrefix, user_separator: str | None = None) -> SentenceFormat:
    """Return the first format that matches `prefix` and allows the user's separator."""
    return next(
        sentence_format
        for sentence_format in SENTENCE_FORMATS.values()
        if (not user_separator or sentence_format.accepts_separator(user_separator))
        and sentence_format.matches_prefix(prefix)
    )
