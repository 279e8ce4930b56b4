"""The engine: each part of a scenario, on each path, against the reference. One failure stops nothing else."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from compilezoo.compat.cuda import is_device_error
from compilezoo.compat.features import Refused
from compilezoo.engine.agreement import comparisons, tokens_to_follow, uninformative
from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call, NotOffered, Pairs, Part, Search
from compilezoo.engine.compare import TOLERANCE, gaps
from compilezoo.engine.covering import Covering, Features
from compilezoo.engine.diagnosis import Mismatch
from compilezoo.engine.drivers import DEFAULT_CACHE, NO_CACHE, CompilingDriver, Driver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.path_run import Finding, PathRun
from compilezoo.engine.references import ReferenceRun
from compilezoo.engine.rules import Observation
from compilezoo.engine.trace import Generation, ModelRaised
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import MemoryUse, PartResult
from compilezoo.specimens.build import Specimen
from compilezoo.terms import PathName, Stage

ScenarioFunction = Callable[[Fixture], Iterable[Part | NotOffered | Search | Pairs]]

_DRAWS = 4
_DOUBTS = {
    "dynamic_cache": "the default cache differs from no cache and from the static cache, so no cache is the reference",
    "no_cache": "it fails `no_cache`, so the default cache is the reference",
}


class Spoiled(BaseException):
    """Nothing runs in this process any more, as after a device-side assert. No Exception, or Hypothesis would go on."""

    def __init__(self, run: PathRun) -> None:
        super().__init__(run.part.name)
        self.run = run


@dataclass
class Engine:
    fixture: Fixture
    compilation: Compilation | None = None
    deaths: Sequence[PartResult] = ()  # paths that ended an earlier process, and are not run again
    on_start: Callable[[PathRun], None] = lambda _run: None
    narrows: bool = False  # a mismatch of the compiled path is bisected within Inductor, and not watched
    last_uncompiled: Stage = "static_cache"  # or the last of the scenario's own stages

    @property
    def last_stage(self) -> Stage:
        return self.compilation.stage if self.compilation else self.last_uncompiled

    def run(
        self, scenario: ScenarioFunction, names: Collection[str] | None = None, finished: Collection[str] = ()
    ) -> Iterator[list[PathRun]]:
        """The runs of each part in turn, or of those named. A scenario that raises Refused offers no further part."""
        for part in scenario(self.fixture):
            if isinstance(part, Pairs):
                # Which parts follow depends on how the earlier ones ended, so those that are finished run again.
                all_runs = self._run_pairs(part, names)
                yield from (self._diagnosed(runs) for runs in all_runs if runs[0].part.name not in finished)
            elif part.name in finished or (names is not None and part.name not in names):
                continue
            elif isinstance(part, NotOffered):
                yield self._refused(part)
            elif isinstance(part, Search):
                from compilezoo.engine.search import search  # Hypothesis is slow to import

                drivers, seed = self._usable(part.drivers), self.fixture.specimen.seed
                yield self._diagnosed(search(part, drivers, seed, partial(self._run_layout, part)))
            else:
                rebuild = partial(_part_named, part.name, scenario)
                yield self._diagnosed(self._run_without_ties(part, rebuild, compiles=True))

    def _refused(self, part: NotOffered) -> list[PathRun]:
        empty, skip = Part(part.name, []), {"refusal": part.reason, "skip_kind": part.kind}
        return [self._new_run(empty, driver, NO_CACHE, **skip) for driver in self._usable(part.drivers)]

    def _run_pairs(self, pairs: Pairs, names: Collection[str] | None) -> Iterable[list[PathRun]]:
        run = partial(self._run_features, pairs)
        if names is None:
            return Covering(pairs, run)
        return (run(features, None) for features in map(pairs.features_in, names) if features)

    def _run_features(self, pairs: Pairs, features: Features, paths: Collection[PathName] | None) -> list[PathRun]:
        name = pairs.name_of(features)

        def build(fixture: Fixture) -> Part:
            part = pairs.part_for(fixture, features, name)
            return replace(part, drivers=[each for each in part.drivers if paths is None or each.name in paths])

        try:
            part = build(self.fixture)
        except Refused as refusal:
            return self._refused(NotOffered(name, str(refusal), refusal.kind))
        return self._run_without_ties(part, build, compiles=True)

    def _usable(self, drivers: Sequence[Driver]) -> list[Driver]:
        return [driver for driver in drivers if self.compilation or not isinstance(driver, CompilingDriver)]

    def _diagnosed(self, runs: list[PathRun]) -> list[PathRun]:
        """The first mismatch of each path. One that a path has inherited is the earlier path's, with its module."""
        found: dict[object, dict[str, Any]] = {}
        for run in runs:
            finding = next((each for each in run.findings if each.failure.divergence), None)
            if not (finding and finding.comparison and (at := finding.failure.divergence)):
                continue
            if (key := (finding.failure.stage, at.call, at.step)) not in found:
                compilation = run.driver.compilation(self.compilation)
                mismatch = Mismatch(run, finding.comparison, at, self._specimen(run.part), compilation, self.on_start)
                place = mismatch.place_in_inductor() if compilation and self.narrows else mismatch.first_wrong_module()
                found[key] = place | mismatch.texts()
            run.amend(finding, **found[key])
        return runs

    def _run_layout(self, search: Search, layout: Hashable, compiles: bool) -> list[PathRun]:
        part = search.part_for(self.fixture, layout)
        return self._run_without_ties(part, lambda fixture: search.part_for(fixture, layout), compiles)

    def _run_without_ties(self, part: Part, rebuild: Callable[[Fixture], Part], compiles: bool) -> list[PathRun]:
        """A mismatch beside a tied top-k choice proves nothing, unless it comes back with every other prompt."""
        runs = self._run_part(part, compiles)
        for draw in range(1, _DRAWS):
            if not any(self._meets_tie(run, finding) for run in runs for finding in run.findings):
                break
            runs = self._run_part(rebuild(replace(self.fixture, draw=draw)), compiles)
        return runs

    def _run_part(self, part: Part, compiles: bool) -> list[PathRun]:
        runs, reference = self._run_uncompiled(part)
        for driver in self._usable(part.drivers):
            if compiles and isinstance(driver, CompilingDriver):
                runs.append(self._run_path(part, driver, reference))
        for earlier, later in pairwise(runs):
            later.inherit(earlier)
        return runs

    def _run_uncompiled(self, part: Part) -> tuple[list[PathRun], Driver]:
        """Also returns the reference that can be trusted. Only a failure is worth asking which that is."""
        drivers = [driver for driver in part.drivers if not isinstance(driver, CompilingDriver)]
        first, *fallback = part.reference
        runs, reference = [self._run_path(part, driver, first) for driver in drivers], first
        is_wrong = any(failure.kind in ("mismatch", "exception") for run in runs for failure in run.failures)
        if not (is_wrong and fallback and (doubted := self.fixture.on_host.doubted_reference)):
            return runs, reference
        if doubted is first:
            self.fixture.references.notes[_DOUBTS[doubted.name]] = None
            reference = fallback[0]
            runs = [self._run_path(part, driver, reference) for driver in drivers]
        if doubted is DEFAULT_CACHE and drivers[0].name == DEFAULT_CACHE.name:
            runs[0] = self._new_run(part, drivers[0], reference, refusal="the default cache fails `no_cache`")
        if doubted is NO_CACHE and first is DEFAULT_CACHE:
            self._blame_both_caches(runs[0])
        return runs, reference

    def _run_path(self, part: Part, driver: Driver, reference: Driver) -> PathRun:
        run = self._new_run(part, driver, reference)
        if death := next((each for each in self.deaths if (each.name, each.path) == (part.name, driver.name)), None):
            run.findings = list(map(Finding, death.failures))
            if death.skip:
                run.refusal, run.skip_kind = death.skip.reason, death.skip.kind
            return run
        self.on_start(run)
        try:
            references = self._references(run)
            if run.findings:
                run.blame(stage="dynamic_cache", in_reference=True)
            elif not run.refusal:
                self._make_calls(run, references)
        except Refused as refusal:
            run.refusal, run.skip_kind = str(refusal), refusal.kind
        if run.error and (is_device_error(run.error) or (run.findings and not self.fixture.generates())):
            raise Spoiled(run)
        return run

    def _references(self, run: PathRun) -> list[list[ReferenceRun]]:
        part, found = run.part, []
        settings = run.reference, part.half_dtype
        for index, call in enumerate(part.calls):
            calls = [call] if call.references is None else call.references
            try:
                found.append([self.fixture.references.run(self._specimen(part), each, *settings) for each in calls])
            except ModelRaised as raised:
                run.add_error(index, raised)
                break
            run.references += found[-1]
            for violation in filter(None, map(uninformative, found[-1])):
                run.add_violation(index, violation)
        return found

    def _make_calls(self, run: PathRun, references: Sequence[Sequence[ReferenceRun]]) -> None:
        part = run.part
        if compilation := run.driver.compilation(self.compilation):
            run.counter = GraphCounter(compilation)
            run.counts = run.counter.calls
        try:
            caller = Caller(self._specimen(part), run.driver, run.counter)
            for call, its_references in zip(part.calls, references, strict=True):
                run.followed.append(tokens_to_follow(call, its_references))
                self._judge(run, call, its_references, caller.make(call, run.followed[-1]))
        except ModelRaised as raised:
            index = len(run.traces)
            if raised.before:
                self._compare(run, part.calls[index], references[index], raised.before)
            run.add_error(index, raised)
        if run.counter and not run.counter.reached_backend:
            run.blame(stage="dynamo")

    def _compare(self, run: PathRun, call: Call, references: Sequence[ReferenceRun], generation: Generation) -> None:
        index, trace = len(run.traces), generation.trace
        run.traces.append(trace)
        for comparison in comparisons(call, references, generation):
            if generation.is_cut_short:
                comparison = comparison.up_to(trace.tokens.shape[1])
            run.gaps.append(comparison.gap(trace))
            if violation := comparison.violation(trace):
                run.add_violation(index, violation, comparison)

    def _judge(self, run: PathRun, call: Call, references: Sequence[ReferenceRun], generation: Generation) -> None:
        index = len(run.traces)
        run.caches += generation.caches[:1]
        self._compare(run, call, references, generation)
        expected = references[0].generation if references else None
        recipe = self.fixture.specimen.recipe
        seen = Observation(call, generation, expected, run.stage, recipe, run.counter, not run.findings)
        for rule in (*run.driver.rules, *call.rules):
            if violation := rule(seen):
                run.add_violation(index, violation)
        if memory := generation.memory:
            label = f"{run.part.name}, {run.stage}"
            run.memory.append(MemoryUse(call=label, cache=memory.cache[-1], peak=memory.peak, retained=memory.retained))

    def _meets_tie(self, run: PathRun, finding: Finding) -> bool:
        if finding.comparison is None or finding.failure.symptom != "wrong_logits":
            return False
        call = finding.comparison.reference.call
        return self.fixture.references.meets_tie(self._specimen(run.part), call, run.reference)

    def _blame_both_caches(self, run: PathRun) -> None:
        """Where no cache, the default cache and the static cache give three results, the default cache errs first."""
        uncached = self.fixture.on_host.replayed(NO_CACHE)
        for finding in run.findings:
            if uncached and finding.comparison and (at := finding.failure.divergence):
                default = finding.comparison.reference.generation.trace
                if gaps(uncached[at.call - 1], default)[at.row, at.step - 1] > TOLERANCE:
                    run.amend(finding, stage="dynamic_cache", message="no cache and the two caches give three results")

    def _new_run(self, part: Part, driver: Driver, reference: Driver, **fields: Any) -> PathRun:
        stage = driver.stage(self.compilation)
        return PathRun(part, driver.after(*part.set_up), reference.after(*part.reference_set_up), stage, **fields)

    def _specimen(self, part: Part) -> Specimen:
        return part.specimen or self.fixture.specimen


def _part_named(name: str, scenario: ScenarioFunction, fixture: Fixture) -> Part:
    return next(part for part in scenario(fixture) if isinstance(part, Part) and part.name == name)
