"""Makes one run record of several."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from compilezoo.errors import UsageError
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Environment, Result


@dataclass(frozen=True)
class Merged:
    record: RunRecord
    gaps: list[str]  # the shards that are missing or did not finish
    repeated: int  # results left out because another record holds the same case


def merge_files(paths: Iterable[Path]) -> Merged:
    return merge({path: RunRecord.read(path) for path in paths})


def merge(records: Mapping[Path, RunRecord]) -> Merged:
    """Of two results for one case the worse stays: a second run forgives nothing."""
    _require_one_build(records)
    gaps = _gaps(records)
    results = [result for record in records.values() for result in record.results]
    worst = {result.key: result for result in sorted(results, key=_badness)}
    merged = RunRecord(
        complete=not gaps and all(record.complete for record in records.values()),
        date=min((record.date for record in records.values() if record.date), default=None),
        environment=max((record.environment for record in records.values()), key=lambda each: each.gpu is not None),
        results=[worst[key] for key in sorted(worst)],
    )
    return Merged(merged, gaps, len(results) - len(worst))


def _badness(result: Result) -> tuple[bool, int]:
    return not result.expected, ("not_run", "not_applicable", "pass", "error", "flaky", "fail").index(result.outcome)


def _build(environment: Environment) -> dict[str, str | None]:
    return {
        "transformers": environment.transformers,
        "transformers commit": environment.transformers_commit,
        "torch": Version(environment.torch).public,  # a CPU build and a CUDA build of one release go together
    }


def _require_one_build(records: Mapping[Path, RunRecord]) -> None:
    (first, wanted), *others = ((path, _build(record.environment)) for path, record in records.items())
    for path, build in others:
        for what, version in build.items():
            if version != wanted[what]:
                raise UsageError(
                    f"{path}: mismatched: it ran on {what} {version}, and {first} on {wanted[what]}. "
                    "To compare two runs, use `compilezoo diff`."
                )


def _gaps(records: Mapping[Path, RunRecord]) -> list[str]:
    shards = {path: record.shard for path, record in records.items() if record.shard}
    if not shards:
        return []
    first, wanted = next(iter(shards.items()))
    holders: dict[int, Path] = {}
    owners: dict[object, Path] = {}
    for path, shard in shards.items():
        if (shard.count, shard.plan) != (wanted.count, wanted.plan):
            raise UsageError(
                f"{path}: mismatched shard: {shard.index} of {shard.count} is from another split of cases than {first}"
            )
        if (holder := holders.setdefault(shard.index, path)) != path:
            raise UsageError(f"{path}: mismatched shard: {holder} is shard {shard.index} of {shard.count} too")
        for result in records[path].results:
            if (owner := owners.setdefault(result.key, path)) != path:
                raise UsageError(f"{path}: mismatched shard: {owner} holds the same case of {result.name}")
    gaps = [
        f"shard {index} of {wanted.count} ({path}) did not finish"
        for index, path in sorted(holders.items())
        if not records[path].complete
    ]
    if lacking := wanted.count - len(holders):
        named = [str(index) for index in range(1, min(wanted.count, len(holders) + 10) + 1) if index not in holders]
        if lacking > len(named):
            named.append("...")
        noun = "shards" if lacking > 1 else "shard"
        gaps.append(f"missing {noun} {', '.join(named)} of {wanted.count}")
    return gaps
