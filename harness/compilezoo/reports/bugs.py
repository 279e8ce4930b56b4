"""The list of bugs, as Markdown. `python -m compilezoo.reports.bugs BUGS.md` writes it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from compilezoo.files import write_atomically
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import Registry, load_registry
from compilezoo.reports.support import escape, table
from compilezoo.terminal import counted, some

_NAMES_SHOWN = 6


def count_bugs(found: Sequence[Bug]) -> str:
    defects = [bug for bug in found if bug.cause.category == "defect"]
    silent, fixes = sum(bug.cause.silent for bug in defects), sum(bug.has_fix for bug in found)
    return (
        f"{counted(len(defects), 'defect')}, {silent} of them silent, and "
        f"{counted(len(found) - len(defects), 'other cause')}; {fixes} with a fix"
    )


def bug_list(registry: Registry) -> str:
    found, reference = bugs(registry), registry.reference
    sections = [
        f"# Bugs of transformers {escape(reference.transformers)}",
        f"{count_bugs(found)}. They were measured with torch {escape(reference.torch)} on the CPU. The reasons, "
        "classes and fixes are model-written, and `make causes` reproduces most causes without the shrinker. "
        "`compilezoo check --cause NAME` runs the cases of one, and `compilezoo fix NAME --tree DIR` prints its patch.",
    ]
    for heading in ("Silent defects", "Other defects", "Not supported, and not refused", "By design", "Not sorted"):
        if rows := [_row(bug) for bug in found if _heading(bug) == heading]:
            sections += [f"## {heading}: {len(rows)}", table(("Cause", "Fix", "Classes", "Scenarios", "Reason"), rows)]
    return "\n\n".join(sections) + "\n"


def _heading(bug: Bug) -> str:
    return {
        "defect": "Silent defects" if bug.cause.silent else "Other defects",
        "unrefused": "Not supported, and not refused",
        "by_design": "By design",
        None: "Not sorted",
    }[bug.cause.category]


def _row(bug: Bug) -> tuple[str, ...]:
    name = (bug.name or "") + " (silent)" * (bug.cause.silent and bug.cause.category != "defect")
    return name, "yes" * bug.has_fix, some(bug.names, _NAMES_SHOWN), ", ".join(bug.scenarios), bug.cause.reason


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]), bug_list(load_registry()))
