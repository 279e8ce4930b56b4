"""Runs generate() and keeps what it computed at every step."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import LogitsProcessor, LogitsProcessorList

from compilezoo import compat
from compilezoo.checks.compare import Trace
from compilezoo.specimens.inputs import NEW_TOKENS, Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS

# On CUDA a static cache compiles by itself unless told not to.
NO_CACHE: dict[str, Any] = {"use_cache": False, "disable_compile": True}
DEFAULT_CACHE: dict[str, Any] = {"use_cache": True, "disable_compile": True}
STATIC_CACHE: dict[str, Any] = {"use_cache": True, "disable_compile": True, "cache_implementation": "static"}


class ModelRaised(Exception):
    """generate() raised `error`. Any other exception is the harness's own."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


@dataclass(frozen=True)
class Generation:
    """Holds no cache: a live one would push the next call's to new addresses, and CUDA graphs to record again."""

    trace: Trace
    static_cache: bool
    window: int  # of the widest sliding layer; 0 without one
    cached_tokens: int


class _Steering(LogitsProcessor):  # type: ignore[misc]
    """Records each step's greedy choice, then follows `forced`, so that one flip does not hide later steps.

    No sequence gets a token twice: many random models would repeat one, and equal cache entries hide faults.
    """

    def __init__(self, forced: torch.Tensor | None) -> None:
        self.forced = forced
        self.choices: list[torch.Tensor] = []

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        step = len(self.choices)
        allowed = scores.scatter(1, input_ids.clamp(0, scores.shape[1] - 1), -torch.inf)
        choice = allowed[:, SPECIAL_TOKENS:].argmax(dim=1) + SPECIAL_TOKENS
        self.choices.append(choice)
        # On CUDA, generate() may run one step too many and undo it.
        if self.forced is not None and step < self.forced.shape[1]:
            choice = self.forced[:, step].to(scores.device)
        return torch.full_like(scores, -torch.inf).scatter(1, choice[:, None], 0.0)


def generate(
    model: Any, prompt: Prompt, options: dict[str, Any], along: Trace | None = None, steps: int = NEW_TOKENS
) -> Generation:
    steering = _Steering(None if along is None else along.tokens)
    torch.manual_seed(0)  # some attention, such as LSH, draws random numbers
    try:
        output = model.generate(
            **copy.deepcopy(prompt),
            **options,
            max_new_tokens=steps,
            do_sample=False,
            logits_processor=LogitsProcessorList([steering]),
            output_logits=True,
            return_dict_in_generate=True,
        )
    except Exception as error:
        raise ModelRaised(error) from error
    logits = torch.stack(output.logits, dim=1).cpu()
    tokens = torch.stack(steering.choices[: logits.shape[1]], dim=1).cpu()
    cache = compat.find_cache(output.values())
    return Generation(
        Trace(tokens, logits), compat.is_static(cache), compat.widest_window(cache), output.sequences.shape[-1] - 1
    )
