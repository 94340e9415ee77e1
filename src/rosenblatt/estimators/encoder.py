"""The scikit-learn transformer that encodes tables."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rosenblatt.core.data.matrix import CsrParts, Matrix, to_dense_array, vstack_matrices
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.estimators.table_origin import TableOrigin, register_origin
from rosenblatt.forking import fork_safe, has_inherited_polars
from rosenblatt.io.options import ReadOptions, warn_caller
from rosenblatt.io.tables.frames import is_single_column, make_table_from_data
from rosenblatt.preprocessing.table.column_reader import ColumnReader
from rosenblatt.preprocessing.table.features import TableFeatureEncoder
from rosenblatt.preprocessing.table.fitter import TableFitter
from rosenblatt.preprocessing.table.records import encode_records
from rosenblatt.preprocessing.table.schema import ParsedBlock
from rosenblatt.preprocessing.text.encoders import TextEncoder

# For a table without a header, each feature's name starts with the generated name of its column.
_GENERATED_NAME_PATTERN = re.compile(r"^column \d+")


@dataclass(kw_only=True, eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table as a feature matrix, as the command line does.

    Numbers are imputed and standardised, categories are one-hot encoded, dates become a number with a month and a
    weekday, free text is encoded as by `TextVectorizer`, and identifier columns are dropped. A table is a pandas or
    Polars frame, an Arrow table, a dict of columns or a list of records. A Series or a list of texts is one column.

    Parameters
    ----------
    numeric : list of str, optional
        Columns to use as numbers. In every list of columns, an integer is a position, counted from 1.
    categorical : list of str, optional
        Columns to use as categories.
    text : list of str, optional
        Columns to use as free text.
    ignore : list of str, optional
        Columns to drop.
    remainder : {"auto", "drop"}, default="auto"
        Whether the other columns get a type that is inferred from their values, or are dropped.
    missing : list of str, optional
        Additional strings that denote a missing value.
    decimal : {".", ","}, optional
        The decimal separator of numbers that are given as strings, where the values leave it ambiguous.
    date_order : {"dmy", "mdy"}, optional
        The field order of dates such as 01/02/2024, where the other values leave it ambiguous.
    scale : bool, default=True
        Whether to standardise the numbers.
    embedding : str or path, optional
        A sentence encoder for the columns of text, as in `TextVectorizer`.

    Attributes
    ----------
    uses_ : dict
        The type of each column: "number", "date", "category", "text" or "left out".
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns, if they had any.

    Examples
    --------
    >>> from rosenblatt import TableEncoder
    >>> table = {"age": [20, None, 40, 30], "town": ["Lyon", "Oslo", "Lyon", "Oslo"]}
    >>> TableEncoder().fit(table).get_feature_names_out().tolist()
    ['age', 'town = Lyon', 'town = Oslo']
    """

    numeric: Any = None
    categorical: Any = None
    text: Any = None
    ignore: Any = None
    remainder: str = "auto"
    missing: Any = None
    decimal: str | None = None
    date_order: str | None = None
    scale: bool = True
    embedding: Any = None

    @classmethod
    def _from_features(cls, features: TableFeatureEncoder) -> Self:
        """Return a fitted encoder, whose parameters give the same columns the same types if it is refitted."""
        encoder = cls(remainder="drop")._set_fitted_state(features)
        encoder.numeric = list(features.schema.numeric_columns) or None
        encoder.categorical = [name for name, column_type in encoder.uses_.items() if column_type == "category"] or None
        encoder.text = [text_encoder.name for text_encoder in features.text_encoders] or None
        encoder.missing = features.schema.missing_markers or None
        encoder.scale = bool(features.numeric_encoder.centres.any() or (features.numeric_encoder.scales != 1).any())
        for text_encoder in features.text_encoders:
            if isinstance(text_encoder, TextEncoder) and text_encoder.embedding:
                encoder.embedding = text_encoder.embedding.name
                break
        return encoder

    def _set_fitted_state(self, features: TableFeatureEncoder) -> Self:
        self.features_ = features
        self.uses_ = _get_column_types(features)
        self.n_features_in_ = len(self.uses_)
        self.__dict__.pop("feature_names_in_", None)
        if features.schema.has_header:
            self.feature_names_in_ = np.array(list(self.uses_), object)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's type, and its mean and standard deviation or its categories, from these rows alone.

        Parameters
        ----------
        X : table
            The rows, without their labels.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted encoder.
        """
        return self._set_fitted_state(self._learn_features(X))

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """Run `fit` and `transform`, and parse the table only once.

        An estimator of this package that is fitted on the result also gets the table's columns and its repeating IDs.

        Parameters
        ----------
        X : table
            The rows, without their labels.
        y : None
            Ignored.

        Returns
        -------
        ndarray or CSR array of shape (n_samples, n_features_out)
            As `transform` returns it.
        """
        X_encoded, origin = self._fit_and_encode(X, finds_groups=True)
        X_encoded = self._convert_output(X_encoded)
        register_origin(X_encoded, origin)
        return X_encoded

    def _fit_and_encode(self, X: Any, finds_groups: bool) -> tuple[Matrix, TableOrigin]:
        features, X_encoded, groups = self._learn_and_encode(X, finds_groups=finds_groups)
        self._set_fitted_state(features)
        return X_encoded, TableOrigin(self, groups)

    @fork_safe
    def _learn_features(self, X: Any) -> TableFeatureEncoder:
        features, _ = self._parse_training_table(X)
        return features

    @fork_safe
    def _learn_and_encode(self, X: Any, **extra_options: Any) -> tuple[TableFeatureEncoder, Matrix, Array | None]:
        """Return the feature encoder, the encoded rows, and the rows' groups if a column defines any."""
        features, blocks = self._parse_training_table(X, **extra_options)
        groups = None
        if blocks[0].groups is not None:
            groups = np.concatenate([block.groups for block in blocks])
        return features, vstack_matrices([features.encode_block(block) for block in blocks]), groups

    def _parse_training_table(self, X: Any, **extra_options: Any) -> tuple[TableFeatureEncoder, list[ParsedBlock]]:
        """Return the feature encoder and the parsed rows. `extra_options` are fields of `ReadOptions`."""
        if self.remainder not in ("auto", "drop"):
            raise InputError(f"The 'remainder' parameter must be 'auto' or 'drop'. Got {self.remainder!r} instead.")
        options = self.get_params() | extra_options | {"marks_missing_values": True}
        options["drop_remainder"] = options.pop("remainder") == "drop"
        fitter = TableFitter(ReadOptions(**options), labelled=False)

        if is_single_column(X):
            column_key = getattr(X, "name", None) or 0
            X = {column_key: X}
        table = make_table_from_data(X)
        # The table is parsed again whenever its rows contradict an inferred column type.
        while True:
            blocks = [block for block, _ in fitter.parse_table(table)]
            if not fitter.revise_schema():
                return fitter.build_encoder(), blocks

    def _encode_records(self, X: Any) -> Array | CsrParts | None:
        """Return the encoded rows if X is a few plain records, which need no Polars, and otherwise None."""
        if self.decimal == ",":
            return None
        return encode_records(self.features_, X)

    def _encode(self, X: Any) -> Matrix | CsrParts:
        """Return the encoded rows of any table. Only those of records may be `CsrParts`."""
        X_encoded = self._encode_records(X)
        if X_encoded is None and has_inherited_polars() and hasattr(X, "itertuples") and X.columns.is_unique:
            # After a fork, Polars must run in a helper process. The records of a pandas frame may avoid that.
            X_encoded = self._encode_records(X.to_dict("records"))
        if X_encoded is None:
            return self._encode_table(X)
        return X_encoded

    @fork_safe
    def _encode_table(self, X: Any) -> Matrix:
        features = self.features_
        blocks = self._parse_blocks(X)
        for message in features.make_shift_detector().add_blocks(blocks).describe_columns("X"):
            warn_caller(message)
        return vstack_matrices([features.encode_block(block) for block in blocks])

    def _parse_blocks(self, X: Any, extends_model: bool = False) -> list[ParsedBlock]:
        """Return the rows of X, parsed by the fitted schema. `extends_model` is a field of `ReadOptions`."""
        read_options = ReadOptions(decimal=self.decimal, date_order=self.date_order, extends_model=extends_model)
        schema = self.features_.schema
        # A Series is one row if the model has several columns, or if its index has the name of the only column.
        if is_single_column(X) and len(schema.input_columns) == 1:
            (column_name,) = schema.input_columns
            index_labels = X.keys() if hasattr(X, "keys") else ()
            if column_name not in index_labels:
                X = {column_name: X}

        table = make_table_from_data(X)
        matches_by_name = table.has_header and schema.has_header
        if not matches_by_name and len(table.column_names) != self.n_features_in_:
            raise InputError(
                f"X has {len(table.column_names)} features, but TableEncoder is expecting {self.n_features_in_} "
                "features as input. Columns are matched by position unless both X and the training table have names."
            )
        is_labelled = False
        return list(ColumnReader(schema.adapt_to_table(table, read_options), table, is_labelled, read_options))

    def transform(self, X: Any) -> Matrix:
        """Return the feature matrix of a table.

        Parameters
        ----------
        X : table
            The rows. Columns match by name or, if either side has no names, by position.

        Returns
        -------
        ndarray or CSR array of shape (n_samples, n_features_out)
            The numbers, then the categories, then the texts. It is sparse unless there are only numbers.
        """
        if "features_" not in vars(self):  # `check_is_fitted` takes longer than encoding a record.
            check_is_fitted(self)
        return self._convert_output(self._encode(X))

    def _convert_output(self, X_encoded: Matrix) -> Matrix:
        if isinstance(X_encoded, CsrParts):
            X_encoded = X_encoded.to_csr()
        X_encoded = self.features_.attach_category_draws(X_encoded)
        if self.features_.has_text:
            return X_encoded
        output_config = getattr(self, "_sklearn_output_config", {})
        if output_config.get("transform", get_config()["transform_output"]) == "default":
            return X_encoded
        return to_dense_array(X_encoded)  # The data frames that `set_output` requests are dense.

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each column that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the table's columns, if it had none.

        Returns
        -------
        ndarray of str
            Names such as "age" and "town = Lyon".
        """
        check_is_fitted(self)
        feature_names = self.features_.get_feature_names(range(self.features_.feature_count))
        if input_features is not None:
            feature_names = self._rename_features(feature_names, [str(name) for name in input_features])
        return np.array(feature_names, object)

    def _rename_features(self, feature_names: list[str], column_names: list[str]) -> list[str]:
        """Return `feature_names` with the generated column names replaced by `column_names`."""
        if column_names == list(self.uses_):
            return feature_names
        if len(column_names) != self.n_features_in_:
            raise InputError(
                f"input_features should have length equal to {self.n_features_in_}, not {len(column_names)}."
            )
        if self.features_.schema.has_header:
            raise InputError("input_features is not equal to feature_names_in_.")
        new_names = dict(zip(self.uses_, column_names, strict=True))
        return [_GENERATED_NAME_PATTERN.sub(lambda match: new_names[match[0]], name) for name in feature_names]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags


def _get_column_types(features: TableFeatureEncoder) -> dict[str, str]:
    """Return the type of each column but the label's, by name, in the order of the table."""
    schema = features.schema
    column_types = {name: "left out" for name in schema.column_names if name != schema.label_column}
    column_types |= dict.fromkeys(schema.numeric_columns, "number")
    column_types |= dict.fromkeys(schema.date_columns, "date")
    for category_encoder in features.category_encoders:
        if category_encoder.name in column_types:  # A date's month and weekday are not columns of the table.
            column_types[category_encoder.name] = "category"
    for text_encoder in features.text_encoders:
        column_types[text_encoder.name] = "text"
    return column_types
