"""The eager runs that the candidate is held against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.checks.compare import Trace, is_informative
from compilezoo.checks.trace import DEFAULT_CACHE, NO_CACHE, ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.inputs import NEW_TOKENS, PROMPT_LENGTHS, Prompt
from compilezoo.terms import ReferenceCache

_DRAWS = 8
_MASK = 1e9
_TIE = 1e-5  # of the largest score: ten times the noise between healthy paths


@dataclass(frozen=True)
class Reference:
    prompts: list[Prompt]
    traces: list[Trace]

    def replay(self, model: Any, options: dict[str, Any], start: int = 0) -> list[Trace]:
        pairs = zip(self.prompts[start:], self.traces[start:], strict=True)
        return [generate(model, prompt, options, along=trace).trace for prompt, trace in pairs]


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


def eager_reference(specimen: Specimen, cache: ReferenceCache = "default_cache") -> Reference:
    """Prompts are chosen here, before the candidate has been looked at."""
    model, options = specimen.model(), NO_CACHE if cache == "no_cache" else DEFAULT_CACHE
    calls = range(len(PROMPT_LENGTHS[specimen.kind]))
    prompts, traces = zip(*(_run_without_ties(specimen, model, options, call) for call in calls), strict=True)
    for trace in traces:
        if trace.tokens.shape[1] != NEW_TOKENS:
            raise HarnessError(f"the tiny model stopped after {trace.tokens.shape[1]} of {NEW_TOKENS} tokens")
        if not is_informative(trace):
            raise HarnessError("the tiny model's eager logits are not finite, or are all equal")
    return Reference(list(prompts), list(traces))


def uncached_traces(specimen: Specimen, reference: Reference) -> list[Trace] | None:
    """The same steps computed from scratch; None where the model cannot run without a cache."""
    try:
        traces = reference.replay(specimen.model(), NO_CACHE)
    except ModelRaised:
        return None
    return traces if all(map(is_informative, traces)) else None


def _run_without_ties(specimen: Specimen, model: Any, options: dict[str, Any], call: int) -> tuple[Prompt, Trace]:
    for draw in range(_DRAWS):
        prompt = specimen.prompt(call, PROMPT_LENGTHS[specimen.kind][call], draw)
        with (watch := TieWatch()):
            trace = generate(model, prompt, options).trace
        if not watch.saw_tie:
            return prompt, trace
    raise HarnessError(f"each of {_DRAWS} prompts met a top-k tie in the tiny model")
