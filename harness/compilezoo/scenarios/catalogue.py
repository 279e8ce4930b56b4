"""The scenarios by name."""

from collections.abc import Iterable
from typing import Any

from compilezoo.engine.calls import Part, Search
from compilezoo.engine.fixture import Fixture, first_decoder_only
from compilezoo.engine.run import ScenarioFunction
from compilezoo.errors import UsageError, cause_of
from compilezoo.extensions import added_scenarios
from compilezoo.results.result import Case
from compilezoo.scenarios import (
    caching,
    capture,
    context,
    decoding,
    media,
    memory,
    numerics,
    options,
    outputs,
    own_calls,
    pairs,
    state,
    switches,
    thresholds,
    tracing,
)
from compilezoo.scenarios.forward import forward
from compilezoo.specimens.build import Specimen
from compilezoo.terms import OWN_CALLS, Scenario


def _search(fixture: Fixture) -> Iterable[Part | Search]:
    from compilezoo.scenarios.layouts import layouts  # Hypothesis is slow to import

    return layouts(fixture)


def _life(fixture: Fixture) -> Iterable[Search]:
    from compilezoo.scenarios.lives import lives

    return lives(fixture)


FUNCTIONS: dict[Scenario, ScenarioFunction] = {
    "forward": forward,
    "no_cache": caching.no_cache,
    "padding": caching.padding,
    "cache_reuse": caching.cache_reuse,
    "multi_turn": caching.multi_turn,
    "chunked_prefill": caching.chunked_prefill,
    "shapes": caching.shapes,
    "prefill": tracing.prefill,
    "beam": decoding.beam,
    "sample": decoding.sample,
    "stopping": decoding.stopping,
    "assisted": decoding.assisted,
    "embeds": decoding.embeds,
    "outputs": outputs.outputs,
    "attention": numerics.attention,
    "half": numerics.half,
    "memory": memory.memory,
    "whole_generate": tracing.whole_generate,
    "export": tracing.export,
    "export_onnx": tracing.export_onnx,
    "export_generate": tracing.export_generate,
    "search": _search,
    "capture": capture.capture,
    "experts": numerics.experts,
    "dynamic": numerics.dynamic,
    "context": context.context,
    "thresholds": thresholds.thresholds,
    "options": options.options,
    "pairs": pairs.pairs,
    "state": state.state,
    "life": _life,
    "switches": switches.switches,
    "media": media.media,
    OWN_CALLS: own_calls.own_calls,
}


def scenario_function(name: Scenario) -> ScenarioFunction:
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    try:
        function: ScenarioFunction = added_scenarios()[name].load()
    except Exception as error:
        raise UsageError(f"the scenario {name} does not load: {cause_of(error)}") from error
    return function


def prepare(specimen: Specimen, case: Case, **settings: Any) -> tuple[ScenarioFunction, Fixture]:
    # In half precision the core check's tolerance means nothing, and `half` has the rule that does.
    is_half = case.scenario == "forward" and not (case.is_core or specimen.is_real)
    scenario = scenario_function("half" if is_half else case.scenario)
    specimen = specimen if case.is_core or case.scenario == "capture" else first_decoder_only(specimen)
    for_cuda_graphs = "cudagraphs" in case.stages
    return scenario, Fixture(specimen, case.dtype, for_cuda_graphs=for_cuda_graphs, **settings)
