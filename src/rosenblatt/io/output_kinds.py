"""The kinds of output file, and their signatures. An output may only replace an earlier output of the same kind."""

import re
from typing import NamedTuple

PRODUCER_NAME = "rosenblatt"
"""The value of the producer field in plots, HTML pages and ONNX graphs."""


class OutputKind(NamedTuple):
    """How to recognise one kind of output file, and how to name it in messages."""

    description: str
    signature_pattern: bytes
    """A regular expression that is found in the first and last bytes of every file of this kind."""
    suffix_pattern: str
    """A regular expression for the file suffixes that do not imply another format."""
    format_hint: str
    """Completes "... is written" in the error for any other suffix."""
    is_editable: bool = False
    """Whether users edit such files, so that only an unedited one may be replaced."""

    def matches_signature(self, head_and_tail: bytes) -> bool:
        return re.search(self.signature_pattern, head_and_tail, re.DOTALL) is not None


def _build_html_signature(page_type: str) -> bytes:
    return rb'\A<!DOCTYPE html>.{,200}<meta name="generator" content="rosenblatt %s">' % page_type.encode()


# A safetensors header follows an 8-byte length. Our metadata keys are sorted, so "checkpoint" comes first if present.
_CONTAINER_SIGNATURE = rb'\A.{8}\{"__metadata__":\{"rosenblatt":"\{\\"'
_PLOT_SIGNATURES = (
    rb"\A\x89PNG.{,100}tEXtSoftware\x00rosenblatt",
    rb"\A<\?xml.{,2000}<cc:Agent>\s*<dc:title>rosenblatt</dc:title>",
    rb"\A%PDF.*/Creator \(rosenblatt\)",
)
_GIF_SIGNATURE = rb"\AGIF89a.{,1000}!\xfe\x0arosenblatt"
_NON_ONNX_SUFFIX_PATTERN = r"(?!\.onnx$).*"
_NON_CSV_EXTENSIONS = "xlsx|xls|ods|parquet|feather|json|jsonl|tsv|html|pdf|npy|npz|onnx|gz|bz2|xz|zip"
_CSV_SUFFIX_PATTERN = rf"(?!\.({_NON_CSV_EXTENSIONS})$).*"

MODEL_OUTPUT = OutputKind(
    description="a model",
    signature_pattern=_CONTAINER_SIGNATURE + rb"(?!checkpoint)",
    suffix_pattern=_NON_ONNX_SUFFIX_PATTERN,
    format_hint="in our own format; export makes ONNX of it",
)
CHECKPOINT_OUTPUT = OutputKind(
    description="a checkpoint",
    signature_pattern=_CONTAINER_SIGNATURE + rb"checkpoint",
    suffix_pattern=_NON_ONNX_SUFFIX_PATTERN,
    format_hint="in our own format",
)
ONNX_OUTPUT = OutputKind(
    description="an ONNX graph",
    signature_pattern=rb"\A\x08.\x12\x0arosenblatt",
    suffix_pattern=".*",
    format_hint="as ONNX",
)
PREDICTIONS_OUTPUT = OutputKind(
    description="a file of predictions",
    signature_pattern=rb"\A(\xef\xbb\xbf)?prediction,score[,\r\n]",
    is_editable=True,
    suffix_pattern=_CSV_SUFFIX_PATTERN,
    format_hint="as .csv",
)
TERMS_OUTPUT = OutputKind(
    description="a table of terms",
    signature_pattern=rb"\A\xef\xbb\xbfterm,column,value,",
    is_editable=True,
    suffix_pattern=_CSV_SUFFIX_PATTERN,
    format_hint="as .csv",
)
REPORT_OUTPUT = OutputKind(
    description="a report",
    signature_pattern=_build_html_signature("report"),
    suffix_pattern=r"\.html?|(?!\.[a-z]+$).*",
    format_hint="as .html",
)
PLOT_OUTPUT = OutputKind(
    description="a picture",
    signature_pattern=b"|".join(_PLOT_SIGNATURES),
    suffix_pattern=r"\.(png|svg|pdf)",
    format_hint="as .png, .svg or .pdf",
)
ANIMATION_OUTPUT = OutputKind(
    description="an animation",
    signature_pattern=_build_html_signature("animation") + b"|" + _GIF_SIGNATURE,
    suffix_pattern=r"\.(gif|html?)",
    format_hint="as .gif or .html",
)
