"""Where a user's own model comes from."""

import re
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from compilezoo.terms import Dtype, ModelKind

# A config that is shrunk, a checkpoint as it is, an importable class, or a class or instance in the caller's process.
Origin = Literal["config", "weights", "class", "object"]


class Source(BaseModel, frozen=True):
    origin: Origin
    name: str  # as the user gave it
    path: Path | None = None  # of the config file, or of the pickled object
    real_weights: bool = False
    trust_remote_code: bool = False
    adapter: Path | None = None  # a PEFT adapter's folder. Then `path` is its base's config
    base: str | None = None  # that base, as the user or the adapter names it
    calls: bytes | None = None  # packed GivenCalls, which take the place of a scenario
    arguments: tuple[str, ...] = ()  # the words of the command that gave the calls

    @property
    def checkpoint(self) -> str:
        return self.base or self.name

    @property
    def on_hub(self) -> bool:
        return is_on_hub(self.checkpoint)

    @property
    def variant(self) -> str:
        """Tells its cases from the architecture's own in a run record: no variant in the registry has a colon."""
        return f"{self.origin}:{self.name}"


class Identified(BaseModel):
    """What a source turns out to hold."""

    architecture: str
    model_type: str
    kind: ModelKind
    lineage: tuple[str, ...]  # transformers' own classes among it and its bases, nearest first
    parameters: int  # counted only for real weights
    dtype: Dtype  # of its weights


def own_target(variant: str) -> tuple[str, str] | None:
    """The origin and name in the variant of a case; None for a case of the registry."""
    origin, _, name = variant.partition(":")
    return (origin, name) if origin in get_args(Origin) and name else None


_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.json)(@.+)?")


def is_on_hub(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not Path(name).exists()
