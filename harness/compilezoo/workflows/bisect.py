"""Finds the first release or commit on which a check fails."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from compilezoo.errors import BAD_INPUT, HarnessError, UsageError
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Failure, Result
from compilezoo.workflows.histories import History

Mark = Literal["good", "bad", "skipped"]
Place = tuple[object, ...]  # a case, a part and a path


@dataclass(frozen=True)
class Probe:
    """What `check` found at one point."""

    results: Sequence[Result] = ()
    problem: str = ""  # why there are none
    is_bad_input: bool = False

    @property
    def passes(self) -> set[Place]:
        parts = ((result, part) for result in self.results for part in result.parts)
        return {(result.key, part.name, part.path) for result, part in parts if part.outcome == "pass"}

    @property
    def failures(self) -> dict[tuple[Place, object], Failure]:
        """The failures by place and symptom. The function is left out, since it may have been renamed."""
        return {
            ((result.key, part.name, part.path), (failure.kind, failure.symptom, failure.exception)): failure
            for result in self.results
            for part in result.parts
            for failure in part.failures
        }

    @property
    def complaint(self) -> str:
        failure = next((result.failure for result in self.results if result.failure), None)
        notes = (note for result in self.results if not result.was_checked for note in result.notes)
        return self.problem or (_in_words(failure) if failure else next(notes, "the check passes"))


@dataclass(frozen=True)
class Culprit:
    point: str  # the earliest that is known to be bad
    skipped: Sequence[str]  # before it, and any of them may be the first
    failure: str


def bisect(
    history: History, arguments: Sequence[str], scratch: Path, tell: Callable[[str, Mark, str, int], None]
) -> Culprit:
    """`arguments` are those of `check`. `tell` gets each point, its mark, why, and how many points are left."""
    goods = [history.good]
    bad = history.bad
    skipped: list[str] = []
    left = history.between(goods, bad)
    at_bad = _probe_end(history, bad, arguments, scratch)
    if not at_bad.failures:
        raise UsageError(f"--bad: the check does not fail on {history.describe(bad)}")
    tell(bad, "bad", at_bad.complaint, len(left))
    at_good = _probe_end(history, history.good, arguments, scratch)
    # A failure that the good end has too is not what broke.
    if not (broken := {key: failure for key, failure in at_bad.failures.items() if key[0] in at_good.passes}):
        raise UsageError(f"--good: the check fails on {history.describe(history.good)} too: {at_good.complaint}")
    tell(history.good, "good", "", len(left))

    while point := next((each for each in left if each not in skipped), None):
        probe = _probe(history, point, arguments, scratch)
        mark: Mark = "skipped"
        if probe.failures.keys() & broken.keys():
            mark, bad = "bad", point
        elif probe.passes >= {place for place, _ in broken}:
            mark = "good"
            goods.append(point)
        else:
            skipped.append(point)
        left = history.between(goods, bad)
        tell(point, mark, probe.complaint if mark == "skipped" else "", len(set(left) - set(skipped)))
    return Culprit(bad, left, _in_words(next(iter(broken.values()))))


def _probe_end(history: History, point: str, arguments: Sequence[str], scratch: Path) -> Probe:
    probe = _probe(history, point, arguments, scratch)
    if not any(result.was_checked for result in probe.results):
        error = UsageError if probe.is_bad_input else HarnessError
        raise error(f"no verdict on {history.describe(point)}: {probe.complaint}")
    return probe


def _probe(history: History, point: str, arguments: Sequence[str], scratch: Path) -> Probe:
    try:
        folder = history.install(point)
    except HarnessError as error:
        return Probe(problem=str(error))
    (record := scratch / "probe.json").unlink(missing_ok=True)
    ended = subprocess.run(
        [sys.executable, "-P", "-m", "compilezoo", "check", *arguments, "--no-narrow", f"--json={record}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(folder.absolute()), *sys.path])},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if record.exists() and (results := RunRecord.read(record).results):
        return Probe(results)
    last_line = ended.stderr.strip().rpartition("\n")[2].removeprefix("compilezoo: ")
    return Probe(problem=last_line, is_bad_input=ended.returncode == BAD_INPUT)


def _in_words(failure: Failure) -> str:
    return ": ".join(filter(None, [failure.exception or failure.kind, failure.message.partition("\n")[0]]))
