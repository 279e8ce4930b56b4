"""The registry's failures, one bug for each cause. `python -m compilezoo.reports.bugs BUGS.md` writes it."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from compilezoo.files import write_atomically
from compilezoo.registry.loading import Registry, load_registry
from compilezoo.reports.support import escape, table
from compilezoo.terminal import some
from compilezoo.terms import SCENARIOS, FailureKind

# A cause stands under the first heading that has one of its kinds.
_HEADINGS: dict[str, set[FailureKind]] = {
    "Wrong output without an error": {"mismatch"},
    "Errors": {"exception", "crash", "timeout"},
    "Memory": {"memory"},
    "Not compiled, or compiled again": {"graph_break", "recompile", "never_compiled"},
    "Predicted not to be captured as a CUDA graph": {"not_captured"},
}
_NAMES_SHOWN = 6


@dataclass
class _Bug:
    kinds: set[FailureKind] = field(default_factory=set)
    scenarios: set[str] = field(default_factory=set)
    classes: dict[str, None] = field(default_factory=dict)

    def add(self, name: str, kind: FailureKind, scenarios: list[str]) -> None:
        self.kinds.add(kind)
        self.scenarios.update(scenarios)
        self.classes[name] = None

    def row(self, reason: str) -> tuple[str, str, str]:
        return some(self.classes, _NAMES_SHOWN), ", ".join(name for name in SCENARIOS if name in self.scenarios), reason


def bug_list(registry: Registry) -> str:
    bugs: dict[str, _Bug] = defaultdict(_Bug)
    for name, listing in registry.listings.items():
        if failure := listing.entry.failure:
            bugs[registry.reason(listing.entry) or ""].add(name, failure.kind, ["forward"])
        for known in registry.known_failures(name):
            variant = f"{name}.{known.variant}" if known.variant else name
            bugs[registry.reason(known) or ""].add(variant, known.failure.kind, [*known.scenarios] or ["forward"])

    reference = registry.reference
    sections = [
        f"# Bugs of transformers {escape(reference.transformers)}",
        f"{len(bugs)} causes, with torch {escape(reference.torch)} on the CPU; those of most classes come first. The "
        "reasons are model-written, and `make causes` reproduces each without the shrinker. "
        "`compilezoo repro CLASS --scenario NAME` writes a script for one.",
    ]
    for heading, kinds in _HEADINGS.items():
        reasons = [reason for reason, bug in bugs.items() if bug.kinds & kinds]
        reasons.sort(key=lambda reason: -len(bugs[reason].classes))
        rows = [bugs.pop(reason).row(reason) for reason in reasons]
        sections += [f"## {heading}: {len(rows)}", table(("Classes", "Scenarios", "Cause"), rows)]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]), bug_list(load_registry()))
