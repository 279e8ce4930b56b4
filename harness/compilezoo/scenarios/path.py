"""One model, run one way: with the default cache, a static cache, or a static cache and compiled."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache, StaticCache

from compilezoo.compat.caches import cache_states
from compilezoo.compat.features import (
    Refused,
    cache_argument,
    can_set_attention,
    has_own_loop,
    is_refusal,
    takes_cache_objects,
)
from compilezoo.engine.blame import failure_from
from compilezoo.engine.compare import Trace, first_divergence, is_informative, largest_gap
from compilezoo.engine.graphs import GraphCounter, graph_budget
from compilezoo.engine.trace import (
    DEFAULT_CACHE,
    STATIC_CACHE,
    AfterStep,
    Finished,
    Generation,
    ModelRaised,
    call_arguments,
    chooses_freely,
    generate,
)
from compilezoo.errors import HarnessError
from compilezoo.results.result import CallCounts, Divergence, Failure
from compilezoo.scenarios.bench import Bench, Found
from compilezoo.scenarios.transcript import Call, Code, Statement
from compilezoo.specimens.build import Subject
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.terms import FailureKind, Stage

UNCOMPILED: tuple[Stage, ...] = ("dynamic_cache", "static_cache")
_UNSTEERED_STEPS = 6


class Path:
    """Each action is also written into the transcript. A reference is a path that runs as the bench's basis says."""

    def __init__(self, bench: Bench, stage: Stage, *, is_reference: bool = False) -> None:
        self.bench, self.stage, self.is_reference = bench, stage, is_reference
        self.comparisons = 0
        self.during: str | None = None
        self.restart()

    def restart(self) -> None:
        """With a model that nothing has run on, and nothing compiled."""
        vars(self).pop("subject", None)
        self.transcript: list[Statement] = []
        self.reference: Path | None = None  # the one that the last comparison was against
        self.cache: Any = None
        self.counter = None if self.stage in UNCOMPILED else GraphCounter(self.stage)
        uncompiled = DEFAULT_CACHE if self.stage == "dynamic_cache" else STATIC_CACHE
        self.options = self.bench.basis if self.is_reference else self.counter.options if self.counter else uncompiled

    @cached_property
    def subject(self) -> Subject:
        return self.bench.specimen.subject()

    @property
    def model(self) -> Any:
        return self.subject.model

    @property
    def is_static(self) -> bool:
        return self.stage != "dynamic_cache"

    def say(self, statement: Statement) -> None:
        self.transcript.append(statement)
        self.bench.latest = self
        self.bench.on_statement(self)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """A part of a scenario, on a fresh model. Where the model refuses it, the other parts still run."""
        self.restart()
        self.during = name
        try:
            yield
        except Refused as refusal:
            self.bench.notes[f"{name}: not offered: {refusal}"] = None

    def require_one_loop(self) -> None:
        if self.bench.specimen.entry.adapter.decoders:
            raise Refused("its generate() is a pipeline of models, and takes or returns something else")

    def require_plain_tokens(self) -> None:
        self.require_one_loop()
        if has_own_loop(self.model) or self.prefilled()[0] != BATCH:
            raise Refused("it decodes frames of several codes, not a row of tokens")

    def require_own_prompt(self) -> None:
        images = inspect.signature(self.model.generate).parameters.get("pixel_values")
        if images and images.default is inspect.Parameter.empty:
            raise Refused("its generate() makes a prompt of its own from an image, for an inner model")

    def require_cache(self) -> None:
        if not takes_cache_objects(self.model) or not list(cache_states(self.prefilled()[1])):
            raise Refused("it keeps no cache, or one of its own kind")

    def prefilled(self) -> tuple[int, Any]:
        """The rows of the first logits, and the default cache after the first prompt."""

        def stop(cache: Any) -> None:
            caches.append(cache)
            raise Finished

        def run() -> tuple[int, Any]:
            reference = self.new_reference()
            if self.bench.specimen.entry.reference != "no_cache":
                reference.options = DEFAULT_CACHE
            return len(reference.generate(self.bench.prompt(), after_step=stop).trace.tokens), caches[0]

        caches: list[Any] = []
        return self.bench.once("prefilled", run)

    # Setting up

    def use_own_cache(self, length: int, encoder_length: int) -> None:
        config = self.model.config.get_text_config(decoder=True)
        lengths = [length, encoder_length] if self.bench.has_encoder else [length]
        if self.is_static:
            parts = [StaticCache(config=config, max_cache_len=size) for size in lengths]
            sources = [f"transformers.StaticCache(config=decoder_config, max_cache_len={size})" for size in lengths]
        else:
            parts = [DynamicCache(config=config) for _ in lengths]
            sources = ["transformers.DynamicCache(config=decoder_config)" for _ in lengths]
        self.say("decoder_config = model.config.get_text_config(decoder=True)")
        if self.bench.has_encoder:
            self.use_cache(EncoderDecoderCache(*parts), f"transformers.EncoderDecoderCache({', '.join(sources)})")
        else:
            self.use_cache(parts[0], sources[0])

    def use_cache(self, cache: Any, source: str) -> None:
        self.say(f"cache = {source}")
        self.cache = cache

    def compile_forward(self, *, fullgraph: bool) -> None:
        """On the compiled path, compiles by hand in place of generate()."""
        if self.counter is None:
            return
        self.say(f"model.forward = torch.compile(model.forward, backend=backend{', fullgraph=True' * fullgraph})")
        for decoder in self.subject.decoders or [self.model]:
            decoder.forward = torch.compile(decoder.forward, backend=self.counter.compiler, fullgraph=fullgraph)
        self.options = STATIC_CACHE

    def set_attention(self, implementation: str) -> None:
        if implementation != "eager" and not can_set_attention(self.model):
            raise Refused("its attention does not go through the attention interface")
        self.say(f"model.set_attn_implementation({implementation!r})")
        with self.acting(counted=False):
            self.model.set_attn_implementation(implementation)

    # Running

    @contextmanager
    def acting(self, *, counted: bool = True) -> Iterator[None]:
        """Whatever is raised in here is the model's doing."""
        counter = self.counter if counted else None
        try:
            with counter.call() if counter else nullcontext():
                try:
                    yield
                except (ModelRaised, HarnessError, Refused, Found):
                    raise
                except Exception as error:
                    raise ModelRaised(error) from error
        except ModelRaised as raised:
            if isinstance(raised.error, Refused) or is_refusal(raised.error):
                raise Refused(str(raised.error).strip().split(". ")[0]) from None
            raise Found(failure_from(raised.error, self.stage)) from None
        finally:
            self.bench.calls += counter.calls[-1:] if counter else []

    def generate(
        self,
        prompt: Prompt,
        along: Trace | None = None,
        steps: int = NEW_TOKENS,
        *,
        after_step: AfterStep | None = None,
        keep_output: bool = False,
        **options: Any,
    ) -> Generation:
        options = self._announce(prompt, along, steps, options)
        with self.acting():
            generation = generate(self.subject, prompt, options, along, steps, after_step, keep_output=keep_output)
        if self.is_static and not all(cache.is_static for cache in generation.caches):
            self.require_compiled()
            raise Refused("generate() does not use a static cache for it")
        return generation

    def generate_unwatched(self, prompt: Prompt, steps: int, **options: Any) -> Any:
        """What generate() returns, with nothing listening or steering."""
        options = self._announce(prompt, None, steps, options)
        torch.manual_seed(0)  # some encoders draw noise
        with self.acting():
            return self.model.generate(**copy.deepcopy(prompt) | call_arguments(self.subject.adapter, options, steps))

    def _announce(self, prompt: Prompt, along: Trace | None, steps: int, options: dict[str, Any]) -> dict[str, Any]:
        options, argument = self.options | options, cache_argument(self.bench.specimen.original)
        if self.cache is not None:
            options = options | {argument: self.cache}
            options.pop("cache_implementation", None)
        objects = {argument: "cache", "compile_config": "compile_config", "assistant_model": "assistant"}
        written = options | {name: Code(source) for name, source in objects.items() if name in options}
        arguments = call_arguments(self.bench.specimen.entry.adapter, written, steps)
        if options.get("do_sample"):
            self.say("torch.manual_seed(0)")
        self.say(Call(prompt, arguments, along.tokens.tolist() if along and not chooses_freely(options) else None))
        return options

    # Judging

    def new_reference(self) -> "Path":
        reference = Path(self.bench, "dynamic_cache", is_reference=True)
        reference.during = f"{self.during}, in the reference" if self.during else "the reference"
        return reference

    def expect(self, prompt: Prompt, steps: int = NEW_TOKENS, attention: str | None = None, **options: Any) -> Trace:
        """What the reference makes of `prompt`. It runs once for all paths."""

        def run() -> tuple[Path, Trace]:
            reference = self.new_reference()
            if attention:
                reference.set_attention(attention)
            trace = reference.generate(prompt, steps=steps, **options).trace
            if not is_informative(trace):
                raise reference.found(
                    "mismatch", "the logits are not finite, or are all equal", "assert logits(output).isfinite().all()"
                )
            if isinstance(call := reference.transcript[-1], Call) and not chooses_freely(options):
                call.follow = trace.tokens.tolist()  # a script steers both runs alike
            return reference, trace

        content = [(name, value.tolist() if torch.is_tensor(value) else None) for name, value in prompt.items()]
        self.reference, trace = self.bench.once(repr((content, steps, attention, options)), run)
        return trace

    def check(self, prompt: Prompt, steps: int = NEW_TOKENS, **options: Any) -> Generation:
        """The usual step: the path, given `options`, must agree with the reference, which is not given them."""
        expected = self.expect(prompt, steps)
        generation = self.generate(prompt, expected, steps, **options)
        # Continuous frames cannot be forced, so rounding feeds back and grows from step to step.
        span = slice(None if generation.is_steered else _UNSTEERED_STEPS)
        self.compare(expected.part(steps=span), generation.trace.part(steps=span))
        return generation

    def compare(self, expected: Trace, actual: Trace, index: str = "", expected_index: str = "") -> None:
        """The indices say, for a script, how the two were cut out of the logits."""
        self.comparisons += 1
        if divergence := first_divergence([expected], [actual]):
            against = "the default cache" if self.bench.basis["use_cache"] else "decoding without a cache"
            call = sum(isinstance(statement, Call) for statement in self.transcript)
            shows = f"compare(logits(expected){expected_index}, logits(output){index})"
            divergence = divergence.model_copy(update={"call": call})
            raise self.found("mismatch", f"the logits differ from {against}", shows, divergence)
        self.bench.gaps.append(largest_gap([expected], [actual]) or 0.0)

    def found(self, kind: FailureKind, message: str, shows: str, divergence: Divergence | None = None) -> Found:
        self.bench.latest = self
        return Found(Failure(kind=kind, stage=self.stage, message=message, divergence=divergence), shows)

    @property
    def counts(self) -> list[CallCounts]:
        return self.counter.calls if self.counter else []

    def require_compiled(self) -> None:
        if self.counts and not self.counts[-1].executions:
            message = "generate() ran without running a compiled graph"
            raise self.found("never_compiled", message, "assert graphs, 'nothing was compiled'")

    def require_within_budget(self, generation: Generation) -> None:
        self.require_compiled()
        budget = graph_budget(self.bench.specimen.entry, generation)
        if self.counts and (graphs := self.counts[-1].graphs) > budget:
            shows = f"assert len(graphs) - graphs_before <= {budget}, 'the last call compiled too many graphs'"
            raise self.found("recompile", f"the call compiled {graphs} graphs; the budget is {budget}", shows)

    def require_no_new_graph(self, why_not: str) -> None:
        self.require_compiled()
        if self.counts and (added := self.counts[-1].graphs):
            shows = "assert len(graphs) == graphs_before, 'the last call compiled again'"
            raise self.found("recompile", f"{why_not}, and yet it compiled {added} more", shows)
