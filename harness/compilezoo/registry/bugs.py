"""The registry's failures, one bug for each cause."""

from collections.abc import Sequence
from dataclasses import dataclass

from compilezoo.catalogue import in_order
from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Cause, full_name
from compilezoo.terms import SEVERITIES, ScenarioName, Severity, Stage, depth_of


@dataclass(frozen=True)
class Bug:
    name: str | None  # None: an entry spells the reason out
    cause: Cause
    rows: Sequence[tuple[str, Row]]  # each with its class
    has_fix: bool
    caveat: str | None = None  # of its fix

    @property
    def stage(self) -> Stage:
        """The first stage at which it shows. A bug at `dynamic_cache` has nothing to do with compiling."""
        return min((row.stage for _, row in self.rows), key=depth_of)

    @property
    def severity(self) -> Severity:
        return min((row.severity for _, row in self.rows), key=SEVERITIES.index)

    @property
    def names(self) -> list[str]:
        """The classes in which it shows. A variant is named only where its class's default config is free of it."""
        by_default = {architecture for architecture, row in self.rows if row.variant == DEFAULT_VARIANT}
        names = (name if name in by_default else full_name(name, row.variant) for name, row in self.rows)
        return list(dict.fromkeys(names))

    @property
    def scenarios(self) -> list[ScenarioName]:
        return in_order(row.scenario for _, row in self.rows)


def bugs(registry: Registry) -> list[Bug]:
    """Lists the bugs that the reference versions still have: silent ones first, then those of most classes."""
    found = []
    for key, rows in registry.rows_by_cause.items():
        if key in registry.cause_tables:
            found.append(
                Bug(key, registry.cause_tables[key], rows, key in registry.fix_files, registry.fix_caveat(key))
            )
        else:
            found.append(Bug(None, Cause(reason=key), rows, has_fix=False))
    live = [bug for bug in found if not bug.cause.is_retired(registry.reference_versions.transformers)]
    return sorted(live, key=lambda bug: (not bug.cause.silent, -len(bug.names), bug.name or ""))
