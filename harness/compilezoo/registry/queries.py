"""Picks entries out of the registry."""

from collections.abc import Collection

from compilezoo.registry.loading import Listing, Registry
from compilezoo.terms import ModelKind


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
