"""`compilezoo fix`."""

import sys
from typing import Annotated

import typer

from compilezoo.cli.common import RegistryOption, TreeOption, WriteOption, print_patch
from compilezoo.errors import FAILED, UsageError
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import open_registry
from compilezoo.terminal import counted, printable
from compilezoo.workflows.fix import mend


def fix(
    tree: TreeOption,
    causes: Annotated[list[str] | None, typer.Argument(metavar="[CAUSE...]", help="Names of causes.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every cause that has a fix.")] = False,
    write: WriteOption = False,
    registry: RegistryOption = None,
) -> None:
    """Print or apply the patch that mends a cause in a transformers checkout. Exits 1 if a fix no longer applies."""
    if bool(causes) == every:
        raise UsageError("name the causes to mend, or give --all")
    loaded, checkout = open_registry(registry), Tree.checkout(tree)
    mending = mend(checkout, loaded, causes or sorted(loaded.fix_files))
    notes = [f"{cause}: already applied" for cause in mending.already_there]
    notes += [f"{cause}: the fix no longer applies: {why}" for cause, why in mending.stale.items()]
    if not write:
        print_patch(checkout.diff())
    elif mending.stale:
        notes.append(
            "Nothing was written. To apply the other fixes, name them, or leave out --write and use `git apply`."
        )
    else:
        checkout.write()
        notes += [f"{cause}: applied" for cause in mending.applied]
        notes.append(f"Changed {counted(len(checkout.changed()), 'file')}.")
    for note in notes:
        print(printable(note), file=sys.stdout if write and not mending.stale else sys.stderr)
    raise typer.Exit(FAILED if mending.stale else 0)
