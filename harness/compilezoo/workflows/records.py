"""What `report` and `diff` ask of their records."""

from collections.abc import Iterable
from pathlib import Path

from compilezoo.errors import FAILED, HarnessError, UsageError
from compilezoo.files import require_writable
from compilezoo.registry.loading import Registry
from compilezoo.reports.changes import Changes, compare
from compilezoo.results.record import RunRecord


def require_outputs(outputs: Iterable[Path], records: Iterable[Path]) -> None:
    taken = {path.resolve(): "one of the run records" for path in records}
    for path in outputs:
        require_writable(path)
        if path.resolve() in taken:
            raise UsageError(f"{path}: cannot write: it is {taken[path.resolve()]}")
        taken[path.resolve()] = "named for two reports"


def comparable_changes(old: RunRecord, new: RunRecord, registry: Registry, names: str) -> Changes:
    changes = compare(old, new, registry)
    if not any(pair.old and pair.new for pairs in changes.values() for pair in pairs):
        raise UsageError(f"{names} have no case in common: compare runs of one device, backend and dtype")
    return changes


def diff_exit_code(changes: Changes, new: RunRecord, path: Path) -> int:
    if changes["Regressions"]:
        return FAILED
    new.require_checked(str(path))
    if not new.complete:
        raise HarnessError(f"{path} is incomplete, so it may hide a regression")
    return 0
