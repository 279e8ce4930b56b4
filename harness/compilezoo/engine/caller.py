"""Makes calls on one model, the way one driver does."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

import torch

from compilezoo.compat.caches import cache_content
from compilezoo.compat.cuda import is_device_error
from compilezoo.compat.generating import generating_modules, output_before
from compilezoo.engine.calls import Call
from compilezoo.engine.compare import Trace, with_logprobs
from compilezoo.engine.drivers import Driver
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.loops import Loop, ScoreLoop, VerbatimLoop, loop_for
from compilezoo.engine.memory import profile_memory
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import (
    Generation,
    ModelRaised,
    blaming_the_model,
    new_tokens_in,
    noting_caches,
    returned,
    steer,
)
from compilezoo.specimens.build import Specimen, Subject


class StepLog(Protocol):
    def watch(self, model: torch.nn.Module) -> None: ...
    def start_call(self) -> None: ...
    def end_step(self) -> None: ...


class Caller:
    """Holds a copy of the specimen that nothing has run on. Whatever the model raises comes out as ModelRaised."""

    def __init__(
        self, specimen: Specimen, driver: Driver, counter: GraphCounter | None = None, log: StepLog | None = None
    ) -> None:
        self._specimen, self._driver, self._counter, self._log = specimen, driver, counter, log
        subject = specimen.subject()
        self._session = Session(subject.model, lambda: specimen.subject().model, driver.options, subject.decoder_names)
        if log:
            log.watch(subject.model)
        if counter:
            self._session.backend, self._session.counted = counter.compiler, counter.counted
            self._session.is_inductor = counter.compilation.backend == "inductor"
        self._take(driver.steps)
        if counter:
            counter.inspector.note_host_tensors(self._session.model)

    def make(self, call: Call, along: Trace | None = None) -> Generation:
        """A steered call is forced `along` these tokens, while its own choices are recorded."""
        session, driver = self._session, self._driver
        self._take(call.steps)
        with ExitStack() as surroundings:
            for step in (*driver.steps, *call.steps):
                if step.surrounds_calls:
                    with blaming_the_model():
                        surroundings.enter_context(step.take(session))
            compile_config = None
            if self._counter:
                surroundings.enter_context(self._counter.call())
                compile_config = self._counter.compile_config
            arguments = driver.arguments(call, self._specimen.recipe.calling, compile_config, **session.arguments)

            def run() -> Any:
                # The inputs are copied within the call: a cache that holds a view of them must be able to die with it.
                return driver.generate(session, **copy.deepcopy(call.inputs) | arguments)

            return self._steered(call, run, along) if call.is_steered else self._unsteered(call, run, along)

    def _take(self, steps: tuple[Step, ...]) -> None:
        with blaming_the_model():
            for step in steps:
                if not step.surrounds_calls:
                    step.take(self._session)

    def _steered(self, call: Call, run: Callable[[], Any], along: Trace | None) -> Generation:
        contents: list[tuple[int, list[torch.Tensor]]] = []

        def after_step(cache: Any) -> None:
            if call.keeps == "cache_contents":
                contents.append(cache_content(cache))
            if self._log:
                self._log.end_step()

        if self._log:
            self._log.start_call()
        model = self._session.model
        subject = Subject(model, self._specimen.recipe.calling)
        steps = None if call.is_verbatim else call.new_tokens
        generation = steer(subject, run, _loop_of(call), along, steps, after_step)
        if call.is_verbatim:
            generation = replace(generation, new_tokens=new_tokens_in(generation.output, call.inputs, model))
        return replace(generation, cache_contents=contents, output=generation.output if call.keeps else None)

    def _unsteered(self, call: Call, run: Callable[[], Any], along: Trace | None) -> Generation:
        model, is_opaque = self._session.model, self._driver.is_opaque  # there a tap would become part of the graph
        output = memory = None
        try:
            with (
                noting_caches([] if is_opaque else generating_modules(model)) as shapes,
                blaming_the_model(shapes.__len__),
            ):
                torch.manual_seed(0)  # some encoders draw noise
                if call.keeps == "memory":
                    assistant = self._session.arguments.get("assistant_model")
                    memory = profile_memory(run, model, assistant, self._specimen.device)
                else:
                    output = run()
        except ModelRaised as raised:
            if not (is_opaque or is_device_error(raised.error)) and (so_far := output_before(raised.error)):
                raised.before = Generation(_trace_of(so_far), [], is_steered=False, is_cut_short=True)
            raise
        if along and isinstance(output, dict) and "logprobs" in output:
            trace = with_logprobs(along, output["sequences"], output["logprobs"])
        elif call.compares_scores:
            trace = _trace_of(output, "scores")
        elif call.options.get("output_logits"):
            trace = _trace_of(output)
        else:
            trace = Trace(torch.empty(0, 0), torch.empty(0, 0, 0))
        new_tokens = new_tokens_in(output, call.inputs, model) if call.is_verbatim else None
        kept = output if call.keeps == "output" else None
        return Generation(trace, shapes[-1:], kept, is_steered=False, memory=memory, new_tokens=new_tokens)


def _loop_of(call: Call) -> type[Loop]:
    if call.is_verbatim:
        return VerbatimLoop
    return ScoreLoop if call.compares_scores else loop_for(call.options)


def _trace_of(output: Any, field: str = "logits") -> Trace:
    logits = torch.stack(returned(output, field), dim=1).flatten(2).float().cpu()
    return Trace(output["sequences"][:, -logits.shape[1] :].cpu(), logits)
