"""The interfaces that the encoders and fitters of tables and of svmlight files share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.description import FileDescription
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.messages import Message

if TYPE_CHECKING:
    import polars as pl

    from rosenblatt.preprocessing.table.multilabel import MultilabelEncoding
    from rosenblatt.preprocessing.table.schema import ParsedBlock


@dataclass(slots=True)
class EncodedRows:
    """One block of an input file, encoded for a trained model."""

    X: Matrix
    y: Array | None
    passthrough_columns: pl.DataFrame | None = None
    """The columns in `ReadOptions.keep`."""
    parsed_block: ParsedBlock | None = None
    """The same rows before encoding, if the file is a table."""
    line_numbers: Array | None = None
    source_name: str = ""
    position_unit: str = "row"
    """What `line_numbers` counts."""

    @property
    def weights(self) -> Array | None:
        """The row weights, or None if the file has no weight column."""
        if self.parsed_block is None or not len(self.parsed_block.weights):
            return None
        return self.parsed_block.weights

    def slice_rows(self, rows: slice) -> EncodedRows:
        """Return the selected rows, with every optional field sliced alike."""
        sliced = EncodedRows(self.X[rows], None, source_name=self.source_name, position_unit=self.position_unit)
        if self.y is not None:
            sliced.y = self.y[rows]
        if self.passthrough_columns is not None:
            sliced.passthrough_columns = self.passthrough_columns[rows]
        if self.parsed_block is not None:
            sliced.parsed_block = self.parsed_block[rows]
        if self.line_numbers is not None:
            sliced.line_numbers = self.line_numbers[rows]
        return sliced


class FeatureEncoder(Protocol):
    """Converts the rows of a file to a feature matrix. It is fitted on the training rows and saved with the model."""

    @property
    def feature_count(self) -> int:
        """The number of encoded columns."""

    @property
    def has_text(self) -> bool:
        """Whether any input column is free text."""

    def read_source(self, source: InputFile, read_options: ReadOptions, classes: Array | None) -> Iterator[EncodedRows]:
        """Yield the encoded blocks of a file.

        If `classes` is not None, the file must have labels, which are parsed as values of the same type.
        """

    def get_feature_names(self, feature_indices: Iterable[int]) -> list[str]:
        """Return a display name for each of the encoded columns."""

    def extract_input_columns(self, X: Matrix) -> tuple[list[str], Array]:
        """Return the input columns' names, and their values in `X` as rows × columns. A category's value is a code."""

    def build_layout(self) -> ColumnLayout:
        """Return which encoded columns are numeric, and which belong to each categorical column."""

    def build_scaling(self) -> Scaling:
        """Return the centring and scaling that encoding applies to the file's numbers."""

    def describe_file(self) -> FileDescription:
        """Return how the training file was read."""

    def to_header(self) -> dict[str, Any]:
        """Return the encoder's entry in the header of a model file."""


class FeatureFitter(Protocol):
    """Parses the training files block by block, and fits their encoder and classes.

    The type of a block depends on the implementation. A caller only stores blocks and passes them back.
    """

    summary: list[Message]
    """The messages that describe the training files."""
    multilabel_encoding: MultilabelEncoding | None
    """After `finish_fit`, the label set that each class represents, if the labels are multilabel."""

    def parse_source(self, source: InputFile) -> Iterator[tuple[Any, int]]:
        """Yield the parsed blocks of a file, each with its size in bytes."""

    def revise_schema(self) -> bool:
        """Return whether the complete data changed the inferred schema, so that every file must be parsed again."""

    def finish_fit(self) -> tuple[FeatureEncoder, Array]:
        """Return the fitted encoder and the classes, and complete `summary`."""

    def encode_block(self, block: Any) -> Dataset:
        """Return the encoded block. Call it after `finish_fit`, and only once per block, since it works in place."""

    def refit_encoder(self, blocks: list[Any], row_masks: list[Array]) -> FeatureEncoder:
        """Return an encoder fitted on only the rows that each block's mask selects. Call it after `finish_fit`."""

    def infer_schema(self, source: InputFile) -> None:
        """Infer the column types from the start of a file, so that copies of this fitter can parse other files."""

    def merge(self, other: Any) -> None:
        """Add the statistics that `other`, a copy of this fitter, has collected."""
