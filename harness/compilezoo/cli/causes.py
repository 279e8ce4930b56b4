"""`compilezoo causes`."""

import json
from typing import Annotated, Any

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import open_registry
from compilezoo.reports.bugs import count_bugs, count_by_stage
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
        silent = "yes" if bug.cause.silent else ""
        fix = "yes" if bug.has_fix else ""
        labels = f"{bug.cause.category or '-':<9}  {silent:<6}  {fix:<3}"
        reason = f"{bug.cause.reason} About its fix: {bug.caveat}" if bug.caveat else bug.cause.reason
        print(f"{one_line(bug.name or '-'):<{width}}  {labels}  {len(bug.names):>7}  {one_line(reason)}")
    print(f"\n{count_by_stage(found)}\n{count_bugs(found)}")


def _summary(bug: Bug) -> dict[str, Any]:
    labels = bug.cause.model_dump(by_alias=True, include={"reason", "category", "silent"})
    fix = {"has_fix": bug.has_fix, "fix_caveat": bug.caveat}
    return {"name": bug.name, **labels, **fix, "stage": bug.stage, "classes": bug.names, "scenarios": bug.scenarios}
