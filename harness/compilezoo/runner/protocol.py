"""What the runner and its fork server say to each other."""

from pydantic import BaseModel

from compilezoo.registry.schema import Entry
from compilezoo.reports.record import Case, Environment
from compilezoo.terms import FaultKind, Stage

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
    faults: list[FaultKind] | None = None  # plant these rather than measure


class Survey(BaseModel):
    """The server's greeting."""

    environment: Environment
    architectures: dict[str, list[str]]  # class name: the model types that the auto mappings give it
    cuda_build: bool
