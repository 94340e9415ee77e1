"""Timing of function calls, and Markdown tables of the results. All times are in seconds."""

import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence

MAX_ROUNDS = 200


def measure_median_times(
    *functions: Callable[[], object], min_seconds: float = 1.5, min_rounds: int = 3
) -> list[float]:
    """Return each function's median time, after one warm-up call.

    A round calls each function once, so that changes in system load affect them equally. After `min_rounds`, rounds
    continue until the calls total `min_seconds` or `MAX_ROUNDS` is reached.
    """
    for function in functions:
        function()
    rounds: list[list[float]] = []
    total_seconds = 0.0
    while len(rounds) < min_rounds or (total_seconds < min_seconds and len(rounds) < MAX_ROUNDS):
        round_times = [measure_time(function) for function in functions]
        rounds.append(round_times)
        total_seconds += sum(round_times)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the time and the result of one call."""
    # OpenBLAS threads busy-wait after a matrix product, and would occupy a core during the next measurement.
    wait_until_idle()
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_time(function: Callable[[], object]) -> float:
    """Return the time of one call."""
    seconds, _ = measure_call(function)
    return seconds


def measure_peak_memory[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the peak megabytes that tracemalloc records during one call, and the call's result."""
    tracemalloc.start()
    result = function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6, result


def wait_until_idle() -> None:
    """Wait until no thread of this process uses the CPU, with a timeout of one second."""
    for _ in range(200):
        cpu_time_before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - cpu_time_before < 0.001:
            return


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds / 1e-3:.3g} ms"
    return f"{seconds * 1e6:.3g} µs"


def format_ratio(ratio: float) -> str:
    return f"**{ratio:.1f}**"


def format_comparison(our_seconds: float, peer_seconds: float) -> tuple[str, str, str]:
    """Return three cells: our time, the peer's time, and their ratio, which exceeds 1 if rosenblatt is faster."""
    return format_duration(our_seconds), format_duration(peer_seconds), format_ratio(peer_seconds / our_seconds)


def format_peer_ratios(times: Sequence[float]) -> tuple[str, str]:
    """Return two cells: our time, which is `times[0]`, and the ratios of the remaining times to it."""
    our_seconds, *peer_times = times
    return format_duration(our_seconds), ", ".join(format_ratio(seconds / our_seconds) for seconds in peer_times)
