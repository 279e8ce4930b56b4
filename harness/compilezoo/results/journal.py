"""A run record that grows in place, and is valid JSON after every result."""

import os
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.results.record import RECORD_END, RunRecord
from compilezoo.results.result import Result


class Journal:
    """Writing the whole file anew for each result would take quadratic time."""

    def __init__(self, path: Path, start: RunRecord) -> None:
        start.write(path)
        self._path = path
        self._is_empty = not start.results
        try:
            self._descriptor = os.open(path, os.O_WRONLY)
        except OSError as error:
            raise self._refusal(error) from error
        self._size = os.fstat(self._descriptor).st_size

    def append(self, result: Result) -> None:
        addition = (("" if self._is_empty else ",\n") + result.model_dump_json()).encode()
        try:
            # Room first, as trailing spaces: when the disk fills up, the file is still a record.
            self._write(b" " * len(addition), self._size)
            self._write(addition + RECORD_END.encode(), self._size - len(RECORD_END))
            if not result.reused:
                os.fsync(self._descriptor)
        except OSError as error:
            raise self._refusal(error) from error
        self._size += len(addition)
        self._is_empty = False

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self, data: bytes, offset: int) -> None:
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def _refusal(self, error: OSError) -> UsageError:
        return UsageError(f"{self._path}: cannot write: {error.strerror}")
