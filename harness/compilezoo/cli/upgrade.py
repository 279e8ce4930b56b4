"""What `sync` prints of the changes that it made, and of those that it leaves."""

import shlex
import textwrap
from collections.abc import Sequence

from compilezoo.reports import text
from compilezoo.reports.commands import command
from compilezoo.reports.findings import Judged, by_finding, case_name
from compilezoo.terminal import block, counted, some
from compilezoo.workflows.proposals import Proposals
from compilezoo.workflows.sync import Upgrade, is_regression

_NAMES_SHOWN = 12


def _listed(title: str, names: Sequence[str], limit: int | None = None) -> str:
    lines = textwrap.fill(some(names, limit or len(names)), 116, initial_indent="  ", subsequent_indent="  ")
    return f"{title}: {len(set(names))}\n{lines}" if names else ""


def describe_changes(upgrade: Upgrade) -> list[str]:
    advance = ""
    if upgrade.advanced:
        old, new = upgrade.advanced
        advance = f"Reference versions: transformers {old.transformers} -> {new.transformers}, "
        advance += f"torch {old.torch} -> {new.torch}"
    return [
        _listed("New and supported", upgrade.added),
        _listed("Removed", upgrade.removed),
        _listed("Passing now", upgrade.fixed),
        _listed("Recorded with the cause that was proposed", upgrade.accepted, _NAMES_SHOWN),
        _listed("Measured for the first time, or further than before", upgrade.measured, _NAMES_SHOWN),
        _listed("Upstream's flag changed", upgrade.upstream_changed),
        _listed("Gone from transformers, but left in the bundled registry", upgrade.kept),
        _listed("Not in this older transformers, and left as they are", upgrade.newer, _NAMES_SHOWN),
        _listed("Not run for want of a package, and left as they are", upgrade.not_run),
        advance,
    ]


def describe_left_open(upgrade: Upgrade, evidence: str, proposals: Proposals) -> list[str]:
    parts = [_listed("Gone from transformers, but `like` still uses their overrides; move those", upgrade.needed)]
    if upgrade.open:
        parts.append(f"Left for you: {counted(len(upgrade.open), 'case')}")
        parts += [_group(finding.title, members, evidence, proposals) for finding, members in by_finding(upgrade.open)]
    if upgrade.unmeasured:
        title = "Without a result with Inductor on the CPU, so the reference versions stay"
        advice = "Add --measure." if upgrade.is_installed else "Install the run's transformers to tell which are gone."
        parts.append(f"{_listed(title, upgrade.unmeasured, _NAMES_SHOWN)}\n  {advice}")
    return parts


def _group(title: str, members: Sequence[Judged], evidence: str, proposals: Proposals) -> str:
    def name(item: Judged) -> str:
        return case_name(item.result) + ("" if item.result.architecture in item.registry.listings else " (new)")

    first = members[0]
    failure, recorded = first.result.failure, first.verdict.recorded
    rows = [("cases", some(map(name, members), _NAMES_SHOWN))]
    if failure:
        rows += text.brief_rows(failure)
    else:
        rows.append(("outcome", f"{first.result.outcome}, which does not settle the entry"))
    if recorded:
        rows.append(("recorded", recorded.describe()))
    rows.append(("reproduce", first.reproduce))
    if regressed := [item for item in members if is_regression(item)]:
        rows.append(
            ("regression", f"{some(map(name, regressed), _NAMES_SHOWN)} did not fail so on the reference versions.")
        )
        rows.append(("", "Report or mend it; `compilezoo bisect` finds the release. Recording it makes it expected."))
    if first.verdict.status == "unexpected pass" and recorded and recorded.cause:
        rows.append(("if fixed", text.how_to_retire(recorded.cause, first.verdict)))
    if first.result.outcome == "fail":
        proposed = None
        if first.verdict.unexpected and first.verdict.failure:
            proposed = proposals.cause_of(first.result, first.verdict.failure)
        why = '--reason "..."'
        if proposed and proposed.cause:
            rows.append(("proposed", f"{proposed.cause}: {first.registry.reason(proposed)}"))
            rows.append(
                ("", "That is a guess from the symptom. Where it is right, --accept records such failures too.")
            )
            why = shlex.join(["--cause", proposed.cause])
        rows.append(("to record", command("tag", first.result, first.registry, evidence, why)))
    return textwrap.indent(block(title, rows), "  ")
