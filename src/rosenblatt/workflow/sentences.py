"""Read tagged sentences in Python, with the command line's reader."""

import os
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.io.sentences.formats.base import SentenceRequest
from rosenblatt.io.sentences.reader import TagSelection, read_segmented_sentences, read_tagged_sentences
from rosenblatt.tagging.tagger import check_tagging_task


def read_sentences(
    path: StrPath,
    column: str | int | None = None,
    *,
    task: str = "tag",
    encoding: str | None = None,
    separator: str | None = None,
) -> tuple[list[list[Any]], list[list[Any]]]:
    """Read a file of tagged sentences, as `rosenblatt train --task tag` does.

    Parameters
    ----------
    path : path
        A file of CoNLL-U, CoNLL columns, Universal NER, MeCab output, CSV, word/TAG lines or JSON. It may be
        compressed.
    column : str or int, optional
        The name of the tag column, such as "xpos", or its position from 1. The default is CoNLL-U's UPOS, JSON's
        `tags`, or the last column; of two columns, the one with tags such as B-LOC.
    task : {"tag", "segment"}, default="tag"
        With "segment", the file is text with spaces between its words. The tokens are then characters, and each tag
        marks the beginning (B), middle (M) or end (E) of a word, or a single-character word (S).
    encoding : str, optional
        The file's encoding, if it is not UTF-8, UTF-16, GBK, Big5, Shift JIS, EUC-KR or Windows-1252.
    separator : str, optional
        The characters between the columns, or between a segmenter's words, if they are not detected.

    Returns
    -------
    sentences : list of lists of str
        The tokens of each sentence.
    tags : list of lists of str
        The tag of each token.

    Examples
    --------
    >>> from rosenblatt import read_sentences
    >>> sentences, tags = read_sentences("examples/trips.conll")
    >>> len(sentences), len(sentences[0]) == len(tags[0])
    (300, True)
    """
    check_tagging_task(task)
    request = SentenceRequest(ReadOptions(encoding=encoding, separator=separator))
    if task == "segment":
        tagged_sentences = read_segmented_sentences(os.fspath(path), request)
        return tagged_sentences.sentences, tagged_sentences.tags
    selection = TagSelection(None if column is None else str(column))
    try:
        tagged_sentences = read_tagged_sentences(os.fspath(path), request, selection)
    except InputError as error:
        # The shared reader calls this parameter `tags`.
        raise InputError(str(error).replace("`tags=`", "`column=` (--tags on the command line)")) from None
    return tagged_sentences.sentences, tagged_sentences.tags
