"""What a model does on one version of transformers, for comparison with another."""

from pydantic import BaseModel


class Output(BaseModel):
    """One call's logits or gradients, or else what it raised."""

    values: list[float] = []
    raised: str | None = None


class Work(BaseModel):
    """The work of one decode step, in counts that do not depend on the machine or its load."""

    operations: int = 0
    flops: int = 0
    allocated_bytes: int = 0
    host_reads: int = 0  # each makes the host wait for a GPU


class Probed(BaseModel):
    outputs: dict[str, Output]  # by probe
    work: dict[str, Work]  # eager and compiled
    gaps: dict[str, str]  # by path, why its work could not be counted
