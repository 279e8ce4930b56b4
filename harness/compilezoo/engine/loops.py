"""The last logits processor of a decoding loop, which records each step and steers the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers import LogitsProcessor

from compilezoo.engine.compare import Trace
from compilezoo.specimens.sizes import SPECIAL_TOKENS


class Finished(BaseException):
    """Ends a call early, as after the last of a pipeline's decoders: a vocoder has no cache to check."""


@dataclass
class Loop(LogitsProcessor):  # type: ignore[misc]
    """One decoding loop. Records each step's greedy choice, then follows `along`, so that a flip hides no later step.

    No sequence gets a token twice: many random models would repeat one, and equal cache entries hide faults.
    """

    along: Trace | None
    ends_call_after: int | None
    outputs: list[torch.Tensor] = field(default_factory=list)
    logits: list[torch.Tensor] = field(default_factory=list)
    choices: list[torch.Tensor] = field(default_factory=list)
    cache: Any = None

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        allowed = _fresh_tokens_only(input_ids, scores)
        # The model's own processors may leave only special tokens.
        choice = torch.where(allowed.isfinite().any(dim=1), allowed.argmax(dim=1), scores.argmax(dim=1))
        step = len(self.choices)
        self.choices.append(choice)
        self.logits.append(self.compared(scores))
        if len(self.choices) == self.ends_call_after:
            raise Finished
        if self.along is not None and step < self.along.tokens.shape[1]:
            choice = self.along.tokens[:, step].to(scores.device)
        return torch.full_like(scores, -torch.inf).scatter(1, choice[:, None], 0.0)

    def compared(self, scores: torch.Tensor) -> torch.Tensor:
        return self.outputs[-1].reshape(len(scores), -1)

    def trace(self, steps: int) -> Trace:
        """Cut to `steps`: on CUDA, generate() may run one step too many and undo it."""
        logits = torch.stack((self.logits or self.outputs)[:steps], dim=1).cpu()
        # A model of continuous frames chooses no tokens.
        return Trace(torch.stack(self.choices[:steps], dim=1).cpu() if self.choices else logits.argmax(dim=-1), logits)


class ScoreLoop(Loop):
    """Records what the logits processors made of the logits."""

    def compared(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.clone()


@dataclass
class VerbatimLoop(Loop):
    """Changes nothing but the scores. Given those of `along`, the call chooses, samples and stops as it did there."""

    scores: list[torch.Tensor] = field(default_factory=list)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        step, given = len(self.choices), self.along.scores if self.along else None
        self.choices.append(scores.argmax(dim=1))
        self.logits.append(self.compared(scores))
        if given is None:
            self.scores.append(scores.clone())
        return given[:, step].to(scores, copy=True) if given is not None and step < given.shape[1] else scores

    def trace(self, steps: int) -> Trace:
        return replace(super().trace(steps), scores=torch.stack(self.scores, dim=1).cpu() if self.scores else None)


class FreeLoop(Loop):
    """Leaves the choice to beam search or sampling. Given `along`'s scores, they must choose as they did there."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        step, logits = len(self.choices), self.compared(scores)
        # A choice shows only in the next step's input.
        if step and input_ids.ndim == 2 and len(input_ids) == len(scores):
            self.choices[-1] = input_ids[:, -1].long()
        self.choices.append(scores.new_zeros(len(scores), dtype=torch.long))
        self.logits.append(logits)
        if len(self.choices) == self.ends_call_after:
            raise Finished
        if self.along is not None and step < self.along.logits.shape[1]:
            logits = self.along.logits[:, step, : logits.shape[1]].to(scores.device)
        if logits.shape == scores.shape:
            scores = logits.log_softmax(dim=-1).masked_fill(scores.isneginf(), -torch.inf)
        allowed = _fresh_tokens_only(input_ids, scores)
        return torch.where(allowed.isfinite().any(dim=1, keepdim=True), allowed, scores)


def _fresh_tokens_only(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    allowed = scores.clone()
    allowed[:, :SPECIAL_TOKENS] = -torch.inf
    if input_ids.ndim == 2 and len(input_ids) == len(scores):
        allowed.scatter_(1, input_ids.long().clamp(0, scores.shape[1] - 1), -torch.inf)
    return allowed


def chooses_freely(options: Mapping[str, Any]) -> bool:
    return bool(options.get("do_sample")) or options.get("num_beams", 1) > 1


def loop_for(options: Mapping[str, Any]) -> type[Loop]:
    return FreeLoop if chooses_freely(options) else Loop
