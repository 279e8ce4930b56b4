"""Gets a case's scenario function, and the engine that runs it."""

import pkgutil
from typing import Any

from compilezoo.catalogue import scenario_named
from compilezoo.engine.fixture import Fixture, first_decoder_only
from compilezoo.engine.run import Engine, ScenarioFunction
from compilezoo.errors import UsageError, error_line
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import Case
from compilezoo.specimens.build import Specimen
from compilezoo.terms import ScenarioName


def scenario_function(name: ScenarioName) -> ScenarioFunction:
    """Its module is imported only now, so a case pays for no other scenario's libraries."""
    reference = scenario_named(name).function
    try:
        function: ScenarioFunction = pkgutil.resolve_name(reference)
    except Exception as error:
        raise UsageError(f"the scenario {name} does not load: {error_line(error)}") from error
    return function


def prepare(
    specimen: Specimen, case: Case, compilation: Compilation | None = None, **facts: Any
) -> tuple[Engine, ScenarioFunction]:
    """`facts` are further fields of the fixture."""
    # In half precision the core check's tolerance means nothing, and `half` has the rule that does.
    is_half = case.scenario == "forward" and not (case.is_core or specimen.is_real)
    scenario = scenario_named("half" if is_half else case.scenario)
    if not scenario.whole_pipeline or case.dtype != "float32":
        specimen = first_decoder_only(specimen)
    fixture = Fixture(specimen, case.dtype, for_cuda_graphs="cudagraphs" in case.stages, **facts)
    engine = Engine(fixture, compilation, last_uncompiled=scenario.last_uncompiled)
    return engine, scenario_function(scenario.name)
