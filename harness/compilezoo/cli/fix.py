"""`compilezoo fix`."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TextIO

import typer

from compilezoo.cli.common import RegistryOption, WriteOption, print_patch
from compilezoo.errors import FAILED, UsageError
from compilezoo.patching.overlay import Overlay
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import Registry, open_registry
from compilezoo.terminal import counted, printable
from compilezoo.workflows.fix import Mending
from compilezoo.workflows.fix_check import mend_and_check


def fix(
    causes: Annotated[list[str] | None, typer.Argument(metavar="[CAUSE...]", help="Names of causes.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every cause that has a fix.")] = False,
    checkout: Annotated[
        Path | None,
        typer.Option("--tree", metavar="DIR", help="A checkout of transformers; by default the installed package."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--overlay", metavar="DIR", help="Make a mended copy, which PYTHONPATH=DIR uses.")
    ] = None,
    write: WriteOption = False,
    registry: RegistryOption = None,
) -> None:
    """Mend a cause in transformers: as a patch, in a checkout or in a copy. Exits 1 if a fix no longer applies."""
    if bool(causes) == every:
        raise UsageError("name the causes to mend, or give --all")
    if write and not (checkout or folder):
        raise UsageError("--write needs a checkout: name one with --tree, or make a mended copy with --overlay DIR")
    loaded = open_registry(registry)
    source = Tree.checkout(checkout) if checkout else Tree.installed()
    overlay = Overlay(folder, source) if folder else None
    tree = overlay.tree if overlay else source
    mending = mend_and_check(tree, loaded, causes or sorted(loaded.fix_files))
    notes = _notes(mending, loaded)
    if not (write or overlay):
        print_patch(tree.diff())
        _say([*notes, *_caveats(mending.applied, loaded)], sys.stderr)
    elif mending.stale:
        others = shlex.join([*mending.applied, *mending.already_there])
        _say([*notes, "Nothing was written." + (f" The other fixes apply: {others}" if others else "")], sys.stderr)
    else:
        (overlay or tree).write()
        notes += [f"{cause}: applied" for cause in mending.applied]
        notes += _caveats([*mending.already_there, *mending.applied], loaded)
        files = [*tree.changed(), *(() if overlay else tree.added)]  # a copy of the package has no tests
        notes.append(f"Changed {counted(len(files), 'file')}.")
        if overlay:
            notes.append(f"To use the copy: export PYTHONPATH={shlex.quote(str(overlay.folder))}")
        _say(notes, sys.stdout)
    raise typer.Exit(FAILED if mending.stale else 0)


def _notes(mending: Mending, registry: Registry) -> list[str]:
    notes = [f"{cause}: already applied" for cause in mending.already_there]
    notes += [f"{cause}: not verified on this code, so it was checked first" for cause in mending.checked]
    for cause, why in mending.stale.items():
        fix = registry.fix(cause)
        release = f". It is for transformers {fix.verified.transformers}" if fix and fix.verified else ""
        notes.append(f"{cause}: the fix no longer applies: {why.rstrip('.')}{release}")
    return notes


def _caveats(causes: Iterable[str], registry: Registry) -> list[str]:
    return [f"{cause}: {caveat}" for cause in causes if (caveat := registry.fix_caveat(cause))]


def _say(notes: Iterable[str], stream: TextIO) -> None:
    for note in notes:
        print(printable(note), file=stream)
