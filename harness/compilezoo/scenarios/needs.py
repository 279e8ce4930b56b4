"""What a scenario may need of a model. Where the model lacks it, Refused is raised."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from compilezoo.compat.caches import cache_states
from compilezoo.compat.features import Refused, has_own_loop, need_package, takes_cache_objects
from compilezoo.engine.calls import NotOffered, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.scenarios.prompts import extended, token_inputs, with_third_row
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.terms import ScenarioName

FEW_TOKENS = 4  # new tokens, where a part is not about a long decode


def need_one_loop(fixture: Fixture) -> None:
    if fixture.specimen.recipe.calling.decoders:
        raise Refused("its generate() is a pipeline of models, and takes or returns something else")


def need_applicable(fixture: Fixture, scenario: ScenarioName) -> None:
    """For a part that uses what another scenario is about."""
    if scenario in fixture.specimen.recipe.not_applicable:
        raise Refused(f"its entry says that `{scenario}` does not apply")


def need_reusable_cache(fixture: Fixture) -> None:
    need_one_loop(fixture)
    need_applicable(fixture, "cache_reuse")


def need_plain_tokens(fixture: Fixture) -> None:
    need_one_loop(fixture)
    if has_own_loop(fixture.specimen.original) or fixture.prefilled[0] != BATCH:
        raise Refused("it decodes frames of several codes, not a row of tokens")


def need_own_prompt(fixture: Fixture) -> None:
    """Plain tokens, after a prompt that the caller writes."""
    need_plain_tokens(fixture)
    images = inspect.signature(fixture.specimen.original.generate).parameters.get("pixel_values")
    if images and images.default is inspect.Parameter.empty:
        raise Refused("its generate() makes a prompt of its own from an image, for an inner model")


def has_cache(fixture: Fixture) -> bool:
    return takes_cache_objects(fixture.specimen.original) and bool(list(cache_states(fixture.prefilled[1])))


def need_cache(fixture: Fixture) -> None:
    if not has_cache(fixture):
        raise Refused("it keeps no cache, or one of its own kind")


def need_quantized_cache(fixture: Fixture) -> None:
    need_cache(fixture)
    if fixture.traits != ["decoder_only", "full_layer"]:
        raise Refused("the quantized cache is for decoders with full attention alone")
    need_package("hqq")


def need_rows_alone(fixture: Fixture, sampling: Mapping[str, Any] | None = None) -> None:
    """For a batch that is held against its rows alone. Some models draw noise, or further codes, when they sample."""
    if fixture.is_random(sampling):
        raise Refused("it draws random numbers, and would get others for a row alone")


def need_tokenizer(fixture: Fixture) -> None:
    model = fixture.specimen.original
    if model.generation_config.pad_token_id >= getattr(model.config.get_text_config(decoder=True), "vocab_size", 0):
        raise Refused("its config gives no vocabulary that holds the padding token")


def if_offered(name: str, build: Callable[[str], Part]) -> Part | NotOffered:
    """For a part that needs more than the others of its scenario."""
    try:
        return build(name)
    except Refused as refusal:
        return NotOffered(name, str(refusal), refusal.kind)


def text_alone(fixture: Fixture) -> Prompt:
    token_inputs(fixture.specimen.prompt(0))
    prompt = fixture.prompt(media=False)
    if not fixture.once("text_alone", lambda: fixture.generates(prompt)):
        raise Refused("it does not generate from text alone")
    return prompt


def three_rows(fixture: Fixture, index: int = 0) -> Prompt:
    return with_third_row(fixture.prompt(index), fixture.prompt(index, other=True))


def need_decoder_prompt(fixture: Fixture) -> None:
    if not fixture.once("decoder_prompt", lambda: fixture.generates(fixture.started(fixture.prompt()))):
        raise Refused("it takes no decoder prompt")


def with_decoder_prompt(fixture: Fixture, tokens: torch.Tensor, prompt: Prompt | None = None) -> Prompt:
    """An encoder-decoder's prompt, with `tokens` after the decoder's first."""
    need_decoder_prompt(fixture)
    return extended(fixture.started(prompt or fixture.prompt()), tokens, decoder=True)
