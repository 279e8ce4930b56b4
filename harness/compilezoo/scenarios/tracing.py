"""Scenarios that trace more than the decode step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import transformers

from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import COMPILED_BY_HAND, UNCOMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import adds_no_graph
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import returned
from compilezoo.scenarios.needs import FEW_TOKENS, need_plain_tokens
from compilezoo.scenarios.own_caches import compiled_by_hand
from compilezoo.specimens.sizes import SPECIAL_TOKENS

_WHOLE_STEPS = 3
_START = SPECIAL_TOKENS + 1  # unlike the padding and beginning tokens, which a wrong default would fall back on


def prefill(fixture: Fixture) -> Iterator[Part]:
    calls = [Call(fixture.prompt(0), FEW_TOKENS), Call(fixture.prompt(1), FEW_TOKENS, rules=[adds_no_graph])]
    yield compiled_by_hand(fixture, "compiled_by_hand", calls)


def whole_generate(fixture: Fixture) -> Iterator[Part]:
    yield _whole("compiled_generate", fixture, generate_compiled)


def export_generate(fixture: Fixture) -> Iterator[Part]:
    yield _whole("exported_generate", fixture, generate_exported)


def _whole(name: str, fixture: Fixture, generate: Callable[..., Any]) -> Part:
    """The caller's generation config leaves decoder_start_token_id to the model's own."""
    need_plain_tokens(fixture)
    options = {"suppress_tokens": list(range(SPECIAL_TOKENS)), "output_logits": True}
    set_up = [Step(configure, {"decoder_start_token_id": _START})] if fixture.has_encoder else []
    call = Call(fixture.prompt(), _WHOLE_STEPS, options, is_steered=False)
    drivers = [replace(driver, generate=generate_in_a_module) for driver in UNCOMPILED]
    # The cache is made inside the traced code, where a CUDA graph would overwrite it.
    drivers.append(replace(COMPILED_BY_HAND, steps=(), generate=generate, is_opaque=True, cuda_graphs=False))
    return Part(name, [call], set_up, drivers, reference_set_up=set_up)


def configure(session: Session, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(session.model.generation_config, name, value)


class WholeGenerate(torch.nn.Module):
    """All of generate() as one forward."""

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        output = self.model.generate(**inputs, generation_config=self.config)
        return {name: returned(output, name) for name in ("sequences", "logits")}


def module_and_inputs(model: Any, arguments: dict[str, Any]) -> tuple[WholeGenerate, dict[str, Any]]:
    known = vars(transformers.GenerationConfig())
    config = transformers.GenerationConfig(**{name: value for name, value in arguments.items() if name in known})
    return WholeGenerate(model, config), {name: value for name, value in arguments.items() if name not in known}


def generate_in_a_module(session: Session, **arguments: Any) -> Any:
    module, inputs = module_and_inputs(session.model, arguments)
    return module(inputs)


def generate_compiled(session: Session, **arguments: Any) -> Any:
    module, inputs = module_and_inputs(session.model, arguments)
    return torch.compile(module, backend=session.backend)(inputs)


def generate_exported(session: Session, **arguments: Any) -> Any:
    module, inputs = module_and_inputs(session.model, arguments)
    return session.counted(torch.export.export(module, (inputs,)).module())(inputs)
