"""Runs generate() and keeps what it computed at every step."""

import copy
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers import GenerationMixin, LogitsProcessor

from compilezoo.compat.caches import CacheShape, cache_shape, key_dtypes
from compilezoo.compat.compiling import unwrap
from compilezoo.compat.cuda import is_device_error, pending_device_assert, wait_for_device
from compilezoo.compat.features import Refused
from compilezoo.compat.generating import Step, generating_modules, tap_decoding
from compilezoo.engine.compare import Trace
from compilezoo.engine.copies import OutputCopies
from compilezoo.engine.memory import MemoryProfile
from compilezoo.errors import HarnessError
from compilezoo.registry.schema import NONE, Adapter
from compilezoo.specimens.build import Subject
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS
from compilezoo.terms import PathName, ReferenceCache

# On CUDA a static cache compiles by itself unless told not to.
NO_CACHE: dict[str, Any] = {"use_cache": False, "disable_compile": True}
DEFAULT_CACHE: dict[str, Any] = {"use_cache": True, "disable_compile": True}
STATIC_CACHE: dict[str, Any] = {"use_cache": True, "disable_compile": True, "cache_implementation": "static"}
REFERENCE_OPTIONS: dict[ReferenceCache, dict[str, Any]] = {"no_cache": NO_CACHE, "default_cache": DEFAULT_CACHE}

AfterStep = Callable[[Any], None]  # gets the cache


def cache_options(path: PathName) -> dict[str, Any]:
    return DEFAULT_CACHE if path == "dynamic_cache" else STATIC_CACHE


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


class Finished(BaseException):
    """Ends a call early, as after the last of an adapter's decoders: a vocoder has no cache to check."""


@dataclass(frozen=True)
class Generation:
    """Holds no cache: a live one would push the next call's to new addresses, and CUDA graphs to record again."""

    trace: Trace
    caches: list[CacheShape]  # of each decoding loop
    output: Any = None  # what generate() returned, cache and all, only where that was asked for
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


@dataclass
class _Loop(LogitsProcessor):  # type: ignore[misc]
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


class _ScoreLoop(_Loop):
    """Records what the logits processors made of the logits."""

    def compared(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.clone()


@dataclass
class _VerbatimLoop(_Loop):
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


class _FreeLoop(_Loop):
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


class _Recorder:
    """Follows the loops of the adapter's decoders, or else the loop that starts first.

    It listens at the loop and not at generate()'s arguments, which many models' own generate() drop or rewrite.
    """

    def __init__(
        self, along: Trace | None, after_step: AfterStep | None, steps: int, decoders: int, loop: type[_Loop]
    ) -> None:
        self._loop = loop
        self.loops: dict[torch.nn.Module, _Loop] = {}
        self.copies = OutputCopies()
        self._along, self._after_step, self._steps, self._decoders = along, after_step, steps, decoders

    def start(self, decoder: torch.nn.Module) -> _Loop | None:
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
        """For a loop that owes nothing to GenerationMixin, the adapter names the output layer."""
        self.start(head)
        self._record(head, output.flatten(1), None)


def generate(
    subject: Subject,
    prompt: Prompt,
    options: dict[str, Any],
    along: Trace | None = None,
    steps: int = NEW_TOKENS,
    after_step: AfterStep | None = None,
    *,
    keep_output: bool = False,
    keep_scores: bool = False,
    is_verbatim: bool = False,
    seed: int = 0,
) -> Generation:
    model, adapter, named = subject.model, subject.adapter, subject.decoders
    kind = _FreeLoop if chooses_freely(options) else _ScoreLoop if keep_scores else _Loop
    arguments = call_arguments(adapter, options, steps)
    if is_verbatim:
        kind, steps, arguments = _VerbatimLoop, sys.maxsize, options
    recorder = _Recorder(along, after_step, steps, len(named), kind)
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
                output = model.generate(**copy.deepcopy(prompt) | arguments)
        except ModelRaised as raised:
            raised.before = None if is_device_error(raised.error) else recorder.finished_steps()
            raise
    loops = [loop for loop in recorder.loops.values() if loop.outputs]
    if len(loops) < max(len(named), 1):
        raise HarnessError("generate() did not run a decoding loop that can be followed; see `adapter` in the entry")
    trace = _joined([loop.trace(steps) for loop in loops])
    caches = [cache_shape(loop.cache) for loop in loops]
    is_steered = all(loop.choices for loop in loops)
    generation = Generation(trace, caches, is_steered=is_steered, key_dtypes=key_dtypes(loops[0].cache))
    generation = replace(generation, new_tokens=new_tokens_in(output, prompt, model) if is_verbatim else None)
    return (
        replace(generation, output=output, overwritten=recorder.copies.restore(output)) if keep_output else generation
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


def chooses_freely(options: Mapping[str, Any]) -> bool:
    return bool(options.get("do_sample")) or options.get("num_beams", 1) > 1


def call_arguments(adapter: Adapter, options: Mapping[str, Any], steps: int) -> dict[str, Any]:
    options = {"max_new_tokens": steps, "do_sample": False, **options}
    arguments = {prefix + name: value for prefix in adapter.prefixes or [""] for name, value in options.items()}
    arguments |= {} if adapter.prefixes else {"return_dict_in_generate": True}
    return {name: value for name, value in (arguments | copy.deepcopy(adapter.arguments)).items() if value != NONE}


def _joined(traces: list[Trace], least_width: int = 0) -> Trace:
    if len(traces) == 1 and not least_width:
        return traces[0]
    width = max(least_width, *(trace.logits.shape[-1] for trace in traces))
    logits = [torch.nn.functional.pad(t.logits, (0, width - t.logits.shape[-1]), value=-torch.inf) for t in traces]
    return Trace(torch.cat([trace.tokens for trace in traces], dim=1), torch.cat(logits, dim=1))
