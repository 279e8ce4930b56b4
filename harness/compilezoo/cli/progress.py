"""Progress of a long command: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_LINE_SECONDS = 30


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Counts on stderr each item that `items` has finished making."""
    if sys.stderr.isatty():
        from rich.console import Console  # a log need not wait for these
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        console = Console(stderr=True, soft_wrap=True)  # a wrapped command could not be pasted
        # Printed lines go above the bar, unless they are on their way to a file.
        with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
            task = bar.add_task(what, total=total)
            for item in items:
                bar.advance(task)
                yield item
        return
    started = last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        if (now := time.monotonic()) - last_line >= _LINE_SECONDS:
            print(f"{what}: {done} of {total} after {now - started:.0f} s", file=sys.stderr, flush=True)
            last_line = now
        yield item
