"""The run record, from which every report is made."""

from pathlib import Path
from typing import Literal, Self

from packaging.version import InvalidVersion, Version
from pydantic import AwareDatetime

from compilezoo.errors import UsageError
from compilezoo.files import claimed, write_atomically
from compilezoo.reading import read_json, validate
from compilezoo.results.result import Data, Environment, Result, Skip

RECORD_END = "\n]}\n"
_NO_SUCH_CLASS = "the installed transformers has no such class"  # the oldest records say so in a note


class Shard(Data):
    """Which part of a split run a record holds."""

    index: int  # from 1
    count: int
    plan: str  # a digest of the whole run's cases and their split, equal in all its shards


class RunRecord(Data):
    format: Literal[1] = 1
    complete: bool
    date: AwareDatetime | None = None  # when the run began. Records of earlier releases do not say
    shard: Shard | None = None
    environment: Environment
    results: list[Result]

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        if isinstance(data, dict) and data.get("format", 1) != 1:
            raise UsageError(f"{path}: format: this compilezoo reads format 1, not {data['format']!r}")
        record = validate(cls, data, path)
        for library in ("transformers", "torch"):
            try:
                Version(version := getattr(record.environment, library))
            except InvalidVersion:
                raise UsageError(f"{path}: environment.{library}: {version!r} is not a version") from None
        if record.shard and not 1 <= record.shard.index <= record.shard.count:
            raise UsageError(f"{path}: shard: there is no shard {record.shard.index} of {record.shard.count}")
        return record.model_copy(update={"results": list(map(_migrated, record.results))})

    def require_checked(self, name: str) -> None:
        if not any(result.was_checked for result in self.results):
            raise UsageError(f"{name}: holds no case that was checked, so it proves nothing")

    def write(self, path: Path) -> None:
        with claimed(path):
            write_atomically(path, self.text())

    def text(self) -> str:
        """Returns JSON with one result to a line, so that two records diff well."""
        head = self.model_dump_json(exclude={"results"}).removesuffix("}")
        results = sorted(self.results, key=lambda result: result.key)
        lines = ",\n".join(result.model_dump_json() for result in results)
        return f'{head},"results":[\n{lines}{RECORD_END}'


def _migrated(result: Result) -> Result:
    if "has_every_call" in result.model_fields_set:
        return result
    is_gone = result.skip is None and _NO_SUCH_CLASS in result.notes
    skip = Skip(kind="no_such_class", reason=_NO_SUCH_CLASS) if is_gone else result.skip
    return result.model_copy(update={"skip": skip, "has_every_call": False})
