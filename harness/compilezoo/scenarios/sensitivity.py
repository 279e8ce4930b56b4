"""Proves that agreement means something. Where it would not, the tiny model is at fault."""

from functools import partial
from typing import Any

from compilezoo.compat.caches import cache_parts, layer_states
from compilezoo.engine.compare import TOLERANCE, Trace, gaps, is_informative
from compilezoo.engine.drivers import (
    STATIC_CACHE,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, uses_static_cache
from compilezoo.engine.trace import generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt

_STEPS = 3
_VISIBLE = 100 * TOLERANCE


def require_sound_reference(fixture: Fixture) -> None:
    """Every step runs, with logits that say something and that depend on each kind of media."""
    fixture.once("sound", partial(_require_sound_reference, fixture))


def _require_sound_reference(fixture: Fixture) -> None:
    specimen, traces = fixture.specimen, list(map(fixture.decoded, fixture.plain_prompts()))
    steps = NEW_TOKENS * max(len(specimen.recipe.calling.decoders), 1)
    for trace in traces:
        if trace.tokens.shape[1] != steps:
            raise HarnessError(f"the tiny model stopped after {trace.tokens.shape[1]} of {steps} tokens")
        if not is_informative(trace):
            raise HarnessError("the tiny model's eager logits are not finite, or are all equal")
    first_uses = {modality: index for index in reversed(specimen.calls) for modality in fixture.modalities(index)}
    for modality, index in first_uses.items():
        if modality != "text":
            prompt = specimen.prompt(index, fixture.draw_without_ties(index), redrawn=modality)
            other = generate(specimen.subject(), prompt, fixture.plain.options, along=traces[index])
            _require_visible(traces[index], other.trace, f"another {modality}")


def could_have_failed(fixture: Fixture, seen: Observation) -> None:
    """A rule for a call that agreed with a static cache. It blames the tiny model, never the architecture."""
    if seen.stage != "static_cache" or not seen.is_right_so_far or uses_static_cache(seen):
        return
    for cache in seen.generation.caches:
        if cache.window and cache.window >= cache.tokens:
            raise HarnessError(f"a sliding window of the tiny model does not roll within {cache.tokens} tokens")
        if fixture.has_encoder and 0 < cache.encoder_tokens <= cache.tokens:  # only its prompts are made that long
            raise HarnessError(
                f"the encoder's {cache.encoder_tokens} outputs fit in the decoder's cache of {cache.tokens}"
            )
    intact, names = _run(fixture, seen.call.inputs, wiped=None)
    for name in names:
        _require_visible(intact, _run(fixture, seen.call.inputs, wiped=name)[0], f"wiping the {name}")


def _require_visible(intact: Trace, changed: Trace, change: str) -> None:
    if (gap := float(gaps(intact, changed).max())) < _VISIBLE:
        raise HarnessError(
            f"{change} moves the tiny model's logits by only {gap:.1g} of their spread, "
            "so agreement would prove nothing"
        )


def _run(fixture: Fixture, prompt: Prompt, wiped: str | None) -> tuple[Trace, list[str]]:
    """An uncompiled static run that loses the `wiped` half of its cache after every step, and the halves' names."""
    specimen = fixture.specimen
    names: dict[str, None] = {}

    def wipe(cache: Any) -> None:
        for name, half in cache_parts(cache).items():
            names[name] = None
            for layer in half.layers if name == wiped else ():
                for state in layer_states(layer):
                    state.zero_()

    steps = NEW_TOKENS if specimen.recipe.calling.decoders else _STEPS  # later stages need all of the earlier ones
    generation = generate(specimen.subject(), prompt, STATIC_CACHE.options, fixture.decoded(prompt), steps, wipe)
    return generation.trace, list(names)
