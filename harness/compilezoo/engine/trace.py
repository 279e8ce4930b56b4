"""Runs generate() and keeps what it computed at every step."""

import copy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from transformers import GenerationMixin

from compilezoo.compat.caches import CacheShape, cache_shape, key_dtypes
from compilezoo.compat.compiling import unwrap
from compilezoo.compat.cuda import is_device_error, pending_device_assert, wait_for_device
from compilezoo.compat.features import Refused
from compilezoo.compat.generating import Step, generating_modules, tap_decoding
from compilezoo.engine.compare import Trace
from compilezoo.engine.copies import OutputCopies
from compilezoo.engine.loops import Finished, Loop, loop_for
from compilezoo.engine.memory import MemoryProfile
from compilezoo.errors import HarnessError
from compilezoo.registry.schema import NONE, Calling
from compilezoo.specimens.build import Subject
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt

AfterStep = Callable[[Any], None]  # gets the cache


class ModelRaised(Exception):
    """The model raised `error` after `steps` forward calls. Any other exception is the harness's own."""

    def __init__(self, error: Exception, steps: int) -> None:
        super().__init__(error)
        self.error, self.steps = error, steps
        self.before: Generation | None = None  # the steps that were finished by then


@contextmanager
def blaming_the_model(steps: Callable[[], int] = lambda: 0) -> Iterator[None]:
    try:
        yield
        wait_for_device()
    except Exception as error:
        cause = unwrap(error)
        if not (asserted := pending_device_assert()) and isinstance(cause, ModelRaised | HarnessError | Refused):
            raise cause from cause.__cause__
        raise ModelRaised(asserted or error, steps()) from error


@contextmanager
def blaming_the_harness(task: str) -> Iterator[None]:
    """For what the harness does in the middle of a model's call."""
    try:
        yield
    except Exception as error:
        raise HarnessError(f"the harness could not {task}: {error!r}") from error


@dataclass(frozen=True)
class Generation:
    """Holds no cache: a live one would push the next call's to new addresses, and CUDA graphs to record again."""

    trace: Trace
    caches: list[CacheShape]  # of each decoding loop
    output: Any = None  # what generate() returned, cache and all. A Caller keeps it only where the call asks
    is_steered: bool = True
    key_dtypes: Collection[torch.dtype] = ()
    cache_contents: Sequence[tuple[int, list[torch.Tensor]]] = ()  # after each step, only where that was asked for
    memory: MemoryProfile | None = None
    new_tokens: torch.Tensor | None = None  # as a verbatim call returned them
    overwritten: Sequence[str] = ()  # fields of the output that later steps spoiled; `output` has their copies
    is_cut_short: bool = False  # by an exception

    @property
    def decode_steps(self) -> int:
        return self.trace.tokens.shape[1] - len(self.caches)


class _Recorder:
    """Follows the loops of a pipeline's decoders, or else the loop that starts first.

    It listens at the loop and not at generate()'s arguments, which many models' own generate() drop or rewrite.
    """

    def __init__(
        self, along: Trace | None, after_step: AfterStep | None, steps: int, decoders: int, loop: type[Loop]
    ) -> None:
        self._loop = loop
        self.loops: dict[torch.nn.Module, Loop] = {}
        self.copies = OutputCopies()
        self._along, self._after_step, self._steps, self._decoders = along, after_step, steps, decoders

    def start(self, decoder: torch.nn.Module) -> Loop | None:
        if decoder in self.loops or (self.loops and not self._decoders):
            return None
        first = len(self.loops) * self._steps
        along = self._along and self._along.cut(steps=slice(first, first + self._steps))
        self.loops[decoder] = self._loop(along, self._steps if len(self.loops) + 1 == self._decoders else None)
        return self.loops[decoder]

    def step(self, step: Step) -> None:
        self._record(step.decoder, step.last_logits, step.cache)
        if step.decoder in self.loops:
            self.copies.add(step.outputs)

    def _record(self, decoder: torch.nn.Module, output: torch.Tensor, cache: Any) -> None:
        if loop := self.loops.get(decoder):
            loop.outputs.append(output.to(torch.float32, copy=True))
            loop.cache = cache
            if self._after_step:
                with blaming_the_harness("read the cache"):
                    self._after_step(cache)

    def count_steps(self) -> int:
        return sum(len(loop.outputs) for loop in self.loops.values())

    def finished_steps(self) -> Generation | None:
        """For a call that raised. A step is finished once its logits have been processed, or the next has run."""
        counts = ((loop, len(loop.logits) or len(loop.outputs) - 1) for loop in self.loops.values())
        traces = [loop.trace(min(count, self._steps)) for loop, count in counts if count > 0]
        if not traces:
            return None
        # The reference's logits are as wide as those of its widest decoder, which this call may not have reached.
        width = self._along.logits.shape[-1] if self._along and self._decoders > 1 else 0
        is_steered = any(loop.choices for loop in self.loops.values())
        return Generation(_joined(traces, width), [], is_steered=is_steered, is_cut_short=True)

    def head_step(self, head: torch.nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        """For a loop that owes nothing to GenerationMixin, the entry names the output layer."""
        self.start(head)
        self._record(head, output.flatten(1), None)


def generate(
    subject: Subject,
    prompt: Prompt,
    options: Mapping[str, Any],
    along: Trace | None = None,
    steps: int = NEW_TOKENS,
    after_step: AfterStep | None = None,
    seed: int = 0,
) -> Generation:
    """A plain steered call, for what a scenario must find out about a model."""
    arguments = copy.deepcopy(prompt) | call_arguments(subject.calling, options, steps)
    run = partial(subject.model.generate, **arguments)
    return replace(steer(subject, run, loop_for(options), along, steps, after_step, seed), output=None)


def steer(
    subject: Subject,
    run: Callable[[], Any],
    loop: type[Loop],
    along: Trace | None,
    steps: int | None,
    after_step: AfterStep | None = None,
    seed: int = 0,
) -> Generation:
    """Taps the subject's decoding loops while `run` calls it. Without `steps`, the call decides when it ends."""
    model, named, steps = subject.model, subject.decoders, steps or sys.maxsize
    recorder = _Recorder(along, after_step, steps, len(named), loop)
    output = None
    torch.manual_seed(seed)  # some attention, such as LSH, draws random numbers
    with ExitStack() as taps:
        for module in named or generating_modules(model):
            if isinstance(module, GenerationMixin):
                taps.enter_context(tap_decoding(module, recorder.start, recorder.step))
            else:
                taps.enter_context(module.register_forward_hook(recorder.head_step))
        try:
            with blaming_the_model(recorder.count_steps), suppress(Finished):
                output = run()
        except ModelRaised as raised:
            raised.before = None if is_device_error(raised.error) else recorder.finished_steps()
            raise
    loops = [each for each in recorder.loops.values() if each.outputs]
    if len(loops) < max(len(named), 1):
        raise HarnessError("generate() did not run a decoding loop that can be followed; see `adapter` in the entry")
    return Generation(
        trace=_joined([each.trace(steps) for each in loops]),
        caches=[cache_shape(each.cache) for each in loops],
        output=output,
        is_steered=all(each.choices for each in loops),
        key_dtypes=key_dtypes(loops[0].cache),
        overwritten=recorder.copies.restore(output),
    )


@contextmanager
def noting_caches(decoders: Sequence[Any]) -> Iterator[list[CacheShape]]:
    """The main loop's cache after each step of a call that nothing steers."""
    shapes: list[CacheShape] = []
    started: list[Any] = []

    def note(step: Step) -> None:
        if step.decoder is started[0]:
            shapes.append(cache_shape(step.cache))

    with ExitStack() as taps:
        for decoder in decoders:
            taps.enter_context(tap_decoding(decoder, started.append, note))
        yield shapes


def new_tokens_in(output: Any, prompt: Prompt, model: Any) -> torch.Tensor:
    sequences: torch.Tensor = output if torch.is_tensor(output) else returned(output, "sequences")
    given = None if model.config.is_encoder_decoder else prompt.get("input_ids", prompt.get("inputs"))
    return sequences[:, 0 if given is None else given.shape[1] :].cpu()


def returned(output: Any, name: str) -> Any:
    if not isinstance(output, dict) or output.get(name) is None:
        raise Refused(f"its generate() does not return `{name}`")
    return output[name]


def call_arguments(calling: Calling, options: Mapping[str, Any], steps: int) -> dict[str, Any]:
    options = {"max_new_tokens": steps, "do_sample": False, **options}
    if calling.prefixes:
        arguments = {prefix + name: value for prefix in calling.prefixes for name, value in options.items()}
    else:
        arguments = options | {"return_dict_in_generate": True}
    return {name: value for name, value in (arguments | copy.deepcopy(calling.arguments)).items() if value != NONE}


def _joined(traces: list[Trace], least_width: int = 0) -> Trace:
    if len(traces) == 1 and not least_width:
        return traces[0]
    width = max(least_width, *(trace.logits.shape[-1] for trace in traces))
    logits = [torch.nn.functional.pad(t.logits, (0, width - t.logits.shape[-1]), value=-torch.inf) for t in traces]
    return Trace(torch.cat([trace.tokens for trace in traces], dim=1), torch.cat(logits, dim=1))
