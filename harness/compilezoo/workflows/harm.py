"""Compares a class's probes before and after a fix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import pstdev

from compilezoo.protocol.probes import Probed, Work
from compilezoo.protocol.requests import Compilation, ProbeRequest, Unanswered
from compilezoo.results.result import Case
from compilezoo.runner.run import Run

ROUNDING = 1e-4  # of the spread, as in the core check
_BANNED = -1e30  # models ban tokens with -inf or the lowest float
# A step may grow by a tenth, and by what building one more mask takes.
_GROWTH = 1.1
_ALLOWANCE = Work(operations=40, flops=0, allocated_bytes=2**18, host_reads=0)


@dataclass
class Effects:
    harms: list[str] = field(default_factory=list)
    moved: dict[str, float] = field(default_factory=dict)  # by probe, in spreads. Only its fix can say that it is meant


def probe(run: Run, case: Case) -> Probed | Unanswered:
    compilation = Compilation.up_to("dynamo")
    return run.servers.ask(ProbeRequest(target=run.target(case), limits=run.settings.limits, compilation=compilation))


def compare(before: Probed | Unanswered, after: Probed | Unanswered) -> Effects:
    effects = Effects()
    if not isinstance(before, Probed):
        return effects
    if not isinstance(after, Probed):
        return Effects([f"its tiny model no longer runs: {after.reason}"])
    for name, old in before.outputs.items():
        if old.raised:
            continue
        if (new := after.outputs.get(name)) is None:
            effects.harms.append(f"forward() no longer takes {name}")
        elif new.raised:
            effects.harms.append(f"{name} now raises {new.raised}")
        elif (gap := _gap(old.values, new.values)) > ROUNDING:
            effects.moved[name] = gap
    for path in before.work.keys() - after.work.keys():
        effects.harms.append(f"the {path} decode step at real widths now raises {after.gaps[path]}")
    for path, work in after.work.items():
        if baseline := _baseline(path, before.work):
            effects.harms += _growth(path, baseline, work)
    return effects


def _gap(old: Sequence[float], new: Sequence[float]) -> float:
    """The largest difference over the spread of the old values. What was NaN may become anything."""
    if len(old) != len(new):
        return math.inf
    pairs = [
        (max(one, _BANNED), max(other, _BANNED)) for one, other in zip(old, new, strict=True) if not math.isnan(one)
    ]
    differences = [math.inf if math.isnan(other) else abs(one - other) for one, other in pairs if one != other]
    if not differences:
        return 0.0
    spread = pstdev([one for one, _ in pairs if _BANNED < one < math.inf] or [0.0])
    return max(differences) / spread if spread else math.inf


def _baseline(path: str, before: Mapping[str, Work]) -> Work | None:
    """A compiled step may do eager's work: before the fix it may have raised, or wrongly left work out."""
    steps = [before[each] for each in {path, "eager"} if each in before]
    if not steps:
        return None
    return Work(**{name: max(getattr(step, name) for step in steps) for name in Work.model_fields})


def _growth(path: str, old: Work, new: Work) -> list[str]:
    return [
        f"the {path} decode step's {name} grow from {count:,} to {getattr(new, name):,}"
        for name, count in old
        if getattr(new, name) > count * _GROWTH + getattr(_ALLOWANCE, name)
    ]
