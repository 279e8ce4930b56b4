"""Draws layouts for a part, and shrinks each way in which it fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import hypothesis

from compilezoo.compat.drawing import without_local_constants
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Search
from compilezoo.engine.path_run import Finding, PathRun
from compilezoo.protocol.layout import Layout, Life
from compilezoo.terms import UNCOMPILED, PathName

_EXAMPLES, _COMPILED_EXAMPLES = 20, 2  # every layout compiles anew

Drawn = Layout | Life
RunLayout = Callable[[Drawn, Sequence[PathName]], list[PathRun]]


class _Shows(Exception):
    """Tells Hypothesis to shrink."""


def search(part: Search, paths: Sequence[PathName], seed: int, run_layout: RunLayout) -> list[PathRun]:
    """One run for each path, with the findings of the smallest layouts."""

    @cache
    def runs_of(layout: Drawn, is_compiled: bool) -> list[PathRun]:
        try:
            runs = run_layout(layout, paths if is_compiled else UNCOMPILED)
        except Refused:
            return []
        for run in runs:
            run.blame(layout=str(layout))
        return runs

    def run_on(path: PathName, layout: Drawn) -> PathRun | None:
        return next((run for run in runs_of(layout, path == "compiled") if run.path == path), None)

    return [_search_path(part, path, seed, partial(run_on, path)) for path in paths]


def _search_path(part: Search, path: PathName, seed: int, run_of: Callable[[Drawn], PathRun | None]) -> PathRun:
    def explore(visit: Callable[[PathRun], None]) -> None:
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=_COMPILED_EXAMPLES if path == "compiled" else _EXAMPLES,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        )
        @hypothesis.given(part.layouts)
        def holds(layout: Drawn) -> None:
            if run := run_of(layout):
                visit(run)

        with without_local_constants():
            holds()

    def smallest(finding: Finding) -> Finding:
        def look(run: PathRun) -> None:
            if same := [each for each in run.findings if each.failure.signature == finding.failure.signature]:
                raise _Shows(same[0])

        try:
            if path != "compiled" or finding.failure.stage not in UNCOMPILED:  # worth no further compile otherwise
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
