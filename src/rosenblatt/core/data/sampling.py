"""Reproducible samples that represent sorted rows and periodic rows alike."""

import functools

import numpy as np

from rosenblatt.core.runtime.jit import Array, as_read_only


def sample_indices(population_size: int, sample_size: int) -> Array:
    """Return `sample_size` distinct indices in ascending order, or all of them if the population is no larger.

    The range is cut into equal strata, and each gives one random index. A fixed stride would instead sample only one
    phase of a column that repeats with a matching period.
    """
    if population_size <= sample_size:
        return np.arange(population_size)
    edges = np.arange(sample_size + 1) * population_size // sample_size
    offsets = _draw_fractions(sample_size) * np.diff(edges)
    return edges[:-1] + offsets.astype(np.intp)


def sample_rows[Rows](rows: Rows, sample_size: int) -> Rows:
    """Return at most `sample_size` rows of an array or a CSR matrix. A smaller input is returned without a copy."""
    row_count = rows.shape[0]  # type: ignore[attr-defined]
    if row_count <= sample_size:
        return rows
    return rows[sample_indices(row_count, sample_size)]  # type: ignore[index]


def partition_indices(population_size: int, part_count: int, part_index: int) -> Array:
    """Return the indices of one of `part_count` equal parts. Each run of `part_count` indices has one in each part."""
    run_starts = np.arange(0, population_size, part_count)
    run_lengths = np.minimum(part_count, population_size - run_starts)
    rotations = np.random.default_rng(0).integers(run_lengths)
    indices = run_starts + (part_index + rotations) % run_lengths
    return indices[part_index < run_lengths]


@functools.lru_cache(maxsize=16)
def _draw_fractions(count: int) -> Array:
    """Return `count` uniform random numbers in [0, 1), from a fixed seed."""
    return as_read_only(np.random.default_rng(0).random(count))
