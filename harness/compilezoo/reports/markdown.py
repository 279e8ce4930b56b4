"""A run's summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from compilezoo.catalogue import in_order
from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.findings import Finding, Judged, by_severity, case_name, headline, judge_all
from compilezoo.reports.news import Baseline, Group, news_of
from compilezoo.reports.severity import MARKS, MEANINGS, REACHES
from compilezoo.reports.support import escape, fenced, table
from compilezoo.results.record import RunRecord
from compilezoo.terminal import counted, shortened, some

# With these the summary stays within the 65,536 characters of a GitHub comment, however bad the run.
_GROUPS_SHOWN = 5
_NAMES_SHOWN = 10
_CHARACTERS = 1000
_KNOWN_SHOWN = 8
_LINES_SHOWN = 15
_LINE_LENGTH = 250


def markdown_summary(
    record: RunRecord, registry: Registry, gaps: Sequence[str] = (), baseline: Baseline | None = None
) -> str:
    items = judge_all(record, registry)
    reused = sum(result.reused for result in record.results)
    parts = [
        f"## compilezoo: {headline(record, items)}",
        *(f"**{escape(gap)}**" for gap in gaps),
        escape(text.describe_environment(record.environment))
        + (f". Reused from an earlier run: {reused}." if reused else "."),
    ]
    news = news_of(items, baseline.changes if baseline else None)
    if baseline:
        parts.append(escape(f"Held against {baseline.title}.") + ("" if news else " Nothing has changed."))
    for heading, found in news.items():
        parts += [f"### {heading}", *_section(found)]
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


def _section(groups: Sequence[Group]) -> list[str]:
    """Failures get their evidence, and anything else a line."""
    if groups[0].has_evidence:
        shown, parts = _GROUPS_SHOWN, list(map(_group, groups[:_GROUPS_SHOWN]))
    else:
        shown, parts = _LINES_SHOWN, ["\n".join(map(_line, groups[:_LINES_SHOWN]))]
    if rest := groups[shown:]:
        names = some((item.result.name for group in rest for item in group.members), _NAMES_SHOWN)
        parts.append(escape(f"And {len(rest)} more, in {names}."))
    return parts


def _line(group: Group) -> str:
    names = some((case_name(item.result) for item in group.members), 3)
    line = group.title if group.title.startswith(names) else f"{group.title}: {names}"
    return f"- {escape(shortened(line, _LINE_LENGTH))}"


def _group(group: Group) -> str:
    names = some((item.result.name for item in group.members), _NAMES_SHOWN)
    first = group.members[0]
    evidence = f"{shortened(first.description, _CHARACTERS)}\n  reproduce  {first.reproduce}"
    parts = [
        f"#### {escape(shortened(group.title, _CHARACTERS))}",
        escape(f"{counted(len(group.members), 'case')}: {names}"),
    ]
    if group.remark:
        parts.append(escape(shortened(group.remark, _CHARACTERS)))
    return "\n\n".join([*parts, fenced(evidence)])
