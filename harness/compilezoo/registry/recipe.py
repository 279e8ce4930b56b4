"""The part of an entry that a worker gets. It holds no verdict, so recording a failure changes no check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from compilezoo.registry.schema import Calling, Entry, Older
from compilezoo.terms import InputBuilder, ModelKind, ReferenceCache, ScenarioName


@dataclass(frozen=True)
class Recipe:
    """How a tiny model is built and called."""

    kind: ModelKind
    module: str = "transformers"
    requires: Sequence[str] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    older: Older | None = None
    inputs: Sequence[InputBuilder] | None = None
    calling: Calling = field(default_factory=Calling)
    reference: ReferenceCache = "default_cache"
    graph_budget: int | None = None
    not_applicable: Sequence[ScenarioName] = ()
    stands_for_others: bool = False  # then a scenario may add the parts that are not about the model

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(
            kind=entry.kind,
            module=entry.module,
            requires=entry.requires,
            config=entry.config,
            older=entry.older,
            inputs=entry.inputs,
            calling=entry.adapter,
            reference=entry.reference,
            graph_budget=entry.budget.graphs if entry.budget else None,
            not_applicable=[name for item in entry.not_applicable for name in item.scenario],
            stands_for_others=bool(entry.covers or entry.compiles_scenarios),
        )
