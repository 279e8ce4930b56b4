"""How bad a failure is, how far a pass reached, and what both mean for a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import exceptions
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
_ANSWERS: dict[Severity | Reach | None, str] = {
    "silent": "no: wrong output",
    "raising": "no: it raises",
    "slow": "no: slow only",
    "cuda graphs": "yes, with CUDA graphs",
    "compiled": "yes",
    "traced": "yes, as traced",
    "uncompiled": "not tried",
    None: "no verdict",
}


@dataclass(frozen=True)
class Safety:
    """Can a model's plain decoding be compiled, and what else fails?"""

    mark: Severity | Reach | None = None
    exceptions: Mapping[Severity, Sequence[str]] = field(default_factory=dict)

    @property
    def answer(self) -> str:
        return _ANSWERS[self.mark]


def severity(result: Result) -> Severity | None:
    found = (failure.severity for failure in result.failures if result.outcome == "fail")
    return min(found, key=SEVERITIES.index, default=None)


def reach(result: Result) -> Reach:
    """Says how far a pass got. A scenario may offer no part to compile, whatever the backend."""
    last = min((result.paths or result.stages)[-1], result.checked_stages[-1], key=depth_of)
    return _REACHED.get(last, "uncompiled")


def safety(results: Sequence[Result], registry: Registry) -> Safety:
    """Judges one model by its results, and by the registry's rows for the scenarios that the run left out."""
    core = [result for result in results if result.is_core] or [each for each in results if each.speed or each.shipping]
    if failed := set(filter(None, map(severity, core))):
        return Safety(min(failed, key=SEVERITIES.index))
    checked = {result.scenario for result in results if result.was_checked and reach(result) != "uncompiled"}
    recorded = exceptions(registry, results[0].architecture, results[0].variant)
    found = {each: dict.fromkeys(name for name in recorded.get(each, ()) if name not in checked) for each in SEVERITIES}
    for result in results:
        if result.outcome == "fail":
            place = result.dtype if result.scenario == "forward" else result.scenario
            for failure in result.failures:
                found[failure.severity][place] = None
    furthest = min((reach(result) for result in core if result.passed), key=REACHES.index, default=None)
    return Safety(furthest, {each: list(names) for each, names in found.items() if names})


def describe_exceptions(found: Mapping[Severity, Sequence[str]]) -> str:
    return "; ".join(f"{each} in {', '.join(names)}" for each, names in found.items())
