"""The caches that a caller brings, sized by the default cache after prefill: that tells what a user would know."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import transformers

from compilezoo.compat.caches import cache_parts, has_further_states, holds_keys
from compilezoo.compat.features import Refused, cache_argument
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import COMPILED_BY_HAND, UNCOMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.needs import need_cache, need_reusable_cache
from compilezoo.specimens.inputs import NEW_TOKENS

Shape = tuple[int, int, int]  # rows, heads and head size

BY_HAND_WITHOUT_CUDA_GRAPHS = (*UNCOMPILED, replace(COMPILED_BY_HAND, cuda_graphs=False))


@dataclass(frozen=True)
class OwnCache:
    """It is static on the paths that ask for a static cache, and dynamic on the others."""

    argument: str  # of generate()
    length: int
    encoder_length: int | None = None
    early_shapes: tuple[Shape, ...] = ()  # for early_initialization(), of the decoder's cache and then the encoder's

    def use(self, conversation: int = 0) -> Step:
        lengths = [length for length in (self.length, self.encoder_length) if length is not None]
        return Step(use_cache, conversation, self.argument, lengths, self.early_shapes)


def use_cache(
    session: Session, conversation: int, argument: str, lengths: Sequence[int], early_shapes: Sequence[Shape]
) -> None:
    """Passes this conversation's cache from now on, and makes it first if there is none."""
    if conversation not in session.caches:
        model = session.model
        config = model.config.get_text_config(decoder=True)
        if session.options.get("cache_implementation") == "static":
            halves = [transformers.StaticCache(config=config, max_cache_len=length) for length in lengths]
            for half, shape in zip(halves, early_shapes, strict=False):
                half.early_initialization(*shape, model.dtype, model.device)
        else:
            halves = [transformers.DynamicCache(config=config) for _ in lengths]
        session.caches[conversation] = transformers.EncoderDecoderCache(*halves) if len(halves) == 2 else halves[0]
    session.arguments |= {argument: session.caches[conversation], "cache_implementation": None}


def reset_cache(session: Session, conversation: int = 0) -> None:
    session.caches[conversation].reset()


def drop_last_token(session: Session, conversation: int) -> None:
    session.caches[conversation].crop(-1)


def copy_first_cache(session: Session, conversation: int) -> None:
    session.caches[conversation] = copy.deepcopy(session.caches[0])


def own_cache(fixture: Fixture, room: int) -> OwnCache:
    need_cache(fixture)
    own, *cross = (
        max((int(layer.get_seq_length()) for layer in half.layers if holds_keys(layer)), default=0)
        for half in cache_parts(fixture.prefilled[1]).values()
    )
    encoder_length = next(iter(cross), 0) if fixture.has_encoder else None
    return OwnCache(cache_argument(fixture.specimen.original), own + room, encoder_length)


def shape_of_keys(fixture: Fixture, half: str = "cache", beams: int = 1) -> Shape:
    layers = cache_parts(fixture.prefilled[1])[half].layers
    held = [layer for layer in layers if holds_keys(layer) and layer.keys.ndim == 4]
    sizes = {(*states.shape[:2], states.shape[-1]) for layer in held for states in (layer.keys, layer.values)}
    if len(sizes) != 1:
        raise Refused("early_initialization() takes one shape for all keys and values")
    rows, heads, width = sizes.pop()
    return rows * beams, heads, width


def compiled_by_hand(fixture: Fixture, name: str, calls: Sequence[Call], beams: int = 1) -> Part:
    """Prefill is compiled too, and a buffer that a CUDA graph makes is overwritten by the next.

    So on a GPU the cache is allocated beforehand, and where it cannot be, Inductor runs without CUDA graphs.
    """
    part = Part(name, calls, drivers=(*UNCOMPILED, COMPILED_BY_HAND))
    if not fixture.for_cuda_graphs:
        return part
    with suppress(Refused):
        need_reusable_cache(fixture)
        cache, halves = own_cache(fixture, NEW_TOKENS), cache_parts(fixture.prefilled[1])
        shapes = tuple(shape_of_keys(fixture, half, beams) for half in halves)
        if not has_further_states(fixture.prefilled[1]):
            first, *later = calls
            calls = [first, *(call.after(Step(reset_cache)) for call in later)]
            return replace(part, calls=calls, set_up=[replace(cache, early_shapes=shapes).use()])
    return replace(part, drivers=BY_HAND_WITHOUT_CUDA_GRAPHS)
