"""What `diff` asks of its records."""

from pathlib import Path

from compilezoo.errors import FAILED, HarnessError, UsageError
from compilezoo.registry.loading import Registry
from compilezoo.reports.changes import Changes, compare
from compilezoo.results.record import RunRecord


def comparable_changes(old: RunRecord, new: RunRecord, registry: Registry, names: str) -> Changes:
    changes = compare(old, new, registry)
    if not any(pair.old and pair.new for pairs in changes.values() for pair in pairs):
        raise UsageError(f"{names} have no case in common: compare runs of one device, backend and dtype")
    return changes


def diff_exit_code(changes: Changes, new: RunRecord, path: Path) -> int:
    if changes["Regressions"] or changes["Moved"]:
        return FAILED
    new.require_checked(str(path))
    if not new.complete:
        raise HarnessError(f"{path} is incomplete, so it may hide a regression")
    return 0
