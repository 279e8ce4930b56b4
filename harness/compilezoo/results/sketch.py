"""A few numbers that stand for a tensor, so that two runs can be compared without their logits."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

ROUNDING = 1e-4  # of the spread. Another processor or kernel moves the logits by about 1e-6


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Projection(_Frozen):
    """Sums of the values under fixed random signs, scaled so that they differ by about as much as the values do."""

    sums: list[float]
    spread: float
    size: int

    def gap(self, other: "Projection") -> float:
        """Estimates the root mean square of the difference, as a share of this one's spread."""
        if self.size != other.size or len(self.sums) != len(other.sums):
            return math.inf
        return math.dist(self.sums, other.sums) / math.sqrt(len(self.sums) or 1) / (self.spread or 1)


class Sketch(_Frozen):
    """The logits of a part's references, or of a path that gets them wrong."""

    calls: str  # a digest of their inputs and options
    prefill: Projection
    decode: Projection | None = None  # up to a choice so close that rounding could change it

    def gap(self, other: "Sketch") -> float:
        gaps = [self.prefill.gap(other.prefill)]
        if self.decode and other.decode and self.decode.size == other.decode.size:
            gaps.append(self.decode.gap(other.decode))
        return max(gaps)


class ModelSketch(_Frozen):
    """Tells whether two runs had the same tiny model."""

    overrides: str  # digests, of the entry's overrides and of the weights' names and shapes
    names: str
    shapes: str
    parameters: int
    checksum: float

    def difference(self, other: "ModelSketch") -> str | None:
        if self.overrides != other.overrides:
            return "the overrides of its tiny config differ"
        if self.parameters != other.parameters:
            return f"the tiny model had {self.parameters:,} parameters, and has {other.parameters:,}"
        if self.names != other.names:
            return "its weights have other names, and are drawn by name"
        if self.shapes != other.shapes:
            return "its weights have other shapes"
        if not math.isclose(self.checksum, other.checksum, rel_tol=1e-5, abs_tol=1e-3):
            return "its weights or saved buffers start from other values"
        return None


class ModuleSketch(_Frozen):
    """A module's first floating-point input and output in one step."""

    name: str
    given: Projection | None
    made: Projection | None


Steps = Sequence[Sequence[ModuleSketch]]  # in each, the modules in the order in which they finished


def first_moved_module(old: Steps, new: Steps) -> str | None:
    """Where a module's input had moved already, the code of a module around it made that."""
    for old_step, new_step in zip(old, new, strict=False):
        before = {module.name: module for module in old_step}
        shared = [module for module in new_step if module.name in before]
        moved = [module.name for module in shared if _differ(before[module.name].made, module.made)]
        if not moved:
            continue
        fed_alike = {module.name for module in shared if not _differ(before[module.name].given, module.given)}
        words = moved[0].split(".")
        around = (".".join(words[:depth]) for depth in range(len(words), 0, -1))
        return next((name for name in around if name in fed_alike), moved[0])
    return None


def _differ(old: Projection | None, new: Projection | None) -> bool:
    """Another size is a refactoring, which says nothing of the values."""
    return bool(old and new and old.size == new.size and old.gap(new) > ROUNDING / 3)
