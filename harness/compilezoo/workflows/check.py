"""Turns the targets of `check` into cases, each with the run that can measure it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from compilezoo.catalogue import all_scenarios, scenario_named
from compilezoo.catalogue.built_in import FORWARD, OWN_CALLS
from compilezoo.errors import COULD_NOT_RUN, FAILED, HarnessError, UsageError
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, IdentifyRequest, Limits
from compilezoo.protocol.source import Identified, Source
from compilezoo.registry.loading import Listing, Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry
from compilezoo.results.moves import Moved, NotComparable
from compilezoo.results.result import Case, Result
from compilezoo.runner.plan import ALL, Selection, plan_cases
from compilezoo.runner.run import Run
from compilezoo.terms import ScenarioName
from compilezoo.workflows.locating import with_weights

REAL_WEIGHTS_TIMEOUT = 1800.0
# The model, and a copy of it in float64 for the reference. Models keep state, so each run has a copy of that again.
_BYTES_PER_PARAMETER = 4 + 2 * 8


@dataclass(frozen=True)
class Allowance:
    """The limits that were asked for. None leaves it to the size of the model."""

    seconds: float | None = None
    memory_gb: float | None = None

    def limits(self, *, real_weights: bool = False) -> Limits:
        seconds, memory_gb = DEFAULT_TIMEOUT, DEFAULT_MEMORY_GB
        if real_weights:
            seconds, memory_gb = REAL_WEIGHTS_TIMEOUT, round(psutil.virtual_memory().available / 2**30, 1)
        return Limits(seconds=self.seconds or seconds, memory_gb=self.memory_gb or memory_gb)


def plan_targets(
    run: Run, targets: Sequence[Source | str], selection: Selection, allowance: Allowance, *, own_dtype: bool
) -> list[tuple[Run, Case]]:
    """With `own_dtype`, real weights are checked as they were saved, where the scenario allows."""
    names = [target for target in targets if isinstance(target, str)]
    own = [target for target in targets if isinstance(target, Source)]
    if own and selection.variant not in (None, ALL, DEFAULT_VARIANT):
        raise UsageError(
            f"{own[0].name} has no such variant {selection.variant!r}: a model of your own has only its config"
        )
    if own and selection.cause:
        raise UsageError(f"{own[0].name}: --cause chooses among the registry's classes, and takes no model of your own")
    if run.settings.config and (real := next((source for source in own if source.real_weights), None)):
        raise UsageError(f"{real.name}: --config overrides a tiny config, and real weights have their own")
    of_registry = plan_cases(run, replace(selection, architectures=names or None)) if names or selection.cause else []
    planned = [(run, case) for case in of_registry]
    for source in dict.fromkeys(own):
        limits = allowance.limits(real_weights=source.real_weights)
        found = _identify(run, source, limits)
        settings = replace(run.settings, source=source, limits=limits)
        runner = Run(_registry_for(found, run.registry), settings, run.servers)
        alone = replace(selection, architectures=[found.architecture], variant=DEFAULT_VARIANT)
        if source.calls:
            alone = replace(alone, scenarios=[_for_calls(name, source) for name in selection.scenarios or ()])
        if own_dtype and source.real_weights and selection.scenarios == ["forward"]:
            alone = replace(alone, dtype=found.dtype)
        cases = plan_cases(runner, alone)  # may refuse, so before any download
        runner = replace(runner, settings=replace(settings, source=with_weights(source)))
        planned += [(runner, case.model_copy(update={"variant": source.variant})) for case in cases]
    return planned


def _for_calls(name: ScenarioName, source: Source) -> ScenarioName:
    if name == FORWARD.name:
        return OWN_CALLS.name
    if not scenario_named(name).serves:
        taking = ", ".join(scenario.name for scenario in all_scenarios() if scenario.serves)
        raise UsageError(
            f"{source.name}: an adapter or calls of your own take the place of a scenario, but for {taking}"
        )
    return name


def _identify(run: Run, source: Source, limits: Limits) -> Identified:
    found = run.servers.require(IdentifyRequest(source=source, limits=limits), about=source.name)
    if (needed := found.parameters * _BYTES_PER_PARAMETER / 2**30) > limits.memory_gb:
        raise HarnessError(
            f"{source.name}: too large for memory: checking {found.parameters:,} parameters takes about "
            f"{needed:.3g} GB, and the limit is {limits.memory_gb:g} GB. Check its shrunk config instead"
        )
    return found


def _registry_for(found: Identified, registry: Registry) -> Registry:
    """Lists the model alone, with the entry and rows of the nearest class that it descends from."""
    listings = {**registry.hidden, **registry.listings}
    base = next((listings[name] for name in found.lineage if name in listings), None)
    inherited = registry.resolved(base.architecture) if base else None
    entry = inherited or Entry(kind=found.kind, supports_static_cache=True)
    if any(variant.kind for variant in entry.variants.values()):  # a switch adds or removes the encoder
        entry = entry.model_copy(update={"kind": found.kind})
    listing = Listing(found.architecture, entry, Path(f"{found.model_type}.toml"), base.read_tables if base else dict)
    return replace(registry, listings={found.architecture: listing}, hidden=listings)


def exit_code(results: Sequence[Result], moves: Sequence[Moved | NotComparable | None] = ()) -> int:
    """Returns the exit code for what was measured, whatever the registry expects."""
    outcomes = {result.outcome for result in results}
    if "fail" in outcomes or any(isinstance(move, Moved) for move in moves):
        return FAILED
    is_whole = not outcomes & {"error", "not_run"} and any(result.passed for result in results)
    return 0 if is_whole and not any(moves) else COULD_NOT_RUN
