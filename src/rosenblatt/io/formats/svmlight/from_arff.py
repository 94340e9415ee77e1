"""Convert a wide, sparse ARFF file to svmlight with names, since a table would store every zero."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rosenblatt.errors import InputError
from rosenblatt.formatting import truncate_text
from rosenblatt.io.input_file import InputFile, SvmlightNames
from rosenblatt.io.options import ReadOptions

if TYPE_CHECKING:
    from rosenblatt.io.formats.arff import ArffReader

_MIN_ATTRIBUTE_COUNT = 200
_LINES_PER_BLOCK = 10_000


class _NotConvertibleError(InputError):
    """The file has content that a table can represent but svmlight cannot."""


def convert_sparse_arff(
    source: InputFile, read_options: ReadOptions, labelled: bool = True, label: str | None = None
) -> InputFile:
    """Return `source` as svmlight if it is wide, sparse and numeric, and otherwise as ARFF.

    `label` is the label attribute of a model that was trained on a converted file, and makes the conversion mandatory.
    With `labelled`, rows whose label is missing are dropped.
    """
    from rosenblatt.io.formats.arff import ArffReader

    arff_source = replace(source, content=list(source.content))
    reader = ArffReader(arff_source)
    is_mandatory = bool(label)
    if not is_mandatory and _requires_table(reader, read_options):
        return arff_source

    label_name = label or _find_label_attribute(reader, read_options.label)
    try:
        _check_attribute_types(reader, label_name)
        lines = _iter_svmlight_lines(reader, label_name, labelled, allow_dense=is_mandatory)
        batches = itertools.batched(lines, _LINES_PER_BLOCK, strict=False)
        blocks = ["\n".join([*batch, ""]).encode() for batch in batches]
    except _NotConvertibleError:
        if is_mandatory:
            raise
        return arff_source
    feature_names = [name for name in reader.attributes if name != label_name]
    names = SvmlightNames(feature_names, label_name, reader.attributes[label_name].declared_values)
    return InputFile(source.name, "svmlight", iter(blocks), svmlight_names=names)


def _requires_table(reader: ArffReader, read_options: ReadOptions) -> bool:
    """Return whether the file is narrow or weighted, or an option applies only to tables."""
    if len(reader.attributes) < _MIN_ATTRIBUTE_COUNT or reader.has_weights:
        return True
    table_options = [read_options.weights, read_options.groups, read_options.time, read_options.labels]
    return any(table_options) or any(read_options.columns_by_type.values())


def _find_label_attribute(reader: ArffReader, requested_label: str | None) -> str:
    """Return the attribute that `requested_label` names or numbers, or else the default label attribute."""
    names = list(reader.attributes)
    if requested_label:
        if requested_label in names:
            return requested_label
        names_by_position = {str(position): name for position, name in enumerate(names, 1)}
        names_by_position["-1"] = names[-1]
        return names_by_position.get(requested_label, requested_label)
    nominal_names = reader.list_nominal_names()
    # Weka's word vector filter puts the class first, where it is the only nominal attribute.
    if len(nominal_names) == 1:
        return nominal_names[0]
    return next((name for name in nominal_names if name.lower() == "class"), names[-1])


def _check_attribute_types(reader: ArffReader, label_name: str) -> None:
    """Raise unless the label is nominal and every other attribute is numeric or binary."""
    has_numeric_features = all(
        attribute.attribute_type == "numeric" or attribute.declared_values == ["0", "1"]
        for name, attribute in reader.attributes.items()
        if name != label_name
    )
    if not has_numeric_features or label_name not in reader.list_nominal_names():
        raise _NotConvertibleError(
            f"{reader.name} must have the nominal attribute {label_name!r}, and numbers in all others."
        )


def _iter_svmlight_lines(reader: ArffReader, label_name: str, labelled: bool, allow_dense: bool) -> Iterator[str]:
    """Yield an svmlight line for each row, padded with blank lines so that errors report the ARFF line numbers."""
    label_index = list(reader.attributes).index(label_name)
    classes = reader.attributes[label_name].declared_values
    feature_count = len(reader.attributes) - 1
    emitted_line_count = 0
    for line_number, cells, _ in reader.iter_rows():
        label = cells.pop(label_index, classes[0])
        is_dense_first_row = emitted_line_count == 0 and len(cells) == feature_count
        if None in cells.values() or (is_dense_first_row and not allow_dense):
            raise _NotConvertibleError(
                f"{reader.name}, line {line_number}: a value is missing, and this model cannot impute missing values."
            )
        if label is not None and label not in classes:
            cause = f"{truncate_text(label)!r} is not a value of the nominal attribute {label_name!r}"
            raise reader.make_error(line_number, cause)
        if label is None and labelled:
            continue
        yield from [""] * (line_number - emitted_line_count - 1)
        emitted_line_count = line_number
        # Feature indices count from 1 and skip the label attribute.
        entries = (f"{index + (index < label_index)}:{cell}" for index, cell in cells.items() if cell != "0")
        yield " ".join([str(classes.index(label or classes[0])), *entries])
