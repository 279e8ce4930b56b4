"""`compilezoo diff`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.errors import FAILED, HarnessError, UsageError
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.reports.changes import compare, describe_changes
from compilezoo.results.record import RunRecord
from compilezoo.terminal import printable


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="The earlier run record.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", help="The later one.")],
    registry: RegistryOption = None,
) -> None:
    """Group the regressions and fixes between two runs by cause. A regression exits 1."""
    before, after = RunRecord.read(old), RunRecord.read(new)
    changes = compare(before, after, open_registry(registry))
    if not any(pair.old and pair.new for pairs in changes.values() for pair in pairs):
        raise UsageError(f"{old} and {new} have no case in common: compare runs of one device, backend and dtype")
    for label, record in (("old", before), ("new", after)):
        line = f"{label}: {text.describe_environment(record.environment)}{'' if record.complete else ' (incomplete)'}"
        print(printable(line))
    print(f"\n{describe_changes(changes)}", flush=True)
    if changes["Regressions"]:
        raise typer.Exit(FAILED)
    after.require_checked(str(new))
    if not after.complete:
        raise HarnessError(f"{new} is incomplete, so it may hide a regression")
