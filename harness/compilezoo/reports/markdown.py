"""A run's summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from compilezoo.catalogue import in_order
from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.findings import Finding, Judged, by_finding, by_severity, headline, judge_all
from compilezoo.reports.severity import MARKS, MEANINGS, REACHES
from compilezoo.reports.support import escape, fenced, table
from compilezoo.results.record import RunRecord
from compilezoo.terminal import counted, shortened, some

# With these the summary stays within the 65,536 characters of a GitHub comment, however bad the run.
_GROUPS_SHOWN = 5
_NAMES_SHOWN = 10
_CHARACTERS = 1000
_KNOWN_SHOWN = 8

_HEADINGS = {
    "unexpected failure": "Unexpected failures",
    "harness error": "Harness errors",
    "unexpected pass": "Unexpected passes",
    "flaky": "Flaky cases",
}


def markdown_summary(record: RunRecord, registry: Registry, gaps: Sequence[str] = ()) -> str:
    items = judge_all(record, registry)
    reused = sum(result.reused for result in record.results)
    parts = [
        f"## compilezoo: {headline(record, items)}",
        *(f"**{escape(gap)}**" for gap in gaps),
        escape(text.describe_environment(record.environment))
        + (f". Reused from an earlier run: {reused}." if reused else "."),
    ]
    for status, heading in _HEADINGS.items():
        if groups := by_finding(item for item in items if item.status == status):
            parts.append(f"### {heading}")
            parts += [_group(finding, members) for finding, members in groups[:_GROUPS_SHOWN]]
            if rest := groups[_GROUPS_SHOWN:]:
                names = some((item.result.name for _, members in rest for item in members), _NAMES_SHOWN)
                parts.append(escape(f"And {counted(len(rest), 'more cause')}, in {names}."))
    for severity, groups in by_severity(items).items():
        parts += [f"### Known and {severity}: {MEANINGS[severity]}", _known(groups[:_KNOWN_SHOWN])]
        if more := groups[_KNOWN_SHOWN:]:
            parts.append(f"And {counted(len(more), 'more cause')}.")
    legend = "A pass counts by how far it reached. " + " ".join(
        f"*{each}*: {MEANINGS[each]}." for each in REACHES if any(item.mark == each for item in items)
    )
    return "\n\n".join([*parts, "### By scenario", _counts(items), legend]) + "\n"


def _known(groups: Sequence[tuple[Finding, Sequence[Judged]]]) -> str:
    rows = (
        [
            shortened(finding.title, 100),
            len(members),
            shortened(some((item.result.name for item in members), 3), 200),
            shortened(finding.reason or "", 200),
            finding.fix or "",
            finding.caveat or "",
        ]
        for finding, members in groups
    )
    return table(["Cause", "Cases", "In", "Reason", "Fix", "Its effect"], rows)


def _counts(items: Sequence[Judged]) -> str:
    counts = Counter((item.result.scenario, item.mark) for item in items)
    marks = [mark for mark in MARKS if any(mark == found for _, found in counts)]
    rows = [
        [scenario, *(counts[scenario, mark] or "" for mark in marks)]
        for scenario in in_order(name for name, _ in counts)
    ]
    return table(["Scenario", *map(str.capitalize, marks)], rows)


def _group(finding: Finding, members: Sequence[Judged]) -> str:
    names = some((item.result.name for item in members), _NAMES_SHOWN)
    first = members[0]
    evidence = f"{shortened(first.description, _CHARACTERS)}\n  reproduce  {first.reproduce}"
    parts = [
        f"#### {escape(shortened(finding.title, _CHARACTERS))}",
        escape(f"{counted(len(members), 'case')}: {names}"),
    ]
    if finding.reason:
        parts.append(escape(f"Recorded reason: {shortened(finding.reason, _CHARACTERS)}"))
    return "\n\n".join([*parts, fenced(evidence)])
