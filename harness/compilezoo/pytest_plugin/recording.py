"""The record of one pytest run, from its first result to its last."""

from collections.abc import Sequence
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.reports import text
from compilezoo.results.journal import Journal
from compilezoo.results.record import RunRecord, Shard
from compilezoo.results.result import Case, Environment, Result


class Recording:
    """Incomplete on the disk until `finish` says otherwise."""

    def __init__(self, path: Path, environment: Environment, shard: Shard | None, kept: Sequence[Result]) -> None:
        self._path, self._shard = path, shard
        self._results = {result.key: result for result in kept}
        self._journal = Journal(path, self._record(environment, complete=False))

    def add(self, result: Result) -> None:
        if result.key not in self._results:
            self._journal.append(result)
        self._results[result.key] = result

    def finish(self, environment: Environment, *, complete: bool) -> None:
        self._record(environment, complete=complete).write(self._path)

    def close(self) -> None:
        self._journal.close()

    def _record(self, environment: Environment, *, complete: bool) -> RunRecord:
        results = list(self._results.values())
        return RunRecord(complete=complete, shard=self._shard, environment=environment, results=results)


def results_to_resume(path: Path, cases: Sequence[Case]) -> list[Result]:
    """Refuses another run's record, which going on would overwrite."""
    results = RunRecord.read(path).results if path.exists() else []
    planned = {case.key for case in cases}
    if stranger := next((result for result in results if result.key not in planned), None):
        raise UsageError(
            f"{path}: cannot resume: it holds {stranger.name} {text.label(stranger)}, which is not in this run. "
            "Give the options of the interrupted run, or leave out --zoo-resume."
        )
    return results
