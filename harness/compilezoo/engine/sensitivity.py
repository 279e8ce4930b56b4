"""Proves that agreement means something. Where it would not, the tiny model is at fault."""

from typing import Any

from compilezoo.compat.caches import cache_parts, layer_states
from compilezoo.engine.compare import TOLERANCE, Trace, gaps
from compilezoo.engine.reference import Reference
from compilezoo.engine.trace import STATIC_CACHE, Generation, generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.terms import Modality

_STEPS = 3
_VISIBLE = 100 * TOLERANCE


def require_meaningful_agreement(reference: Reference, generation: Generation) -> None:
    for cache in generation.caches:
        if cache.window and cache.window >= cache.tokens:
            raise HarnessError(f"a sliding window of the tiny model does not roll within {cache.tokens} tokens")
        if 0 < cache.encoder_tokens <= cache.tokens:
            raise HarnessError(
                f"the encoder's {cache.encoder_tokens} outputs fit in the decoder's cache of {cache.tokens}"
            )
    intact, parts = _run(reference, wiped=None)
    for part in parts:
        _require_visible(intact, _run(reference, wiped=part)[0], f"wiping the {part}")


def require_dependence_on_media(reference: Reference) -> list[Modality]:
    """Returns what the calls fed."""
    specimen = reference.specimen
    first_calls: dict[Modality, int] = {}
    for call in reversed(specimen.calls):
        first_calls |= dict.fromkeys(specimen.modalities(call), call)
    for modality, call in first_calls.items():
        if modality != "text":
            prompt, trace = specimen.prompt(call, reference.draws[call], redrawn=modality), reference.traces[call]
            other = generate(specimen.subject(), prompt, reference.options, along=trace)
            _require_visible(trace, other.trace, f"another {modality}")
    return sorted(first_calls, key=("text", "image", "video", "audio").index)


def _require_visible(intact: Trace, changed: Trace, change: str) -> None:
    if (gap := float(gaps(intact, changed).max())) < _VISIBLE:
        raise HarnessError(
            f"{change} moves the tiny model's logits by only {gap:.1g} of their spread, "
            "so agreement would prove nothing"
        )


def _run(reference: Reference, wiped: str | None) -> tuple[Trace, list[str]]:
    """An uncompiled static run that loses the `wiped` part of its cache after every step, and the parts' names."""
    specimen = reference.specimen
    names: dict[str, None] = {}

    def wipe(cache: Any) -> None:
        for name, part in cache_parts(cache).items():
            names[name] = None
            for layer in part.layers if name == wiped else ():
                for state in layer_states(layer):
                    state.zero_()

    steps = NEW_TOKENS if specimen.entry.adapter.decoders else _STEPS  # later stages need all of the earlier ones
    prompt, trace = reference.prompts[0], reference.traces[0]
    return generate(specimen.subject(), prompt, STATIC_CACHE, trace, steps, after_step=wipe).trace, list(names)
