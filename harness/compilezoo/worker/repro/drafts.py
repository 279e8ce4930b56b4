"""Runs a failing case once more, and writes its scripts. Runs inside a job's process."""

from pathlib import Path as FilePath

from compilezoo.engine.trace import DEFAULT_CACHE
from compilezoo.results.result import Measurement
from compilezoo.scenarios.bench import Bench
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.run import run_scenario
from compilezoo.terms import Scenario, Stage
from compilezoo.worker.repro.script import write_script


def write_drafts(bench: Bench, scenario: Scenario, stage: Stage, title: str, drafts: list[FilePath]) -> Measurement:
    """The first draft draws its weights in a few lines. The second loads the very ones that failed."""

    def write(path: Path, shows: str = "") -> None:
        for draft, save_weights in zip(drafts, (False, True), strict=True):
            write_script(draft, title, path, shows, save_weights=save_weights)

    if scenario == "forward" and bench.specimen.entry.reference != "no_cache" and stage != "dynamic_cache":
        bench.basis = DEFAULT_CACHE
    if scenario != "search" or bench.layout:
        bench.on_statement = write  # the process may not survive the statement
    outcome = run_scenario(bench, scenario, stage)
    if outcome.found:
        write(outcome.bench.latest, outcome.found.shows)
    return outcome.measurement()
