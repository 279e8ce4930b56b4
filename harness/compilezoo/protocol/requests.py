"""What the runner asks of its fork server, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from compilezoo.protocol.probes import Probed
from compilezoo.protocol.source import Identified, Source
from compilezoo.registry.recipe import Recipe
from compilezoo.results.audit import Trial
from compilezoo.results.result import Case, Environment, Failure, Imports, Measurement, PartResult, Skip
from compilezoo.results.sketch import Steps
from compilezoo.settings import parse_settings
from compilezoo.terms import BUILT_IN_BACKENDS, WITHOUT_CUDA_GRAPHS, Stage

DEFAULT_TIMEOUT = 300.0
DEFAULT_MEMORY_GB = 6.0
WHOLE = "*"  # stands for every function of a module

# One compiler start builds all of a graph's kernels, and the code that calls them is not optimised.
CPP_WRAPPER = {"cpp_wrapper": True, "cpp_wrapper_build_separate": True, "aot_inductor.compile_wrapper_opt_level": "O0"}

Answer = TypeVar("Answer")


class Limits(BaseModel):
    seconds: float = DEFAULT_TIMEOUT  # of CPU time
    memory_gb: float = DEFAULT_MEMORY_GB


@dataclass(frozen=True)
class Compilation:
    """How to compile, in the terms of torch.compile."""

    backend: str
    mode: str | None = None
    dynamic: bool | None = None
    fullgraph: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def up_to(stage: Stage) -> "Compilation | None":
        return _COMPILATIONS.get(stage)

    @staticmethod
    def of(case: Case, stage: Stage) -> "Compilation | None":
        """Returns how a case is compiled at a stage, with those of its settings that the stage takes."""
        if (usual := Compilation(case.backend) if stage == "backend" else Compilation.up_to(stage)) is None:
            return None
        options = parse_settings(case.compile, "compile")
        mode = options.pop("mode", usual.mode)
        traced = replace(usual, dynamic=options.pop("dynamic", None), fullgraph=options.pop("fullgraph", True))
        if stage in ("dynamo", "aot"):
            return traced
        whole = replace(traced, mode=mode, options=options)
        return whole if stage == "cudagraphs" else whole.without_cuda_graphs()

    def without_cuda_graphs(self) -> "Compilation":
        return replace(self, mode=WITHOUT_CUDA_GRAPHS[str(self.mode)]) if self.stage == "cudagraphs" else self

    @property
    def stage(self) -> Stage:
        has_cuda_graphs = self.backend == "inductor" and self.mode in WITHOUT_CUDA_GRAPHS
        return "cudagraphs" if has_cuda_graphs else BUILT_IN_BACKENDS.get(self.backend, "backend")


_COMPILATIONS: dict[Stage, Compilation] = {
    "dynamo": Compilation("eager"),
    "aot": Compilation("aot_eager"),
    "inductor": Compilation("inductor"),
    "cudagraphs": Compilation("inductor", mode="reduce-overhead"),
}


@dataclass(frozen=True)
class Target:
    """What to check: a case on its architecture's tiny model, or with `source` on a model of the user's."""

    case: Case
    recipe: Recipe | None
    source: Source | None = None
    import_folders: Sequence[Path] = ()  # where the recipe's module may lie
    needs_a_cache: bool = False  # decoding without one is no reference for this architecture
    layout: str | None = None  # the one drawn case to replay
    config: Sequence[str] = ()  # overrides of the tiny config beyond the recipe's, as KEY=VALUE


@dataclass(frozen=True)
class Unanswered:
    """Why a request has no answer: the harness failed, or there is nothing to run."""

    failure: Failure | None = None
    skip: Skip | None = None
    bad_input: str | None = None  # the message, where the user is at fault

    @property
    def reason(self) -> str:
        if self.failure:
            return self.failure.message
        return self.skip.reason if self.skip else ""

    def as_measurement(self) -> Measurement:
        if self.skip and not self.failure:
            return Measurement.skipped(self.skip.kind, self.skip.reason)
        return Measurement(outcome="error", failure=self.failure, skip=self.skip)


@dataclass(frozen=True, kw_only=True)
class Request(Generic[Answer]):
    """The work of one fresh process. Each kind has its type of answer, and its handler in worker/handlers.py."""

    limits: Limits
    compilation: Compilation | None = None


@dataclass(frozen=True, kw_only=True)
class IdentifyRequest(Request[Identified]):
    source: Source


@dataclass(frozen=True, kw_only=True)
class VetRequest(Request[None]):
    """Does the case's compiler exist, and take its settings? Does the scenario of another package load?"""

    case: Case
    import_folders: Sequence[Path]


@dataclass(frozen=True, kw_only=True)
class ImportRequest(Request[None]):
    modules: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class FlagsRequest(Request[list[bool]]):
    classes: Sequence[tuple[str, str]]  # each a module and a name


@dataclass(frozen=True)
class Checked:
    measurement: Measurement
    death: PartResult | None = None  # the process ended on this path, and `measurement` holds the parts before it


@dataclass(frozen=True, kw_only=True)
class CheckRequest(Request[Checked]):
    target: Target
    parts: Sequence[str] | None = None  # by default all
    is_timed: bool = False
    so_far: Measurement | None = None  # what earlier processes finished before they died
    deaths: Sequence[PartResult] = ()  # where they died
    narrows: bool = False  # find what in Inductor makes a mismatch


@dataclass(frozen=True, kw_only=True)
class AuditRequest(Request[list[Trial]]):
    target: Target
    faults: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ProbeRequest(Request[Probed]):
    """Two versions of transformers are compared by their answers."""

    target: Target


@dataclass(frozen=True, kw_only=True)
class WatchRequest(Request[Steps]):
    """What does each module put out in the references of this part?"""

    target: Target
    part: str


@dataclass(frozen=True, kw_only=True)
class RelativesRequest(Request[dict[str, list[str]]]):
    """Of which candidates could the class be a copy? The likeliest come first, with the keys that it has too."""

    target: Target
    candidates: Mapping[str, Sequence[str]]  # by class, the keys that its entry overrides


@dataclass(frozen=True, kw_only=True)
class ReproRequest(Request[None]):
    target: Target
    failure: Failure
    title: str
    drawn: Path  # where to write the script that draws its own weights
    saved: Path  # and the one that loads the very weights that failed


@dataclass(frozen=True)
class Progress:
    """A check sends this before each path, so that a death can be placed."""

    so_far: Measurement
    running: PartResult

    def ended_by(self, failure: Failure) -> Checked:
        placed = failure.model_copy(update={"stage": self.running.stage, "part": self.running.name})
        return Checked(self.so_far, death=self.running.with_failures([placed]))


class Footprint(Imports):
    """The code that a process used."""

    functions: dict[str, list[str]]  # by module of transformers: those that ran or that Dynamo traced, or WHOLE


@dataclass(frozen=True)
class Reply(Generic[Answer]):
    answer: Answer | Unanswered
    footprint: Footprint | None = None  # beyond the server's. None: the process died
    preloaded: Footprint | None = None  # the server's own, when they are new


class Survey(BaseModel):
    """The server's greeting."""

    environment: Environment
    architectures: dict[str, list[str]]  # class name: the model types that the auto mappings give it
    cuda_build: bool
    free_gpu_bytes: int | None = None
    exports: dict[str, list[str]]  # by module of transformers: the names that the package takes from it
