"""What a caller puts around generate(): grad modes, autocast, train(), torch.compile(model) and PEFT."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.features import Refused, need_package
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    COMPILED_BY_HAND,
    DEFAULT_CACHE,
    LADDER,
    STATIC_CACHE,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import ModelRaised
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_one_loop, need_own_prompt, text_alone
from compilezoo.scenarios.prompts import take_rows
from compilezoo.scenarios.training import checkpoint_gradients, train_without_noise

_LORA = {"r": 2, "target_modules": "all-linear", "init_lora_weights": False}  # by default it starts as a no-op
_VIRTUAL_TOKENS = {"num_virtual_tokens": 4}


def context(fixture: Fixture) -> Iterator[Part | NotOffered]:
    plain = Call(fixture.prompt())
    rounded = Call(plain.inputs, steps=(Step(autocast, rounds=True),))
    # What a model keeps from its first call was made in that call's mode, and meets another in the second.
    yield Part("inference_mode_first", [plain.after(Step(inference_mode)), plain])
    yield Part("autocast_first", [rounded, plain])
    yield Part("no_grad_first", [plain, rounded.after(Step(inference_mode))])

    # Routers and batch norms work differently in training, so that mode is its own reference.
    training = [Step(train_without_noise)]
    yield Part("training", [plain], training, reference_set_up=training)
    yield Part("checkpointing", [plain], [*training, Step(checkpoint_gradients)], reference_set_up=training)

    def compiled_model(name: str) -> Part:
        need_one_loop(fixture)
        return Part(name, [plain], drivers=(STATIC_CACHE, replace(COMPILED_BY_HAND, steps=(Step(compile_model),))))

    yield if_offered("compiled_model", compiled_model)
    yield if_offered("lora", partial(_adapted, fixture, "LoraConfig"))
    yield if_offered("prompt_tuning", partial(_adapted, fixture, "PromptTuningConfig"))
    yield if_offered("prompt_tuning_unpadded", partial(_adapted, fixture, "PromptTuningConfig", is_padded=False))
    yield if_offered("prefix_tuning", partial(_adapted, fixture, "PrefixTuningConfig"))


def _adapted(fixture: Fixture, config_class: str, name: str, is_padded: bool = True) -> Part:
    """A learned prefix is a filled cache, so the default cache is the reference of every adapter."""
    need_own_prompt(fixture)
    need_package("peft")
    prompt = fixture.prompt()
    if config_class != "LoraConfig":  # PEFT embeds the prompt itself, and would lose the placeholders of media
        prompt = text_alone(fixture)
    call = Call(prompt if is_padded else take_rows(prompt, [1]), FEW_TOKENS)
    adapter = Step(add_adapter, config_class, peft_settings(fixture.specimen.original, config_class))
    try:
        fixture.references.run(fixture.specimen, call, DEFAULT_CACHE.after(adapter))
    except ModelRaised as raised:
        raise Refused("PEFT does not wrap it, even with the default cache") from raised
    return Part(name, [call], [adapter], LADDER[1:], reference=[DEFAULT_CACHE], reference_set_up=[adapter])


def peft_settings(model: Any, config_class: str) -> dict[str, Any]:
    settings = _LORA if config_class == "LoraConfig" else _VIRTUAL_TOKENS
    return {**settings, "task_type": "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"}


def add_adapter(session: Session, config_class: str, settings: dict[str, Any]) -> None:
    import peft

    torch.manual_seed(0)
    session.model = peft.get_peft_model(session.model, getattr(peft, config_class)(**settings)).eval()


def compile_model(session: Session) -> None:
    session.model = torch.compile(session.model, backend=session.backend)


@contextmanager
def inference_mode(_session: Session) -> Iterator[None]:
    with torch.inference_mode():
        yield


@contextmanager
def autocast(session: Session) -> Iterator[None]:
    with torch.autocast(session.model.device.type, torch.bfloat16):
        yield
