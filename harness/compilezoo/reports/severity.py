"""How bad a failure is, and how far a pass reached."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from compilezoo.results.result import Result
from compilezoo.terms import SEVERITIES, STATUSES, Severity, Stage, Status, depth_of

Reach = Literal["cuda graphs", "compiled", "traced", "uncompiled"]  # the furthest first

REACHES: tuple[Reach, ...] = get_args(Reach)
_REFINED: dict[Status, Sequence[str]] = {"known failure": SEVERITIES, "pass": REACHES}
MARKS = [mark for status in STATUSES for mark in _REFINED.get(status, [status])]  # the most urgent first
MEANINGS: dict[Severity | Reach, str] = {
    "silent": "wrong output without an error",
    "raising": "raises, crashes or hangs",
    "slow": "not compiled whole, compiled again, or wasteful",
    "cuda graphs": "passes with Inductor and CUDA graphs",
    "compiled": "passes with Inductor, or another compiler",
    "traced": "passes as traced or exported, with eager's kernels",
    "uncompiled": "passes with the static cache, and was not compiled",
}
_REACHED: dict[Stage, Reach] = {
    "cudagraphs": "cuda graphs",
    "inductor": "compiled",
    "backend": "compiled",
    "aot": "traced",
    "dynamo": "traced",
}


def severity(result: Result) -> Severity | None:
    found = (failure.severity for failure in result.failures if result.outcome == "fail")
    return min(found, key=SEVERITIES.index, default=None)


def reach(result: Result) -> Reach:
    """Says how far a pass got. A scenario may offer no part to compile, whatever the backend."""
    last = min((result.paths or result.stages)[-1], result.checked_stages[-1], key=depth_of)
    return _REACHED.get(last, "uncompiled")


def describe_exceptions(found: Mapping[Severity, Sequence[str]]) -> str:
    return "; ".join(f"{each} in {', '.join(names)}" for each, names in found.items())
