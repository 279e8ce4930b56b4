"""A run's summary for a pull request."""

from collections import Counter
from collections.abc import Sequence

from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.findings import Cause, Judged, by_cause, headline, judge_all
from compilezoo.reports.support import escape, fenced, table
from compilezoo.results.record import RunRecord
from compilezoo.terminal import counted, some
from compilezoo.terms import SCENARIOS, STATUSES

# With these the summary stays within the 65,536 characters of a GitHub comment, however bad the run.
_GROUPS_SHOWN = 5
_NAMES_SHOWN = 10
_CHARACTERS = 1200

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
        if groups := by_cause(item for item in items if item.status == status):
            parts.append(f"### {heading}")
            parts += [_group(cause, members) for cause, members in groups[:_GROUPS_SHOWN]]
            if rest := groups[_GROUPS_SHOWN:]:
                names = some((item.result.name for _, members in rest for item in members), _NAMES_SHOWN)
                parts.append(escape(f"And {counted(len(rest), 'more cause')}, in {names}."))
    return "\n\n".join([*parts, "### By scenario", _counts(items)]) + "\n"


def _counts(items: Sequence[Judged]) -> str:
    counts = Counter((item.result.scenario, item.status) for item in items)
    statuses = [status for status in STATUSES if any(counts[scenario, status] for scenario in SCENARIOS)]
    rows = [[scenario, *(counts[scenario, status] or "" for status in statuses)] for scenario in SCENARIOS]
    return table(["Scenario", *map(str.capitalize, statuses)], [row for row in rows if any(row[1:])])


def _group(cause: Cause, members: Sequence[Judged]) -> str:
    names = some((item.result.name for item in members), _NAMES_SHOWN)
    first = members[0]
    evidence = f"{_cut(first.description)}\n  reproduce  {first.reproduce}"
    return "\n\n".join(
        [
            f"#### {escape(_cut(cause.title))}",
            escape(f"{counted(len(members), 'case')}: {names}"),
            *([escape(f"Recorded reason: {_cut(cause.reason)}")] if cause.reason else []),
            fenced(evidence),
        ]
    )


def _cut(words: str) -> str:
    return words if len(words) <= _CHARACTERS else f"{words[:_CHARACTERS]}..."
