"""Spreads work over several runners, for the commands that have no xdist."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import TypeVar

from compilezoo.processes import usable_cores
from compilezoo.runner.run import Run

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def spread(
    run: Run, work: Callable[[Run, Item], Answer], items: Sequence[Item], workers: int | None = None
) -> Iterator[Answer]:
    """Yields the answers in the order of `items`."""
    with _started(run, work, items, workers) as futures:
        yield from (future.result() for future in futures)


def spread_until(
    deadline: float, run: Run, work: Callable[[Run, Item], Answer], items: Sequence[Item], workers: int | None = None
) -> Iterator[Answer]:
    """Yields the answers as they come. What still runs when time.monotonic() reaches `deadline` is dropped."""
    with _started(run, work, items, workers) as futures, suppress(TimeoutError):
        yield from (future.result() for future in as_completed(futures, deadline - time.monotonic()))


@contextmanager
def _started(
    run: Run, work: Callable[[Run, Item], Answer], items: Sequence[Item], workers: int | None
) -> Iterator[list[Future[Answer]]]:
    """Threads suffice: each only waits for its own fork server."""
    count = max(min(workers or usable_cores(), len(items)), 1)
    runs = [run, *(replace(run, servers=run.servers.twin()) for _ in range(count - 1))]
    idle: SimpleQueue[Run] = SimpleQueue()
    for each in runs:
        idle.put(each)

    def borrow(item: Item) -> Answer:
        borrowed = idle.get()
        try:
            return work(borrowed, item)
        finally:
            idle.put(borrowed)

    executor = ThreadPoolExecutor(count)
    futures = [executor.submit(borrow, item) for item in items]
    try:
        yield futures
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        if any(future.running() for future in futures):
            for each in runs:
                each.servers.abort()
        executor.shutdown()
        for each in runs[1:]:
            each.servers.close()
