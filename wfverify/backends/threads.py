"""A thread pool for kernels that release the GIL. Unlike Numba's OpenMP layer, it survives a fork."""

import functools
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from numba import config

WORTH_A_THREAD = 50_000  # Units of work, each a few nanoseconds; waking a thread takes about 10,000.
# Compiled code does not hear Ctrl-C, so a call is cut into tasks. A task cannot be less than a block of items, so a
# caller whose items can cost more than LONGEST_ITEM does their work in several passes.
LONGEST_TASK = 20_000_000
LONGEST_ITEM = 500_000

_threads: int = config.NUMBA_NUM_THREADS


def get_threads() -> int:
    """How many threads a large call uses.

    Returns
    -------
    int
        It starts at NUMBA_NUM_THREADS, by default the cores available.

    Examples
    --------
    >>> get_threads() >= 1
    True
    """
    return _threads


def set_threads(count: int) -> None:
    """Set how many threads a large call uses. Results do not depend on it.

    Parameters
    ----------
    count : int
        At least 1.

    Examples
    --------
    >>> set_threads(get_threads())
    """
    global _threads
    if operator.index(count) < 1:
        raise ValueError(f"count must be at least 1, got {count}")
    _threads = count


@functools.lru_cache(maxsize=1)
def _pool(helpers: int, _process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, thread_name_prefix="wfverify")


def parallel_for(task: Callable[[int, int], None], count: int, cost: int) -> None:
    """Call `task(start, stop)` over ranges that cover `count` items of `cost` units each."""
    work = count * cost
    if work < 2 * WORTH_A_THREAD or (_threads == 1 and work <= LONGEST_TASK):
        return task(0, count)
    threads = min(_threads, count, work // WORTH_A_THREAD)
    parts = min(
        count, threads * max(-(-work // (threads * LONGEST_TASK)), min(4, work // (threads * 4 * WORTH_A_THREAD)))
    )
    remaining = list(range(parts))[::-1]

    def drain() -> None:
        while True:
            try:
                part = remaining.pop()
            except IndexError:
                return
            task(count * part // parts, count * (part + 1) // parts)

    helpers = [_pool(_threads - 1, os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        remaining.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
