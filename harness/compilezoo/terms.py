"""The words that the registry, the checks and the run record share."""

from typing import Literal, get_args

ModelKind = Literal["decoder-only", "encoder-decoder"]
Scenario = Literal["forward"]
Device = Literal["cpu", "cuda"]
Backend = Literal["eager", "aot_eager", "inductor"]
Dtype = Literal["float32"]
InputBuilder = Literal["text", "codebooks", "aligned_audio"]
ReferenceCache = Literal["default_cache", "no_cache"]
Tier = Literal["commit", "nightly"]
Outcome = Literal["pass", "flaky", "fail", "not_applicable", "not_run", "error"]
FailureKind = Literal[
    "mismatch", "graph_break", "recompile", "never_compiled", "exception", "memory", "crash", "timeout"
]
Stage = Literal["dynamic_cache", "static_cache", "dynamo", "aot", "inductor", "cudagraphs"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
STAGES: tuple[Stage, ...] = get_args(Stage)


def stages_reached(backend: Backend, device: Device) -> tuple[Stage, ...]:
    """The stages that a run passes through, each adding one thing to the one before."""
    last: dict[Backend, Stage] = {
        "eager": "dynamo",
        "aot_eager": "aot",
        "inductor": "cudagraphs" if device == "cuda" else "inductor",
    }
    return STAGES[: STAGES.index(last[backend]) + 1]
