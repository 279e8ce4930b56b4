"""The eager runs that the paths are held against."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.compat.features import Refused, declare_dtype, use_plain_experts
from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call, Context
from compilezoo.engine.compare import Trace, is_informative, typical_error
from compilezoo.engine.modules import ModuleLog
from compilezoo.engine.precision import cast_media, computing_in_float64
from compilezoo.engine.trace import REFERENCE_OPTIONS, Generation, ModelRaised
from compilezoo.specimens.build import Specimen
from compilezoo.terms import ReferenceCache

ERROR_FACTOR = 4.0  # in half precision: how many times eager's own error a path may have
_MASK = 1e9
_TIE = 1e-5  # of the largest score: ten times the noise between healthy paths


@dataclass(frozen=True)
class ReferenceRun:
    call: Call
    generation: Generation
    allowed_error: float | None = None  # in half precision


class References:
    """Runs each reference once, on a fresh model, however many parts and paths need it."""

    def __init__(self) -> None:
        self.notes: dict[str, None] = {}
        self._runs: dict[Hashable, tuple[Specimen, ReferenceRun]] = {}  # holding the objects whose ids are in the keys
        self._ties: dict[Hashable, bool] = {}

    def run(
        self, specimen: Specimen, call: Call, cache: ReferenceCache, context: Context, half: torch.dtype | None = None
    ) -> ReferenceRun:
        if (key := _key(specimen, call, cache, context)) not in self._runs:
            run: Callable[..., ReferenceRun] = self._in_half_precision if half or call.autocast else run_reference
            self._runs[key] = specimen, run(specimen, call, cache, context)
        return replace(self._runs[key][1], call=call)

    def meets_tie(self, specimen: Specimen, call: Call, cache: ReferenceCache, context: Context) -> bool:
        if (key := _key(specimen, call, cache, context)) not in self._ties:
            with (watch := TieWatch()):
                self._runs.setdefault(key, (specimen, run_reference(specimen, call, cache, context)))
            self._ties[key] = watch.saw_tie
        return self._ties[key]

    def _in_half_precision(
        self, specimen: Specimen, call: Call, cache: ReferenceCache, context: Context
    ) -> ReferenceRun:
        """The same rounded weights and inputs, computed in float64. Eager's own error sets what is allowed."""
        try:
            with computing_in_float64():
                exact = run_reference(*_widened(specimen, call, torch.float64), cache, context).generation
        except ModelRaised:
            self.notes["the model does not run in float64, so float32 is the reference"] = None
            exact = run_reference(*_widened(specimen, call, torch.float32), cache, context).generation
        eager = run_reference(specimen, replace(call, follow=exact.trace.tokens), cache, context).generation.trace
        if not is_informative(eager):
            raise Refused("the tiny model overflows half precision in the reference too")
        return ReferenceRun(call, exact, ERROR_FACTOR * typical_error(exact.trace, eager))


def run_reference(
    specimen: Specimen, call: Call, cache: ReferenceCache, context: Context, log: ModuleLog | None = None
) -> ReferenceRun:
    along = None if call.follow is None else Trace(call.follow, torch.empty(*call.follow.shape, 0))
    return ReferenceRun(call, Caller(specimen, context, REFERENCE_OPTIONS[cache], log=log).make(call, along))


def _key(specimen: Specimen, call: Call, cache: ReferenceCache, context: Context) -> Hashable:
    inputs = tuple((name, id(value)) for name, value in call.inputs.items())
    settings = call.new_tokens, repr(call.options), id(call.follow), call.after, call.inference_mode, call.autocast
    return id(specimen), inputs, settings, call.is_steered, call.compares_scores, call.keeps, cache, context


def _widened(specimen: Specimen, call: Call, dtype: torch.dtype) -> tuple[Specimen, Call]:
    model = copy.deepcopy(specimen.original).to(dtype)
    use_plain_experts(model)
    declare_dtype(model, dtype)
    return replace(specimen, original=model), replace(call, inputs=cast_media(call.inputs, dtype), autocast=False)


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
