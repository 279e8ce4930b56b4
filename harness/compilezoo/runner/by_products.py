"""The results that one run of the core check yields beside its own."""

import pkgutil
from collections.abc import Iterator, Sequence

from compilezoo.catalogue import all_scenarios, scenario_named
from compilezoo.results.result import Case, Measurement, Result
from compilezoo.runner.cases import result_of, skipped
from compilezoo.runner.run import Run


def by_products(run: Run, core: Result) -> Iterator[Result]:
    """Yields the passes that follow from a core check's, for the scenario's backend and for the core check's."""
    if not (run.settings.takes_shortcuts and _yields(core) and core.outcome == "pass"):
        return
    for scenario in all_scenarios():
        if scenario.from_core and (measurement := pkgutil.resolve_name(scenario.from_core)(core)):
            for backend in {scenario.backend or core.backend, core.backend}:
                case = run.target(core).case.model_copy(update={"scenario": scenario.name, "backend": backend})
                if not skipped(run.registry, case):
                    yield result_of(run, case, measurement, earlier=[], seconds=0)


def jobs_of(cases: Sequence[Case]) -> list[list[Case]]:
    """Groups the cases that belong on one machine: a core check with those that it may yield."""
    jobs: dict[object, list[Case]] = {}
    for case in cases:
        is_shared = _yields(case) or scenario_named(case.scenario).from_core
        jobs.setdefault(case.name if is_shared else case.key, []).append(case)
    return list(jobs.values())


def _yields(case: Case) -> bool:
    return case.is_core and case.device == "cpu" and case.backend != "none" and not case.compile


def capture_from_core(core: Result) -> Measurement | None:
    """The core check has made the calls of `capture`, under the same inspection."""
    if core.reads_scalars or core.hinders_capture:  # fullgraph keeps a scalar in the graph, and by default it breaks
        return None
    parts = [part.model_copy(update={"name": "decode_step"}) for part in core.parts if part.name == "short_prompts"]
    parts[-1] = parts[-1].model_copy(update={"stage": "dynamo"})
    facts = core.model_dump(include={"model_type", "kind", "upstream_flag", "traits", "inputs", "graphs", "calls"})
    notes = ["from the core check's trace"]
    return Measurement(outcome="pass", parts=parts, paths=["static_cache", "dynamo"], notes=notes, **facts)
