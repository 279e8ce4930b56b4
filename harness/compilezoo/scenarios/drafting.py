"""The ways of drafting tokens that `assisted` leaves out. They are parts of the scenario `options`."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import CONFIG_MAPPING

from compilezoo.compat.checkpoints import declared_keys
from compilezoo.compat.features import Refused, need_options
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    UNCOMPILED,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Step
from compilezoo.scenarios import drafters
from compilezoo.scenarios.needs import (
    FEW_TOKENS,
    if_offered,
    need_cache,
    need_tokenizer,
    text_alone,
    with_decoder_prompt,
)
from compilezoo.scenarios.prompts import extended, take_rows
from compilezoo.specimens.build import with_text_config

_ROOM = 64
_NEAR_THE_END = "_near_the_end"
_MTP = "num_mtp_layers"


def drafting(fixture: Fixture) -> Iterator[Part | NotOffered]:
    ways = {
        "lookup": _lookup,
        "early_exit": _early_exit,
        "other_tokenizer": _other_tokenizer,
        "mtp": _mtp,
        "draft_head": _draft_head,
    }
    for name, build in ways.items():
        yield if_offered(name, partial(build, fixture))
        yield if_offered(name + _NEAR_THE_END, partial(build, fixture))


def _early_exit(fixture: Fixture, name: str) -> Part:
    """It lowers the base model's num_hidden_layers, and is meant only for models that then stop there."""
    shallow = copy.deepcopy(fixture.specimen.original)
    base = shallow.base_model
    if fixture.has_encoder or base is shallow or not hasattr(base.config, "num_hidden_layers"):
        raise Refused("its decoder is not its base model")
    try:
        base.config.num_hidden_layers = 1
    except NotImplementedError as error:
        raise Refused("its num_hidden_layers cannot be set") from error
    if not fixture.generates(specimen=replace(fixture.specimen, original=shallow)):
        raise Refused("it does not stop after num_hidden_layers")
    return _drafted(fixture, name, {"assistant_early_exit": 1})


def _lookup(fixture: Fixture, name: str) -> Part:
    return _drafted(fixture, name, {"prompt_lookup_num_tokens": 2, "max_matching_ngram_size": 1})


def _other_tokenizer(fixture: Fixture, name: str) -> Part:
    need_tokenizer(fixture)
    if fixture.has_encoder:
        raise Refused("its assistant would need an encoder, and would be handed the source's tokens untranslated")
    return _drafted(fixture, name, {}, Step(drafters.assistant_with_other_tokenizer))


def _mtp(fixture: Fixture, name: str) -> Part:
    need_options(["use_mtp"])
    specimen = fixture.specimen
    config = specimen.original.config.get_text_config()
    if not fixture.is_own and not getattr(config, _MTP, True):  # a checkpoint that has such layers sets it
        key = _MTP if _MTP in declared_keys(type(config)) else config.attribute_map[_MTP]
        specimen = fixture.once(_MTP, lambda: with_text_config(fixture.specimen, {key: 1}))
    if not getattr(specimen.original.config.get_text_config(), _MTP, None):
        raise Refused("it has no layers for multi-token prediction")
    try:
        specimen.original.config.get_mtp_config()
    except ValueError as error:
        raise Refused("its config does not say of which type its layers for multi-token prediction are") from error
    return replace(_drafted(fixture, name, {}, Step(drafters.mtp_layers)), specimen=specimen)


def _draft_head(fixture: Fixture, name: str) -> Part:
    kind = drafters.head_type(fixture.specimen.original)
    if kind not in CONFIG_MAPPING:
        raise Refused("transformers has no draft head for it")
    is_dflash = hasattr(CONFIG_MAPPING[kind], "target_layer_ids")
    return _drafted(fixture, name, {}, Step(drafters.dflash_head if is_dflash else drafters.shared_kv_head))


def _drafted(fixture: Fixture, name: str, options: Mapping[str, Any], *steps: Step) -> Part:
    """Drafts must not change greedy decoding. The prompt ends as its text began, so that a lookup finds one."""
    # Near the end a draft is longer than what is left to generate, and the cache has no room to spare.
    new_tokens, room = (2, {}) if name.endswith(_NEAR_THE_END) else (FEW_TOKENS, {"max_cache_len": _ROOM})
    need_options([*options, *room])
    need_cache(fixture)
    text = fixture.tokens(2 * FEW_TOKENS + 1)
    text = torch.cat([text, text[:, :1]], dim=1)
    if fixture.has_encoder:
        prompt = with_decoder_prompt(fixture, text)
    else:
        prompt = extended(text_alone(fixture), text, decoder=False)
    greedy = Call(take_rows(prompt, [1]), new_tokens, {"output_logits": True}, is_steered=False)
    return Part(name, [greedy.varied(options={**greedy.options, **options, **room}, steps=steps)], drivers=UNCOMPILED)
