"""Run benchmark suites by name.

The suite NAME is the function `benchmark_NAME` in the module that `SUITES_BY_MODULE` lists it under. The function
prints a Markdown table, and its docstring is printed as the table's title.
"""

import argparse
import importlib
import os
import warnings
from collections.abc import Callable
from importlib.metadata import version

from threadpoolctl import threadpool_info

SUITES_BY_MODULE = {
    "additive": ["additive_tables", "additive_keel", "additive_large"],
    "uncertainty": ["coverage", "seeds"],
    "text": ["texts", "label_sets", "sentence_encoder", "many_texts"],
    "tagging": ["taggers", "many_sentences"],
    "tagger_embeddings": ["tagger_embeddings"],
    "raw_text": ["raw_text"],
    "business_tables": ["business_tables", "rare_event_signs"],
    "perceptron_cv": ["linear_tables", "large_models", "kernel_tables"],
    "primal": ["two_classes", "in_order", "averaged", "many_classes", "separable", "accuracy"],
    "dual": ["kernels", "kernel_efficiency", "budget", "batch"],
    "gpu": ["gpu"],
    "first_run": ["first_run"],
    "geometry": ["verdicts", "joint_verdicts", "widest", "large_proofs"],
    "files": ["reading"],
    "tables": ["tables", "wide_tables", "table_accuracy"],
    "decisions": ["small_files", "table_calls", "records", "drift"],
    "incremental": ["monthly_updates", "update_times", "large_models_saved"],
    "scale": ["streaming", "cluster"],
    "public_api": ["small_calls", "inputs", "options", "other_calls", "start_up"],
}
MODULE_BY_SUITE = {suite: module for module, suites in SUITES_BY_MODULE.items() for suite in suites}


def import_suite(suite_name: str) -> Callable[[], None]:
    """Return the suite's function. Modules are imported on demand, so only the selected suites' peers are required."""
    module = importlib.import_module(f"benchmarks.{MODULE_BY_SUITE[suite_name]}")
    return getattr(module, f"benchmark_{suite_name}")


def print_environment() -> None:
    architectures = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    blas_kernels = ", ".join(map(str, architectures))
    versions = ", ".join(f"{package} {version(package)}" for package in ("scikit-learn", "numba", "numpy", "scipy"))
    print(f"{os.cpu_count()} cores, BLAS kernels {blas_kernels}, {versions}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Prints Markdown tables.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(MODULE_BY_SUITE)}; default all")
    suite_names = parser.parse_args().suites or list(MODULE_BY_SUITE)
    unknown_names = set(suite_names) - set(MODULE_BY_SUITE)
    if unknown_names:
        parser.error(f"no such suite: {', '.join(unknown_names)}")
    warnings.simplefilter("ignore")
    # The imports load the BLAS libraries that `print_environment` reports.
    suites = [import_suite(name) for name in suite_names]
    print_environment()
    for run_suite in suites:
        print(f"\n### {run_suite.__doc__}\n")
        run_suite()


if __name__ == "__main__":
    main()
