"""Proves that agreement means something. Where it would not, the tiny model is at fault."""

from typing import Any

from compilezoo import compat
from compilezoo.checks.compare import TOLERANCE, Trace, gaps
from compilezoo.checks.reference import Reference
from compilezoo.checks.trace import STATIC_CACHE, Generation, generate
from compilezoo.errors import HarnessError
from compilezoo.specimens.build import Specimen

_STEPS = 3
_VISIBLE = 100 * TOLERANCE


def require_rolled_windows(generation: Generation) -> None:
    if generation.window >= generation.cached_tokens:
        raise HarnessError(f"a sliding window of the tiny model does not roll within {generation.cached_tokens} tokens")


def require_dependence_on_cache(specimen: Specimen, reference: Reference) -> None:
    intact, parts = _run(specimen, reference, wiped=None)
    for part in parts:
        damaged, _ = _run(specimen, reference, wiped=part)
        if (gap := float(gaps(intact, damaged).max())) < _VISIBLE:
            raise HarnessError(
                f"wiping the {part} moves the tiny model's logits by only {gap:.1g} of their spread, "
                "so agreement would prove nothing"
            )


def _run(specimen: Specimen, reference: Reference, wiped: str | None) -> tuple[Trace, list[str]]:
    """An uncompiled static run that loses the `wiped` part of its cache after every step, and the parts' names."""
    parts: dict[str, Any] = {}

    def wipe(_model: Any, _arguments: Any, keywords: dict[str, Any], output: Any) -> None:
        parts.update(compat.cache_parts(compat.find_cache([*output.values(), *keywords.values()])))
        for layer in parts[wiped].layers if wiped else ():
            for state in compat.layer_states(layer):
                state.zero_()

    model = specimen.model()
    model.register_forward_hook(wipe, with_kwargs=True)
    generation = generate(model, reference.prompts[0], STATIC_CACHE, along=reference.traces[0], steps=_STEPS)
    return generation.trace, list(parts)
