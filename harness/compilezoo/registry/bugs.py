"""The registry's failures, one bug for each cause."""

from collections.abc import Sequence
from dataclasses import dataclass

from compilezoo.registry.citations import Citation, citations
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import Cause
from compilezoo.terms import Scenario, in_order


@dataclass(frozen=True)
class Bug:
    name: str | None  # None: an entry spells the reason out
    cause: Cause
    cited: Sequence[Citation]
    has_fix: bool

    @property
    def names(self) -> list[str]:
        """Of the classes and variants in which it shows."""
        return list(dict.fromkeys(each.name for each in self.cited))

    @property
    def scenarios(self) -> list[Scenario]:
        return in_order(name for each in self.cited for name in each.scenarios)


def bugs(registry: Registry) -> list[Bug]:
    """Silent ones first, and then those of most classes. A cause that the reference release has fixed is none."""
    found = [
        Bug(key, registry.cause_tables[key], cited, key in registry.fix_files)
        if key in registry.cause_tables
        else Bug(None, Cause(reason=key), cited, has_fix=False)
        for key, cited in citations(registry).items()
    ]
    live = [bug for bug in found if not bug.cause.is_retired(registry.reference.transformers)]
    return sorted(live, key=lambda bug: (not bug.cause.silent, -len(bug.names), bug.name or ""))
