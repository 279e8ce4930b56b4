"""The eager runs that the paths are held against."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.compat.checkpoints import is_quantized
from compilezoo.compat.features import Refused, declare_dtype, use_plain_experts
from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call
from compilezoo.engine.compare import TOLERANCE, Rounding, Trace, gaps, is_informative, typical_error
from compilezoo.engine.drivers import Driver
from compilezoo.engine.modules import ModuleLog
from compilezoo.engine.precision import cast_media, computing_in_float64, rounding_otherwise
from compilezoo.engine.trace import Generation, ModelRaised
from compilezoo.specimens.build import Specimen
from compilezoo.terms import PathName

ERROR_FACTOR = 4.0  # in half precision: how many times eager's own error a path may have
_COARSE = 0.5  # of the spread
_MASK = 1e9
_TIE = 1e-5  # of the largest score: ten times the noise between healthy paths


@dataclass(frozen=True)
class ReferenceRun:
    call: Call
    path: PathName
    generation: Generation
    allowed_error: float | None = None  # in half precision
    rounding: Rounding | None = None  # of a real checkpoint


class References:
    """Runs each reference once, on a fresh model, however many parts and paths need it."""

    def __init__(self) -> None:
        self.notes: dict[str, None] = {}
        self._runs: dict[Hashable, tuple[Specimen, Driver, ReferenceRun]] = {}  # keeps the keys' ids taken
        self._ties: dict[Hashable, bool] = {}

    def run(self, specimen: Specimen, call: Call, driver: Driver, half: torch.dtype | None = None) -> ReferenceRun:
        if (key := _key(specimen, call, driver)) not in self._runs:
            if specimen.is_real:
                found = self._of_checkpoint(specimen, call, driver)
            elif half or call.rounds:
                found = self._in_half_precision(specimen, call, driver)
            else:
                found = run_reference(specimen, call, driver)
            self._runs[key] = specimen, driver, found
        return replace(self._runs[key][-1], call=call)

    def meets_tie(self, specimen: Specimen, call: Call, driver: Driver) -> bool:
        if specimen.is_real:  # its prompts are given, and the rule for rounding allows for a tie
            return False
        if (key := _key(specimen, call, driver)) not in self._ties:
            with (watch := TieWatch()):
                self._runs.setdefault(key, (specimen, driver, run_reference(specimen, call, driver)))
            self._ties[key] = watch.saw_tie
        return self._ties[key]

    def _in_half_precision(self, specimen: Specimen, call: Call, driver: Driver) -> ReferenceRun:
        """The same rounded weights and inputs, computed in float64. Eager's own error sets what is allowed."""
        exact = self._exactly(specimen, call, lambda model, wide: run_reference(model, wide, driver).generation)
        eager = run_reference(specimen, replace(call, follow=exact.trace.tokens), driver).generation.trace
        if not is_informative(eager):
            raise Refused("the tiny model overflows half precision in the reference too")
        return ReferenceRun(call, driver.name, exact, ERROR_FACTOR * typical_error(exact.trace, eager))

    def _of_checkpoint(self, specimen: Specimen, call: Call, driver: Driver) -> ReferenceRun:
        """Likewise, but float64 follows eager, so that the tokens are those that the user gets."""

        def along_eager(model: Specimen, widened: Call) -> Generation:
            return Caller(model, driver).make(widened, eager.trace)

        eager, dtype = run_reference(specimen, call, driver).generation, specimen.original.dtype
        if not is_informative(eager.trace):
            return ReferenceRun(call, driver.name, eager)
        if is_quantized(specimen.original):
            self.notes["the weights are quantized, so eager in their own dtype is the reference"] = None
            with rounding_otherwise(specimen.original):
                trace, rounded = eager.trace, along_eager(specimen, call).trace
        else:
            trace = replace(eager.trace, logits=self._exactly(specimen, call, along_eager).trace.logits)
            rounded = eager.trace
        typical, peak = typical_error(trace, rounded), float(gaps(trace, rounded).max())
        if not peak < torch.inf:
            raise Refused("the run that measures its rounding does not take the steps of its eager run")
        if ERROR_FACTOR * typical > _COARSE:
            self.notes["this dtype rounds so much that only gross faults show. --dtype float32 sees finer ones"] = None
        typical, peak = (max(ERROR_FACTOR * error, TOLERANCE) for error in (typical, peak))
        rounding = Rounding(typical, peak, steps=1 if dtype == torch.float32 else 3)
        return ReferenceRun(call, driver.name, replace(eager, trace=trace), rounding=rounding)

    def _exactly(self, specimen: Specimen, call: Call, run: Callable[[Specimen, Call], Generation]) -> Generation:
        try:
            with computing_in_float64():
                return run(*_widened(specimen, call, torch.float64))
        except ModelRaised:
            self.notes["the model does not run in float64, so float32 is the reference"] = None
            return run(*_widened(specimen, call, torch.float32))


def run_reference(specimen: Specimen, call: Call, driver: Driver, log: ModuleLog | None = None) -> ReferenceRun:
    along = None if call.follow is None else Trace(call.follow, torch.empty(*call.follow.shape, 0))
    return ReferenceRun(call, driver.name, Caller(specimen, driver, log=log).make(call, along))


def _key(specimen: Specimen, call: Call, driver: Driver) -> Hashable:
    return id(specimen), _frozen(call), _frozen(driver)


def _frozen(value: Any) -> Hashable:
    """Plain data counts by its value, and a tensor or any other object by its identity."""
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, Mapping):
        return tuple((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if is_dataclass(value):
        return tuple(_frozen(getattr(value, field.name)) for field in fields(value) if field.compare)
    return id(value)


def _widened(specimen: Specimen, call: Call, dtype: torch.dtype) -> tuple[Specimen, Call]:
    model = copy.deepcopy(specimen.original).to(dtype)
    use_plain_experts(model)
    declare_dtype(model, dtype)
    return replace(specimen, original=model), without_rounding(call, dtype)


def without_rounding(call: Call, dtype: torch.dtype) -> Call:
    steps = tuple(step for step in call.steps if not step.rounds)
    return replace(call, inputs=cast_media(call.inputs, dtype), steps=steps)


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
