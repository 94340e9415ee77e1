"""Parallel maps on short-lived threads, which unlike a global pool are safe after a fork and for concurrent callers."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from rosenblatt.core.runtime.limits import count_available_cores

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

MIN_OPERATIONS_PER_THREAD = 1_000_000
"""The number of multiplications that take about as long as starting and joining a thread."""
_MAX_OPERATIONS_PER_RANGE = 100 * MIN_OPERATIONS_PER_THREAD
"""Python handles Ctrl-C only between calls of compiled code, so each call must be short."""
_RANGES_PER_THREAD = 4


class _ThreadState(threading.local):
    """The pool of the calling thread's enclosing `reuse_thread_pool` block, if there is one."""

    pool: ThreadPoolExecutor | None = None


_thread_state = _ThreadState()
_blas_lock = threading.Lock()
_blas_limiters: list[Any] = []
"""A stack with an entry for each active `limit_blas_threads` block: threadpoolctl's limiter first, and then None."""


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`, interpreted as in joblib, except that None means every core."""
    if n_jobs is None:
        return count_available_cores()
    if n_jobs > 0:
        return n_jobs
    return max(1, count_available_cores() + 1 + n_jobs)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for matrix products that already run on several of this package's threads.

    The limit applies to the whole process, so the first block to enter sets it and the last to exit restores it.
    """
    with _blas_lock:
        if _blas_limiters:
            _blas_limiters.append(None)
        else:
            _blas_limiters.append(_get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limiter = _blas_limiters.pop()
            if limiter:
                limiter.restore_original_limits()


def split_range(length: int, part_count: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of at most `part_count` nearly equal parts of `range(length)`, and of at least one."""
    part_count = max(1, min(part_count, length))
    return list(pairwise(length * part_index // part_count for part_index in range(part_count + 1)))


@contextmanager
def reuse_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Make this thread's calls of `map_parallel` share one pool, which shuts down when the outermost block exits."""
    if _thread_state.pool:
        yield _thread_state.pool
        return
    try:
        # The calling thread is one of the `thread_count` workers.
        with ThreadPoolExecutor(max(1, thread_count - 1)) as pool:
            _thread_state.pool = pool
            yield pool
    finally:
        _thread_state.pool = None


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function(item)` for each item, in order. After an exception or Ctrl-C, no further item is started."""
    if thread_count == 1 or len(items) <= 1:
        return [function(item) for item in items]
    return _map_on_thread_pool(function, items, thread_count)


def _map_on_thread_pool[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    pending_indices = iter(range(len(items)))

    def process_pending_items() -> None:
        try:
            for index in pending_indices:
                if errors:
                    return
                results[index] = function(items[index])
        except BaseException as error:
            errors.append(error)

    with reuse_thread_pool(thread_count) as pool:
        futures = []
        # After the main thread exits, a pool rejects tasks, and the calling thread processes every item.
        with suppress(RuntimeError):
            for _ in range(min(thread_count, len(items)) - 1):
                futures.append(pool.submit(process_pending_items))
        process_pending_items()
        _cancel_or_wait(futures)
    if errors:
        raise errors[0]
    return results


def _cancel_or_wait(futures: list[Future[None]]) -> None:
    """Cancel the futures that have not started, and wait for the others."""
    for future in futures:
        if not future.cancel():
            future.result()


def map_row_ranges[Result](
    function: Callable[[int, int], Result], row_count: int, operation_count: int, n_jobs: int | None
) -> list[Result]:
    """Return `function(start, stop)` for consecutive ranges that cover `row_count` rows.

    `operation_count` estimates the multiplications for all the rows, and determines the numbers of threads and ranges.
    """
    if operation_count < 2 * MIN_OPERATIONS_PER_THREAD:
        return [function(0, row_count)]
    thread_count = min(resolve_thread_count(n_jobs), operation_count // MIN_OPERATIONS_PER_THREAD)
    range_count = operation_count // _MAX_OPERATIONS_PER_RANGE
    if thread_count > 1:
        range_count = max(_RANGES_PER_THREAD * thread_count, range_count)
    return map_parallel(lambda row_range: function(*row_range), split_range(row_count, range_count), thread_count)


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, computed up to `thread_count` items ahead of the consumer.

    With `thread_count=0`, the consumer's thread computes each result on demand.
    """
    if not thread_count:
        yield from map(function, items)
        return
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            try:
                futures.append(pool.submit(function, item))
            except RuntimeError:  # After the main thread exits, a pool rejects tasks, so this thread runs them.
                while futures:
                    yield futures.popleft().result()
                yield function(item)
            if len(futures) > thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
