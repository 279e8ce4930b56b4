"""All that the registry holds of one class, as `show --all` prints it."""

import json
from typing import Any

from compilezoo.catalogue import in_order
from compilezoo.patching.flags import FLAG, Classes
from compilezoo.registry.loading import Listing, Registry
from compilezoo.registry.queries import exceptions, failing_variants, severity
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports.commands import fix_command
from compilezoo.reports.severity import MEANINGS, describe_exceptions
from compilezoo.terminal import Row
from compilezoo.terms import SEVERITIES, depth_of

FLAGS = {True: "true", False: "false", None: "-"}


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
        return None if recorded is None else f"{FLAGS[recorded]} ({FLAG}, as recorded)"
    return f"{FLAGS[classes.flag(cls)]} ({FLAG}, as installed)"


def entry_rows(listing: Listing, registry: Registry, classes: Classes) -> list[Row]:
    entry = listing.entry
    versions = registry.reference_versions
    worst = severity(registry, listing.architecture)
    supported = f"{FLAGS[entry.supports_static_cache]} (transformers {versions.transformers}, torch {versions.torch})"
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
