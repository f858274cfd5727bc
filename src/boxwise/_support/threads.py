"""Spreading work over cores.

Kernels release the GIL, so plain threads suffice. No pool outlives a call, which keeps forking safe.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from threading import local
from typing import Any, TypeVar

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

# Starting a thread costs about as much as handling this many boxes.
_BOXES_WORTH_A_THREAD = 20_000
_limit: int | None = None
_this_thread = local()


def set_threads(count: int | None) -> None:
    """Use at most `count` threads. None goes back to BOXWISE_THREADS, or else to all cores."""
    global _limit
    _limit = None if count is None else whole_number("count", count, 1)


def thread_count() -> int:
    if share := getattr(_this_thread, "share", 0):
        return share
    if _limit is not None:
        return _limit
    if setting := os.environ.get("BOXWISE_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise BoxwiseError(f"BOXWISE_THREADS is {setting!r}. Set it to a whole number, 1 or more.")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `work(item)` for each item, in order. A call from within `work` starts no more threads."""
    items = list(items)
    count = min(thread_count(), len(items))
    if count <= 1:
        return [work(item) for item in items]
    with _pool(count, share=1) as pool:
        return list(pool.map(work, items))


def two_at_a_time(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` for each item, in order, and take items only as they are due. Each call has half the threads.

    One call's serial steps then overlap the other's, in memory that does not grow with the items or the cores.
    """
    return some_at_a_time(work, items, min(thread_count(), 2), thread_count() // 2)


def some_at_a_time(work: Callable[[Item], Result], items: Iterable[Item], count: int, share: int) -> Iterator[Result]:
    """As `two_at_a_time`, with `count` calls that have `share` threads each. One at a time, a call has them all."""
    if count <= 1:
        yield from map(work, items)
        return
    with _pool(count, share) as pool:
        yield from in_order((pool.submit(work, item) for item in items), lambda: count + 1)


def in_order(futures: Iterable[Any], most_pending: Callable[[], int]) -> Iterator[Any]:
    """Yield the results of futures that start as they are taken."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        while len(pending) >= most_pending():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextmanager
def _pool(count: int, share: int) -> Iterator[ThreadPoolExecutor]:
    """Each worker may use `share` threads, its own included."""
    pool = ThreadPoolExecutor(count, initializer=lambda: setattr(_this_thread, "share", share))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def image_spans(offsets: np.ndarray) -> list[tuple[int, int]]:
    """Cut a data set into runs of images `(first, stop)` with about equal boxes, a few for each thread."""
    images, boxes = len(offsets) - 1, int(offsets[-1])
    parts = max(1, min(4 * thread_count(), boxes // _BOXES_WORTH_A_THREAD))
    cuts = np.searchsorted(offsets, np.arange(1, parts) * boxes // parts).tolist()
    return list(pairwise(sorted({0, *cuts, images}))) or [(0, 0)]
