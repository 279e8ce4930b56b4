"""The eager runs that the candidate is held against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.engine.compare import Trace, is_informative
from compilezoo.engine.trace import DEFAULT_CACHE, NO_CACHE, Generation, ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.build import Specimen, Subject
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt

_DRAWS = 8
_MASK = 1e9
_TIE = 1e-5  # of the largest score: ten times the noise between healthy paths


@dataclass(frozen=True)
class Reference:
    specimen: Specimen
    options: dict[str, Any]
    draws: list[int]
    prompts: list[Prompt]
    traces: list[Trace]

    def replay(self, options: dict[str, Any], start: int = 0) -> list[Generation]:
        subject = self.specimen.subject()
        pairs = zip(self.prompts[start:], self.traces[start:], strict=True)
        return [generate(subject, prompt, options, along=trace) for prompt, trace in pairs]

    @cached_property
    def uncached(self) -> list[Trace] | None:
        """The same steps computed from scratch; None where the model cannot run without a cache."""
        try:
            traces = [call.trace for call in self.replay(NO_CACHE)]
        except ModelRaised:
            return None
        return traces if all(map(is_informative, traces)) else None


class TieWatch(TorchFunctionMode):
    """Notices a top-k choice, of experts say, so close that rounding, or the length of the cache, could change it."""

    saw_tie = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.topk, torch.Tensor.topk):
            self.saw_tie |= _is_close_call(*args, **kwargs)
        return func(*args, **kwargs)


def _is_close_call(input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, *_: Any, **__: Any) -> bool:
    if not input.is_floating_point() or not 0 < k < input.shape[dim]:
        return False
    ranked = input.movedim(dim, -1).sort(descending=largest).values
    margin = (ranked[..., k - 1] - ranked[..., k]).abs()
    is_score = ranked.abs() < _MASK  # masks and forced picks tie by design
    scale = ranked.abs().masked_fill(~is_score, 0).amax(dim=-1)
    return bool((is_score[..., k] & (margin <= _TIE * scale)).any())


def eager_reference(specimen: Specimen) -> Reference:
    """Prompts are chosen here, before the candidate has been looked at."""
    subject, options = specimen.subject(), NO_CACHE if specimen.entry.reference == "no_cache" else DEFAULT_CACHE
    runs = [_run_without_ties(specimen, subject, options, call) for call in specimen.calls]
    draws, prompts, traces = map(list, zip(*runs, strict=True))
    steps = NEW_TOKENS * max(len(specimen.entry.adapter.decoders), 1)
    for trace in traces:
        if trace.tokens.shape[1] != steps:
            raise HarnessError(f"the tiny model stopped after {trace.tokens.shape[1]} of {steps} tokens")
        if not is_informative(trace):
            raise HarnessError("the tiny model's eager logits are not finite, or are all equal")
    return Reference(specimen, options, draws, prompts, traces)


def _run_without_ties(
    specimen: Specimen, subject: Subject, options: dict[str, Any], call: int
) -> tuple[int, Prompt, Trace]:
    for draw in range(_DRAWS):
        prompt = specimen.prompt(call, draw)
        with (watch := TieWatch()):
            trace = generate(subject, prompt, options).trace
        if not watch.saw_tie:
            return draw, prompt, trace
    raise HarnessError(f"each of {_DRAWS} prompts met a top-k tie in the tiny model")
