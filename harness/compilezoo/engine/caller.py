"""Makes calls on one model, the way one path does."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig, StaticCache

from compilezoo.compat.caches import cache_content
from compilezoo.compat.compiling import raising_at_graph_breaks, without_recompile_limit
from compilezoo.compat.cuda import is_device_error
from compilezoo.compat.exporting import export_decode_steps
from compilezoo.compat.features import (
    Refused,
    cache_argument,
    can_set_attention,
    padded_flex_attention,
    plain_flex_attention,
    set_experts,
)
from compilezoo.compat.generating import generating_modules, output_before
from compilezoo.compat.instances import base_of
from compilezoo.engine.calls import Call, Context, OwnCache
from compilezoo.engine.compare import Trace
from compilezoo.engine.extras import interruption, with_adapter
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.memory import profile_memory
from compilezoo.engine.trace import (
    Generation,
    ModelRaised,
    blaming_the_model,
    call_arguments,
    generate,
    new_tokens_in,
    noting_caches,
    returned,
)
from compilezoo.engine.training import change_weights, train_without_noise
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.media import Prompt

ASSISTANT_SETTINGS = {"num_assistant_tokens": 3, "assistant_confidence_threshold": 0.0}


class StepLog(Protocol):
    def watch(self, model: torch.nn.Module) -> None: ...
    def start_call(self) -> None: ...
    def end_step(self) -> None: ...


class WholeGenerate(torch.nn.Module):
    """All of generate() as one forward, for torch.compile and torch.export."""

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, inputs: Prompt) -> dict[str, Any]:
        output = self.model.generate(**inputs, generation_config=self.config)
        return {name: returned(output, name) for name in ("sequences", "logits")}


def generate_options(
    call: Call, context: Context, cache_options: Mapping[str, Any], objects: Mapping[str, Any]
) -> dict[str, Any]:
    """`objects` holds the compile config, the caller's cache and their like; for a script, their names."""
    options = {**cache_options, **call.options, **objects}
    if (context.compiled == "decode_step" or context.export) and "compile_config" in objects:
        del options["disable_compile"]
    else:
        options.pop("compile_config", None)
    if context.cache or not context.has_static_cache:
        options.pop("cache_implementation", None)
    return options


def is_whole(context: Context) -> bool:
    return context.compiled in ("generate", "exported_generate")


def whole_settings(call: Call, options: Mapping[str, Any]) -> dict[str, Any]:
    """The generation config that a WholeGenerate is given."""
    return {**options, "max_new_tokens": call.new_tokens, "return_dict_in_generate": True}


class Caller:
    """Holds a copy of the specimen that nothing has run on. Whatever the model raises comes out as ModelRaised."""

    def __init__(
        self,
        specimen: Specimen,
        context: Context,
        cache_options: Mapping[str, Any],
        counter: GraphCounter | None = None,
        log: StepLog | None = None,
    ) -> None:
        self._specimen, self._context, self._cache_options, self._counter = specimen, context, cache_options, counter
        self._subject, self._log = specimen.subject(), log
        if log:
            log.watch(self._subject.model)
        self._objects: dict[str, Any] = {}
        self._caches: dict[int, Any] = {}  # by conversation
        with blaming_the_model():
            self._set_up(self._subject.model)

    def make(self, call: Call, along: Trace | None = None) -> Generation:
        """A steered call is forced `along` these tokens, while its own choices are recorded."""
        with blaming_the_model():
            if own := self._context.cache:
                self._take_up_conversation(call, own)
            if "copy_model" in call.after:
                self._subject = copy.deepcopy(self._subject)
            for _ in range(call.after.count("change_weights")):
                change_weights(self._subject.model)
            if call.banned_drafts is not None:
                self._objects["assistant_model"] = self._assistant(call.banned_drafts)
        with (
            call.brings(self._subject.model) if call.brings else nullcontext({}) as brought,
            self._flex_attention(),
            torch.inference_mode() if call.inference_mode else nullcontext(),
            torch.autocast(self._specimen.device, torch.bfloat16) if call.autocast else nullcontext(),
            self._counter.call() if self._counter else nullcontext(),
            nullcontext() if self._context.fullgraph else raising_at_graph_breaks(),
            without_recompile_limit() if self._context.recompiles_freely else nullcontext(),
        ):
            objects = self._objects | self._other_thread(call) | brought
            options = generate_options(call, self._context, self._cache_options, objects)
            return self._steered(call, options, along) if call.is_steered else self._unsteered(call, options)

    def _set_up(self, model: Any) -> None:
        context, counter = self._context, self._counter
        if context.attention:
            if context.attention != "eager" and not can_set_attention(model):
                raise Refused("its attention does not go through the attention interface")
            model.set_attn_implementation(context.attention)
        if context.experts:
            set_experts(model, context.experts)
        if context.training:
            train_without_noise(model)
        if context.checkpointing:
            model.gradient_checkpointing_enable()
        for name, value in context.generation_config:
            setattr(model.generation_config, name, value)
        if context.peft:
            self._subject = replace(self._subject, model=with_adapter(model, context.peft))
        if counter is None:
            return
        counter.inspector.note_host_tensors(model)
        self._objects["compile_config"] = counter.compile_config
        if context.compiled == "forward":  # graph breaks are allowed, as they are for those who type this
            for decoder in self._subject.decoders or [base_of(model)]:
                decoder.forward = torch.compile(decoder.forward, backend=counter.compiler)
        elif context.compiled == "model":
            self._subject = replace(self._subject, model=torch.compile(model, backend=counter.compiler))
        elif context.export:
            export_decode_steps(model, context.export, counter.counted)

    def _take_up_conversation(self, call: Call, own: OwnCache) -> None:
        model, caches = self._subject.model, self._caches
        if "copy_cache" in call.after:
            caches[call.conversation] = copy.deepcopy(caches[0])
        elif call.conversation not in caches:
            caches[call.conversation] = self._own_cache(model, own)
        if "reset_cache" in call.after:
            caches[call.conversation].reset()
        if "crop_cache" in call.after:
            caches[call.conversation].crop(-1)
        self._objects[cache_argument(self._specimen.original)] = caches[call.conversation]

    def _own_cache(self, model: Any, own: OwnCache) -> Any:
        config = model.config.get_text_config(decoder=True)
        is_static = "cache_implementation" in self._cache_options
        first, *cross = halves = [
            StaticCache(config=config, max_cache_len=length) if is_static else DynamicCache(config=config)
            for length in (own.length, own.encoder_length)
            if length is not None
        ]
        for half, shape in zip(halves, own.early_shapes if is_static else (), strict=False):
            half.early_initialization(*shape, model.dtype, torch.device(model.device))
        return EncoderDecoderCache(first, *cross) if cross else first

    def _other_thread(self, call: Call) -> dict[str, Any]:
        """It is not compiled: CUDA graphs belong to one thread."""
        if not call.meanwhile:
            return {}
        arguments = call.meanwhile | call_arguments(self._subject.adapter, self._cache_options, call.new_tokens)
        return {"stopping_criteria": [interruption(partial(self._subject.model.generate, **arguments))]}

    def _assistant(self, banned: Sequence[int]) -> Any:
        assistant = self._specimen.subject().model
        assistant.generation_config.update(**ASSISTANT_SETTINGS)
        assistant.register_forward_hook(lambda _, __, output: output.logits.__setitem__((..., list(banned)), -1e4))
        return assistant

    def _flex_attention(self) -> AbstractContextManager[None]:
        if self._context.attention != "flex_attention":
            return nullcontext()
        if self._counter is None or self._counter.compilation.backend != "inductor":
            return plain_flex_attention()
        return padded_flex_attention() if self._specimen.device == "cuda" else nullcontext()

    def _steered(self, call: Call, options: dict[str, Any], along: Trace | None) -> Generation:
        contents: list[tuple[int, list[torch.Tensor]]] = []

        def after_step(cache: Any) -> None:
            if call.keeps == "cache_contents":
                contents.append(cache_content(cache))
            if self._log:
                self._log.end_step()

        if self._log:
            self._log.start_call()
        settings = {
            "keep_output": bool(call.keeps),
            "keep_scores": call.compares_scores,
            "is_verbatim": call.is_verbatim,
        }
        generation = generate(self._subject, call.inputs, options, along, call.new_tokens, after_step, **settings)
        return replace(generation, cache_contents=contents)

    def _unsteered(self, call: Call, options: dict[str, Any]) -> Generation:
        subject, memory, trace = self._subject, None, Trace(torch.empty(0, 0), torch.empty(0, 0, 0))
        is_traced = is_whole(self._context) and self._counter is not None  # a tap would become part of the graph
        try:
            with (
                noting_caches([] if is_traced else generating_modules(subject.model)) as shapes,
                blaming_the_model(shapes.__len__),
            ):
                run = self._unsteered_call(call, options)
                torch.manual_seed(0)  # some encoders draw noise
                if call.keeps == "memory":
                    memory = profile_memory(run, subject.model, options.get("assistant_model"), self._specimen.device)
                else:
                    output = run()
        except ModelRaised as raised:
            if not (is_traced or is_device_error(raised.error)) and (so_far := output_before(raised.error)):
                raised.before = Generation(_trace_of(so_far), [], is_steered=False, is_cut_short=True)
            raise
        if call.options.get("output_logits"):
            trace = _trace_of(output)
        new_tokens = new_tokens_in(output, call.inputs, subject.model) if call.is_verbatim else None
        return Generation(trace, shapes[-1:], is_steered=False, memory=memory, new_tokens=new_tokens)

    def _unsteered_call(self, call: Call, options: dict[str, Any]) -> Callable[[], Any]:
        subject, counter = self._subject, self._counter
        if not is_whole(self._context):
            arguments = options if call.is_verbatim else call_arguments(subject.adapter, options, call.new_tokens)
            # The inputs are copied within the call: a cache that holds a view of them must be able to die with it.
            return lambda: subject.model.generate(**copy.deepcopy(call.inputs) | arguments)
        inputs = copy.deepcopy(call.inputs) | subject.adapter.arguments
        module: Any = WholeGenerate(subject.model, GenerationConfig(**whole_settings(call, options)))
        if counter and self._context.compiled == "generate":
            module = torch.compile(module, backend=counter.compiler)
        elif counter:
            module = counter.counted(torch.export.export(module, (inputs,)).module())
        return partial(module, inputs)


def _trace_of(output: Any) -> Trace:
    logits = torch.stack(returned(output, "logits"), dim=1).flatten(2).float().cpu()
    return Trace(output["sequences"][:, -logits.shape[1] :].cpu(), logits)
