"""Open a data file, and detect its format from its content."""

import itertools
import os
from dataclasses import replace
from functools import partial

from rosenblatt.errors import InputError
from rosenblatt.io.archives import DecompressedFile
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.formats.registry import detect_binary_format, detect_text_format
from rosenblatt.io.input_file import FRAME_FORMAT, InMemoryTable, InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.text import TextFile

_MAGIC_NUMBER_BYTES = 8


def open_input_file(path: str, read_options: ReadOptions) -> InputFile:
    """Return the opened file. `path` may also be a directory of Parquet files, or "-" for standard input."""
    if isinstance(path, InMemoryTable):
        return InputFile(str(path), FRAME_FORMAT, path.data)
    if os.path.isdir(path):
        return InputFile(path, "parquet", path)
    file = DecompressedFile(path, read_options.pipe_copies.get(path))
    prefix = FilePrefix(file.name, file.stream.peek(_MAGIC_NUMBER_BYTES), file.member_names)
    format_name = detect_binary_format(prefix)
    if format_name is None:
        return _open_text_file(file, path, read_options)
    if file.is_plain_file:
        return InputFile(file.name, format_name, path)
    return InputFile(file.name, format_name, file.stream.read())


def _open_text_file(file: DecompressedFile, path: str, read_options: ReadOptions) -> InputFile:
    text_file = TextFile(file, read_options.encoding, read_options.on_progress, read_options.expected_encodings)
    blocks = text_file.iter_blocks()
    first_block = next(blocks, b"")
    if not first_block.strip():
        raise InputError(f"{file.name} has no rows.")

    format_name = "delimited"
    if not read_options.separator:
        format_name = detect_text_format(FilePrefix(file.name, first_block))
    source = InputFile(file.name, format_name, itertools.chain([first_block], blocks), text_file)
    if file.can_reopen:
        source.reopen = partial(open_input_file, path, replace(read_options, on_progress=None))
    return source
