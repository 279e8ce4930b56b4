"""The engine: each part of a scenario, on each path, against the reference. One failure stops nothing else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from compilezoo.compat.cuda import is_device_error
from compilezoo.compat.features import Refused
from compilezoo.engine.agreement import comparisons, tokens_to_follow, uninformative
from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call, NotOffered, Observation, Part, Search
from compilezoo.engine.compare import TOLERANCE, gaps
from compilezoo.engine.diagnosis import Mismatch
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.path_run import Finding, PathRun
from compilezoo.engine.references import ReferenceRun
from compilezoo.engine.rules import ALWAYS
from compilezoo.engine.trace import NO_CACHE, Generation, ModelRaised, cache_options
from compilezoo.protocol.layout import Layout, Life
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import MemoryUse, PartResult
from compilezoo.specimens.build import Specimen
from compilezoo.terms import PATHS, UNCOMPILED, PathName, ReferenceCache

ScenarioFunction = Callable[[Fixture], Iterable[Part | NotOffered | Search]]

_DRAWS = 4
_DOUBTS: dict[ReferenceCache, str] = {
    "default_cache": "the default cache differs from no cache and from the static cache, so no cache is the reference",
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

    @property
    def paths(self) -> Sequence[PathName]:
        return PATHS if self.compilation else UNCOMPILED

    def run(
        self, scenario: ScenarioFunction, wanted: Callable[[str], bool] = lambda _name: True
    ) -> Iterator[list[PathRun]]:
        """The runs of each part in turn. A scenario that raises Refused offers no further part."""
        for part in scenario(self.fixture):
            if not wanted(part.name):
                continue
            if isinstance(part, NotOffered):
                skip = {"refusal": part.reason, "skip_kind": part.kind}
                yield [self._new_run(Part(part.name, []), path, **skip) for path in self.paths]
            elif isinstance(part, Search):
                from compilezoo.engine.search import search  # Hypothesis is slow to import

                seed = self.fixture.specimen.seed
                yield self._diagnosed(search(part, self.paths, seed, partial(self._run_layout, part)))
            else:
                rebuild = partial(_part_named, part.name, scenario)
                yield self._diagnosed(self._run_without_ties(part, rebuild, self.paths))

    def _diagnosed(self, runs: list[PathRun]) -> list[PathRun]:
        """The first mismatch of each path. One that a path has inherited is the earlier path's, with its module."""
        found: dict[object, dict[str, Any]] = {}
        for run in runs:
            finding = next((each for each in run.findings if each.failure.divergence), None)
            if not (finding and finding.comparison and (at := finding.failure.divergence)):
                continue
            if (key := (finding.failure.stage, at.call, at.step)) not in found:
                compilation = self.compilation if run.path == "compiled" else None
                mismatch = Mismatch(run, finding.comparison, at, self._specimen(run.part), compilation, self.on_start)
                found[key] = (
                    mismatch.place_in_inductor() if compilation and self.narrows else mismatch.first_wrong_module()
                ) | mismatch.texts()
            run.amend(finding, **found[key])
        return runs

    def _run_layout(self, search: Search, layout: Layout | Life, paths: Sequence[PathName]) -> list[PathRun]:
        part = search.part_for(self.fixture, layout)
        return self._run_without_ties(part, lambda fixture: search.part_for(fixture, layout), paths)

    def _run_without_ties(
        self, part: Part, rebuild: Callable[[Fixture], Part], paths: Sequence[PathName]
    ) -> list[PathRun]:
        """A mismatch beside a tied top-k choice proves nothing, unless it comes back with every other prompt."""
        runs = self._run_part(part, paths)
        for draw in range(1, _DRAWS):
            if not any(self._meets_tie(run, finding) for run in runs for finding in run.findings):
                break
            runs = self._run_part(rebuild(replace(self.fixture, draw=draw)), paths)
        return runs

    def _run_part(self, part: Part, paths: Sequence[PathName]) -> list[PathRun]:
        runs = self._run_uncompiled(part)
        if "compiled" in paths and "compiled" in part.paths:
            runs.append(self._run_path(part, "compiled", runs[-1].reference_cache))
        for earlier, later in pairwise(runs):
            later.inherit(earlier)
        return runs

    def _run_uncompiled(self, part: Part) -> list[PathRun]:
        """Only a failure is worth asking whether the reference can be trusted."""
        cache, *fallback = part.reference_caches
        runs = [self._run_path(part, path, cache) for path in part.paths if path != "compiled"]
        is_wrong = any(failure.kind in ("mismatch", "exception") for run in runs for failure in run.failures)
        if not (is_wrong and fallback and (doubted := self.fixture.on_host.doubted_cache)):
            return runs
        if doubted == cache:
            self.fixture.references.notes[_DOUBTS[doubted]] = None
            runs = [self._run_path(part, run.path, fallback[0]) for run in runs]
        if doubted == "default_cache" and runs[0].path == "dynamic_cache":
            runs[0] = self._new_run(part, "dynamic_cache", refusal="the default cache fails `no_cache`")
        if doubted == "no_cache" and cache == "default_cache":
            self._blame_both_caches(runs[0])
        return runs

    def _run_path(self, part: Part, path: PathName, cache: ReferenceCache) -> PathRun:
        run = self._new_run(part, path, reference_cache=cache)
        if death := next((each for each in self.deaths if (each.name, each.path) == (part.name, path)), None):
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
        settings = run.reference_cache, part.reference_context, part.half_dtype
        for index, call in enumerate(part.calls):
            calls = [call] if call.references is None else call.references
            try:
                found.append([self.fixture.references.run(self._specimen(part), each, *settings) for each in calls])
            except ModelRaised as raised:
                run.add_error(index, raised)
                break
            for violation in filter(None, map(uninformative, found[-1])):
                run.add_violation(index, violation)
        return found

    def _make_calls(self, run: PathRun, references: Sequence[Sequence[ReferenceRun]]) -> None:
        part = run.part
        asked = self.compilation if run.path == "compiled" else None
        counter = GraphCounter(part.context.compilation(asked)) if asked else None
        run.counts, run.counter = counter.calls if counter else [], counter
        try:
            caller = Caller(self._specimen(part), part.context, cache_options(run.path), counter)
            for call, its_references in zip(part.calls, references, strict=True):
                run.followed.append(tokens_to_follow(call, its_references))
                self._judge(run, call, its_references, caller.make(call, run.followed[-1]))
        except ModelRaised as raised:
            index = len(run.traces)
            if raised.before:
                self._compare(run, part.calls[index], references[index], raised.before)
            run.add_error(index, raised)
        if counter and not counter.reached_backend:
            run.blame(stage="dynamo")

    def _compare(self, run: PathRun, call: Call, references: Sequence[ReferenceRun], generation: Generation) -> None:
        index, trace = len(run.traces), generation.trace
        run.traces.append(trace)
        for comparison in comparisons(call, references, generation):
            if generation.is_cut_short:
                comparison = comparison.up_to(trace.tokens.shape[1])
            run.gaps.append(comparison.gap(trace))
            if violation := comparison.violation(trace, run.reference_cache):
                run.add_violation(index, violation, comparison)

    def _judge(self, run: PathRun, call: Call, references: Sequence[ReferenceRun], generation: Generation) -> None:
        index = len(run.traces)
        run.caches += generation.caches[:1]
        self._compare(run, call, references, generation)
        expected, entry = references[0].generation if references else None, self.fixture.specimen.entry
        seen = Observation(
            call, generation, expected, run.stage, entry, run.counter, not run.findings, run.part.context
        )
        for rule in (*ALWAYS, *call.rules):
            if violation := rule(seen):
                run.add_violation(index, violation)
        if memory := generation.memory:
            label = f"{run.part.name}, {run.stage}"
            run.memory.append(MemoryUse(call=label, cache=memory.cache[-1], peak=memory.peak, retained=memory.retained))

    def _meets_tie(self, run: PathRun, finding: Finding) -> bool:
        if finding.comparison is None or finding.failure.symptom != "wrong_logits":
            return False
        call, part = finding.comparison.reference.call, run.part
        return self.fixture.references.meets_tie(
            self._specimen(part), call, run.reference_cache, part.reference_context
        )

    def _blame_both_caches(self, run: PathRun) -> None:
        """Where no cache, the default cache and the static cache give three results, the default cache errs first."""
        uncached = self.fixture.on_host.replayed(NO_CACHE)
        for finding in run.findings:
            if uncached and finding.comparison and (at := finding.failure.divergence):
                default = finding.comparison.reference.generation.trace
                if gaps(uncached[at.call - 1], default)[at.row, at.step - 1] > TOLERANCE:
                    run.amend(finding, stage="dynamic_cache", message="no cache and the two caches give three results")

    def _new_run(self, part: Part, path: PathName, **fields: Any) -> PathRun:
        if path != "compiled":
            return PathRun(part, path, path, **fields)
        assert self.compilation
        return PathRun(part, path, self.compilation.stage, **fields)

    def _specimen(self, part: Part) -> Specimen:
        return part.specimen or self.fixture.specimen


def _part_named(name: str, scenario: ScenarioFunction, fixture: Fixture) -> Part:
    return next(part for part in scenario(fixture) if isinstance(part, Part) and part.name == name)
