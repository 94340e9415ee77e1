"""Write a tagged file without ever replacing one that holds gold tags."""

from pathlib import Path

from rosenblatt.io.output import StrPath, write_atomically
from rosenblatt.io.output_kinds import OutputKind

TAGGED_TEXT_OUTPUT = OutputKind(
    description="a tagged file",
    signature_pattern=b"",
    suffix_pattern=r"(?!\.(xlsx|xls|ods|parquet|html|pdf|onnx|gz|bz2|xz|zip)$).*",
    format_hint="as plain text",
)
"""Its signature matches every file, so `write_tagged_file` decides what may be replaced."""


def write_tagged_file(path: StrPath, content: bytes) -> None:
    """Write `content` to `path`, or raise if that would replace anything but equal content or an unedited output."""
    if _has_content(Path(path), content):
        return
    with write_atomically(path, TAGGED_TEXT_OUTPUT._replace(is_editable=True)) as file:
        file.write(content)


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
