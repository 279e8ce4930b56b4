"""A case, and what was found of it."""

from pydantic import BaseModel, ConfigDict

from compilezoo.registry.schema import DEFAULT_VARIANT, Pin
from compilezoo.terms import Backend, Device, Dtype, FailureKind, ModelKind, Outcome, Scenario, Stage


class Data(BaseModel):
    model_config = ConfigDict(frozen=True)


class Case(Data):
    architecture: str
    variant: str = DEFAULT_VARIANT
    scenario: Scenario = "forward"
    device: Device = "cpu"
    backend: Backend = "inductor"
    dtype: Dtype = "float32"
    seed: int = 0

    @property
    def name(self) -> str:
        return self.architecture if self.variant == DEFAULT_VARIANT else f"{self.architecture}.{self.variant}"

    @property
    def is_core(self) -> bool:
        """Whether this is the check by which the flag is defined."""
        return self.scenario == "forward" and self.dtype == "float32"

    @property
    def key(self) -> tuple[str, Scenario, Device, Backend, Dtype, int]:
        """What identifies the case, in a result too."""
        return self.name, self.scenario, self.device, self.backend, self.dtype, self.seed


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


class Failure(Data):
    kind: FailureKind
    stage: Stage | None  # None: before the tiny model had generated eagerly
    message: str
    where: str | None = None
    exception: str | None = None
    function: str | None = None
    divergence: Divergence | None = None
    during: str | None = None  # the part of a scenario that failed
    is_from_core: bool = False  # the core check's, which fails no later than the scenario
    layout: str | None = None  # the smallest failing case that the search found

    @property
    def pin(self) -> Pin | None:
        """What the registry records of this failure. The harness's own failures have none."""
        if self.stage is None:
            return None
        if self.kind == "exception":
            return Pin(
                kind=self.kind, stage=self.stage, exception=self.exception, function=self.function, during=self.during
            )
        return Pin(kind=self.kind, stage=self.stage, during=self.during)


class CallCounts(Data):
    """What the compiler did during one call of generate()."""

    graphs: int = 0
    graph_breaks: int = 0
    recompiles: int = 0
    executions: int = 0
    failed_guards: list[str] = []
    cuda_graphs: int = 0
    cuda_rerecords: int = 0
    compile_cpu_seconds: float = 0.0


class Speed(Data):
    """Of a checkpoint with its real weights."""

    compile_seconds: float
    eager_tokens_per_second: float
    compiled_tokens_per_second: float


class MemoryUse(Data):
    """Tensor bytes during one call of generate(), the model's weights left out."""

    call: str
    cache: int
    peak: int
    retained: int


class Measurement(Data):
    """What one process found."""

    outcome: Outcome
    failure: Failure | None = None
    model_type: str | None = None
    kind: ModelKind | None = None
    upstream_flag: bool | None = None
    inputs: list[str] = []
    calls: list[CallCounts] = []
    graphs: int = 0
    max_gap: float | None = None
    reads_scalars: bool = False
    cpp_wrapper: bool = False  # Inductor's code was called from C++, where its default is Python
    notes: list[str] = []
    paths: list[Stage] = []  # those that a scenario checked
    memory: list[MemoryUse] = []
    speed: Speed | None = None


class Result(Measurement, Case):
    expected: bool
    attempts: int = 1
    earlier_failures: list[Failure] = []
    seconds: float = 0.0
    reused: bool = False
    fingerprint: str | None = None  # of the code, the entry and the options; a resumed run keeps what still matches

    @property
    def passed(self) -> bool:
        return self.outcome in ("pass", "flaky")

    @property
    def was_checked(self) -> bool:
        return self.passed or self.outcome == "fail"


class Environment(Data):
    python: str
    torch: str
    transformers: str
    compilezoo: str | None = None
    platform: str | None = None
    transformers_commit: str | None = None
    cxx: str | None = None
    gpu: str | None = None
    triton: str | None = None
