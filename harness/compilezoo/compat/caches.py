"""Caches and their layers."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache


def find_cache(values: Any) -> Any:
    """The cache among a call's arguments or outputs. Its name varies by release and by model."""
    return next((value for value in values if isinstance(value, Cache)), None)


def cache_parts(cache: Any) -> dict[str, Any]:
    if isinstance(cache, EncoderDecoderCache):
        return {"cache": cache.self_attention_cache, "cross-attention cache": cache.cross_attention_cache}
    return {"cache": cache}


def is_static(cache: Any) -> bool:
    return cache is not None and not any(
        isinstance(part, DynamicCache) or any(isinstance(layer, DynamicLayer) for layer in part.layers)
        for part in cache_parts(cache).values()
    )


@dataclasses.dataclass(frozen=True)
class CacheShape:
    is_static: bool  # and written to
    window: int = 0  # of the widest sliding layer
    tokens: int = 0
    encoder_tokens: int = 0
    slots: int = 0  # of the longest layer


def cache_shape(cache: Any) -> CacheShape:
    if not is_static(cache) or not any(list(layer_states(layer)) for layer in cache_parts(cache)["cache"].layers):
        return CacheShape(is_static=False)
    own, *cross = ([layer for layer in part.layers if holds_keys(layer)] for part in cache_parts(cache).values())
    return CacheShape(
        is_static=True,
        window=max((window_of(layer) for layer in own), default=0),
        tokens=max((int(layer.get_seq_length()) for layer in own), default=0),
        encoder_tokens=max((int(layer.get_seq_length()) for layers in cross for layer in layers), default=0),
        slots=max((layer.keys.shape[-2] for layer in own if layer.keys.ndim > 1), default=0),
    )


def holds_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None


def window_of(layer: Any) -> int:
    """Returns the size of a layer's window, or 0 if it does not slide."""
    return int(getattr(layer, "sliding_window", layer.max_cache_len)) if getattr(layer, "is_sliding", False) else 0


def is_rolling(layer: Any) -> bool:
    return bool(layer.cumulative_length_int > window_of(layer))


def recurrent_states(layer: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for name in ("conv_states", "recurrent_states"):
        states = getattr(layer, name, None)
        by_index = states if isinstance(states, dict) else {0: states}
        for index, state in by_index.items():
            if state is not None:
                yield f"{name}[{index}]", state


def layer_states(layer: Any) -> Iterator[torch.Tensor]:
    """Whatever a cache layer remembers: keys and values, convolution and recurrent states, compressed streams."""
    for value in vars(layer).values():
        if isinstance(value, dict):
            value = list(value.values())
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, torch.Tensor) and item.is_floating_point())


def cache_states(cache: Any) -> Iterator[torch.Tensor]:
    return (tensor for tensor in cache_tensors(cache) if tensor.is_floating_point() and tensor.numel())


def is_cache_like(value: Any) -> bool:
    """Whether this is a cache, a layer of one, or an audio encoder's convolution cache, which is no Cache."""
    return isinstance(value, Cache) or type(value).__name__.endswith(("Cache", "Layer"))


def cache_tensors(holder: Any) -> Iterator[torch.Tensor]:
    """Every tensor that a cache keeps alive, wherever it keeps it."""
    if isinstance(holder, torch.Tensor):
        yield holder
    elif isinstance(holder, dict):
        yield from cache_tensors(list(holder.values()))
    elif isinstance(holder, list | tuple):
        for item in holder:
            yield from cache_tensors(item)
    elif is_cache_like(holder):
        yield from cache_tensors(vars(holder))


def own_layers(cache: Any) -> list[Any]:
    """Returns the cache layers of the decoder's self-attention."""
    return list(getattr(cache_parts(cache)["cache"], "layers", ()))


def has_further_states(cache: Any) -> bool:
    """Whether a layer holds more than keys and values, which are all that early_initialization() allocates."""
    return any(len(list(layer_states(layer))) > 2 or list(recurrent_states(layer)) for layer in own_layers(cache))


def key_dtypes(cache: Any) -> set[torch.dtype]:
    layers = (layer for part in cache_parts(cache).values() for layer in getattr(part, "layers", ()))
    return {states.dtype for layer in layers if holds_keys(layer) for states in (layer.keys, layer.values)}


def cache_content(cache: Any) -> tuple[int, list[torch.Tensor]]:
    """The tokens that the decoder's cache holds, and copies of its states without the empty slots."""
    keyed = [(layer, int(layer.get_seq_length())) for layer in own_layers(cache) if holds_keys(layer)]
    states = [
        state[..., :length, :] for layer, length in keyed for state in (layer.keys, layer.values) if state.ndim > 1
    ]
    states += [state for layer in own_layers(cache) for _, state in recurrent_states(layer)]
    return max((length for _, length in keyed), default=0), [state.clone() for state in states]
