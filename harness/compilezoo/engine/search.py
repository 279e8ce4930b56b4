"""Draws layouts for a part, and shrinks each way in which it fails."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache, partial

import hypothesis

from compilezoo.compat.drawing import without_local_constants
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Search
from compilezoo.engine.drivers import CompilingDriver, Driver
from compilezoo.engine.path_run import Finding, PathRun
from compilezoo.terms import COMPILER_STAGES

_EXAMPLES, _COMPILED_EXAMPLES = 20, 2  # every layout compiles anew

RunLayout = Callable[[Hashable, bool], list[PathRun]]  # gets a layout, and whether to compile


class _Shows(Exception):
    """Tells Hypothesis to shrink."""


def search(part: Search, drivers: Sequence[Driver], seed: int, run_layout: RunLayout) -> list[PathRun]:
    """One run for each path, with the findings of the smallest layouts."""

    @cache
    def runs_of(layout: Hashable, is_compiled: bool) -> list[PathRun]:
        try:
            runs = run_layout(layout, is_compiled)
        except Refused:
            return []
        for run in runs:
            run.blame(layout=str(layout))
        return runs

    def run_with(driver: Driver, layout: Hashable) -> PathRun | None:
        runs = runs_of(layout, isinstance(driver, CompilingDriver))
        return next((run for run in runs if run.driver.name == driver.name), None)

    return [_search_path(part, driver, seed, partial(run_with, driver)) for driver in drivers]


def _search_path(part: Search, driver: Driver, seed: int, run_of: Callable[[Hashable], PathRun | None]) -> PathRun:
    compiles = isinstance(driver, CompilingDriver)

    def explore(visit: Callable[[PathRun], None]) -> None:
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=_COMPILED_EXAMPLES if compiles else _EXAMPLES,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        )
        @hypothesis.given(part.layouts)
        def holds(layout: Hashable) -> None:
            if run := run_of(layout):
                visit(run)

        with without_local_constants():
            holds()

    def smallest(finding: Finding) -> Finding:
        def look(run: PathRun) -> None:
            if same := [each for each in run.findings if each.failure.signature == finding.failure.signature]:
                raise _Shows(same[0])

        try:
            if not compiles or finding.failure.stage in COMPILER_STAGES:  # worth no further compile otherwise
                explore(look)
        except _Shows as shown:
            finding = shown.args[0]
        return finding

    runs: list[PathRun] = []
    explore(runs.append)
    if not runs:
        raise Refused("the config takes none of the layouts")
    distinct = {finding.failure.signature: finding for run in runs for finding in run.findings}
    return replace(
        next((run for run in runs if not run.refusal), runs[0]),
        findings=list(map(smallest, distinct.values())),
        gaps=[gap for run in runs for gap in run.gaps],
        counts=[counts for run in runs for counts in run.counts],
    )
