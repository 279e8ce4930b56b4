"""What the models with planted faults must show, if the harness works on this device."""

from dataclasses import replace
from pathlib import Path

from compilezoo.registry.loading import Listing, Registry
from compilezoo.registry.schema import Entry, Pin
from compilezoo.results.result import Result

HEALTHY = "HealthyCanary"
_ONLY_IN_CUDA_GRAPHS = ("SyncsWithTheHost", "MovesACacheBuffer")
_ASSERTS = "IndexesOutOfRange"
CANARIES = (*_ONLY_IN_CUDA_GRAPHS, _ASSERTS, HEALTHY)


def with_canaries(registry: Registry) -> Registry:
    healthy = Entry(kind="decoder-only", supports_static_cache=True, module="compilezoo.worker.audit.canaries")
    pin = Pin(
        kind="exception",
        stage="static_cache",
        exception="IndexError",
        function="LlamaModel.forward",
        part="short_prompts",
    )
    asserts = healthy.model_copy(update={"supports_static_cache": False, "reason": "Planted.", "failure": pin})
    listings = {name: Listing(name, asserts if name == _ASSERTS else healthy, Path("llama.toml")) for name in CANARIES}
    return replace(registry, listings={**registry.listings, **listings})


def canary_problem(result: Result) -> str | None:
    if result.architecture == _ASSERTS:
        goes_on = any((part.name, part.outcome) == ("long_prompt", "pass") for part in result.parts)
        holds = result.status == "known failure" and goes_on
        return None if holds else "should fail as an IndexError does, and then go on to its next part"
    if result.architecture in _ONLY_IN_CUDA_GRAPHS and "cudagraphs" in result.stages:
        holds = {failure.stage for failure in result.failures} == {"cudagraphs"}
        return None if holds else "should fail with CUDA graphs, and only with them"
    return None if result.outcome == "pass" else "should pass"
