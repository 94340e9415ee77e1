"""The cores and the memory that this process may use, which in a container can be less than the machine has."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_V2_CONTROLLER = ""
"""Version 1 of cgroups has a hierarchy for each controller. Version 2 has one, with an empty controller name."""
_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
"""joblib and Dask set these environment variables in their workers, so that the workers' threads do not compete."""


def count_available_cores() -> int:
    """Return the number of usable cores, limited by the CPU affinity, cgroup quotas and `_THREAD_LIMIT_VARIABLES`."""
    core_count = _count_allocated_cores()
    for variable in _THREAD_LIMIT_VARIABLES:
        first_value = os.environ.get(variable, "").partition(",")[0]
        if first_value.isdecimal() and int(first_value) > 0:
            core_count = min(core_count, int(first_value))
    return core_count


@functools.cache
def _count_allocated_cores() -> int:
    core_count = os.process_cpu_count() or 1
    quotas = [
        *_read_cgroup_limits(_CGROUP_V2_CONTROLLER, "cpu.max"),
        *_read_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    for quota, period in quotas:
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def get_available_memory() -> int:
    """Return the machine's available memory in bytes, or the lowest cgroup memory limit if that is less."""
    import psutil

    limits = [
        *_read_cgroup_limits(_CGROUP_V2_CONTROLLER, "memory.max"),
        *_read_cgroup_limits("memory", "memory.limit_in_bytes"),
    ]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def _read_cgroup_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in the files, for this process's control group and each ancestor that sets a limit.

    The absence of a limit appears as a missing file, the word "max", or -1.
    """
    for directory in _find_cgroup_directories(controller):
        try:
            values = [int(word) for name in file_names for word in (directory / name).read_text().split()]
        except OSError, ValueError:
            continue
        if values and min(values) > 0:
            yield values


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's control group for `controller`, and of its ancestors."""
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, group_path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for group in (Path(group_path), *Path(group_path).parents):
            yield Path(_CGROUP_ROOT, controller, *group.parts[1:])
