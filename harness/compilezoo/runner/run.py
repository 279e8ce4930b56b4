"""What every front runs its cases with: a registry, settings and fork servers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from compilezoo.protocol.requests import Limits, Target
from compilezoo.protocol.source import Source
from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import needs_a_cache
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.result import Case, Environment, Measurement
from compilezoo.runner.servers import Servers
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.terms import Device

COVERING = "covering"  # stands for the covering set


@dataclass(frozen=True)
class RunSettings:
    """All that a result depends on beside its case, the registry and the code. Each field is in the key for reuse."""

    limits: Limits = field(default_factory=Limits)
    retries: int = 1
    source: Source | None = None  # a model of the user's, which stands in for the tiny one
    layout: str | None = None  # the one drawn case to replay
    config: tuple[str, ...] = ()  # further overrides of every tiny config, as KEY=VALUE
    import_path: Path | None = None  # that of the servers, where the commands that a result offers need it too
    narrows: bool = False  # bisect a mismatch that only Inductor has, which takes a dozen compiles or more
    takes_shortcuts: bool = False  # those of the commit tier, which can only prove a pass


@dataclass
class Run:
    registry: Registry
    settings: RunSettings = field(default_factory=RunSettings)
    servers: Servers = field(default_factory=Servers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.servers.close()

    def on_tree(self, folder: Path) -> Self:
        """A run like this one, whose servers import the transformers in `folder`."""
        return replace(self, servers=Servers(folder))

    def environment(self, device: Device = "cpu") -> Environment:
        return self.servers.environment(device)

    def has_reference_versions(self) -> bool:
        return self.registry.has_reference_versions(self.environment().transformers, self.environment().torch)

    def judge(self, case: Case, measurement: Measurement) -> Verdict:
        return judge(case, measurement, self.registry, self.environment())

    def target(self, case: Case) -> Target:
        registry = self.registry
        source = self.settings.source
        return Target(
            case=Case(**case.model_dump(include=set(Case.model_fields))),  # without what a result adds
            recipe=registry.recipe(case.architecture, DEFAULT_VARIANT if source else case.variant),
            source=source,
            import_folders=registry.import_folders,
            needs_a_cache=source is not None and needs_a_cache(registry, case.architecture),
            layout=self.settings.layout,
            config=self.settings.config,
        )

    def discovered(self) -> dict[str, list[str]]:
        """The installed transformers' architectures, with their model types. A standalone registry keeps to its own."""
        found = self.servers.survey().architectures
        if self.registry.hidden:
            return {name: found[name] for name in self.registry.listings if name in found}
        return found

    def resolve(self, names: Sequence[str]) -> list[str]:
        """Turns class names, model types and COVERING into class names, unlisted ones included."""
        architectures: list[str] = []
        for name in names:
            if name.strip() == COVERING:
                architectures += [cls for cls, listing in self.registry.listings.items() if listing.entry.covers]
                continue
            found = self.registry.lookup(name) or [
                architecture
                for architecture, model_types in self.discovered().items()
                if name.strip().casefold() in map(str.casefold, (architecture, *model_types))
            ]
            if not found:
                raise self.registry.unknown_name(name, self.discovered())
            architectures += found
        return list(dict.fromkeys(architectures))
