"""A case, and what was found of it."""

import re
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from compilezoo.catalogue import scenario_named
from compilezoo.registry.schema import DEFAULT_VARIANT, RAISED, Pin, full_name
from compilezoo.results.sketch import ModelSketch, Sketch
from compilezoo.terms import (
    CACHE_STAGES,
    Backend,
    Device,
    Dtype,
    FailureKind,
    ModelKind,
    Outcome,
    PathName,
    ScenarioName,
    Severity,
    SkipKind,
    Stage,
    Status,
    Symptom,
    Trait,
    severity_of,
    stages_reached,
)

UNKNOWN = "<unknown>"
_OUT_OF_BOUNDS = re.compile(r"index out of (range in self|bounds)|is out of bounds for dimension")  # torch's words


class Data(BaseModel):
    model_config = ConfigDict(frozen=True)


class Case(Data):
    architecture: str
    variant: str = DEFAULT_VARIANT
    scenario: ScenarioName = "forward"
    device: Device = "cpu"
    backend: Backend = "inductor"
    compile: tuple[str, ...] = ()  # further settings of torch.compile, as KEY=VALUE
    dtype: Dtype = "float32"
    seed: int = 0

    @property
    def name(self) -> str:
        return full_name(self.architecture, self.variant)

    @property
    def is_core(self) -> bool:
        """Whether this is the check by which the flag is defined."""
        return self.scenario == "forward" and self.dtype == "float32"

    @property
    def stages(self) -> tuple[Stage, ...]:
        return stages_reached(self.backend, self.device, self.compile)

    @property
    def checked_stages(self) -> tuple[Stage, ...]:
        """A scenario may add stages of its own, and may stop before the backend."""
        scenario = scenario_named(self.scenario)
        stages = (*CACHE_STAGES, *scenario.stages, *self.stages[len(CACHE_STAGES) :])
        if scenario.last_stage in stages:
            return stages[: stages.index(scenario.last_stage) + 1]
        return stages

    @property
    def compiler(self) -> str:
        """The backend with its settings."""
        return " ".join([self.backend, *self.compile])

    @property
    def key(self) -> tuple[str, ScenarioName, Device, str, Dtype, int]:
        """What identifies the case, in a result too."""
        return self.name, self.scenario, self.device, self.compiler, self.dtype, self.seed


class Divergence(Data):
    """The first step at which two runs differ. `call` and `step` count from 1, `row` from 0."""

    call: int
    row: int
    step: int
    reference_token: int
    candidate_token: int
    gap: float | None  # relative to the spread of the reference's logits; None where it is not finite
    tolerance: float
    gap_by_step: list[float | None]


class Texts(Data):
    """What one row of a user's call says when nothing steers it."""

    reference: str
    candidate: str


class Failure(Data):
    kind: FailureKind
    stage: Stage | None  # the first that is wrong. None: before the tiny model had generated eagerly
    message: str
    symptom: Symptom | None = None
    where: str | None = None
    exception: str | None = None
    function: str | None = None
    divergence: Divergence | None = None
    texts: Texts | None = None
    module: str | None = None  # the first whose output differs at the divergence
    vanishes_when_watched: bool = False
    narrowed_to: str | None = None  # what in Inductor makes the mismatch
    part: str | None = None
    call: int | None = None
    in_reference: bool = False
    during: str | None = None  # the oldest records name the part and call by this sentence
    is_from_core: bool = False  # a scenario's failure that the core check shows too
    layout: str | None = None  # the smallest failing case that the search found

    @property
    def severity(self) -> Severity:
        return severity_of(self.kind, self.symptom)

    @property
    def pin(self) -> Pin | None:
        """What the registry records of this failure. The harness's own failures have none."""
        if self.stage is None:
            return None
        raised = {"exception": self.exception, "function": self.function} if self.kind in RAISED else {}
        if self.kind == "exception":  # a record need not name them, and a pin must
            raised = {key: (value or "").strip() or UNKNOWN for key, value in raised.items()}
        elif self.kind == "not_captured":
            raised = {"function": self.function}
        call = None if self.call == 1 or self.layout else self.call  # which call a search draws is up to the seed
        place: dict[str, Any] = {"part": self.part, "call": call} if self.part else {"during": self.during}
        facts: dict[str, Any] = {key: getattr(self, key) for key in ("kind", "stage", "symptom", "in_reference")}
        facts |= raised | place
        if self.kind == "exception" and not self.symptom and _OUT_OF_BOUNDS.search(self.message):
            facts["symptom"] = "out_of_bounds"
        return Pin.model_construct(None, **facts)

    @property
    def signature(self) -> Pin | None:
        """The pin without its part and call, which is equal for one symptom in several parts."""
        return pin.anywhere() if (pin := self.pin) else None


class Skip(Data):
    """Why a case or a part did not run."""

    kind: SkipKind
    reason: str

    @property
    def outcome(self) -> Outcome:
        return "not_applicable" if self.kind in ("out_of_scope", "not_offered") else "not_run"


class PartResult(Data):
    """One part of a scenario on one path."""

    name: str
    path: PathName
    stage: Stage | None = None  # up to which the path ran. Records of earlier releases do not say
    outcome: Outcome
    failure: Failure | None = None
    further_failures: list[Failure] = []  # with other symptoms, or in later calls
    skip: Skip | None = None

    @property
    def failures(self) -> list[Failure]:
        return [self.failure, *self.further_failures] if self.failure else []

    def with_failures(self, failures: Iterable[Failure]) -> Self:
        """Keeps the first of each signature in each call."""
        distinct: dict[object, Failure] = {}
        for failure in failures:
            distinct.setdefault((failure.signature, failure.call), failure)
        if not distinct:
            return self
        first, *further = distinct.values()
        return self.model_copy(update={"outcome": "fail", "failure": first, "further_failures": further, "skip": None})


class CallCounts(Data):
    """What the compiler did during one call of generate()."""

    graphs: int = 0
    graph_breaks: int = 0
    recompiles: int = 0
    executions: int = 0
    failed_guards: list[str] = []
    cuda_graphs: int = 0
    cuda_rerecords: int = 0  # beyond those that a cache at new addresses needs
    cuda_replays: int = 0
    cuda_skips: int = 0
    compile_cpu_seconds: float = 0.0


class Speed(Data):
    """How fast a checkpoint with its real weights decodes, and how long it takes to compile."""

    compile_seconds: float
    eager_tokens_per_second: float
    compiled_tokens_per_second: float

    @property
    def pays_after_tokens(self) -> int | None:
        """After how many tokens compiling has paid off, or None where compiled is no faster."""
        eager, compiled = self.eager_tokens_per_second, self.compiled_tokens_per_second
        return round(self.compile_seconds / (1 / eager - 1 / compiled)) if compiled > eager > 0 else None


class Shipping(Data):
    """What a user needs to know to make their own calls compiled."""

    recompiles: list[str] = []  # each in words, with the setting that avoids it
    warning: str | None = None
    code: str | None = None  # only where the calls passed


class MemoryUse(Data):
    """Tensor bytes during one call of generate(), the model's weights left out."""

    call: str
    cache: int
    peak: int
    retained: int


class Imports(Data):
    modules: list[str]  # asked for, whether or not they were found or ran to their end
    files: list[str] = []  # loaded from outside sys.path, where their names would not find them again


class RunOptions(Data):
    """The options beside the case on which a result depends, where they are not the defaults."""

    timeout: float | None = None
    memory: float | None = None
    no_overrides: bool = False
    config: list[str] = []  # further overrides of the tiny config, as KEY=VALUE
    import_path: str | None = None  # from which transformers was imported, as `check --tree` asks
    arguments: list[str] = []  # of `check`, which gave it the user's own calls


class Measurement(BaseModel):
    """What one attempt at a case found. The worker fills it in, part by part."""

    outcome: Outcome
    failure: Failure | None = None
    parts: list[PartResult] = []
    skip: Skip | None = None
    traits: list[Trait] = []
    model_type: str | None = None
    kind: ModelKind | None = None
    upstream_flag: bool | None = None
    inputs: list[str] = []
    calls: list[CallCounts] = []
    graphs: int = 0
    max_gap: float | None = None
    has_every_call: bool = True  # earlier releases kept only the first call that fails in each way, and had fewer parts
    reads_scalars: bool = False
    hinders_capture: bool = False  # a graph held something that the scenario `capture` reports
    cpp_wrapper: bool = False  # Inductor's code was called from C++, where its default is Python
    notes: list[str] = []
    paths: list[Stage] = []  # the stage of each path that was checked
    memory: list[MemoryUse] = []
    speed: Speed | None = None
    shipping: Shipping | None = None
    tiny_model: ModelSketch | None = None
    sketches: dict[str, Sketch] = {}  # by part

    @classmethod
    def skipped(cls, kind: SkipKind, reason: str) -> Self:
        skip = Skip(kind=kind, reason=reason)
        return cls(outcome=skip.outcome, skip=skip, notes=[reason])

    @property
    def failures(self) -> list[Failure]:
        """The failures of every part and path."""
        return [failure for part in self.parts for failure in part.failures] or [*filter(None, [self.failure])]

    def conclude(self, last_stage: Stage) -> None:
        """A pass is a claim about `last_stage`, the one that was asked for: the paths before it only place blame."""
        self.failure = next((part.failure for part in self.parts if part.failure), None)
        if self.failure:
            self.outcome, self.skip = "fail", None
        elif any(part.stage == last_stage and part.outcome == "pass" for part in self.parts):
            self.outcome, self.skip = "pass", None
        else:
            skips = [part.skip for part in reversed(self.parts) if part.skip]
            # What the machine lacks comes first: with it, the case might have been checked.
            skips.sort(key=lambda skip: skip.outcome != "not_run")
            if skips:
                self.skip = skips[0]
            self.outcome = self.skip.outcome if self.skip else "not_applicable"


class Result(Measurement, Case):
    model_config = ConfigDict(frozen=True)

    expected: bool
    missed: list[Pin] = []  # recorded failures that did not show, where nothing else was unexpected
    attempts: int = 1
    earlier_failures: list[Failure] = []
    seconds: float = 0.0
    options: RunOptions | None = None
    edited: list[str] = []  # of an unexpected result: the edited functions that it executed
    reused: bool = False
    rehearsed: bool = False  # in records of earlier releases only: it was reused after a run without the compiler
    imports: Imports | None = None  # the packages and files beside torch and transformers that `fingerprint` covers
    fingerprint: str | None = None  # of the code, the entry and the options; a resumed run keeps what still matches

    @property
    def passed(self) -> bool:
        return self.outcome in ("pass", "flaky")

    @property
    def was_checked(self) -> bool:
        return self.passed or self.outcome == "fail"

    @property
    def counters(self) -> dict[str, object]:
        """The facts and counts that JUnit XML shows as a case's properties."""
        facts = {"outcome", "expected", "reused", "attempts", "graphs", "max_gap", "upstream_flag"}
        counts = ("graph_breaks", "recompiles", "executions", "cuda_graphs", "cuda_rerecords", "cuda_replays")
        sums = {name: sum(getattr(call, name) for call in self.calls) for name in counts}
        return self.model_dump(include=facts, exclude_none=True) | sums

    @property
    def status(self) -> Status:
        """The status as the run saw it, whatever today's registry says."""
        return status_of(self.outcome, is_expected=self.expected, has_missed=bool(self.missed))


def status_of(outcome: Outcome, *, is_expected: bool, has_missed: bool) -> Status:
    if has_missed or (outcome in ("pass", "flaky") and not is_expected):
        return "unexpected pass"
    if outcome == "fail":
        return "known failure" if is_expected else "unexpected failure"
    if outcome == "pass" or outcome == "flaky":
        return outcome
    if outcome == "error" and not is_expected:
        return "harness error"
    return "not applicable" if outcome == "not_applicable" else "not run"


class Environment(Data):
    python: str
    torch: str
    transformers: str
    compilezoo: str | None = None
    platform: str | None = None
    transformers_commit: str | None = None
    transformers_edits: list[str] = []  # the files of its package that differ from that commit
    cxx: str | None = None
    gpu: str | None = None
    triton: str | None = None


def pins_of(failures: Iterable[Failure]) -> list[Pin]:
    """Returns one pin for each signature, with all the parts that show it."""
    groups: dict[Pin, list[Pin]] = {}
    for pin in filter(None, (failure.pin for failure in failures)):
        groups.setdefault(pin.anywhere(), []).append(pin)
    merged = []
    for first, *others in groups.values():
        parts = list(dict.fromkeys(name for pin in (first, *others) for name in pin.parts))
        call = min(pin.call or 1 for pin in (first, *others))
        merged.append(
            first.model_copy(update={"part": parts if parts[1:] else first.part, "call": call if call > 1 else None})
        )
    return merged
