"""Both sides of each length at which a config says that the model behaves differently."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    LADDER,
    UNCOMPILED,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.scenarios.needs import need_own_prompt, text_alone, with_decoder_prompt
from compilezoo.specimens.media import Prompt
from compilezoo.specimens.sizes import is_count

# The first pattern that matches the whole key names the limit.
_LIMITS = {
    "original_length": r"original_max_position_embeddings",
    "positions": r"max_(target_)?position.*|max_seq_len|n_positions|n_ctx|context_length",
    "window": r"(?!max_window_layers).*window(_size|_len)?|local_attention|mem_len",
    "chunk": r".*chunk_(size|length)|(.*_)?block_size",
    "selection": r"index_topk|indexer_budget|index_pool_size|expert_capacity",
    "scale": r"rel_extent|floor_scale|log_scaling_n_floor",
}
_SHORTEST, _LONGEST = 4, 80  # a longer limit would use up the tiny vocabulary
# The prompt's length beyond the limit, and the new tokens. The last of these is chosen and never fed.
_SIDES = {
    "under": (-3, 3),
    "met_in_decode": (-2, 3),
    "crossed_in_decode": (-2, 5),
    "met_in_prefill": (0, 1),
    "crossed_in_prefill": (1, 3),
}
# These follow a longer call on the same model. Past the limit only prefill is compared, since a failure in decoding
# there would hide what that call left behind.
_AFTER_LONGER = {"under_after_longer": (-3, 3), "met_after_longer": (0, 1), "crossed_after_longer": (1, 1)}
_LONGER = (4, 2)


def thresholds(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_own_prompt(fixture)
    if not (limits := limits_of(fixture.specimen.original.config.get_text_config(decoder=True).to_dict())):
        raise Refused(f"its config has no limit from {_SHORTEST} to {_LONGEST} tokens")
    for limit, length in limits.items():
        for side, (beyond, new_tokens) in _SIDES.items():
            name, call = f"{limit}_{side}", Call(_prompt_of(fixture, length + beyond), new_tokens)
            # Learned positions end at their limit, and computed ones go on.
            if side.startswith("crossed") and not has_positions_for(fixture, length + beyond + new_tokens - 1):
                yield NotOffered(name, "it has no positions beyond the limit")
            else:
                yield Part(name, [call], drivers=LADDER if side.endswith("decode") else UNCOMPILED)
        yield from _after_a_longer_call(fixture, limit, length)


def _after_a_longer_call(fixture: Fixture, limit: str, length: int) -> Iterator[Part | NotOffered]:
    beyond, new_tokens = _LONGER
    if not has_positions_for(fixture, length + beyond + new_tokens - 1):
        yield from (NotOffered(f"{limit}_{side}", "it has no positions beyond the limit") for side in _AFTER_LONGER)
        return
    longer = Call(_prompt_of(fixture, length + beyond), new_tokens, references=[])
    for side, (beyond, new_tokens) in _AFTER_LONGER.items():
        call = Call(_prompt_of(fixture, length + beyond), new_tokens)
        yield Part(f"{limit}_{side}", [longer, call], drivers=UNCOMPILED)


def limits_of(config: Mapping[str, Any]) -> dict[str, int]:
    """By name. Of several limits with one length, the first stands for all."""
    values = {**config, **(config.get("rope_parameters") or {})}
    names: dict[int, str] = {}
    for name, pattern in _LIMITS.items():
        found = {value for key, value in values.items() if re.fullmatch(pattern, key) and is_count(value)}
        lengths = sorted(length for length in found - names.keys() if _SHORTEST <= length <= _LONGEST)
        names |= {length: name + (f"_{length}" if index else "") for index, length in enumerate(lengths)}
    return {name: length for length, name in names.items()}


def _prompt_of(fixture: Fixture, length: int) -> Prompt:
    """Text alone and without padding, so that the decoder's length is exact."""
    if fixture.has_encoder:
        return with_decoder_prompt(fixture, fixture.tokens(length - 1))
    text_alone(fixture)
    tokens = fixture.tokens(length)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def has_positions_for(fixture: Fixture, length: int) -> bool:
    return fixture.on_host.generates(_prompt_of(fixture.on_host, length), new_tokens=1)
