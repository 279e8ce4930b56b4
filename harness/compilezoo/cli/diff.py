"""`compilezoo diff`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.reports.changes import describe_changes
from compilezoo.results.record import RunRecord
from compilezoo.terminal import printable
from compilezoo.workflows.records import comparable_changes, diff_exit_code


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help="The earlier run record.")],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", help="The later one.")],
    registry: RegistryOption = None,
) -> None:
    """Group the regressions and fixes between two runs, and say whose output moved. A regression or a move exits 1."""
    before, after = RunRecord.read(old), RunRecord.read(new)
    changes = comparable_changes(before, after, open_registry(registry), f"{old} and {new}")
    for label, record in (("old", before), ("new", after)):
        line = f"{label}: {text.describe_environment(record.environment)}{'' if record.complete else ' (incomplete)'}"
        print(printable(line))
    print(f"\n{describe_changes(changes)}", flush=True)
    raise typer.Exit(diff_exit_code(changes, after, new))
