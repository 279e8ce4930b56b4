"""Where the registry says that each cause shows."""

from collections import defaultdict
from dataclasses import dataclass

from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, ScopedFailure
from compilezoo.terms import Scenario


@dataclass(frozen=True)
class Citation:
    architecture: str
    known: ScopedFailure
    sets_flag: bool = False

    @property
    def name(self) -> str:
        variant = self.known.variant
        return self.architecture if variant in (None, DEFAULT_VARIANT) else f"{self.architecture}.{variant}"

    @property
    def scenarios(self) -> list[Scenario]:
        return self.known.scenarios or ["forward"]


def citations(registry: Registry) -> dict[str, list[Citation]]:
    """By cause. A reason that an entry spells out stands for a cause of its own."""
    found = defaultdict(list)
    for name, listing in registry.listings.items():
        if failure := (entry := listing.entry).failure:
            flagged = ScopedFailure(failure=failure)
            found[entry.cause or entry.reason or ""].append(Citation(name, flagged, sets_flag=True))
        for known in registry.known_failures(name):
            found[known.cause or known.reason or ""].append(Citation(name, known))
    return dict(found)
