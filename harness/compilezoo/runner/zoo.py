"""The one runner behind pytest and the command line."""

import copy
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from compilezoo.errors import HarnessError, UsageError
from compilezoo.protocol.requests import (
    CPP_WRAPPER,
    AuditRequest,
    CheckRequest,
    Compilation,
    FlagsRequest,
    IdentifyRequest,
    Limits,
    ProbeRequest,
    ReproRequest,
    Request,
    Survey,
    Target,
    VetRequest,
)
from compilezoo.protocol.source import Source, Vetted
from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import needs_a_cache
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.audit import Audit, Audited
from compilezoo.results.result import Case, Environment, Failure, Measurement, Result, RunOptions
from compilezoo.runner.expectations import CaseExpectations
from compilezoo.runner.sandbox import Sandbox, Sandboxes
from compilezoo.runner.stages import measure_and_place, measure_whole, with_core_marked, with_narrowing
from compilezoo.runner.tools import require_inductor_tools
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.terms import (
    AS_SHIPPED,
    BUILT_IN_BACKENDS,
    COMPILED_ONLY,
    IN_HALF_PRECISION,
    OWN_CALLS,
    SCENARIOS,
    STAGES,
    TRACED_ONLY,
    Device,
    FaultKind,
    Stage,
    device_type,
)

DEFAULT_RETRIES = 1
COVERING = "covering"  # stands for the covering set
_SWITCHES = ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")


class Zoo:
    def __init__(self, registry: Registry, limits: Limits | None = None, retries: int = DEFAULT_RETRIES) -> None:
        self.registry = registry
        self.limits = limits or Limits()
        self.retries = retries
        self.source: Source | None = None
        self.layout: str | None = None  # the one case that the scenario `search` replays
        self.cpp_wrapper = False  # first try Inductor on the CPU in the way that compiles fastest
        self.narrows = False  # bisect a mismatch that only Inductor has, which takes a dozen compiles or more
        self._sandboxes = Sandboxes(Sandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()

    def abort(self) -> None:
        self._sandboxes.abort()

    def twin(self) -> Self:
        """A runner like this one, with servers of its own."""
        other = copy.copy(self)
        other._sandboxes = self._sandboxes.twin()
        return other

    def on_tree(self, folder: Path) -> Self:
        """A runner like this one, whose servers import the transformers in `folder`."""
        other = copy.copy(self)
        other._sandboxes = Sandboxes(partial(Sandbox, first_path=folder))
        return other

    def about(self, source: Source, registry: Registry, limits: Limits) -> Self:
        """A runner on the same servers, whose cases are those of a user's own model."""
        other = copy.copy(self)
        other.source, other.registry, other.limits = source, registry, limits
        return other

    def identify(self, source: Source) -> Measurement:
        return self._vetted(source.name, IdentifyRequest(source=source, limits=self.limits))

    def _vetted(self, name: str, request: Request) -> Measurement:
        answer = self._sandboxes["cpu"].ask(request).answer
        if isinstance(answer, Vetted) and answer.bad_input:
            raise UsageError(answer.bad_input)
        if answer.failure:
            raise HarnessError(f"{name}: cannot be loaded: {' '.join(answer.failure.message.split())}")
        return answer

    def upstream_flags(self, classes: Sequence[tuple[str, str]]) -> Measurement:
        return self._sandboxes["cpu"].ask(FlagsRequest(classes=classes, limits=self.limits)).answer

    def survey(self, device: Device = "cpu") -> Survey:
        return self._sandboxes[device].survey()

    def environment(self, device: Device = "cpu") -> Environment:
        return self.survey(device).environment

    def is_reference(self) -> bool:
        return self.registry.is_reference(self.environment().transformers, self.environment().torch)

    def has_gpu(self) -> bool:
        return self.is_cuda_build() and self.environment("cuda").gpu is not None

    def is_cuda_build(self) -> bool:
        return self.survey().cuda_build

    def discovered(self) -> dict[str, list[str]]:
        """The installed transformers' architectures, with their model types. A standalone registry keeps to its own."""
        found = self.survey().architectures
        return (
            {name: found[name] for name in self.registry.listings if name in found} if self.registry.hidden else found
        )

    def resolve(self, names: Sequence[str]) -> list[str]:
        """Class names, model types and COVERING to class names, unlisted ones included."""
        architectures: list[str] = []
        for name in names:
            if name.strip() == COVERING:
                architectures += [cls for cls, listing in self.registry.listings.items() if listing.entry.covers]
                continue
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
        for variable in _SWITCHES:
            if os.environ.get(variable) == "1" and any(case.backend != "none" for case in cases):
                raise UsageError(f"{variable}=1 switches torch.compile off, so nothing would be checked. Unset it.")
        if any(device_type(case.device) == "cuda" for case in cases) and not self.has_gpu():
            if self.is_cuda_build():
                advice = "torch sees no GPU. Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES"
            else:
                advice = f"torch {self.environment().torch} is built without CUDA. Install a CUDA build"
            raise UsageError(f"the device cuda was asked for, but {advice}, or use the device cpu.")
        for device in {case.device for case in cases} - {"cpu", "cuda"}:
            if self.environment(device).gpu is None:
                release = self.environment().torch
                raise UsageError(f"the device {device} was asked for, but torch {release} finds no such device here.")
        for case in {(case.compiler, case.scenario): case for case in filter(_is_foreign, cases)}.values():
            request = VetRequest(case=case, import_folders=self.registry.import_folders, limits=self.limits)
            self._vetted(case.backend, request)
        for device in {case.device for case in cases if "inductor" in case.checked_stages}:
            require_inductor_tools(device, self.environment(device))

    def run(self, case: Case) -> tuple[Result, Verdict]:
        """Measures a case, again while it fails unexpectedly: with the same seed, in fresh processes."""
        started = time.monotonic()
        earlier: list[Failure] = []
        quick = self._quick_pass(case)
        while True:
            measurement = quick or self._attempt(case)
            verdict = self._judge(case, measurement)
            if not verdict.is_unexpected_failure or len(earlier) >= self.retries or verdict.failure is None:
                break
            if verdict.failure.kind == "mismatch" and any(failure.kind == "mismatch" for failure in earlier):
                break  # it repeats, and no later luck may turn it green
            earlier.append(verdict.failure)

        if self.narrows:
            request = CheckRequest(**self._about(case, "inductor"))
            measurement = with_narrowing(self._sandboxes[case.device], request, measurement)
            verdict = self._judge(case, measurement)
        fields = dict(measurement) | dict(case) | {"failure": verdict.failure}
        if measurement.model_type is None and (listing := self.registry.listings.get(case.architecture)):
            fields |= {"model_type": listing.model_type, "kind": listing.entry.kind}
        if earlier and measurement.outcome == "pass":
            fields["outcome"] = "flaky"
        result = Result(
            **fields,
            expected=verdict.agrees,
            missed=[] if verdict.unexpected else [item.pin for item in verdict.missed],
            options=self._options(verdict.failure),
            attempts=len(earlier) + 1,
            earlier_failures=earlier,
            seconds=round(time.monotonic() - started, 2),
        )
        return result, self._judge(case, result)

    def audit(self, architecture: str, faults: list[FaultKind], seed: int) -> Audit:
        case, entry = Case(architecture=architecture, seed=seed), self.registry.entry(architecture)
        if entry and entry.out_of_scope:
            return Audit(architecture=architecture, problem=self.registry.reason(entry))
        found = self._sandboxes["cpu"].ask(AuditRequest(**self._about(case, "dynamo"), faults=faults)).answer
        problem = found.failure.message if found.failure else "; ".join(found.notes)
        trials = found.trials if isinstance(found, Audited) else ()
        return Audit(architecture=architecture, trials=trials, problem=problem or None)

    def probe(self, case: Case) -> Measurement:
        request = ProbeRequest(**self._about(case, "dynamo"))
        return self._sandboxes["cpu"].ask(request).answer

    def write_scripts(self, result: Result, failure: Failure, title: str, drawn: Path, saved: Path) -> None:
        about = self._about(result, failure.stage or "static_cache", layout=failure.layout)
        request = ReproRequest(**about, failure=failure, title=title, drawn=drawn, saved=saved)
        self._sandboxes[result.device].ask(request)

    def _about(self, case: Case, stage: Stage, **changes: Any) -> dict[str, Any]:
        """The fields of a request about this case."""
        entry = self.registry.resolved(case.architecture, DEFAULT_VARIANT if self.source else case.variant)
        is_cached = self.source is not None and needs_a_cache(self.registry, case.architecture)
        target = Target(case.architecture, entry, self.source, self.registry.import_folders, is_cached)
        fields = {"case": case, "target": target, "limits": self.limits, "layout": self.layout}
        return fields | {"compilation": Compilation.of(case, stage)} | changes

    def _options(self, failure: Failure | None) -> RunOptions | None:
        limit = failure and not failure.symptom and failure.kind
        options = RunOptions(
            timeout=self.limits.seconds if limit == "timeout" else None,
            memory=self.limits.memory_gb if limit == "memory" else None,
            no_overrides=not self.registry.has_overrides,
            arguments=list(self.source.arguments if self.source else ()),
        )
        return options if options != RunOptions() else None

    def _judge(self, case: Case, measurement: Measurement) -> Verdict:
        return judge(case, measurement, self.registry, self.environment())

    def _quick_pass(self, case: Case) -> Measurement | None:
        """With the C++ wrapper. Anything but an expected pass is measured on Inductor's defaults, as users get them."""
        is_eligible = self.cpp_wrapper and (case.compiler, case.device) == ("inductor", "cpu")
        if not is_eligible or case.scenario in TRACED_ONLY or self._skipped(case):
            return None
        if not self._judge(case, Measurement(outcome="pass")).agrees:
            return None
        about = self._about(case, "inductor", compilation=Compilation("inductor", options=CPP_WRAPPER))
        measurement = measure_whole(self._sandboxes["cpu"], CheckRequest(**about))
        return measurement.model_copy(update={"cpp_wrapper": True}) if measurement.outcome == "pass" else None

    def _attempt(self, case: Case) -> Measurement:
        if skipped := self._skipped(case):
            return skipped
        stages = case.checked_stages
        is_shipped = bool(self.source and self.source.real_weights) and case.scenario in AS_SHIPPED
        if case.is_core or is_shipped:
            return self._measure(case, stages, is_timed=is_shipped)
        measurement = self._measure(case, stages)
        return with_core_marked(measurement, self._core_rows(case, measurement, stages))

    def _measure(self, case: Case, stages: Sequence[Stage], *, is_timed: bool = False) -> Measurement:
        request = CheckRequest(**self._about(case, stages[-1]), is_timed=is_timed)
        return measure_and_place(self._sandboxes[case.device], request, stages)

    def _core_rows(self, case: Case, measurement: Measurement, stages: Sequence[Stage]) -> list[Row]:
        """A scenario may only have met the core check's failure. That is measured where the registry does not say."""
        rows = CaseExpectations(case, measurement.traits, self.registry, self.environment()).core_rows
        unexpected = self._judge(case, measurement).unexpected
        if last := max((STAGES.index(failure.stage) for failure in unexpected if failure.stage), default=0):
            core = case.model_copy(update={"scenario": "forward", "dtype": "float32"})
            found = self._measure(core, stages[: last + 1]).failures
            rows = [*rows, *(Row.of(failure.pin, scenario="forward") for failure in found if failure.pin)]
        return rows

    def _skipped(self, case: Case) -> Measurement | None:
        if case.dtype != "float32" and case.scenario not in ("forward", OWN_CALLS, *IN_HALF_PRECISION):
            return Measurement.skipped("not_offered", "only `forward`, `half` and `dynamic` run in half precision")
        if case.scenario == "capture" and case.device != "cpu":
            return Measurement.skipped("not_offered", "it is a prediction from the CPU; `forward` asks the GPU itself")
        if case.scenario == "memory" and device_type(case.device) not in ("cpu", "cuda"):
            return Measurement.skipped("not_offered", "memory is metered on the CPU and with CUDA only")
        if case.scenario in COMPILED_ONLY and case.backend == "none":
            return Measurement.skipped("not_offered", "it is about the compiled path, and the backend is none")
        if (entry := self.registry.entry(case.architecture)) is None:
            return None
        if entry.out_of_scope:
            return Measurement.skipped("out_of_scope", self.registry.reason(entry) or "")
        if case.scenario == OWN_CALLS and entry.adapter.decoders:
            return Measurement.skipped("not_offered", "its generate() is a pipeline of models, which `forward` checks")
        listed = next((item for item in entry.not_applicable if case.scenario in item.scenario), None)
        return Measurement.skipped("not_offered", self.registry.reason(listed) or "") if listed else None


def _is_foreign(case: Case) -> bool:
    return bool(case.compile) or case.backend not in BUILT_IN_BACKENDS or case.scenario not in (*SCENARIOS, OWN_CALLS)
