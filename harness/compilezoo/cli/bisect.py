"""`compilezoo bisect`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.errors import COULD_NOT_RUN
from compilezoo.runner.store import DEFAULT_FOLDER, Store
from compilezoo.terminal import one_line
from compilezoo.workflows import bisect as workflow
from compilezoo.workflows.histories import RELEASES_FOLDER, Commits, History, Releases

_POINT = "A release, such as 5.18.0 or torch==2.12.0; with --tree, a commit."


def bisect(
    arguments: Annotated[
        list[str], typer.Argument(metavar="TARGET [OPTIONS OF CHECK]", help="As for `compilezoo check`.")
    ],
    good: Annotated[str, typer.Option(metavar="A", help=f"Where the check passes. {_POINT}")],
    bad: Annotated[str, typer.Option(metavar="B", help="A later one, where it fails.")],
    tree: Annotated[Path | None, typer.Option(metavar="DIR", help="A git checkout of transformers.")] = None,
) -> None:
    """Find the release or commit that broke a check. Exits 3 if skipped ones leave several in doubt."""
    with tempfile.TemporaryDirectory() as scratch:
        history: History
        if tree:
            history = Commits(good, bad, tree.expanduser().absolute(), Path(scratch, "checkout"))
        else:
            history = Releases(good, bad, RELEASES_FOLDER)
            Store(Path(DEFAULT_FOLDER)).create()

        def tell(point: str, mark: workflow.Mark, why: str, left: int) -> None:
            remark = f" ({why})" if why else ""
            print(one_line(f"{mark}: {history.describe(point)}{remark}; {left} left"), flush=True)

        culprit = workflow.bisect(history, arguments, Path(scratch), tell)
        print(f"\nThe failure: {one_line(culprit.failure)}")
        if not culprit.skipped:
            print(f"The first bad {history.noun} is {one_line(history.describe(culprit.point))}")
            return
        print(f"Some could not be judged, so the first bad {history.noun} is one of:")
        for point in (*culprit.skipped, culprit.point):
            print(f"  {one_line(history.describe(point))}")
    raise typer.Exit(COULD_NOT_RUN)
