"""What the runner asks of its fork server, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from compilezoo.protocol.source import Source
from compilezoo.registry.schema import Entry
from compilezoo.results.result import Case, Environment, Failure, Imports, Measurement, PartResult
from compilezoo.settings import parse_settings
from compilezoo.terms import BUILT_IN_BACKENDS, WITHOUT_CUDA_GRAPHS, FaultKind, Stage

DEFAULT_TIMEOUT = 300.0
DEFAULT_MEMORY_GB = 6.0
WHOLE = "*"  # stands for every function of a module

# One compiler start builds all of a graph's kernels, and the code that calls them is not optimised.
CPP_WRAPPER = {"cpp_wrapper": True, "cpp_wrapper_build_separate": True, "aot_inductor.compile_wrapper_opt_level": "O0"}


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
        """With those of the case's settings that this stage takes."""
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
    """What to check: an architecture's tiny model, or with `source` a config, checkpoint or object of the user's."""

    architecture: str
    entry: Entry | None
    source: Source | None = None
    import_folders: Sequence[Path] = ()  # where the entry's module may lie
    needs_a_cache: bool = False  # decoding without one is no reference for this architecture


@dataclass(frozen=True, kw_only=True)
class Request:
    """The work of one fresh process."""

    limits: Limits
    compilation: Compilation | None = None


@dataclass(frozen=True, kw_only=True)
class IdentifyRequest(Request):
    source: Source


@dataclass(frozen=True, kw_only=True)
class VetRequest(Request):
    """Does the case's compiler exist, and take its settings? Do the scenarios of other packages load?"""

    case: Case
    import_folders: Sequence[Path]


@dataclass(frozen=True, kw_only=True)
class ImportRequest(Request):
    modules: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class FlagsRequest(Request):
    classes: Sequence[tuple[str, str]]  # each a module and a name


class ImportedFlags(Measurement):
    flags: list[bool]


@dataclass(frozen=True, kw_only=True)
class CaseRequest(Request):
    case: Case
    target: Target
    layout: str | None = None  # replay this case of the search


@dataclass(frozen=True, kw_only=True)
class CheckRequest(CaseRequest):
    parts: Sequence[str] | None = None  # by default all
    is_timed: bool = False
    so_far: Measurement | None = None  # what earlier processes finished before they died
    deaths: Sequence[PartResult] = ()  # where they died
    narrows: bool = False  # find what in Inductor makes a mismatch


@dataclass(frozen=True, kw_only=True)
class AuditRequest(CaseRequest):
    faults: Sequence[FaultKind]


@dataclass(frozen=True, kw_only=True)
class ProbeRequest(CaseRequest):
    """For comparing two versions of transformers."""


@dataclass(frozen=True, kw_only=True)
class ReproRequest(CaseRequest):
    failure: Failure
    title: str
    drawn: Path  # where to write the script that draws its own weights
    saved: Path  # and the one that loads the very weights that failed


@dataclass(frozen=True)
class Progress:
    """Sent before each path, so that a death can be placed."""

    so_far: Measurement
    running: PartResult


class Footprint(Imports):
    """The code that a process used."""

    functions: dict[str, list[str]]  # by module of transformers: those that ran or that Dynamo traced, or WHOLE


@dataclass(frozen=True)
class Reply:
    answer: Measurement
    death: PartResult | None = None  # the process ended on this path, and `answer` holds the parts before it
    footprint: Footprint | None = None  # beyond the server's. None: the process died
    preloaded: Footprint | None = None  # the server's own, when they are new


class Survey(BaseModel):
    """The server's greeting."""

    environment: Environment
    architectures: dict[str, list[str]]  # class name: the model types that the auto mappings give it
    cuda_build: bool
    free_gpu_bytes: int | None = None
    exports: dict[str, list[str]]  # by module of transformers: the names that the package takes from it
