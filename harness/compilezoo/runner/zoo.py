"""The one runner behind pytest and the command line."""

import copy
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from compilezoo.errors import UsageError
from compilezoo.protocol.requests import Job, Limits
from compilezoo.protocol.source import Identified, Source
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.audit import Audit, Audited
from compilezoo.results.result import Case, Environment, Failure, Measurement, Result
from compilezoo.runner.sandbox import Sandbox
from compilezoo.runner.verdict import Verdict, expected_failures, judge
from compilezoo.terms import EXPORTS, STAGES, Device, FaultKind, Stage, stages_reached

DEFAULT_RETRIES = 1


class Zoo:
    def __init__(self, registry: Registry, limits: Limits | None = None, retries: int = DEFAULT_RETRIES) -> None:
        self.registry = registry
        self.limits = limits or Limits()
        self.retries = retries
        self.source: Source | None = None
        self.layout: str | None = None  # the one case that the scenario `search` replays
        self.cpp_wrapper = False  # first try Inductor on the CPU in the way that compiles fastest
        self._sandboxes: dict[Device, Sandbox] = {"cpu": Sandbox("cpu"), "cuda": Sandbox("cuda")}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()

    def about(self, source: Source, registry: Registry, limits: Limits) -> Self:
        """A runner on the same servers, whose cases are those of a user's own model."""
        other = copy.copy(self)
        other.source, other.registry, other.limits = source, registry, limits
        return other

    def identify(self) -> Identified:
        case = Case(architecture="", backend="none")
        job = Job(case=case, entry=None, stage="static_cache", limits=self.limits, source=self.source, identifies=True)
        return self._sandboxes["cpu"].measure(job, Identified)

    def environment(self, device: Device = "cpu") -> Environment:
        return self._sandboxes[device].survey().environment

    def is_reference(self) -> bool:
        return self.registry.is_reference(self.environment().transformers, self.environment().torch)

    def has_gpu(self) -> bool:
        return self.is_cuda_build() and self.environment("cuda").gpu is not None

    def is_cuda_build(self) -> bool:
        return self._sandboxes["cpu"].survey().cuda_build

    def discovered(self) -> dict[str, list[str]]:
        """The installed transformers' architectures, with their model types. A standalone registry keeps to its own."""
        found = self._sandboxes["cpu"].survey().architectures
        return (
            {name: found[name] for name in self.registry.listings if name in found} if self.registry.hidden else found
        )

    def resolve(self, names: Sequence[str]) -> list[str]:
        """Class names and model types to class names, unlisted ones included."""
        architectures: list[str] = []
        for name in names:
            found = self.registry.lookup(name) or [
                architecture
                for architecture, model_types in self.discovered().items()
                if name.strip().casefold() in map(str.casefold, (architecture, *model_types))
            ]
            if not found:
                raise self.registry.unknown_name(name, self.discovered())
            architectures += found
        return list(dict.fromkeys(architectures))

    def require_tools_for(self, cases: Sequence[Case]) -> None:
        if any(case.device == "cuda" for case in cases) and not self.has_gpu():
            if self.is_cuda_build():
                advice = "torch sees no GPU. Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES"
            else:
                advice = f"torch {self.environment().torch} is built without CUDA. Install a CUDA build"
            raise UsageError(f"the device cuda was asked for, but {advice}, or use the device cpu.")
        if any(case.backend == "inductor" for case in cases) and not self.environment().cxx:
            raise UsageError(
                "Inductor needs a C++ compiler and none works. Install g++ or point CXX at one, "
                "or use the backend aot_eager, which needs none."
            )

    def run(self, case: Case) -> tuple[Result, Verdict]:
        """Measures a case, again while it fails unexpectedly: with the same seed, in fresh processes."""
        started = time.monotonic()
        earlier: list[Failure] = []
        quick = self._pass_with_cpp_wrapper(case)
        while True:
            measurement = quick or self._attempt(case)
            verdict = judge(case, measurement, self.registry, self.environment())
            if not verdict.is_unexpected_failure or len(earlier) >= self.retries or measurement.failure is None:
                break
            if measurement.failure.kind == "mismatch" and any(failure.kind == "mismatch" for failure in earlier):
                break  # it repeats, and no later luck may turn it green
            earlier.append(measurement.failure)

        fields = dict(measurement) | dict(case)
        if measurement.model_type is None and (listing := self.registry.listings.get(case.architecture)):
            fields |= {"model_type": listing.model_type, "kind": listing.entry.kind}
        if earlier and measurement.outcome == "pass":
            fields["outcome"] = "flaky"
        seconds = round(time.monotonic() - started, 2)
        result = Result(
            **fields, expected=verdict.agrees, attempts=len(earlier) + 1, earlier_failures=earlier, seconds=seconds
        )
        return result, verdict

    def audit(self, architecture: str, faults: list[FaultKind], seed: int) -> Audit:
        case, entry = Case(architecture=architecture, backend="eager", seed=seed), self.registry.resolved(architecture)
        if entry and entry.out_of_scope:
            return Audit(architecture=architecture, problem=self.registry.reason(entry))
        job = Job(case=case, entry=entry, stage="dynamo", limits=self.limits, faults=faults)
        found = self._sandboxes["cpu"].measure(job, Audited)
        problem = found.failure.message if found.failure else "; ".join(found.notes)
        return Audit(architecture=architecture, trials=found.trials, problem=problem or None)

    def draft_scripts(self, result: Result, title: str, drafts: list[Path]) -> None:
        assert result.failure
        case = _core_of(result) if result.failure.is_from_core else result
        stage = max(result.failure.stage or "static_cache", "static_cache", key=STAGES.index)
        job = self._job(case, stage).model_copy(update={"drafts": drafts, "title": title})
        job.layout = result.failure.layout or job.layout
        self._sandboxes[case.device].measure(job, Measurement)

    def _job(self, case: Case, stage: Stage) -> Job:
        entry = self.registry.resolved(case.architecture, DEFAULT_VARIANT if self.source else case.variant)
        return Job(case=case, entry=entry, stage=stage, limits=self.limits, source=self.source, layout=self.layout)

    def _pass_with_cpp_wrapper(self, case: Case) -> Measurement | None:
        """Only an expected pass counts. Anything else is measured on Inductor's defaults, as users get them."""
        is_eligible = self.cpp_wrapper and (case.backend, case.device) == ("inductor", "cpu")
        if not is_eligible or case.scenario in EXPORTS or self._why_not_applicable(case):
            return None
        if expected_failures(case, self.registry, self.environment()):
            return None
        job = self._job(case, "inductor").model_copy(update={"cpp_wrapper": True})
        measurement = self._sandboxes["cpu"].measure(job, Measurement)
        return measurement.model_copy(update={"cpp_wrapper": True}) if measurement.outcome == "pass" else None

    def _attempt(self, case: Case) -> Measurement:
        if why := self._why_not_applicable(case):
            return Measurement(outcome="not_applicable", notes=[why])
        stages = stages_reached(case.backend, case.device)
        stages = stages[: STAGES.index("dynamo") + 1] if case.scenario in EXPORTS else stages
        measurement = self._first_wrong_stage(case, stages)
        failure = measurement.failure
        if case.is_core or measurement.outcome != "fail" or failure is None or failure.stage in (None, "dynamic_cache"):
            return measurement
        # A scenario that breaks no earlier than the core check does says nothing new.
        core = self._first_wrong_stage(_core_of(case), stages[: stages.index(failure.stage) + 1])
        if core.failure is None:
            return measurement
        note = f"the core check fails too, and the failure shown is its own; the scenario's is {failure.pin}"
        failure = core.failure.model_copy(update={"is_from_core": True})
        changes = {
            "outcome": core.outcome,
            "failure": failure,
            "calls": core.calls,
            "notes": [*measurement.notes, note],
        }
        return measurement.model_copy(update=changes)

    def _why_not_applicable(self, case: Case) -> str | None:
        if case.dtype != "float32" and case.scenario not in ("forward", "half"):
            return "only `forward` and `half` run in half precision"
        if (entry := self.registry.entry(case.architecture)) is None:
            return None
        listed = (item for item in entry.not_applicable if case.scenario in item.scenario)
        explained = entry if entry.out_of_scope else next(listed, None)
        return self.registry.reason(explained) if explained else None

    def _first_wrong_stage(self, case: Case, stages: Sequence[Stage]) -> Measurement:
        """On a failure, tries the earlier stages. Each has its own process, so a crash is placed too."""
        sandbox = self._sandboxes[case.device]
        _, *earlier_stages, last_stage = stages
        measurement = sandbox.measure(self._job(case, last_stage), Measurement)
        # A scenario takes its uncompiled paths first.
        is_placed = not case.is_core and measurement.failure and measurement.failure.stage != last_stage
        for stage in earlier_stages if measurement.outcome == "fail" and not is_placed else ():
            simpler = sandbox.measure(self._job(case, stage), Measurement)
            if case.is_core:
                measurement = measurement.model_copy(update={"notes": measurement.notes or simpler.notes})
            if simpler.outcome == "fail":
                return measurement.model_copy(update={"failure": simpler.failure})
        return measurement


def _core_of(case: Case) -> Case:
    return case.model_copy(update={"scenario": "forward", "dtype": "float32"})
