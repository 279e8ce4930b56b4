"""The caches that a caller brings, sized by the default cache after prefill: that tells what a user would know."""

from contextlib import suppress
from dataclasses import replace

from compilezoo.compat.caches import cache_parts, has_further_states, holds_keys
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Context, OwnCache
from compilezoo.engine.fixture import Fixture
from compilezoo.scenarios.needs import need_cache, need_reusable_cache
from compilezoo.specimens.inputs import NEW_TOKENS


def own_cache(fixture: Fixture, room: int) -> OwnCache:
    need_cache(fixture)
    own, *cross = (
        max((int(layer.get_seq_length()) for layer in half.layers if holds_keys(layer)), default=0)
        for half in cache_parts(fixture.prefilled[1]).values()
    )
    return OwnCache(own + room, next(iter(cross), 0) if fixture.has_encoder else None)


def shape_of_keys(fixture: Fixture, half: str = "cache", beams: int = 1) -> tuple[int, int, int]:
    layers = cache_parts(fixture.prefilled[1])[half].layers
    held = [layer for layer in layers if holds_keys(layer) and layer.keys.ndim == 4]
    sizes = {(*states.shape[:2], states.shape[-1]) for layer in held for states in (layer.keys, layer.values)}
    if len(sizes) != 1:
        raise Refused("early_initialization() takes one shape for all keys and values")
    rows, heads, width = sizes.pop()
    return rows * beams, heads, width


def compiled_by_hand(fixture: Fixture, beams: int = 1) -> Context:
    """Prefill is compiled too, and a buffer that a CUDA graph makes is overwritten by the next.

    So on a GPU the cache is allocated beforehand, and where it cannot be, Inductor runs without CUDA graphs.
    """
    context = Context(compiled="forward")
    if not fixture.for_cuda_graphs:
        return context
    with suppress(Refused):
        need_reusable_cache(fixture)
        cache, halves = own_cache(fixture, NEW_TOKENS), cache_parts(fixture.prefilled[1])
        shapes = tuple(shape_of_keys(fixture, half, beams) for half in halves)
        if not has_further_states(fixture.prefilled[1]):
            return replace(context, cache=replace(cache, early_shapes=shapes))
    return replace(context, cuda_graphs=False)
