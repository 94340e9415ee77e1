"""Migrate the header and the arrays of an older model file to the current format version.

The string literals here are stored keys, which docs/model-files.md describes.
"""

import numpy as np

from rosenblatt.core.data.serialization import NamedArrays, add_key_prefix
from rosenblatt.core.runtime.jit import Array
from rosenblatt.persistence.container import Header

_ARRAYS_RENAMED_IN_V2 = {
    "state.reach": "state.norm_bound",
    "state.levy": "state.cumulative_l1",
    "state.paid": "state.applied_l1",
}


def migrate_model_format(header: Header, arrays: NamedArrays) -> tuple[Header, NamedArrays]:
    """Return the header and the arrays in the current format version. Nested values of `header` change in place."""
    if header["version"] == 1:
        header, arrays = _migrate_v1_to_v2(header, arrays)
    if header["version"] == 2:
        header, arrays = _migrate_v2_to_v3(header, arrays)
    if header["version"] == 3:
        header = _migrate_v3_to_v4(header)
    return header, arrays


def _migrate_v1_to_v2(header: Header, arrays: NamedArrays) -> tuple[Header, NamedArrays]:
    features = header["features"]
    if features and features["kind"] == "table":
        schema = features.pop("plan")
        has_literal_labels = schema.pop("literal_labels")
        schema["literal"] = [schema["label"]] if has_literal_labels else []
        del schema["encoding"]
        features["schema"] = schema
        features["shares"] = None
    new_entries = {"version": 2, "positive": 1, "search": None, "scaler": None, "steps": None}
    renamed_arrays = {_ARRAYS_RENAMED_IN_V2.get(name, name): array for name, array in arrays.items()}
    return header | new_entries, renamed_arrays


def _migrate_v2_to_v3(header: Header, arrays: NamedArrays) -> tuple[Header, NamedArrays]:
    features = header["features"]
    if features and features.get("schema"):
        _migrate_v2_table_features(features)
    if header["search"]:
        header["search"]["is_standardised"] = "scaling.centres" in arrays
        summary_arrays = add_key_prefix("summary", _estimate_training_summary(header, arrays))
        unused_prefixes = ("state.",) if "dual.support" in arrays else ("state.", "scaling.")
        arrays = {name: array for name, array in arrays.items() if not name.startswith(unused_prefixes)}
        arrays |= summary_arrays
    solver_type = header["settings"].pop("form")
    return header | {"version": 3, "kind": _infer_model_type(arrays), "form": solver_type, "task": "classes"}, arrays


def _migrate_v2_table_features(features: Header) -> None:
    """Update the header of a table's feature encoder to version 3, in place."""
    schema = features["schema"]
    schema["string_columns"] = schema.pop("worded")
    schema["formats"] = schema.pop("precedents", {})
    if features["shares"] is None:
        # The file has no category frequencies, so those of each column are assumed to be uniform.
        frequencies = []
        for categories in features["categories"]:
            if categories:
                frequencies += [1 / len(categories)] * len(categories)
        features["shares"] = frequencies


def _infer_model_type(arrays: NamedArrays) -> str:
    """Return the `type_name` of the kernel, linear or voted model in a version 2 file, which does not store it."""
    if "dual.support" in arrays:
        return "expansion"
    if "coef" in arrays:
        return "planes"
    return "votes"


def _estimate_training_summary(header: Header, arrays: NamedArrays) -> NamedArrays:
    """Return the arrays of a `TrainingSummary`, which version 2 lacks, estimated from its scaling and its margin."""
    config = header["settings"]
    search = header["search"]
    feature_count = header["n_features"]
    # The search's margin is a multiple of the mean ‖x‖², and the solver's margin is absolute.
    mean_squared_norm = config["margin"] / search["margin"]

    step_count = arrays["state.visits"].item() if "state.visits" in arrays else 0
    epoch_count = max(1, len(arrays["history.loss"]))
    row_count = max(step_count / epoch_count, search["figures"]["rows"], 1)
    mean_weight = 1 / config["eta0"]
    log_odds_step = arrays["calibration.scale"].item() * mean_squared_norm

    means = arrays.get("means", arrays.get("scaling.centres", np.zeros(feature_count)))
    scales = arrays.get("scaling.scales", np.ones(feature_count))
    nonzero_fraction = 1.0 if "means" in arrays else min(1, mean_squared_norm / feature_count)
    return {
        "sizes": np.array([row_count, mean_weight, log_odds_step]),
        "class_shares": _estimate_class_priors(header),
        "means": means,
        "batch_means": means[None],
        "batch_shares": np.ones(1),
        "deviations": scales * (mean_squared_norm / feature_count) ** 0.5,
        "shares": np.full(feature_count, nonzero_fraction),
    }


def _estimate_class_priors(header: Header) -> Array:
    """Return the class priors of a version 2 model with balanced class weights, or zeros for any other model."""
    if header["search"]["parameters"]["class_weight"] != "balanced":
        return np.zeros(len(header["classes"]["values"]))
    class_weights = header["settings"]["class_weight"]
    inverse_weights = np.array([1 / weight if weight else 0 for _, weight in class_weights], float)
    return inverse_weights / (inverse_weights.sum() or 1)


def _migrate_v3_to_v4(header: Header) -> Header:
    """Return a version 4 header that gives the same predictions."""
    if header["kind"] == "tagger":
        return header | {"version": 4, "encodings": []}
    features = header["features"]
    if features and features["kind"] == "table":
        # Version 3 encodes an unseen category as all zeros, which is an empty imputation.
        features["imputations"] = [[[], []] for categories in features["categories"] if categories is not None]
    parameters = (header["search"] or {}).get("parameters", {})
    if header["positive"] == 0 and parameters.get("monotonic_cst"):
        # Version 3 constrains the score of the second class, and version 4 that of the positive class.
        parameters["monotonic_cst"] = _negate_constraints(parameters["monotonic_cst"])
    return header | {"version": 4}


def _negate_constraints(constraints: dict[str, int] | list[int]) -> dict[str, int] | list[int]:
    if isinstance(constraints, dict):
        return {column: -sign for column, sign in constraints.items()}
    return [-sign for sign in constraints]
