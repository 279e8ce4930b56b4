"""What every report says of a result: its status, its finding, and the command that shows it again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.commands import command, fix_command, on_its_releases
from compilezoo.reports.severity import reach, severity
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Failure, Result
from compilezoo.runner.expectations import Expected
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.terminal import counted, one_line, shortened
from compilezoo.terms import SEVERITIES, STATUSES, UNEXPECTED, Severity, Status

_TITLE_LENGTH = 120


@dataclass(frozen=True)
class Finding:
    """What a report groups results by: the registry's cause or reason, or else the way in which they failed."""

    title: str
    reason: str | None = None  # from the registry
    fix: str | None = None  # the command
    caveat: str | None = None  # of that fix


@dataclass(frozen=True)
class Judged:
    result: Result
    verdict: Verdict
    registry: Registry

    @property
    def status(self) -> Status:
        """The status is the one that the run saw. Today's registry only supplies the reasons."""
        return self.result.status

    @property
    def finding(self) -> Finding:
        recorded, result = self.verdict.recorded, self.result
        if recorded and not self.verdict.unexpected:
            return self._recorded(recorded)
        if failure := result.failure or next(iter(result.earlier_failures), None):
            return Finding(signature(failure))
        return Finding(_shorten("; ".join(result.notes)) or self.status)

    def _recorded(self, recorded: Expected) -> Finding:
        name = recorded.cause
        fix = fix_command(name, self.registry) if name and name in self.registry.fix_files else None
        return Finding(name or recorded.pin.anywhere().describe(), recorded.reason, fix, self.registry.fix_caveat(name))

    @property
    def mark(self) -> str:
        """The status, with a known failure told by its severity and a pass by its reach."""
        if self.status == "pass":
            return reach(self.result)
        if self.status == "known failure":
            return severity(self.result) or self.status
        return self.status

    @property
    def known_findings(self) -> list[tuple[Severity, Finding]]:
        """A case may fail in several ways, and the first need not be the worst."""
        if self.result.outcome != "fail":
            return []
        found: dict[tuple[Severity, Finding], None] = {}
        for failure in self.result.failures:
            if recorded := self.verdict.explanation(failure):
                found[failure.severity, self._recorded(recorded)] = None
            elif self.status == "known failure":  # to the run's registry, and not to today's
                found[failure.severity, Finding(signature(failure))] = None
        return list(found)

    @property
    def description(self) -> str:
        return text.describe(self.result, self.verdict, self.registry, advise=False)

    @property
    def reproduce(self) -> str:
        assert self.verdict.environment
        return on_its_releases(command("check", self.result, self.registry), self.verdict.environment)


def judge_all(record: RunRecord, registry: Registry) -> list[Judged]:
    return [Judged(each, judge(each, each, registry, record.environment), registry) for each in record.results]


def signature(failure: Failure) -> str:
    """Describes a failure without sizes and line numbers, which differ between models that fail alike."""
    pin = failure.signature
    return one_line(pin.describe()) if pin else f"harness error: {_shorten(re.sub(r'[0-9]+', 'N', failure.message))}"


def by_finding(items: Iterable[Judged]) -> list[tuple[Finding, list[Judged]]]:
    """Groups results, the worst group first and then the largest. In each group the core check leads."""
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: not item.result.is_core):
        groups[item.finding].append(item)
    return sorted(groups.items(), key=lambda group: (min(map(_rank, group[1])), -len(group[1]), group[0].title))


def _rank(item: Judged) -> int:
    return [*SEVERITIES, None].index(item.verdict.failure.severity if item.verdict.failure else None)


def by_severity(items: Iterable[Judged]) -> dict[Severity, list[tuple[Finding, list[Judged]]]]:
    """Groups the known failures by severity and finding, the largest group first."""
    groups: dict[Severity, dict[Finding, list[Judged]]] = {each: defaultdict(list) for each in SEVERITIES}
    for item in items:
        for its_severity, finding in item.known_findings:
            groups[its_severity][finding].append(item)
    return {
        each: sorted(found.items(), key=lambda group: (-len(group[1]), group[0].title))
        for each, found in groups.items()
        if found
    }


def count_statuses(items: Sequence[Judged]) -> str:
    counts = Counter(item.status for item in items)
    return ", ".join(f"{status}: {counts[status]}" for status in STATUSES if counts[status]) or "no results"


def headline(record: RunRecord, items: Sequence[Judged]) -> str:
    """Sums a run up in one line, which is never good news if the run was cut short or checked nothing."""
    unexpected = sum(item.status in UNEXPECTED for item in items)
    found = f"{unexpected} unexpected" if unexpected else "nothing unexpected"
    if not record.complete:
        return f"Incomplete run: {found} in {counted(len(items), 'case')} so far"
    if not unexpected and not any(item.result.was_checked for item in items):
        return "Nothing was checked"
    summary = f"{found.capitalize()} in {counted(len(items), 'case')}"
    known = Counter(item.mark for item in items if item.status == "known failure")
    failing = ", ".join(f"{known[each]} {each}" for each in SEVERITIES if known[each])
    return f"{summary}. Known to fail: {failing}" if failing and not unexpected else summary


def case_name(result: Result) -> str:
    usual = ("forward", "cpu", "float32")
    further = [word for word in (result.scenario, result.device, result.dtype) if word not in usual]
    return f"{result.name} ({' '.join(further)})" if further else result.name


def _shorten(words: str) -> str:
    return shortened(one_line(words), _TITLE_LENGTH)
