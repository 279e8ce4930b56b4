"""What a run has to tell: what the registry did not expect, and what has changed since a baseline."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compilezoo.reports.changes import Changes, Pair, cases_by_obstacle, describe_move, moves_by_model
from compilezoo.reports.findings import Judged, by_finding
from compilezoo.reports.text import describe_environment
from compilezoo.results.record import RunRecord

_RED = ("unexpected failure", "harness error")


@dataclass(frozen=True)
class Group:
    title: str
    members: Sequence[Judged]
    remark: str | None = None
    has_evidence: bool = False  # its first member's description shows what it is about


@dataclass(frozen=True)
class Baseline:
    """An earlier run, and how this one differs from it."""

    record: RunRecord
    changes: Changes

    @property
    def title(self) -> str:
        run = f"the run of {self.record.date:%Y-%m-%d}" if self.record.date else "an earlier run"
        remark = "" if self.record.complete else ", incomplete"
        return f"{run} on {describe_environment(self.record.environment)}{remark}"


def news_of(items: Sequence[Judged], changes: Changes | None) -> dict[str, list[Group]]:
    """Returns the sections that have anything to say, by their headings, the most urgent first."""
    red = [item for item in items if item.status in _RED]
    mended = [(item, item) for item in items if item.status == "unexpected pass"]
    sections = {"New failures": _by_finding(red)}
    if changes is not None:
        worse = (*changes["Regressions"], *changes["Failing in another way"])
        new = {pair.new.result.key: pair.new for pair in worse if pair.new}
        old = {pair.new.result.key for pairs in changes.values() for pair in pairs if pair.new and _failed_before(pair)}
        new |= {item.result.key: item for item in red if item.result.key not in old}
        sections = {
            "New failures": _by_finding(new.values()),
            "Unexpected, as in the baseline": _by_finding(item for item in red if item.result.key not in new),
        }
        mended += [(pair.old, pair.new) for pair in changes["Fixes"] if pair.old and pair.new]
    sections["Flaky"] = _by_finding(item for item in items if item.status == "flaky")
    sections["Mended"] = _mended(mended)
    if changes is not None:
        sections["Output moved"] = [Group(describe_move(*each), [each[0]]) for each in moves_by_model(changes["Moved"])]
        sections["Not comparable"] = [Group(*each) for each in cases_by_obstacle(changes["Not comparable"]).items()]
        sections["No longer checked"] = _by_finding(pair.new for pair in changes["No longer checked"] if pair.new)
    return {heading: groups for heading, groups in sections.items() if groups}


def _failed_before(pair: Pair) -> bool:
    return pair.old is not None and pair.old.result.outcome in ("fail", "error")


def _by_finding(items: Iterable[Judged]) -> list[Group]:
    return [
        Group(finding.title, members, finding.reason and f"Recorded reason: {finding.reason}", has_evidence=True)
        for finding, members in by_finding(items)
    ]


def _mended(pairs: Iterable[tuple[Judged, Judged]]) -> list[Group]:
    """Each pair has the case that names the failure which is gone, and the case as it is now."""
    groups = defaultdict(list)
    for before, now in {now.result.key: (before, now) for before, now in pairs}.values():
        if before.verdict.recorded or before.result.failure:
            groups[f"{before.finding.title} no longer shows"].append(now)
        else:
            groups["it passes, and the registry has no flag for it"].append(now)
    return [Group(title, members) for title, members in groups.items()]
