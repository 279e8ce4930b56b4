"""`compilezoo causes`."""

import json
from typing import Annotated, Any

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import open_registry
from compilezoo.reports.bugs import count_bugs
from compilezoo.terminal import one_line


def causes(
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of objects.")] = False,
    registry: RegistryOption = None,
) -> None:
    """List the causes of failure, silent ones first, and whether each has a fix."""
    found = bugs(open_registry(registry))
    if as_json:
        print(json.dumps(list(map(_summary, found)), indent=2))
        return
    width = max(map(len, ["cause", *(bug.name or "" for bug in found)]))
    print(f"{'cause':<{width}}  class      silent  fix  classes  reason")
    for bug in found:
        labels = f"{bug.cause.category or '-':<9}  {'yes' * bug.cause.silent:<6}  {'yes' * bug.has_fix:<3}"
        print(f"{one_line(bug.name or '-'):<{width}}  {labels}  {len(bug.names):>7}  {one_line(bug.cause.reason)}")
    print(f"\n{count_bugs(found)}")


def _summary(bug: Bug) -> dict[str, Any]:
    labels = bug.cause.model_dump(by_alias=True, include={"reason", "category", "silent"})
    return {"name": bug.name, **labels, "has_fix": bug.has_fix, "classes": bug.names, "scenarios": bug.scenarios}
