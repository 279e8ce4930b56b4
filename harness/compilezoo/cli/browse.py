"""`compilezoo list` and `compilezoo show`: the registry, without running anything."""

import json
from typing import Annotated, Any

import typer

from compilezoo.cli.common import ArchitectureArgument, RegistryOption, open_registry
from compilezoo.registry.loading import Listing, Registry
from compilezoo.reports import text

_FLAGS = {True: "true", False: "false", None: "-"}


def list_entries(
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of objects.")] = False,
    registry: RegistryOption = None,
) -> None:
    """List every architecture with its flag, upstream's flag and the reason."""
    loaded = open_registry(registry)
    summaries = [_summary(listing, loaded) for listing in loaded.listings.values()]
    if as_json:
        print(json.dumps(summaries, indent=2))
        return
    width = max(map(len, loaded.listings))
    print(f"{'architecture':<{width}}  {'kind':<15}  supported  upstream  reason")
    for row in summaries:
        flags = f"{_FLAGS[row['supports_static_cache']]:<9}  {_FLAGS[row['upstream_flag']]:<8}"
        reason = text.one_line(row["reason"] or "")
        print(f"{row['architecture']:<{width}}  {row['kind']:<15}  {flags}  {reason}".rstrip())


def show(architecture: ArchitectureArgument, registry: RegistryOption = None) -> None:
    """Show all that the registry says of an architecture."""
    loaded = open_registry(registry)
    if not (names := loaded.lookup(architecture)):
        raise loaded.unknown_name(architecture)
    print("\n\n".join(text.block(name, _rows(loaded.listings[name], loaded)) for name in names))


def _summary(listing: Listing, registry: Registry) -> dict[str, Any]:
    entry = listing.entry
    return {
        "architecture": listing.architecture,
        "model_type": listing.model_type,
        "kind": entry.kind,
        "supports_static_cache": entry.supports_static_cache,
        "reason": registry.reason(entry),
        "cause": entry.cause,
        "failure": entry.failure and entry.failure.model_dump(exclude_none=True),
        "upstream_flag": entry.upstream_flag,
    }


def _assignments(table: dict[str, Any]) -> str:
    return "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in table.items())


def _rows(listing: Listing, registry: Registry) -> list[text.Row]:
    entry, reference = listing.entry, registry.reference
    supported = (
        f"{_FLAGS[entry.supports_static_cache]} (transformers {reference.transformers}, torch {reference.torch})"
    )
    if entry.supports_static_cache is None:
        supported = "out of scope" if entry.out_of_scope else "not measured"
    rows: list[tuple[str, object]] = [
        ("model_type", listing.model_type),
        ("kind", entry.kind),
        ("supported", supported),
        ("upstream", entry.upstream_flag is not None and f"{_FLAGS[entry.upstream_flag]} (_can_compile_fullgraph)"),
        ("reason", registry.reason(entry)),
        ("cause", entry.cause),
        ("failure", entry.failure),
        ("budget", entry.budget and f"{entry.budget.graphs} graphs: {registry.reason(entry.budget)}"),
        ("covers", entry.covers),
        ("requires", ", ".join(entry.requires)),
        ("inputs", ", ".join(entry.inputs or ())),
        ("adapter", _assignments(entry.adapter.model_dump(exclude_defaults=True))),
        ("reference", entry.reference != "default_cache" and entry.reference),
        ("config", _assignments(entry.config)),
        *(("variant", f"{name}: {_assignments(variant.config)}") for name, variant in entry.variants.items()),
    ]
    for known in entry.known_failures:
        scope = known.model_dump(exclude_none=True, exclude={"failure", "reason", "cause"})
        where = ", ".join(f"{key} {value}" for key, value in scope.items()) or "every run"
        rows.append(("known", f"{known.failure} [{where}]: {registry.reason(known)}"))
    return [(label, str(value)) for label, value in [*rows, ("file", listing.path)] if value]
