"""Spreads work over several runners, for the commands that have no xdist."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from compilezoo.processes import usable_cores
from compilezoo.runner.zoo import Zoo

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def spread(
    zoo: Zoo, work: Callable[[Zoo, Item], Answer], items: Sequence[Item], workers: int | None = None
) -> Iterator[Answer]:
    """The answers in the order of `items`. Threads suffice: each only waits for its own fork server."""
    count = max(min(workers or usable_cores(), len(items)), 1)
    zoos = [zoo, *(Zoo(zoo.registry, zoo.limits, zoo.retries) for _ in range(count - 1))]
    idle: SimpleQueue[Zoo] = SimpleQueue()
    for each in zoos:
        idle.put(each)

    def borrow(item: Item) -> Answer:
        borrowed = idle.get()
        try:
            return work(borrowed, item)
        finally:
            idle.put(borrowed)

    executor = ThreadPoolExecutor(count)
    try:
        yield from executor.map(borrow, items)
    finally:
        executor.shutdown(cancel_futures=True)
        for each in zoos[1:]:
            each.close()
