"""Runs a scenario on each path in turn, and names the first that is wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from compilezoo.compat.features import Refused
from compilezoo.engine.compare import first_divergence
from compilezoo.engine.forward import COMPILED_CALLS
from compilezoo.engine.reference import TieWatch, eager_reference
from compilezoo.engine.trace import DEFAULT_CACHE, STATIC_CACHE, ModelRaised
from compilezoo.results.result import Measurement
from compilezoo.scenarios import caching, decoding, memory, numerics, tracing
from compilezoo.scenarios.bench import Bench, Found
from compilezoo.scenarios.path import UNCOMPILED, Path
from compilezoo.specimens.build import Specimen
from compilezoo.terms import COMPILED_ONLY, Scenario, Stage

ScenarioFunction = Callable[[Path], None]

_DRAWS = 4


def _search(path: Path) -> None:
    from compilezoo.scenarios.search import search  # Hypothesis is slow to import

    search(path)


def _forward(path: Path) -> None:
    """The core check's calls, for a script to be made of them; checks.forward gives the verdict."""
    for call in path.bench.specimen.calls[: COMPILED_CALLS if path.counter else None]:
        path.require_within_budget(path.check(path.bench.prompt(call)))
    path.require_no_new_graph("the second prompt has the shape of the first")


FUNCTIONS: dict[Scenario, ScenarioFunction] = {
    "forward": _forward,
    "no_cache": caching.no_cache,
    "padding": caching.padding,
    "cache_reuse": caching.cache_reuse,
    "multi_turn": caching.multi_turn,
    "chunked_prefill": caching.chunked_prefill,
    "shapes": caching.shapes,
    "prefill": caching.prefill,
    "beam": decoding.beam,
    "sample": decoding.sample,
    "stopping": decoding.stopping,
    "assisted": decoding.assisted,
    "embeds": decoding.embeds,
    "outputs": decoding.outputs,
    "attention": numerics.attention,
    "half": numerics.half,
    "memory": memory.memory,
    "whole_generate": tracing.whole_generate,
    "export": tracing.export,
    "export_generate": tracing.export_generate,
    "search": _search,
}


@dataclass(frozen=True)
class Outcome:
    bench: Bench
    paths: list[Stage]
    found: Found | None = None

    def measurement(self) -> Measurement:
        bench, failure = self.bench, self.found and self.found.failure
        return Measurement(
            outcome="fail" if failure else "pass" if self.paths else "not_applicable",
            failure=failure and failure.model_copy(update={"during": bench.latest.during}),
            inputs=list(bench.inputs),
            calls=bench.calls,
            graphs=sum(call.graphs for call in bench.calls),
            max_gap=max(bench.gaps, default=None),
            notes=list(bench.notes),
            paths=self.paths,
            memory=bench.memory,
        )


def run_scenario(bench: Bench, scenario: Scenario, last: Stage) -> Outcome:
    """The uncompiled paths, and the compiled one if `last` is a stage of compilation."""
    stages = [*(() if scenario in COMPILED_ONLY else UNCOMPILED), *(() if last in UNCOMPILED else (last,))]
    if scenario != "forward":
        bench.specimen = _first_decoder_only(bench.specimen)
    if not stages:
        bench.notes["it has only a compiled path, and the backend is none"] = None
    outcome = _run_without_ties(bench, FUNCTIONS[scenario], stages)
    if outcome.found is None or scenario == "no_cache":
        return outcome

    # Where plain decoding already depends on the cache, `no_cache` says so, and would drown what this scenario is for.
    core = eager_reference(bench.specimen)
    if core.options["use_cache"] and core.uncached and not first_divergence(core.uncached, core.traces):
        return outcome
    try:
        static = [call.trace for call in core.replay(STATIC_CACHE)]
    except ModelRaised:
        static = None
    if not core.options["use_cache"] or (core.uncached and static and not first_divergence(core.uncached, static)):
        bench, note = replace(bench), "the default cache fails `no_cache`, so its path is left out"
        stages = [stage for stage in stages if stage != "dynamic_cache"]
    else:
        bench, note = replace(bench, basis=DEFAULT_CACHE), "it fails `no_cache`, so the default cache is the reference"
    bench.notes[note] = None
    return _run_without_ties(bench, FUNCTIONS[scenario], stages)


def _first_decoder_only(specimen: Specimen) -> Specimen:
    """The later models of a pipeline are fed by the first, in ways that a caller has no say in."""
    adapter = specimen.entry.adapter.model_copy(update={"decoders": specimen.entry.adapter.decoders[:1]})
    return replace(specimen, entry=specimen.entry.model_copy(update={"adapter": adapter}))


def _run_without_ties(bench: Bench, scenario: ScenarioFunction, stages: Sequence[Stage]) -> Outcome:
    """A mismatch beside a tied top-k choice proves nothing, unless it comes back with every other prompt."""
    for _ in range(_DRAWS - 1):
        outcome = _run(bench, scenario, stages)
        if outcome.found is None or outcome.found.failure.kind != "mismatch":
            return outcome
        with (watch := TieWatch()):
            _run(replace(bench, on_statement=lambda _path: None), scenario, UNCOMPILED[:1])
        if not watch.saw_tie:
            return outcome
        notes, bench = bench.notes, replace(bench, draw=bench.draw + 1)
        bench.notes |= notes
    return _run(bench, scenario, stages)


def _run(bench: Bench, scenario: ScenarioFunction, stages: Sequence[Stage]) -> Outcome:
    checked: list[Stage] = []
    for stage in stages:
        path = bench.latest = Path(bench, stage)
        try:
            scenario(path)
        except Refused as refusal:
            bench.notes[f"{path.during}: not offered: {refusal}" if path.during else str(refusal)] = None
        except Found as found:
            return Outcome(bench, [*checked, stage], found)
        if path.comparisons:
            checked.append(stage)
    return Outcome(bench, checked)
