"""Notes what the compiled decode steps are given, so that a later run can tell whether they are still the same."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import torch

from compilezoo.compat.compiling import as_if_compiling
from compilezoo.compat.generating import GET_COMPILED_CALL, around_compiled_steps
from compilezoo.engine.trace import blaming_the_harness
from compilezoo.protocol.requests import CompiledSteps
from compilezoo.results.result import Measurement
from compilezoo.worker.functions import FunctionLog
from compilezoo.worker.state import State


class StepLog:
    """Given the steps of an `earlier` run it rehearses them: the compiled path is taken, but each step runs eagerly."""

    def __init__(self, functions: FunctionLog, earlier: CompiledSteps | None) -> None:
        self._functions, self._earlier = functions, earlier
        self._state, self._count = State(), 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._functions.note_traced(GET_COMPILED_CALL.__code__)  # it says how to compile
        with around_compiled_steps(self._step):
            yield

    def steps(self, measurement: Measurement) -> CompiledSteps | None:
        """None where they do not account for the whole compiled stage."""
        if measurement.outcome != "pass" or self._count != sum(call.executions for call in measurement.calls):
            return None
        functions = self._functions.traced()
        names = self._earlier.names if self._earlier else sorted(self._functions.traced_names())
        modules = self._earlier.functions if self._earlier else functions
        digest = self._state.digest([sys.modules[name] for name in modules if name in sys.modules], set(names))
        return CompiledSteps(digest=digest, functions=functions, names=names)

    def _step(self, model: Any, config: Any, compiled: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with blaming_the_harness("describe the decode step"):
            modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
            self._state.add((modes, config, arguments, keywords, model), with_floats=not self._count)
        self._count += 1
        if self._earlier is None:
            return compiled(*arguments, **keywords)
        _empty_graph(config.backend)()
        sys.setprofile(self._note_call)
        try:
            with as_if_compiling():
                return model(*arguments, **keywords)
        finally:
            sys.setprofile(None)

    def _note_call(self, frame: FrameType, event: str, _: object) -> None:
        """Dynamo does not trace every function of a step. It just runs some, such as a config's __getattribute__."""
        if event == "call":
            self._functions.note_traced(frame.f_code)


@cache
def _empty_graph(backend: Callable[..., Callable[[], object]]) -> Callable[[], object]:
    """Stands in for the step's graph, so that the engine counts the step as compiled."""
    return backend(torch.fx.symbolic_trace(lambda: ()), [])
