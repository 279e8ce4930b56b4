"""One part on one path: what was seen there, and which stage is to blame."""

from dataclasses import dataclass, field, replace
from typing import Any

from compilezoo.compat.caches import CacheShape
from compilezoo.compat.features import is_refusal, missing_kernel
from compilezoo.engine.agreement import Comparison
from compilezoo.engine.blame import failure_from, place_in_stack
from compilezoo.engine.calls import Part
from compilezoo.engine.compare import Trace
from compilezoo.engine.drivers import Driver
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.references import ReferenceRun
from compilezoo.engine.rules import Violation
from compilezoo.engine.trace import ModelRaised
from compilezoo.registry.schema import RAISED
from compilezoo.results.result import CallCounts, Failure, MemoryUse, PartResult, Skip
from compilezoo.terminal import encodable
from compilezoo.terms import COMPILER_STAGES, SkipKind, Stage


@dataclass(frozen=True)
class Finding:
    """A failure, with what a script needs to show it."""

    failure: Failure
    violation: Violation | None = None
    comparison: Comparison | None = None
    raised_after: int | None = None  # forward calls


@dataclass
class PathRun:
    part: Part
    driver: Driver  # with the part's set-up
    reference: Driver  # likewise
    stage: Stage
    findings: list[Finding] = field(default_factory=list)
    refusal: str | None = None
    skip_kind: SkipKind = "not_offered"
    error: Exception | None = None  # what the model raised
    references: list[ReferenceRun] = field(default_factory=list)  # of all its calls
    followed: list[Trace | None] = field(default_factory=list)  # by call
    traces: list[Trace] = field(default_factory=list)  # by call
    caches: list[CacheShape] = field(default_factory=list)  # by call, of its main loop
    gaps: list[float | None] = field(default_factory=list)  # None: not finite
    counts: list[CallCounts] = field(default_factory=list)
    memory: list[MemoryUse] = field(default_factory=list)
    counter: GraphCounter | None = None

    @property
    def failures(self) -> list[Failure]:
        return [finding.failure for finding in self.findings]

    def result(self) -> PartResult:
        skip = Skip(kind=self.skip_kind, reason=self.refusal) if self.refusal else None
        outcome = skip.outcome if skip else "pass"
        result = PartResult(name=self.part.name, path=self.driver.name, stage=self.stage, outcome=outcome, skip=skip)
        return result.with_failures(self.failures)

    def add_violation(self, index: int, violation: Violation, comparison: Comparison | None = None) -> None:
        at = violation.divergence and violation.divergence.model_copy(update={"call": self.part.first_call + index})
        failure = Failure(
            kind=violation.kind, stage=self.stage, symptom=violation.symptom, message=violation.message, divergence=at
        )
        failure = failure.model_copy(update=place_in_stack(violation.stack))
        self.findings.append(Finding(self._placed(failure, index), violation, comparison))

    def add_error(self, index: int, raised: ModelRaised) -> None:
        self.error = error = raised.error
        excuses = self.part.excuses
        failure = self._placed(failure_from(error, self.stage), index)
        if reason := missing_kernel(error):
            self.refusal, self.skip_kind = encodable(reason), "missing_kernel"
        elif excuses != "nothing" and is_refusal(error):
            self.refusal = encodable(str(error).strip().split(". ")[0])
        elif excuses == "errors" and failure.kind in RAISED:
            self.refusal = "it raises, which its own scenario reports"
        else:
            self.findings.append(Finding(failure, raised_after=raised.steps))

    def blame(self, **changes: Any) -> None:
        self.findings = [replace(each, failure=each.failure.model_copy(update=changes)) for each in self.findings]

    def amend(self, finding: Finding, **changes: Any) -> None:
        amended = replace(finding, failure=finding.failure.model_copy(update=changes))
        self.findings = [amended if each is finding else each for each in self.findings]

    def inherit(self, earlier: "PathRun") -> None:
        """A failure that the path before had too is that path's. One that has changed is a failure of its own."""
        self.findings = [self._inherited(finding, earlier) for finding in self.findings]

    def _inherited(self, finding: Finding, earlier: "PathRun") -> Finding:
        failure = finding.failure
        for before in earlier.findings:
            if failure.call != before.failure.call:
                continue
            if finding.raised_after is not None and self._is_same_error(finding, before):
                return before
            if _symptom(failure) == _symptom(before.failure) and self._has_same_logits(finding, earlier):
                return replace(finding, failure=failure.model_copy(update={"stage": before.failure.stage}))
        return finding

    def _is_same_error(self, finding: Finding, before: Finding) -> bool:
        """Compiled code raises the same error under another name, and at run time from no line of the model."""
        ours, theirs = finding.failure, before.failure
        is_same_step = finding.raised_after == before.raised_after
        is_renamed = self.stage in COMPILER_STAGES and bool(finding.raised_after) and is_same_step
        return is_renamed and (ours.kind != "graph_break" or ours.function == theirs.function)

    def _has_same_logits(self, finding: Finding, earlier: "PathRun") -> bool:
        index = (finding.failure.call or 1) - self.part.first_call
        if finding.comparison is None or finding.failure.symptom != "wrong_logits":
            return True
        return index >= len(earlier.traces) or finding.comparison.are_alike(earlier.traces[index], self.traces[index])

    def _placed(self, failure: Failure, index: int) -> Failure:
        return failure.model_copy(update={"part": self.part.name, "call": self.part.first_call + index})


def _symptom(failure: Failure) -> tuple[object, ...]:
    return failure.kind, failure.symptom, failure.exception, failure.function
