"""Picks entries out of the registry."""

from collections.abc import Collection

from compilezoo.registry.loading import Listing, Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry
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
    """The entries that meet every condition. A cause counts wherever the entry names it."""
    if name is not None and not registry.lookup(name):
        raise registry.unknown_name(name)
    wanted_cause = None if cause is None else registry.require_cause(cause)

    def is_wanted(architecture: str) -> bool:
        entry = registry.listings[architecture].entry
        explained = (entry, entry.budget, *entry.not_applicable, *registry.known_failures(architecture))
        causes = [item.cause for item in explained if item]
        return (
            kind in (None, entry.kind)
            and entry.supports_static_cache in flags
            and (cause is None or wanted_cause in causes)
            and (not disagrees or {entry.supports_static_cache, entry.upstream_flag} == {True, False})
        )

    names = registry.listings if name is None else registry.lookup(name)
    return [registry.listings[each] for each in names if is_wanted(each)]


def exceptions(registry: Registry, architecture: str, variant: str = DEFAULT_VARIANT) -> dict[Severity, list[str]]:
    """The scenarios, variants and devices in which it is known to fail on the reference versions, the worst first.

    Within a severity the variants come last.
    """
    found: dict[Severity, dict[str, None]] = {severity: {} for severity in SEVERITIES}
    for known in registry.known_failures(architecture) if architecture in registry.listings else ():
        cause = registry.cause_tables.get(known.cause or "")
        is_current = not (
            known.transformers or known.torch or (cause and cause.is_retired(registry.reference.transformers))
        )
        if is_current and (variant == DEFAULT_VARIANT or known.variant in (None, variant)):
            names = known.scenarios or filter(None, [known.backend or known.device or known.dtype])
            is_other = known.variant not in (None, variant)
            found[known.failure.severity] |= dict.fromkeys([f"variant {known.variant}"] if is_other else names)
    return {
        each: sorted(names, key=lambda name: " " in name) for each, names in found.items() if names
    }  # variants last


def severity(entry: Entry) -> Severity | None:
    """Of plain greedy decoding: the worst of the flag's failure and those beside it."""
    pins = [known.failure for known in entry.known_failures if known.is_unscoped]
    found = [pin.severity for pin in (entry.failure, *pins) if pin]
    return min(found, key=SEVERITIES.index, default=None)
