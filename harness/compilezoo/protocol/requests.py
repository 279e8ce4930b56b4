"""What the runner and its fork server say to each other."""

from pathlib import Path

from pydantic import BaseModel

from compilezoo.protocol.source import Source
from compilezoo.registry.schema import Entry
from compilezoo.results.result import Case, Environment
from compilezoo.terms import FaultKind, Stage, stages_reached

DEFAULT_TIMEOUT = 300.0
DEFAULT_MEMORY_GB = 6.0


class Limits(BaseModel):
    seconds: float = DEFAULT_TIMEOUT
    memory_gb: float = DEFAULT_MEMORY_GB


class Job(BaseModel):
    """One case, run up to one stage, in one process."""

    case: Case
    entry: Entry | None
    stage: Stage
    limits: Limits
    cpp_wrapper: bool = False
    layout: str | None = None  # replay this case of the search
    drafts: list[Path] = []  # write scripts that show the failure here, under this title
    title: str = ""
    faults: list[FaultKind] | None = None  # plant these rather than measure
    source: Source | None = None  # a user's own model, in place of the architecture's tiny one
    identifies: bool = False  # only say what the source holds

    @property
    def is_timed(self) -> bool:
        """A checkpoint is timed once: in its compiled core check, and not in the stages that place a failure."""
        case = self.case
        is_compiled_in_full = case.backend != "none" and self.stage == stages_reached(case.backend, case.device)[-1]
        return bool(self.source and self.source.real_weights) and case.scenario == "forward" and is_compiled_in_full


class Survey(BaseModel):
    """The server's greeting."""

    environment: Environment
    architectures: dict[str, list[str]]  # class name: the model types that the auto mappings give it
    cuda_build: bool


class Imports(BaseModel):
    modules: list[str]  # asked for, whether or not they were found or ran to their end
    files: list[str] = []  # loaded from outside sys.path, where their names would not find them again
