"""Read a text file of any encoding as UTF-8 blocks of whole lines."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence

from rosenblatt.errors import InputError
from rosenblatt.io.archives import DecompressedFile
from rosenblatt.io.encodings import detect_encoding

BLOCK_BYTES = 4 * 2**20
MAX_LINE_BYTES = 256 * 2**20
_CODE_FENCE = re.compile(rb"```\w*\r?\n")
_WIDE_LINE_BYTES = 2**15
_WIDE_BLOCK_FACTOR = 8
"""Blocks are this many times larger if their first line is wide, since each block has a fixed cost per column."""
_UTF16_PROBE_BYTES = 64
"""A null byte among this many leading bytes suggests UTF-16, even if all bytes are ASCII."""


class TextFile:
    """The text of an opened file, which can be read once."""

    def __init__(
        self,
        file: DecompressedFile,
        encoding: str | None = None,
        on_progress: Callable[[float | None], None] | None = None,
        expected_encodings: Sequence[str] = (),
    ) -> None:
        self._file = file
        self._on_progress = on_progress
        self._expected_encodings = expected_encodings
        self.name = file.name
        self.encoding = encoding
        """The given encoding, or the one detected in the first block that is not plain ASCII."""

    def get_encoding(self) -> str:
        """Return the encoding of the blocks so far. Plain ASCII counts as UTF-8."""
        return self.encoding or "utf-8"

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield UTF-8 blocks that each end in a line feed. A byte order mark is removed."""
        # Complete lines are held until the next read, so that a last line without a line feed joins their block.
        complete_lines = b""
        partial_line = bytearray()
        for block_index, block in enumerate(self._iter_decoded_blocks()):
            if block_index == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                self._check_no_code_fence(block)
            if b"\n" not in block:
                block = block.replace(b"\r", b"\n")
            partial_line_start = block.rfind(b"\n") + 1
            if partial_line_start:
                if complete_lines:
                    yield complete_lines
                complete_lines = bytes(partial_line) + block[:partial_line_start]
                partial_line.clear()
            partial_line += block[partial_line_start:]
            if complete_lines and not partial_line:
                yield complete_lines
                complete_lines = b""
            if len(partial_line) > MAX_LINE_BYTES:
                raise InputError(f"{self.name}: a line is longer than the limit of {MAX_LINE_BYTES // 2**20} MB.")
        if partial_line:
            yield complete_lines + bytes(partial_line) + b"\n"

    def _check_no_code_fence(self, first_block: bytes) -> None:
        if _CODE_FENCE.match(first_block):
            raise InputError(f"{self.name} starts with a Markdown code fence. Remove the lines that start with ```.")

    def _iter_decoded_blocks(self) -> Iterator[bytes]:
        """Yield the raw blocks transcoded to UTF-8."""
        decoder = None
        try:
            for block in self._iter_raw_blocks():
                if not self.encoding and (not block.isascii() or b"\0" in block[:_UTF16_PROBE_BYTES]):
                    self.encoding = detect_encoding(block, self._expected_encodings)
                if self.encoding:
                    decoder = decoder or _create_decoder(self.encoding)
                    block = decoder.decode(block).encode()
                yield block
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not all {self.encoding} text ({error}). Name its encoding with `encoding=`."
            ) from None
        except LookupError:
            raise InputError(f"There is no encoding called {self.encoding!r}.") from None

    def _iter_raw_blocks(self) -> Iterator[bytes]:
        """Yield undecoded blocks, each extended to the next line feed if that is within `BLOCK_BYTES`."""
        stream = self._file.stream
        while block := stream.read(BLOCK_BYTES):
            parts = [block]
            if block.find(b"\n") > _WIDE_LINE_BYTES:
                parts.append(stream.read((_WIDE_BLOCK_FACTOR - 1) * BLOCK_BYTES))
            parts.append(stream.readline(BLOCK_BYTES))
            yield b"".join(parts)
            if self._on_progress:
                self._on_progress(self._file.get_read_fraction())


def check_no_null_bytes(file_name: str, first_block: bytes) -> None:
    """Raise if the first decoded block has a NUL character, as binary files do."""
    offset = first_block.find(b"\0")
    if offset >= 0:
        line_number = first_block.count(b"\n", 0, offset) + 1
        raise InputError(
            f"{file_name} is not text, a workbook, a Parquet file or an array: line {line_number} has a NUL character."
        )


def _create_decoder(encoding: str) -> codecs.IncrementalDecoder:
    "".encode(encoding)  # This raises LookupError for codecs such as hex, which are not text encodings.
    return codecs.getincrementaldecoder(encoding)()
