"""Scenarios that trace more than a forward call, or trace it for export."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationConfig

from compilezoo.compat.features import Refused, export_step, replace_decode_step
from compilezoo.engine.compare import Trace
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.transcript import Call
from compilezoo.specimens.media import Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS

_STEPS = 3
_START = SPECIAL_TOKENS + 1  # unlike the padding and beginning tokens, which a wrong default would fall back on


class Generator(torch.nn.Module):
    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, inputs: Prompt) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model.generate(**inputs, generation_config=self.config)
        if not isinstance(output, dict) or output.get("logits") is None:
            raise Refused("its generate() does not return `logits`")
        return output["sequences"], torch.stack(output["logits"], dim=1)


def whole_generate(path: Path) -> None:
    module, prompt = _generator(path)
    if path.counter:
        path.say("module = torch.compile(module, backend=backend)")
        module = torch.compile(module, backend=path.counter.compiler)
    _check_module(path, module, prompt)
    path.require_compiled()


def export_generate(path: Path) -> None:
    module, prompt = _generator(path)
    path.say(Call(prompt, form="module = torch.export.export(module, (dict({arguments}),)).module()"))
    with path.acting():
        module = torch.export.export(module, (prompt,)).module()
    _check_module(path, module, prompt)


def _generator(path: Path) -> tuple[Any, Prompt]:
    """The user's config leaves decoder_start_token_id to the model's own."""
    path.require_plain_tokens()
    if path.bench.has_encoder:
        path.say(f"model.generation_config.decoder_start_token_id = {_START}")
        path.model.generation_config.decoder_start_token_id = _START
    settings = {name: value for name, value in path.options.items() if name != "compile_config"} | {
        "disable_compile": True,
        "max_new_tokens": _STEPS,
        "suppress_tokens": list(range(SPECIAL_TOKENS)),
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    path.say(f"module = Generator(model, transformers.GenerationConfig(**{settings}))")
    return Generator(path.model, GenerationConfig(**settings)), path.bench.prompt() | path.subject.adapter.arguments


def _check_module(path: Path, module: Any, prompt: Prompt) -> None:
    def reference() -> tuple[Path, Trace]:
        on, start = path.new_reference(), {"decoder_start_token_id": _START} if path.bench.has_encoder else {}
        banned = list(range(SPECIAL_TOKENS))
        output = on.generate_unwatched(prompt, _STEPS, output_logits=True, suppress_tokens=banned, **start)
        if not isinstance(output, dict) or output.get("logits") is None:
            raise Refused("its generate() does not return `logits`")
        return on, _trace(torch.stack(output["logits"], dim=1))

    path.reference, expected = path.bench.once("whole", reference)
    path.say(Call(prompt, form="output = module(dict({arguments}))"))
    torch.manual_seed(0)  # some encoders draw noise
    with path.acting():
        _, logits = module(prompt)
    path.compare(expected, _trace(logits))


def _trace(logits: torch.Tensor) -> Trace:
    logits = logits.flatten(2).float().cpu()
    return Trace(logits.argmax(dim=-1), logits)


def export(path: Path) -> None:
    """The first decode step is exported, and generate() then calls that program for every step."""
    programs: dict[Any, Callable[..., Any]] = {}

    def replayed(decoder: Any) -> Callable[..., Any]:
        def step(**inputs: Any) -> Any:
            if decoder not in programs:
                programs[decoder] = export_step(decoder, inputs)
            return programs[decoder](**inputs)

        return step

    path.say("export_decode_step(model)")
    replace_decode_step(path.model, replayed)
    path.check(path.bench.prompt())
    if not programs:
        raise path.found("never_compiled", "generate() did not call the exported step", "assert graphs")
