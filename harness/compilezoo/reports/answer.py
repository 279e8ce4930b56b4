"""Is a model safe to compile? The one answer that every report gives, from the registry's measured rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compilezoo.catalogue import all_scenarios, in_order
from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import Expectations, Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Cause, full_name
from compilezoo.terms import COMPILER_STAGES, SEVERITIES, ScenarioName, Severity, depth_of

Word = Literal["yes", "no", "not measured"]

CONSEQUENCES: dict[Severity, str] = {"silent": "wrong output, no error", "raising": "raises", "slow": "slow"}
_IN_HEADLINES: dict[Severity, str] = {"silent": "wrong output", "raising": "it raises", "slow": "it stays slow"}
_KINDS_OF_MOST_MODELS = {"decoder_only", "encoder_decoder", "full_layer"}


@dataclass(frozen=True)
class Limit:
    """One thing that goes wrong for a model."""

    trigger: str  # what a user does to meet it
    severity: Severity
    way_out: str
    cause: str | None
    reason: str
    scenarios: tuple[ScenarioName, ...]
    only: str | None = None  # the variants, devices or backends to which it is confined

    @property
    def consequence(self) -> str:
        return CONSEQUENCES[self.severity]


@dataclass(frozen=True)
class Answer:
    """Each limit stands in one list, and in each the worst come first."""

    name: str
    safe: Word  # for plain decoding with a static cache and a compiled step
    devices: tuple[str, ...]  # from which the registry has results
    serving: Mapping[ScenarioName, Word]  # apart from the shared limits
    because: tuple[Limit, ...]  # why plain decoding is not safe
    unless: tuple[Limit, ...]  # what else the static cache or the compiler spoils
    in_eager: tuple[Limit, ...]  # what is wrong without either
    shared: tuple[Limit, ...]  # what nearly every model of its kind has
    why_unmeasured: str | None = None

    @property
    def headline(self) -> str:
        if self.because:
            return f"not safe to compile with a static cache: {_IN_HEADLINES[self.because[0].severity]}"
        return "safe to compile with a static cache" if self.safe == "yes" else "not measured"

    @property
    def evidence(self) -> str:
        if not self.devices:
            return self.why_unmeasured or "there is no result"
        if others := self.devices[1:]:
            return f"measured on the CPU; failures are recorded on {', '.join(others)} too"
        return "measured on the CPU; no GPU result"


def is_shared(cause: Cause) -> bool:
    """Whether the registry has a rule that expects it of any plain model."""
    return any(not rule.scope and set(rule.where) <= _KINDS_OF_MOST_MODELS for rule in cause.known_failures)


def answer_for(registry: Registry, architecture: str, variant: str = DEFAULT_VARIANT) -> Answer:
    """The default config's answer also has what only the class's variants meet."""
    entry, table = registry.entry(architecture), registry.expected(architecture, variant)
    rows = registry.rows(architecture) if variant == DEFAULT_VARIANT else table.failures
    retired = registry.retired_causes(registry.reference_versions.transformers)
    live = [row for row in rows if row.cause not in retired and not (row.transformers or row.torch)]
    by_cause: dict[tuple[str | None, str | None], list[Row]] = defaultdict(list)
    for row in live:
        by_cause[row.cause, row.reason].append(row)

    groups: dict[str, list[Limit]] = {"because": [], "unless": [], "in_eager": [], "shared": []}
    for its_rows in by_cause.values():
        own = [row for row in its_rows if row.variant == variant] or its_rows
        core = [row for row in own if (row.scenario, row.variant) == ("forward", variant) and not row.scope]
        groups["because" if core else _group_of(own, registry)].append(_limit(core or own, variant, registry))
    because, unless, in_eager, shared = (tuple(sorted(limits, key=_gravity)) for limits in groups.values())

    has_flag = entry is not None and entry.supports_static_cache is not None
    was_compiled = variant == DEFAULT_VARIANT or table.has_measured("forward", "dynamo")
    safe: Word = "not measured"
    devices: tuple[str, ...] = ()
    if because or (has_flag and was_compiled):
        safe = "no" if because else "yes"
        devices = tuple(dict.fromkeys(["cpu", *(row.device for row in live if row.device)]))
    ways = [scenario.name for scenario in all_scenarios() if scenario.serves]
    serving = {way: _serves(way, table, live, variant, registry) for way in ways}
    why_unmeasured = registry.reason(entry) if entry and not has_flag else None
    name = full_name(architecture, variant)
    return Answer(name, safe, devices, serving, because, unless, in_eager, shared, why_unmeasured)


def _is_of_shared_cause(row: Row, registry: Registry) -> bool:
    return row.cause is not None and is_shared(registry.cause_tables[row.cause])


def _group_of(rows: Sequence[Row], registry: Registry) -> str:
    if _is_of_shared_cause(rows[0], registry):
        return "shared"
    return "in_eager" if any(map(_is_in_eager, rows)) else "unless"


def _is_in_eager(row: Row) -> bool:
    return row.stage != "static_cache" and row.stage not in COMPILER_STAGES


def _serves(way: ScenarioName, table: Expectations, rows: Sequence[Row], variant: str, registry: Registry) -> Word:
    own = (row for row in rows if (row.scenario, row.variant) == (way, variant))
    if any(not _is_of_shared_cause(row, registry) for row in own):
        return "no"
    return "yes" if way in table.measured else "not measured"


def _limit(rows: Sequence[Row], variant: str, registry: Registry) -> Limit:
    cause, scenarios = rows[0].cause, tuple(in_order(row.scenario for row in rows))
    trigger = registry.cause_tables[cause].trigger if cause else None
    if trigger is None:
        trigger = "plain decoding" if "forward" in scenarios else f"the calls of `{scenarios[0]}`"
    places = [_confined_to(row, variant) for row in rows]
    return Limit(
        trigger=trigger,
        severity=min((row.severity for row in rows), key=SEVERITIES.index),
        way_out=_way_out(rows, registry),
        cause=cause,
        reason=registry.reason(rows[0]) or "",
        scenarios=scenarios,
        only=", ".join(dict.fromkeys(places)) if all(places) else None,
    )


def _confined_to(row: Row, variant: str) -> str:
    of_variant = f"variant {row.variant}" if row.variant != variant else None
    return " ".join(filter(None, [of_variant, row.device, row.backend, *(row.compile or ())]))


def _way_out(rows: Sequence[Row], registry: Registry) -> str:
    if rows[0].cause in registry.fix_files:
        return "a fix exists, which moves eager results" if registry.fix_caveat(rows[0].cause) else "a fix exists"
    if any(map(_is_in_eager, rows)):
        return "avoid it"
    if all(row.severity == "slow" for row in rows):
        return "expect little gain"
    first = min((row.stage for row in rows), key=depth_of)
    return "use the default cache" if first == "static_cache" else "leave it uncompiled"


def _gravity(limit: Limit) -> tuple[int, bool, str]:
    return SEVERITIES.index(limit.severity), limit.only is not None, limit.trigger
