"""The keys under which model files and checkpoints store attributes.

An attribute may be renamed, but its stored key may not, because existing files contain it. Each table maps the
attributes of one class or record type to their keys. Every other key is a string literal in a `to_arrays` or
`to_header` method.
"""

from collections.abc import Mapping

from rosenblatt.errors import InputError


class StoredKeyMap:
    """A one-to-one mapping between attribute names and stored keys."""

    def __init__(self, description: str, keys_by_attribute: dict[str, str]) -> None:
        self.description = description
        self.keys_by_attribute = keys_by_attribute
        self._attributes_by_key = {key: attribute for attribute, key in keys_by_attribute.items()}

    def to_stored[Value](self, attributes: Mapping[str, Value]) -> dict[str, Value]:
        """Return the values under their stored keys. An attribute that the table lacks raises KeyError."""
        return {self.keys_by_attribute[name]: value for name, value in attributes.items()}

    def from_stored[Value](self, stored: Mapping[str, Value]) -> dict[str, Value]:
        """Return the values under their attribute names. An unknown key raises InputError."""
        unknown_keys = sorted(stored.keys() - self._attributes_by_key.keys())
        if unknown_keys:
            raise InputError(f"its {self.description} has the unknown keys {unknown_keys}")
        return {self._attributes_by_key[key]: value for key, value in stored.items()}


SOLVER_CONFIG_KEYS = StoredKeyMap(
    "solver configuration",
    {
        "fit_intercept": "fit_intercept",
        "class_weight": "class_weight",
        "n_jobs": "n_jobs",
        "verbose": "verbose",
        "eta0": "eta0",
        "max_iter": "max_iter",
        "max_updates": "max_updates",
        "tol": "tol",
        "n_iter_no_change": "n_iter_no_change",
        "margin": "margin",
        "predictor": "predictor",
        "multi_class": "multi_class",
        "shuffle": "shuffle",
        "random_state": "random_state",
        "order": "order",
        "intercept_scaling": "intercept_scaling",
        "soft": "soft",
        "log_priors": "log_priors",
        "max_squared_norm": "longest_square",
        "repeats_weighted_rows": "splits_heavy_rows",
        "step": "step",
        "penalty": "penalty",
        "alpha": "alpha",
        "l1_ratio": "l1_ratio",
        "early_stopping": "early_stopping",
        "validation_fraction": "validation_fraction",
        "warm_start": "warm_start",
        "uses_sparse_weights": "sparse_weights",
        "kernel": "kernel",
        "degree": "degree",
        "coef0": "coef0",
        "cache_size": "cache_size",
        "device": "device",
        "gamma": "gamma",
        "budget": "budget",
        "loss_tolerance": "loss_tolerance",
        "nystroem_rank": "rank",
    },
)
SEARCH_PARAMETER_KEYS = StoredKeyMap(
    "list of search parameters",
    {
        "fit_intercept": "fit_intercept",
        "class_weight": "class_weight",
        "n_jobs": "n_jobs",
        "verbose": "verbose",
        "kernel": "kernel",
        "degree": "degree",
        "coef0": "coef0",
        "cache_size": "cache_size",
        "device": "device",
        "soft": "soft",
        "margins": "margins",
        "gammas": "gammas",
        "cv": "cv",
        "scoring": "scoring",
        "threshold": "threshold",
        "positive": "positive",
        "random_state": "random_state",
        "interactions": "interactions",
        "monotonic_cst": "monotonic_cst",
        "numeric": "numeric",
        "categorical": "categorical",
        "text": "text",
        "ignore": "ignore",
        "missing": "missing",
    },
)
SEARCH_RESULT_KEYS = StoredKeyMap(
    "search result",
    {
        "parameters": "parameters",
        "margin": "margin",
        "gamma": "gamma",
        "candidates": "candidates",
        "metrics": "figures",
        "is_standardised": "is_standardised",
    },
)
SCHEMA_KEYS = StoredKeyMap(
    "schema",
    {
        "column_names": "names",
        "has_header": "has_header",
        "label_column": "label",
        "numeric_columns": "numeric",
        "string_columns": "string_columns",
        "missing_markers": "missing",
        "cell_formats": "formats",
        "literal_columns": "literal",
        "date_columns": "dates",
        "label_spellings": "label_spellings",
        "weight_column": "weights",
        "group_column": "groups",
        "time_column": "time",
        "is_time_column_date": "time_is_date",
        "date_kinds": "date_kinds",
        "is_vectorizer": "is_vectorizer",
        "label_separators": "label_separators",
        "declared_columns": "exact",
        "expected_encodings": "encodings",
        "time_zones": "time_zones",
        "has_indicator_labels": "labels_are_indicators",
        "indicator_positions": "indicator_positions",
        "duration_columns": "durations",
        "minute_columns": "minute_columns",
        "category_orders": "category_orders",
        "literal_markers": "literal_markers",
        "dropped_columns": "dropped",
        "layout": "layout",
    },
)
NUMERIC_ENCODER_KEYS = StoredKeyMap(
    "numeric encoder",
    {
        "fill_values": "fills",
        "centres": "centres",
        "scales": "scales",
        "date_limits": "date_limits",
        "standard_deviations": "standard_deviations",
        "missing_fractions": "missing_fractions",
    },
)
SCALING_KEYS = StoredKeyMap(
    "column scaling",
    {
        "centres": "centres",
        "scales": "scales",
        "projection_axes": "axes",
        "selected_columns": "kept",
    },
)
HISTORY_KEYS = StoredKeyMap(
    "training history",
    {
        "mistakes": "mistakes",
        "loss": "loss",
    },
)
VOTE_UPDATE_KEYS = StoredKeyMap(
    "list of voted updates",
    {
        "step_index": "visit",
        "direction_index": "direction",
        "output_index": "plane",
        "step_size": "step",
        "bias_change": "bias_step",
    },
)
EPOCH_KEYS = StoredKeyMap(
    "epoch log",
    {
        "mistakes": "mistakes",
        "loss": "loss",
        "weighted_mistakes": "weighted_mistakes",
        "squared_update_sum": "squared_updates",
        "norm_growth": "growth",
        "squared_norm": "squared_norm",
        "has_cycle": "came_back",
    },
)
STOPPING_KEYS = StoredKeyMap(
    "stopping state",
    {
        "n_iter": "n_iter",
        "stop_code": "stop",
        "criterion": "kind",
        "row_count": "n_rows",
        "max_iter": "max_iter",
        "n_iter_no_change": "patience",
        "last_progress_epoch": "last_progress",
        "tol": "tol",
        "min_mistakes": "fewest_mistakes",
        "mistake_sum": "evidence",
        "norm_growth": "growth",
        "required_norm_growth": "growth_needed",
        "stops_without_mistakes": "ends_when_clean",
    },
)
PRIMAL_STATE_KEYS = StoredKeyMap(
    "primal state",
    {
        "weights": "table",
        "update_sums": "sums",
        "squared_gradient_sums": "squares",
        "applied_l1": "applied_l1",
        "bias": "bias",
        "bias_update_sum": "bias_sum",
        "bias_squared_gradient_sum": "bias_square",
        "step_count": "visits",
        "epoch_count": "n_passes",
        "weight_scale": "scale",
        "weight_scale_sum": "clock",
        "cumulative_l1": "cumulative_l1",
        "norm_bound": "norm_bound",
    },
)
