"""Holds a case's output against that of another release or commit of transformers."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from compilezoo.catalogue import scenario_named
from compilezoo.errors import UsageError
from compilezoo.patching.tree import PACKAGE
from compilezoo.protocol.environment import transformers_checkout
from compilezoo.protocol.requests import Unanswered, WatchRequest
from compilezoo.results.moves import Moved, NotComparable, move_between
from compilezoo.results.result import Result
from compilezoo.results.sketch import first_moved_module
from compilezoo.runner.cases import request_for, result_of
from compilezoo.runner.run import Run
from compilezoo.runner.servers import Servers
from compilezoo.runner.stages import measure_whole
from compilezoo.runner.store import DEFAULT_FOLDER, Store
from compilezoo.terminal import Row
from compilezoo.workflows.histories import RELEASES_FOLDER, commit_named, install_release, unpack_commit

_RELEASE = re.compile(r"\d+\.\d+[\w.]*")


@dataclass(frozen=True)
class Side:
    """The transformers that a run is held against."""

    name: str
    servers: Servers


def source_folder(tree: Path) -> Path:
    """Returns the folder from which a checkout's transformers is imported."""
    if not (tree / PACKAGE / "__init__.py").is_file():
        raise UsageError(f"{tree}: not a checkout of transformers: it has no {PACKAGE}")
    return tree / PACKAGE.parent


@contextmanager
def other_side(point: str, tree: Path | None) -> Iterator[Side]:
    with tempfile.TemporaryDirectory() as scratch, closing(Servers(_install(point, tree, Path(scratch)))) as servers:
        yield Side(point, servers)


def _install(point: str, tree: Path | None, scratch: Path) -> Path:
    """A number with a dot is a release, even where a checkout has such a tag. Anything else is a commit."""
    if _RELEASE.fullmatch(point):
        Store(DEFAULT_FOLDER).create()
        return install_release("transformers", point, RELEASES_FOLDER).absolute()
    if (checkout := tree or transformers_checkout()) is None:
        raise UsageError(f"--against {point!r} is no release number. For a commit, name the checkout with --tree")
    return unpack_commit(checkout, commit_named(checkout, point), scratch / "checkout")


@dataclass(frozen=True)
class Comparison:
    move: Moved | NotComparable | None
    rows: list[Row]


def compare_with(side: Side, run: Run, result: Result) -> Comparison:
    """References are never compiled, so neither is the other side."""
    theirs = replace(run, servers=side.servers)
    measurement = measure_whole(
        side.servers, request_for(theirs, result, scenario_named(result.scenario).last_uncompiled)
    )
    old = result_of(theirs, run.target(result).case, measurement, earlier=[], seconds=0)
    move = move_between(old, result)
    if not old.sketches:
        why = old.failure.message if old.failure else "; ".join(old.notes)
        move = NotComparable(f"it has no float32 output there{why and ': '}{why}")
    rows = [("against", f"{side.name}: {move.describe() if move else 'the output is the same'}")]
    if isinstance(move, Moved) and (module := _first_module(theirs, run, result, move.parts[0])):
        rows.append(("module", f"{module} is the first whose output differs"))
    return Comparison(move, rows)


def _first_module(theirs: Run, ours: Run, result: Result, part: str) -> str | None:
    request = WatchRequest(target=ours.target(result), part=part, limits=ours.settings.limits)
    old, new = (run.servers.ask(request, result.device) for run in (theirs, ours))
    return None if isinstance(old, Unanswered) or isinstance(new, Unanswered) else first_moved_module(old, new)
