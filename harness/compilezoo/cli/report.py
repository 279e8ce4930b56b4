"""`compilezoo report`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import RegistryOption, open_registry
from compilezoo.files import write_atomically
from compilezoo.reports.record import RunRecord
from compilezoo.reports.support import support_table


def report(
    record: Annotated[Path, typer.Argument(metavar="RUN.json", help="A run record.")],
    support: Annotated[Path, typer.Option(metavar="SUPPORT.md", help="Write the support table here.")],
    registry: RegistryOption = None,
) -> None:
    """Turn a run record into a table of what is supported, with the reasons and upstream's flag."""
    write_atomically(support, support_table(RunRecord.read(record), open_registry(registry)))
