"""Recognise a corpus of tagged sentences that is about to be read as a table."""

from rosenblatt.errors import InputError
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.formats.registry import detect_sentence_format

_SAMPLE_LINE_COUNT = 100
_MAX_SAMPLE_BYTES = 2**14


def check_not_tagged_corpus(source: InputFile, read_options: ReadOptions) -> None:
    """Raise `InputError` if a training file holds tagged sentences, unless an option names one of its columns."""
    names_columns = read_options.label or read_options.labels or any(read_options.columns_by_type.values())
    if names_columns or source.format not in ("delimited", "json"):
        return
    sample = source.peek_first_block()[:_MAX_SAMPLE_BYTES]
    if source.format == "delimited":
        sample = b"\n".join(sample.split(b"\n", _SAMPLE_LINE_COUNT)[:-1])
    prefix = FilePrefix(source.name, sample)
    sentence_format = detect_sentence_format(prefix)
    if sentence_format.excludes_table(prefix):
        raise InputError(
            f"{source.name} looks like annotated sentences, in {sentence_format.display_name}. To train a tagger, pass "
            "`task='tag'`, or `task='segment'` for word boundaries. To read it as a table, name its `label=`."
        )
