"""Wall-clock time and peak memory of subprocesses."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

type Command = Sequence[object]

ROSENBLATT_COMMAND = [sys.executable, "-m", "rosenblatt"]

# A child's peak resident set size starts at its parent's size, so a small intermediate process measures it.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def build_script_command(source: str, *arguments: object) -> Command:
    return [sys.executable, "-c", source, *arguments]


def measure_process(command: Command) -> ProcessUsage:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-S", "-c", _PEAK_MEMORY_SCRIPT, *map(str, command)])
    seconds = time.perf_counter() - start
    return ProcessUsage(seconds, int(output) * _BYTES_PER_MAXRSS_UNIT / 1e6)


def measure_median_usages(*commands: Command, round_count: int = 3) -> list[ProcessUsage]:
    """Return each command's median usage over interleaved runs. The median excludes a first run that JIT-compiles."""
    os.sync()
    rounds = [[measure_process(command) for command in commands] for _ in range(round_count)]
    return [_compute_median_usage(usages) for usages in zip(*rounds, strict=True)]


def _compute_median_usage(usages: Sequence[ProcessUsage]) -> ProcessUsage:
    seconds = statistics.median(usage.seconds for usage in usages)
    peak_megabytes = statistics.median(usage.peak_megabytes for usage in usages)
    return ProcessUsage(seconds, peak_megabytes)
