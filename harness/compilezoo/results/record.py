"""The run record, from which every report is made."""

import json
from pathlib import Path
from typing import Literal, Self

from compilezoo.errors import UsageError
from compilezoo.files import write_atomically
from compilezoo.reading import read_text, validate
from compilezoo.results.result import Data, Environment, Result

RECORD_END = "\n]}\n"


class Shard(Data):
    """Which part of a split run a record holds."""

    index: int  # from 1
    count: int
    plan: str  # a digest of the whole run's cases and their split, equal in all its shards


class RunRecord(Data):
    format: Literal[1] = 1
    complete: bool
    shard: Shard | None = None
    environment: Environment
    results: list[Result]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(read_text(path).removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}: not valid JSON, or cut short: {error}") from error
        if isinstance(data, dict) and data.get("format", 1) != 1:
            raise UsageError(f"{path}: format: this compilezoo reads format 1, not {data['format']!r}")
        return validate(cls, data, path)

    def write(self, path: Path) -> None:
        write_atomically(path, self.text())

    def text(self) -> str:
        """One result a line, so that two records diff well."""
        head = self.model_dump_json(exclude={"results"}).removesuffix("}")
        results = sorted(self.results, key=lambda result: result.key)
        lines = ",\n".join(result.model_dump_json() for result in results)
        return f'{head},"results":[\n{lines}{RECORD_END}'
