"""`compilezoo list` and `compilezoo show`: the registry, without running anything."""

import json
from functools import partial
from typing import Annotated, Any, Literal

import typer

from compilezoo.catalogue import in_order
from compilezoo.cli.common import RegistryOption
from compilezoo.errors import UsageError
from compilezoo.patching.flags import FLAG, Classes
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import Listing, Registry, open_registry
from compilezoo.registry.queries import exceptions, failing_variants, select, severity
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports.commands import fix_command
from compilezoo.reports.severity import MEANINGS, describe_exceptions
from compilezoo.terminal import Row, block, one_line
from compilezoo.terms import SEVERITIES, ModelKind, depth_of

_FLAGS = {True: "true", False: "false", None: "-"}

Flag = Literal["true", "false", "none"]
KindOption = Annotated[ModelKind | None, typer.Option(case_sensitive=False, help="Only this kind.")]
FlagOption = Annotated[
    Flag | None, typer.Option(case_sensitive=False, help="Only this supports_static_cache; none is not measured.")
]
CauseOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only those that name this shared cause.")]
DisagreesOption = Annotated[bool, typer.Option("--disagrees", help="Only where upstream's flag says the opposite.")]


def list_entries(
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of objects.")] = False,
    registry: RegistryOption = None,
    kind: KindOption = None,
    flag: FlagOption = None,
    cause: CauseOption = None,
    disagrees: DisagreesOption = False,
) -> None:
    """List every architecture with its flag, upstream's flag and the reason. The worst failures come first."""
    loaded = open_registry(registry)
    listings = _filtered(loaded, None, kind, flag, cause, disagrees)
    if not as_json:
        listings.sort(key=partial(_rank, loaded))
    summaries = [_summary(listing, loaded) for listing in listings]
    if as_json:
        print(json.dumps(summaries, indent=2))
        return
    width = max(map(len, ["architecture", *(row["architecture"] for row in summaries)]))
    print(f"{'architecture':<{width}}  {'kind':<15}  supported  upstream  severity  reason")
    for row in summaries:
        flags = f"{_FLAGS[row['supports_static_cache']]:<9}  {_FLAGS[row['upstream_flag']]:<8}"
        reason = row["reason"] or ""
        if not reason and row["exceptions"]:
            reason = f"except {describe_exceptions(row['exceptions'])}"
        flags += f"  {row['severity'] or '-':<8}"
        print(f"{row['architecture']:<{width}}  {row['kind']:<15}  {flags}  {one_line(reason)}".rstrip())


def show(
    architecture: Annotated[str | None, typer.Argument(metavar="[ARCH]", help="A class name or a model_type.")] = None,
    registry: RegistryOption = None,
    kind: KindOption = None,
    flag: FlagOption = None,
    cause: CauseOption = None,
    disagrees: DisagreesOption = False,
) -> None:
    """Show all that the registry says of an architecture, or of those that the filters leave."""
    if architecture is None and not (kind or flag or cause or disagrees):
        raise UsageError("name an architecture, or give --kind, --flag, --cause or --disagrees")
    loaded = open_registry(registry)
    listings = sorted(_filtered(loaded, architecture, kind, flag, cause, disagrees), key=partial(_rank, loaded))
    classes = Classes(Tree.installed())
    blocks = (block(each.architecture, _rows(each, loaded, classes)) for each in listings)
    print("\n\n".join(blocks) or "No entry matches.")


def _filtered(
    registry: Registry, name: str | None, kind: ModelKind | None, flag: Flag | None, cause: str | None, disagrees: bool
) -> list[Listing]:
    wanted = [{"true": True, "false": False, "none": None}[flag]] if flag else list(_FLAGS)
    return select(registry, name, kind=kind, flags=wanted, cause=cause, disagrees=disagrees)


def _rank(registry: Registry, listing: Listing) -> tuple[int, bool]:
    worst = severity(registry, listing.architecture)
    return [*SEVERITIES, None].index(worst), listing.entry.supports_static_cache is None


def _summary(listing: Listing, registry: Registry) -> dict[str, Any]:
    entry = listing.entry
    return {
        "architecture": listing.architecture,
        "model_type": listing.model_type,
        "kind": entry.kind,
        "supports_static_cache": entry.supports_static_cache,
        "reason": registry.reason(entry),
        "cause": entry.cause,
        "failure": entry.failure and entry.failure.model_dump(exclude_defaults=True),
        "upstream_flag": entry.upstream_flag,
        "severity": severity(registry, listing.architecture),
        "exceptions": exceptions(registry, listing.architecture),
    }


def _assignments(table: dict[str, Any]) -> str:
    return "\n".join(f"{key} = {json.dumps(value, default=str)}" for key, value in table.items())


def _measured(registry: Registry, architecture: str) -> str:
    """Lists the scenarios of the default config by the stage up to which they were measured."""
    measured = registry.expected(architecture).measured
    stages = sorted(dict.fromkeys(measured.values()), key=depth_of, reverse=True)
    by_stage = {stage: in_order(name for name in measured if measured[name] == stage) for stage in stages}
    return "\n".join(f"up to {stage}: {', '.join(names)}" for stage, names in by_stage.items())


def _known(registry: Registry, architecture: str) -> list[tuple[str, object]]:
    """Lists each reason once, the worst first, with a line for each row. Variants share the default's lines."""
    causes: dict[tuple[str | None, str | None], dict[str, list[str]]] = {}
    for row in sorted(registry.known_failures(architecture), key=lambda row: SEVERITIES.index(row.severity)):
        scope = "".join(f", {key} {' '.join(value) if key == 'compile' else value}" for key, value in row.scope.items())
        line = f"{row.severity} in {row.scenario}{scope}: {row.failure.describe()}"
        causes.setdefault((row.cause, registry.reason(row)), {}).setdefault(line, []).append(row.variant)
    rows: list[tuple[str, object]] = []
    for (cause, reason), lines in causes.items():
        rows.append(("known", reason))
        if cause:
            rows.append(("", _labelled(cause, registry)))
        for line, variants in lines.items():
            rows.append(("", line if DEFAULT_VARIANT in variants else f"{line} [variant {', '.join(variants)}]"))
    return rows


def _labelled(name: str, registry: Registry) -> str:
    cause = registry.cause_tables[name]
    labels: list[str] = [cause.category] if cause.category else []
    if cause.silent:
        labels.append("silent")
    if cause.fixed_in:
        labels.append(f"fixed in {cause.fixed_in}")
    label = f"{name} ({', '.join(labels)})" if labels else name
    if name not in registry.fix_files:
        return label
    offer = "A verified fix exists" if registry.has_verified_fix(name) else "A fix exists"
    return "\n".join(filter(None, [f"{label}. {offer}: {fix_command(name, registry)}", registry.fix_caveat(name)]))


def _upstream(listing: Listing, classes: Classes) -> str | None:
    recorded = listing.entry.upstream_flag
    if listing.entry.module != "transformers" or (cls := classes.find(listing.architecture)) is None:
        return None if recorded is None else f"{_FLAGS[recorded]} ({FLAG}, as recorded)"
    return f"{_FLAGS[classes.flag(cls)]} ({FLAG}, as installed)"


def _rows(listing: Listing, registry: Registry, classes: Classes) -> list[Row]:
    entry = listing.entry
    versions = registry.reference_versions
    worst = severity(registry, listing.architecture)
    supported = f"{_FLAGS[entry.supports_static_cache]} (transformers {versions.transformers}, torch {versions.torch})"
    if entry.supports_static_cache is None:
        supported = "out of scope" if entry.out_of_scope else "not measured"
    rows: list[tuple[str, object]] = [
        ("model_type", listing.model_type),
        ("kind", entry.kind),
        ("supported", supported),
        ("severity", worst and f"{worst}: {MEANINGS[worst]}"),
        ("except", entry.supports_static_cache and describe_exceptions(exceptions(registry, listing.architecture))),
        ("but not as", entry.supports_static_cache and ", ".join(failing_variants(registry, listing.architecture))),
        ("upstream", _upstream(listing, classes)),
        ("reason", registry.reason(entry)),
        ("cause", entry.cause and _labelled(entry.cause, registry)),
        ("failure", entry.failure and entry.failure.describe()),
        ("budget", entry.budget and f"{entry.budget.graphs} graphs: {registry.reason(entry.budget)}"),
        ("covers", entry.covers),
        ("requires", ", ".join(entry.requires)),
        ("inputs", ", ".join(entry.inputs or ())),
        ("adapter", _assignments(entry.adapter.model_dump(exclude_defaults=True))),
        ("reference", entry.reference != "default_cache" and entry.reference),
        ("config", _assignments(entry.config)),
        *(("variant", f"{name}: {_assignments(variant.config)}") for name, variant in entry.variants.items()),
    ]
    rows.append(("measured", _measured(registry, listing.architecture)))
    rows += _known(registry, listing.architecture)
    return [(label, str(value)) for label, value in [*rows, ("file", listing.path)] if value]
