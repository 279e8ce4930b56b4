"""Whose output moved between two runs, by their sketches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compilezoo.results.result import Result
from compilezoo.results.sketch import ROUNDING


@dataclass(frozen=True)
class Moved:
    parts: Sequence[str]  # in the order in which they ran
    gap: float  # the largest, as a share of the spread of the logits

    def describe(self) -> str:
        amount = f"by {self.gap:.2g} of the spread" if math.isfinite(self.gap) else "to another shape"
        others = f" and {len(self.parts) - 1} more" if self.parts[1:] else ""
        return f"moved {amount}, from the part {self.parts[0]}{others}"


@dataclass(frozen=True)
class NotComparable:
    why: str

    def describe(self) -> str:
        return f"not comparable: {self.why}"


def move_between(old: Result, new: Result) -> Moved | NotComparable | None:
    """Returns None where the output is the same, and where neither run has any."""
    if not (old.sketches or new.sketches):
        return None
    if not (old.sketches and old.tiny_model):
        return NotComparable("the old run has no sketch of its output")
    if not (new.sketches and new.tiny_model):
        return NotComparable("the new run has no sketch of its output")
    if old.seed != new.seed:
        return NotComparable("the seeds differ")
    if difference := old.tiny_model.difference(new.tiny_model):
        return NotComparable(difference)
    before = old.sketches
    gaps = {
        part: before[part].gap(sketch)
        for part, sketch in new.sketches.items()
        if part in before and before[part].calls == sketch.calls
    }
    if not gaps:
        return NotComparable("its calls have other inputs or options")
    moved = [part for part, gap in gaps.items() if gap > ROUNDING]
    return Moved(moved, max(gaps.values())) if moved else None
