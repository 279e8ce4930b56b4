"""The list of bugs, as Markdown. `python -m compilezoo.reports.bugs BUGS.md` writes it."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from compilezoo.files import write_atomically
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import Registry, load_registry
from compilezoo.reports.support import escape, table
from compilezoo.terminal import counted, some
from compilezoo.terms import depth_of

_NAMES_SHOWN = 6
_COLUMNS = ("Cause", "Stage", "Fix", "Classes", "Scenarios", "Reason")
_HEADINGS = {
    "defect": "Other defects",
    "unclaimed": "In classes that do not claim to compile",
    "unrefused": "Not supported, and not refused",
    "by_design": "By design",
    None: "Not sorted",
}


def count_bugs(found: Sequence[Bug]) -> str:
    defects = [bug for bug in found if bug.cause.category == "defect"]
    silent = sum(bug.cause.silent for bug in defects)
    fixes = sum(bug.has_fix for bug in found)
    return (
        f"{counted(len(defects), 'defect')}, {silent} of them silent, and "
        f"{counted(len(found) - len(defects), 'other cause')}; {fixes} with a fix"
    )


def count_by_stage(found: Sequence[Bug]) -> str:
    stages = Counter(bug.stage for bug in found if bug.cause.category == "defect")
    counts = ", ".join(f"{stages[stage]} at {stage}" for stage in sorted(stages, key=depth_of))
    return f"Defects by their first stage: {counts or 'none'}. Those at dynamic_cache are wrong in eager too."


def bug_list(registry: Registry) -> str:
    found = bugs(registry)
    versions = registry.reference_versions
    sections = [
        f"# Bugs of transformers {escape(versions.transformers)}",
        f"{count_bugs(found)}. They were measured with torch {escape(versions.torch)} on the CPU. The reasons, "
        "classes and fixes are model-written, and `make causes` reproduces most causes without the shrinker. "
        "`compilezoo check --cause NAME` runs the cases of one, and `compilezoo fix NAME` prints its patch.",
        escape(count_by_stage(found)),
    ]
    for heading in ("Silent defects", *_HEADINGS.values()):
        if rows := [_row(bug) for bug in found if _heading(bug) == heading]:
            sections += [f"## {heading}: {len(rows)}", table(_COLUMNS, rows)]
    return "\n\n".join(sections) + "\n"


def _heading(bug: Bug) -> str:
    if bug.cause.category == "defect" and bug.cause.silent:
        return "Silent defects"
    return _HEADINGS[bug.cause.category]


def _row(bug: Bug) -> tuple[str, ...]:
    name = bug.name or ""
    fix = "yes" if bug.has_fix else ""
    if bug.cause.silent and bug.cause.category != "defect":
        name += " (silent)"
    if bug.caveat:
        fix += f". {bug.caveat}"
    return name, bug.stage, fix, some(bug.names, _NAMES_SHOWN), ", ".join(bug.scenarios), bug.cause.reason


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]), bug_list(load_registry()))
