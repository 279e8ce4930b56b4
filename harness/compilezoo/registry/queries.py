"""Picks entries out of the registry."""

from collections.abc import Collection, Iterator
from pathlib import Path

from compilezoo.registry.expected import EXPECTED_FOLDER, read_expected
from compilezoo.registry.loading import Listing, Registry
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry, full_name
from compilezoo.terms import SEVERITIES, ModelKind, Severity


def select(
    registry: Registry,
    name: str | None = None,
    *,
    kind: ModelKind | None = None,
    flags: Collection[bool | None] = (True, False, None),
    cause: str | None = None,
    disagrees: bool = False,
) -> list[Listing]:
    """The entries that meet every condition. A cause counts wherever the entry or a row names it."""
    if name is not None and not registry.lookup(name):
        raise registry.unknown_name(name)
    wanted_cause = None if cause is None else registry.require_cause(cause)

    def is_wanted(architecture: str) -> bool:
        entry = registry.listings[architecture].entry
        return (
            kind in (None, entry.kind)
            and entry.supports_static_cache in flags
            and (not disagrees or {entry.supports_static_cache, entry.upstream_flag} == {True, False})
            and (cause is None or wanted_cause in causes_of(architecture, entry))
        )

    def causes_of(architecture: str, entry: Entry) -> list[str | None]:
        explained = (entry, entry.budget, *entry.not_applicable, *registry.rows(architecture))
        return [item.cause for item in explained if item]

    names = registry.listings if name is None else registry.lookup(name)
    return [registry.listings[each] for each in names if is_wanted(each)]


def exceptions(registry: Registry, architecture: str, variant: str = DEFAULT_VARIANT) -> dict[Severity, list[str]]:
    """The scenarios, variants and devices in which it is known to fail on the reference versions, the worst first.

    Within a severity the variants come last.
    """
    places = [(row, _place(row)) for row in registry.expected(architecture, variant).failures if not row.sets_flag]
    if variant == DEFAULT_VARIANT:
        places += [(row, f"variant {row.variant}") for row in rows_of_variants_alone(registry, architecture)]
    retired = registry.retired_causes(registry.reference_versions.transformers)
    found: dict[Severity, dict[str, None]] = {severity: {} for severity in SEVERITIES}
    for row, place in places:
        if place and not (row.transformers or row.torch or row.cause in retired):
            found[row.severity][place] = None
    return {severity: list(names) for severity, names in found.items() if names}


def _place(row: Row) -> str | None:
    if row.scenario == "forward":
        return row.backend or row.device
    return row.scenario


def rows_of_variants_alone(registry: Registry, architecture: str) -> list[Row]:
    """Returns the variants' rows whose cause the default config does not meet in the same parts."""

    def places(row: Row) -> set[tuple[str | None, ...]]:
        return {(row.scenario, part, row.cause, row.reason) for part in row.part}

    usual = set().union(*map(places, registry.expected(architecture).failures))
    return [row for row in registry.rows(architecture) if not places(row) <= usual]


def failing_variants(registry: Registry, architecture: str) -> list[str]:
    """Names the variants on which plain decoding fails at some length. The flag speaks of the default alone."""
    rows = rows_of_variants_alone(registry, architecture)
    return list(dict.fromkeys(row.variant for row in rows if row.scenario in ("forward", "thresholds")))


def severity(registry: Registry, architecture: str) -> Severity | None:
    """Returns the severity of the core check's worst failure."""
    found = [row.severity for row in registry.expected(architecture).failures if row.sets_flag]
    return min(found, key=SEVERITIES.index, default=None)


def needs_a_cache(registry: Registry, architecture: str) -> bool:
    """Whether decoding without a cache is no reference for it."""
    entry = registry.entry(architecture)
    if entry and any("no_cache" in each.scenario for each in entry.not_applicable):
        return True
    rows = registry.expected(architecture).failures
    return any((row.scenario, row.stage) == ("no_cache", "dynamic_cache") for row in rows)


def tables_without_an_entry(registry: Registry) -> Iterator[tuple[Path, str]]:
    """Yields the file and name of each table in the edited folder whose rows nothing reads."""
    for path in sorted(((registry.overlay or registry.base) / EXPECTED_FOLDER).glob("*.toml")):
        for architecture, tables in read_expected(path).items():
            listing = registry.listings.get(architecture) or registry.hidden.get(architecture)
            variants = listing.expected if listing and listing.model_type == path.stem else ()
            yield from ((path, full_name(architecture, variant)) for variant in tables if variant not in variants)
