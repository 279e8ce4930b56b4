"""Cuts a stack down to the fewest layers that still hold every kind of layer."""

import re
from collections.abc import Mapping
from typing import Any

from compilezoo.specimens.sizes import is_count

DEPTH = 2
DECODER_DEPTH = 3  # behind an encoder: a cache that is sized by the encoder's depth must come out too short

_MAIN_DEPTH_KEYS = ("num_hidden_layers", "num_layers", "n_layers", "n_layer", "num_blocks", "depth")
_LAYER_LISTS = ("layer_types", "layers_block_type", "attn_layers")
_DECODER_DEPTH = re.compile(r"(num_)?decoder_layers|decoder_num(_hidden)?_layers")
_ENCODER_DEPTH = re.compile(r"(num_)?encoder_layers|encoder_num(_hidden)?_layers")
_OTHER_DEPTH = re.compile(r"(?!num_sparse).*_(en|de)coder_layers|num_global_layers|layers")
_TAPPED = re.compile(r"vision_feature_layers?|accept_hidden_layer")
# Configs tell their layers apart by a list with one value per layer, or by a key like these.
_CYCLE = re.compile(r"block_types")
_INDICES = re.compile(r".*(_layers|_layer_ids|_indices|_indexes|_idxs)")
_FIRST_N = re.compile(r"first_k_dense_replace|num_dense_(layers|blocks)|max_window_layers|moe_layer_start_index")
_PERIOD = re.compile(r".*(_sparse_step|_layer_period|_layer_step|_layer_interval|_every_n_layers|_window_pattern)")
_OFFSET = re.compile(r".*_layer_offset")


def shrink_layers(
    values: Mapping[str, Any], derived: set[str], *, depth: int, keep_pattern: bool, has_encoder: bool
) -> dict[str, Any]:
    """New values for the keys that count or describe layers.

    Without `keep_pattern` the stack is cut to its first `depth` layers, and the config derives its pattern again.
    """
    changes: dict[str, Any] = {}
    # A causal head leaves its config's encoder unbuilt, yet sizes even its eager cache by that depth.
    # So does a model whose encoder's depth goes by the plain name for depth.
    is_sized_by_encoder = has_encoder and {"num_layers", "num_decoder_layers"} <= values.keys()
    has_deeper_decoder = has_encoder and not is_sized_by_encoder
    encoder_depth, decoder_depth = (DEPTH, DECODER_DEPTH) if has_deeper_decoder else (DECODER_DEPTH, DEPTH)
    if is_sized_by_encoder and keep_pattern:
        depth = encoder_depth
    for key, value in values.items():
        if _DECODER_DEPTH.fullmatch(key):
            changes[key] = decoder_depth
        elif _ENCODER_DEPTH.fullmatch(key):
            changes[key] = encoder_depth
        elif _CYCLE.fullmatch(key) and value:
            changes[key] = list(dict.fromkeys(value))
        elif _TAPPED.fullmatch(key) and value is not None:
            changes[key] = [_near(layer) for layer in value] if isinstance(value, list | tuple) else _near(value)
        elif not is_count(value) or key in derived:
            continue
        elif _OTHER_DEPTH.fullmatch(key) or _PERIOD.fullmatch(key):
            changes[key] = min(value, DEPTH)
        elif _OFFSET.fullmatch(key):
            changes[key] = 1

    depth_key = main_depth_key(values)
    listed_depth = next((len(values[key]) for key in _LAYER_LISTS if values.get(key)), 0)
    if not (full_depth := values[depth_key] if depth_key else listed_depth):
        return changes
    traits = _traits(values, full_depth)
    if keep_pattern:
        kept = _covering_layers(list(traits.values()), full_depth, depth)
    else:
        kept = list(range(min(depth, full_depth)))
        traits = {key: trait for key, trait in traits.items() if key not in derived}
    for key, trait in traits.items():
        picked = [trait[layer] for layer in kept]
        if _FIRST_N.fullmatch(key):
            changes[key] = sum(picked)
        elif len(values[key]) == full_depth:
            changes[key] = list(range(len(kept))) if trait == list(range(full_depth)) else picked
        else:
            changes[key] = [index for index, listed in enumerate(picked) if listed]
    return changes | {depth_key: len(kept)} if depth_key else changes


def _near(layer: int) -> int:
    return max(-DEPTH, min(layer, DEPTH - 1))


def main_depth_key(values: Mapping[str, Any]) -> str | None:
    return next((key for key in _MAIN_DEPTH_KEYS if is_count(values.get(key))), None)


def _traits(values: Mapping[str, Any], depth: int) -> dict[str, list[Any]]:
    """Maps each key that describes layers to what it says of each layer."""
    traits: dict[str, list[Any]] = {}
    for key, value in values.items():
        if _FIRST_N.fullmatch(key) and is_count(value):
            traits[key] = [layer < value for layer in range(depth)]
        elif isinstance(value, list | tuple) and len(value) == depth:
            traits[key] = list(value)
        elif isinstance(value, list | tuple) and _INDICES.fullmatch(key) and all(type(i) is int for i in value):
            traits[key] = [layer in value for layer in range(depth)]
    return traits


def _covering_layers(traits: list[list[Any]], full_depth: int, at_least: int) -> list[int]:
    """The first layer, then greedily those that add the most unseen traits, in their original order."""
    traits = [trait for trait in traits if trait != list(range(full_depth))]  # "every layer" is no distinction
    shown = [{(index, repr(trait[layer])) for index, trait in enumerate(traits)} for layer in range(full_depth)]
    kept = [0]
    unseen = set().union(*shown) - shown[0]
    while unseen or len(kept) < min(at_least, full_depth):
        best = max((layer for layer in range(full_depth) if layer not in kept), key=lambda i: len(shown[i] & unseen))
        kept.append(best)
        unseen -= shown[best]
    return sorted(kept)
