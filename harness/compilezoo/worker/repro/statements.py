"""The calls of a part, as the statements that a user would type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from compilezoo.compat.features import cache_argument
from compilezoo.engine.caller import ASSISTANT_SETTINGS, generate_options, is_whole, whole_settings
from compilezoo.engine.calls import Call, Change, Context, OwnCache
from compilezoo.engine.compare import Trace
from compilezoo.engine.extras import peft_settings
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.precision import cast_media
from compilezoo.engine.trace import DEFAULT_CACHE, REFERENCE_OPTIONS, STATIC_CACHE, call_arguments, chooses_freely
from compilezoo.specimens.build import Specimen
from compilezoo.specimens.media import Prompt

_INLINE_VALUES = 120
_CHANGES: dict[Change, str] = {
    "reset_cache": "{cache}.reset()",
    "crop_cache": "{cache}.crop(-1)",
    "copy_cache": "{cache} = copy.deepcopy(cache)",
    "copy_model": "model = copy.deepcopy(model)",
    "change_weights": "change_weights(model)",
}


class Name(str):
    """An expression, written without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Inputs:
    """Gives each distinct prompt a name. Tokens are written out; media go into a file."""

    device: str

    def __post_init__(self) -> None:
        self.lines: list[str] = []
        self.saved: dict[str, Any] = {}
        self._names: dict[str, str] = {}

    def name(self, prompt: Prompt) -> str:
        source = "".join(f"    {key}={self._value(key, value)},\n" for key, value in prompt.items())
        if source not in self._names:
            self._names[source] = name = f"inputs{len(self._names) + 1}"
            self.lines.append(f"{name} = dict(\n{source})")
        return self._names[source]

    def _value(self, key: str, value: Any) -> str:
        if not torch.is_tensor(value):
            return repr(value) if isinstance(value, int | float | str | list) else "None"
        if value.dtype == torch.long and 0 < value.numel() <= _INLINE_VALUES:
            return f"torch.tensor({value.tolist()}{'' if self.device == 'cpu' else f', device={self.device!r}'})"
        value = value.cpu()
        same = (name for name, old in self.saved.items() if old.dtype == value.dtype and torch.equal(old, value))
        name = next(same, f"{key}{len(self.saved) + 1}")
        self.saved[name] = value
        return f"saved[{name!r}]"


@dataclass
class Writer:
    """Writes what a Caller does."""

    run: PathRun
    specimen: Specimen
    inputs: Inputs
    compares: bool  # whether the script reads the logits

    def reference(self, call: Call, follow: Trace | None) -> list[str]:
        context, options = self.run.part.reference_context, REFERENCE_OPTIONS[self.run.reference_cache]
        if follow and call.row is not None:
            height = len(follow.tokens) // self.run.part.calls[0].rows
            follow = follow.cut(slice(call.row * height, (call.row + 1) * height))
        lines = [*self._set_up(context, options), *self._call("expected", call, context, options, follow)]
        if (self.run.part.half_dtype or call.autocast) and self.compares:
            widened = replace(call, inputs=cast_media(call.inputs, torch.float32), autocast=False)
            lines += ["model = model.float()", *self._call("exact", widened, context, options, follow)]
        return lines

    def path(self, calls: int, steps: int | None = None) -> list[list[str]]:
        """The set-up, and then the lines of each call. The last one stops after `steps`."""
        part, is_compiled = self.run.part, self.run.path == "compiled"
        options = DEFAULT_CACHE if self.run.path == "dynamic_cache" else STATIC_CACHE
        followed = [*self.run.followed, *[None] * calls]
        made = list(part.calls[:calls])
        if steps:
            stopping = {"stopping_criteria": Name(f"[stop_after({steps})]")}
            made[-1] = replace(made[-1], options={**made[-1].options, **stopping})
        return [
            self._set_up(part.context, options, is_compiled),
            *(
                self._call("output", call, part.context, options, follow, is_compiled)
                for call, follow in zip(made, followed, strict=False)
            ),
        ]

    def _set_up(self, context: Context, options: Mapping[str, Any], is_compiled: bool = False) -> list[str]:
        lines = [f"model = build({self.run.part.half_dtype or ''})"]
        if context.attention:
            lines.append(f"model.set_attn_implementation({context.attention!r})")
        if context.experts:
            lines += [
                "for inner in model.modules():",
                "    if isinstance(inner, transformers.PreTrainedModel) and inner._can_set_experts_implementation():",
                f"        inner.set_experts_implementation({context.experts!r})",
            ]
        if is_compiled and not context.fullgraph:
            lines.append("torch._dynamo.error_on_graph_break(True).__enter__()  # or the break would pass in silence")
        lines += ["train_without_noise(model)"] * context.training
        lines += ["model.gradient_checkpointing_enable()"] * context.checkpointing
        lines += [f"model.generation_config.{name} = {value!r}" for name, value in context.generation_config]
        if method := context.peft:
            config = f"peft.{method}Config(**{peft_settings(self.specimen.original, method)})"
            lines += ["torch.manual_seed(0)", f"model = peft.get_peft_model(model, {config}).eval()"]
        if context.cache:
            conversations = {call.conversation for call in self.run.part.calls if "copy_cache" not in call.after}
            lines.append("decoder_config = model.config.get_text_config(decoder=True)")
            for conversation in sorted(conversations):
                lines += _own_cache(_cache_name(conversation), context.cache, "cache_implementation" in options)
        if is_compiled and context.compiled == "forward":
            lines.append("model.forward = torch.compile(model.forward, backend=backend)")
        if is_compiled and context.compiled == "model":
            lines.append("model = torch.compile(model, backend=backend)")
        if is_compiled and context.export:
            lines.append(f"export_decode_steps(model, {context.export!r}, counted)")
        return lines

    def _call(
        self,
        result: str,
        call: Call,
        context: Context,
        cache_options: Mapping[str, Any],
        follow: Trace | None,
        is_compiled: bool = False,
    ) -> list[str]:
        adapter, cache, objects = self.specimen.entry.adapter, _cache_name(call.conversation), {}
        lines = [_CHANGES[change].format(cache=cache) for change in call.after]
        if is_compiled:
            objects["compile_config"] = Name("compile_config")
        if context.cache:
            objects[cache_argument(self.specimen.original)] = Name(cache)
        if call.banned_drafts is not None:
            objects["assistant_model"] = Name("assistant")
            lines += [
                "assistant = build()",
                f"assistant.generation_config.update(**{ASSISTANT_SETTINGS})",
                f"banned = (..., {call.banned_drafts})",
                "assistant.register_forward_hook(lambda _, __, output: output.logits.__setitem__(banned, -1e4))",
            ]
        if call.meanwhile:
            inputs, settings = self.inputs.name(call.meanwhile), call_arguments(adapter, cache_options, call.new_tokens)
            objects["stopping_criteria"] = Name(f"[interruption(lambda: model.generate(**{inputs}, **{settings}))]")
        options = generate_options(call, context, cache_options, objects)
        lines += ["torch.manual_seed(0)"] * bool(options.get("do_sample"))
        if is_whole(context):
            inputs = self.inputs.name(call.inputs | adapter.arguments)
            lines.append(f"module = Generator(model, transformers.GenerationConfig(**{whole_settings(call, options)}))")
            if is_compiled and context.compiled == "generate":
                lines.append("module = torch.compile(module, backend=backend)")
            elif is_compiled:
                lines.append(f"module = torch.export.export(module, ({inputs},)).module()")
            return [*lines, f"{result} = module({inputs})"]
        arguments = call_arguments(adapter, options, call.new_tokens)
        if self.compares:
            arguments |= {"output_logits": True, "return_dict_in_generate": True}
            if follow and call.is_steered and not chooses_freely(options):
                arguments["logits_processor"] = Name(f"follow({follow.tokens.tolist()})")
        written = "".join(f", {name}={value!r}" for name, value in arguments.items())
        written += ", **brought" * bool(call.brings)
        statement = f"{result} = model.generate(**{self.inputs.name(call.inputs)}{written})"
        modes = [f"{call.brings.__name__}(model) as brought"] if call.brings else []
        modes += ["torch.inference_mode()"] * call.inference_mode
        modes += [f"torch.autocast({self.specimen.device!r}, torch.bfloat16)"] * call.autocast
        lines.append(f"with {', '.join(modes)}:\n    {statement}" if modes else statement)
        return lines + [f'{result}["logits"] = scores[-{call.new_tokens}:]'] * (self.compares and call.compares_scores)


def _cache_name(conversation: int) -> str:
    return f"cache{conversation + 1}" if conversation else "cache"


def _own_cache(cache: str, own: OwnCache, is_static: bool) -> list[str]:
    lines = []
    halves = {cache: own.length} | ({} if own.encoder_length is None else {"cross_cache": own.encoder_length})
    for name, length in halves.items():
        kind, size = ("Static", f", max_cache_len={length}") if is_static else ("Dynamic", "")
        lines.append(f"{name} = transformers.{kind}Cache(config=decoder_config{size})")
    for name, shape in zip(halves, own.early_shapes if is_static else (), strict=False):
        lines.append(f"{name}.early_initialization(*{shape}, model.dtype, model.device)")
    return lines + [f"{cache} = transformers.EncoderDecoderCache({cache}, cross_cache)"] * ("cross_cache" in halves)
