"""`compilezoo list` and `compilezoo show`: the registry, without running anything."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.cli.entry import FLAGS, entry_rows
from compilezoo.errors import UsageError
from compilezoo.patching.flags import Classes
from compilezoo.patching.tree import Tree
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import Listing, Registry, open_registry
from compilezoo.registry.names import classes_named, words_of
from compilezoo.registry.queries import exceptions, select, severity
from compilezoo.reports.answer import answer_for
from compilezoo.reports.answer_text import describe_answer, describe_bug
from compilezoo.reports.severity import describe_exceptions
from compilezoo.terminal import block, one_line
from compilezoo.terms import SEVERITIES, ModelKind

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
        flags = f"{FLAGS[row['supports_static_cache']]:<9}  {FLAGS[row['upstream_flag']]:<8}"
        reason = row["reason"] or ""
        if not reason and row["exceptions"]:
            reason = f"except {describe_exceptions(row['exceptions'])}"
        flags += f"  {row['severity'] or '-':<8}"
        print(f"{row['architecture']:<{width}}  {row['kind']:<15}  {flags}  {one_line(reason)}".rstrip())


def show(
    architecture: Annotated[
        str | None, typer.Argument(metavar="[ARCH]", help="A class, a family, a Hub id or a cause.")
    ] = None,
    in_full: Annotated[bool, typer.Option("--all", help="Give every limit, and all that the registry holds.")] = False,
    registry: RegistryOption = None,
    kind: KindOption = None,
    flag: FlagOption = None,
    cause: CauseOption = None,
    disagrees: DisagreesOption = False,
) -> None:
    """Say whether a model is safe to compile, or those that the filters leave."""
    if architecture is None and not (kind or flag or cause or disagrees):
        raise UsageError("name an architecture, or give --kind, --flag, --cause or --disagrees")
    loaded = open_registry(registry)
    if architecture and (bug := _bug_named(loaded, architecture)):
        print(describe_bug(bug, loaded, in_full=in_full))
        return
    names: Sequence[str | None] = [None] if architecture is None else _classes(loaded, architecture)
    listings = [each for name in names for each in _filtered(loaded, name, kind, flag, cause, disagrees)]
    classes, blocks = Classes(Tree.installed()), []
    for listing in sorted(listings, key=partial(_rank, loaded)):
        blocks.append(describe_answer(answer_for(loaded, listing.architecture), loaded, in_full=in_full))
        if in_full:
            blocks.append(block(f"{listing.architecture} in the registry", entry_rows(listing, loaded, classes)))
    print("\n\n".join(blocks) or "No entry matches.")


def _classes(registry: Registry, name: str) -> list[str]:
    found, is_guess = classes_named(registry, name)
    advice = "`compilezoo check` reads a checkpoint's config."
    if not found and (is_guess or "/" in name):
        raise UsageError(f"the name {name!r} does not tell its architecture. {advice}")
    if not found:
        raise registry.unknown_name(name)
    if is_guess:
        print(one_line(f"{name}: this goes by the name alone. {advice}"), end="\n\n")
    return found


def _bug_named(registry: Registry, name: str) -> Bug | None:
    cause = registry.cause_named("_".join(words_of(name))) or registry.cause_named(name)
    return next((bug for bug in bugs(registry) if bug.name == cause), None) if cause else None


def _filtered(
    registry: Registry, name: str | None, kind: ModelKind | None, flag: Flag | None, cause: str | None, disagrees: bool
) -> list[Listing]:
    wanted = [{"true": True, "false": False, "none": None}[flag]] if flag else list(FLAGS)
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
