"""A run record that grows in place, and is valid JSON after every result."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from compilezoo.files import claimed, write_atomically, writing
from compilezoo.results.record import RECORD_END, RunRecord, Shard
from compilezoo.results.result import Environment, Result

Judgement = TypeVar("Judgement")


class Journal:
    """Claims the file at once, and leaves what it holds alone until `start`. It is incomplete until `finish`."""

    def __init__(self, path: Path, shard: Shard | None = None, kept: Sequence[Result] = ()) -> None:
        self.results = {result.key: result for result in kept}
        self._path = path
        self._shard = shard
        self._date = datetime.now(UTC).replace(microsecond=0)
        self._size = 0
        self._cleanup = ExitStack()
        self._cleanup.enter_context(claimed(path))

    @property
    def has_started(self) -> bool:
        return self._size > 0

    def start(self, environment: Environment) -> None:
        if self.has_started:
            return
        self.finish(environment, complete=False)
        with writing(self._path):
            self._descriptor = os.open(self._path, os.O_WRONLY)
        self._cleanup.callback(os.close, self._descriptor)
        self._size = os.fstat(self._descriptor).st_size

    def add(self, result: Result) -> None:
        """Appends a result in place, since writing the whole file for each would take quadratic time."""
        if result.key not in self.results:
            addition = ((",\n" if self.results else "") + result.model_dump_json()).encode()
            with writing(self._path):
                # Room first, as trailing spaces: when the disk fills up, the file is still a record.
                self._write(b" " * len(addition), self._size)
                self._write(addition + RECORD_END.encode(), self._size - len(RECORD_END))
                if not result.reused:
                    os.fsync(self._descriptor)
            self._size += len(addition)
        self.results[result.key] = result

    def finish(self, environment: Environment, *, complete: bool) -> None:
        results = list(self.results.values())
        record = RunRecord(
            complete=complete, date=self._date, shard=self._shard, environment=environment, results=results
        )
        write_atomically(self._path, record.text())

    def close(self) -> None:
        self._cleanup.close()

    def _write(self, data: bytes, offset: int) -> None:
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written


def journaled(
    answers: Iterable[tuple[Result, Judgement]], journal: Journal | None, environment: Environment
) -> Iterator[tuple[Result, Judgement]]:
    """Each result is on the disk before it is passed on, however the process then ends."""
    if journal is None:
        yield from answers
        return
    journal.start(environment)
    for answer in answers:
        journal.add(answer[0])
        yield answer
    journal.finish(environment, complete=True)
