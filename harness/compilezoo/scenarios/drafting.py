"""The ways of drafting tokens, and the parts of the scenario `options` that leave the drafts as they come."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from transformers import CONFIG_MAPPING

from compilezoo.compat.checkpoints import declared_keys
from compilezoo.compat.features import Refused, need_options
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import UNCOMPILED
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
from compilezoo.scenarios.tokenizer import other_tokenizer, piece_tokenizer
from compilezoo.specimens.build import Specimen, with_text_config
from compilezoo.specimens.media import Prompt

_ROOM = 64
_MTP = "num_mtp_layers"


@dataclass(frozen=True)
class Way:
    """What a call needs to draft tokens in one way."""

    options: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    specimen: Specimen | None = None


def looping_text(fixture: Fixture) -> torch.Tensor:
    """It ends as it began, so that a lookup finds a draft."""
    text = fixture.tokens(2 * FEW_TOKENS + 1)
    return torch.cat([text, text[:, :1]], dim=1)


def drafting_prompt(fixture: Fixture) -> Prompt:
    """One row, as drafts need."""
    if fixture.has_encoder:
        return take_rows(with_decoder_prompt(fixture, looping_text(fixture)), [1])
    return take_rows(extended(text_alone(fixture), looping_text(fixture), decoder=False), [1])


def _assistant(fixture: Fixture) -> Way:
    """It never drafts the token that a lookup drafts first, so its distribution is not the model's."""
    return Way(steps=(Step(drafters.erring_assistant, [int(looping_text(fixture)[1, 1])]),))


def _lookup(_fixture: Fixture) -> Way:
    return Way({"prompt_lookup_num_tokens": 2, "max_matching_ngram_size": 1})


def _early_exit(fixture: Fixture) -> Way:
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
    return Way({"assistant_early_exit": 1})


def _with_tokenizer(make_tokenizer: Callable[[Any], Any], fixture: Fixture) -> Way:
    need_tokenizer(fixture)
    if fixture.has_encoder:
        raise Refused("its assistant would need an encoder, and would be handed the source's tokens untranslated")
    return Way(steps=(Step(drafters.assistant_with_other_tokenizer, make_tokenizer),))


def _mtp(fixture: Fixture) -> Way:
    need_options(["use_mtp"])
    specimen = fixture.specimen
    config = specimen.original.config.get_text_config()
    if not fixture.is_own and not getattr(config, _MTP, True):  # a checkpoint that has such layers sets it
        key = _MTP if _MTP in declared_keys(type(config)) else config.attribute_map[_MTP]
        specimen = with_text_config(fixture.specimen, {key: 1})
    if not getattr(specimen.original.config.get_text_config(), _MTP, None):
        raise Refused("it has no layers for multi-token prediction")
    try:
        specimen.original.config.get_mtp_config()
    except ValueError as error:
        raise Refused("its config does not say of which type its layers for multi-token prediction are") from error
    return Way(steps=(Step(drafters.mtp_layers),), specimen=specimen)


def _draft_head(fixture: Fixture) -> Way:
    kind = drafters.head_type(fixture.specimen.original)
    if kind not in CONFIG_MAPPING:
        raise Refused("transformers has no draft head for it")
    is_dflash = hasattr(CONFIG_MAPPING[kind], "target_layer_ids")
    return Way(steps=(Step(drafters.dflash_head if is_dflash else drafters.shared_kv_head),))


WAYS: dict[str, Callable[[Fixture], Way]] = {
    "assistant": _assistant,
    "lookup": _lookup,
    "early_exit": _early_exit,
    "other_tokenizer": partial(_with_tokenizer, other_tokenizer),
    "finer_tokenizer": partial(_with_tokenizer, piece_tokenizer),
    "mtp": _mtp,
    "draft_head": _draft_head,
}


def way_named(fixture: Fixture, name: str) -> Way:
    way = fixture.once(("way", name), partial(WAYS[name], fixture))
    need_options(way.options)
    need_cache(fixture)
    return way


def drafting(fixture: Fixture) -> Iterator[Part | NotOffered]:
    """Near the end a draft is longer than what is left to generate, and the cache has no room to spare."""
    for way in ("lookup", "early_exit", "other_tokenizer", "mtp", "draft_head"):
        yield if_offered(way, partial(_drafted, fixture, way, FEW_TOKENS, {"max_cache_len": _ROOM}))
        yield if_offered(f"{way}_near_the_end", partial(_drafted, fixture, way, 2, {}))


def _drafted(fixture: Fixture, way_name: str, new_tokens: int, room: Mapping[str, int], name: str) -> Part:
    """Drafts must not change greedy decoding."""
    way = way_named(fixture, way_name)
    need_options(room)
    greedy = Call(drafting_prompt(fixture), new_tokens, {"output_logits": True}, is_steered=False)
    call = greedy.varied(options={**greedy.options, **way.options, **room}, steps=way.steps)
    return Part(name, [call], drivers=UNCOMPILED, specimen=way.specimen)
