"""What the paths of one scenario share: the specimen, its prompts, the reference and what has been noticed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch

from compilezoo.engine.trace import NO_CACHE
from compilezoo.results.result import CallCounts, Failure, MemoryUse
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.inputs import distinct_tokens
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS, VOCABULARY
from compilezoo.terms import Dtype, Modality

Value = TypeVar("Value")


class Found(Exception):
    """A scenario's verdict against the model. `shows` are the lines with which a script shows it."""

    def __init__(self, failure: Failure, shows: str = "") -> None:
        super().__init__(failure.message)
        self.failure, self.shows = failure, shows


@dataclass
class Bench:
    specimen: Specimen
    dtype: Dtype = "float32"
    layout: str | None = None  # replay this case rather than search
    is_own: bool = False  # a user's model, which cannot be rebuilt with other sizes
    basis: dict[str, Any] = field(default_factory=lambda: NO_CACHE)  # how the reference runs
    draw: int = 0
    on_statement: Callable[[Any], None] = lambda _path: None

    notes: dict[str, None] = field(init=False, default_factory=dict)
    inputs: dict[Modality, None] = field(init=False, default_factory=dict)
    gaps: list[float] = field(init=False, default_factory=list)
    calls: list[CallCounts] = field(init=False, default_factory=list)
    memory: list[MemoryUse] = field(init=False, default_factory=list)
    latest: Any = field(init=False, default=None)  # the path that acted last, and so the one that failed
    _kept: dict[Hashable, Any] = field(init=False, default_factory=dict)

    @property
    def has_encoder(self) -> bool:
        return self.specimen.entry.kind == "encoder-decoder"

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._kept:
            self._kept[key] = make()
        value: Value = self._kept[key]
        return value

    def prompt(self, call: int = 0, *, other: bool = False, media: bool = True) -> Prompt:
        """One of the core check's prompts; -1 is the longest. `other` has its shape and padding, and other content."""
        specimen, call = self.specimen, self.specimen.calls[call]
        if not media:
            specimen = replace(specimen, entry=specimen.entry.model_copy(update={"inputs": []}))

        def build() -> Prompt:
            self.inputs |= dict.fromkeys(specimen.modalities(call))
            return specimen.prompt(call, 2 * self.draw + other)

        return dict(self.once((call, other, media), build))

    def tokens(self, length: int, salt: int = 0) -> torch.Tensor:
        generator = torch.Generator().manual_seed(hash((self.specimen.seed, self.draw, length, salt)))
        vocabulary = getattr(self.specimen.original.config.get_text_config(decoder=True), "vocab_size", VOCABULARY)
        tokens = distinct_tokens(BATCH, length, generator) - SPECIAL_TOKENS
        return (tokens % (vocabulary - SPECIAL_TOKENS) + SPECIAL_TOKENS).to(self.specimen.device)

    def started(self, prompt: Prompt) -> Prompt:
        """With the decoder's first token spelled out, so that more can follow it."""
        if not self.has_encoder:
            return prompt
        start = self.specimen.original.generation_config.decoder_start_token_id
        tokens = torch.full((BATCH, 1), start, device=self.specimen.device)
        return prompt | {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
