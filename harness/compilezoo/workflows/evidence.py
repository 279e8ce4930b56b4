"""Where `tag` gets its results: a fresh measurement, or a run record."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compilezoo.errors import HarnessError, UsageError, near_match
from compilezoo.registry.editing import RegistryEdit, set_keys
from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.findings import signature
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.cases import run_case
from compilezoo.runner.run import Run
from compilezoo.runner.verdict import judge
from compilezoo.settings import with_overrides
from compilezoo.terminal import some
from compilezoo.workflows.recording import by_run

Change = Callable[[Any], None]  # edits an entry's table


def results_to_tag(
    record: RunRecord, registry: Registry, name: str, wanted: Mapping[str, object], supported: bool
) -> list[Result]:
    """The results that the registry disagrees with, the widest first; or else the widest alone."""
    runs = by_run(_matching(record, registry, name, wanted))
    runs = [sorted(run, key=lambda result: (result.backend != "inductor", result.outcome == "pass")) for run in runs]
    results = [result for run in runs for result in run]
    verdicts = {result.key: judge(result, result, registry, record.environment) for result in results}
    results = [result.model_copy(update={"failure": verdicts[result.key].failure}) for result in results]
    failed = [result for result in results if result.outcome == "fail"]
    if supported:
        is_clean = (run for run in runs if all(result.outcome not in ("flaky", "fail", "error") for result in run))
        passes = [result for run in is_clean for result in run if result.outcome == "pass"]
        usable = [*passes, *(result for result in failed if verdicts[result.key].status == "unexpected pass")]
    else:
        usable = failed
    news = [result for result in usable if not verdicts[result.key].agrees]
    if not news and supported:
        return ([result for result in runs[0] if result.outcome != "pass"] or results)[:1]
    if not news:
        return (failed or results)[:1]
    ways = {signature(result.failure): result for result in reversed(news) if result.failure}
    if len(ways) > 1 and not supported:
        listed = "; ".join(f"{way} {text.label(result)}" for way, result in reversed(ways.items()))
        advice = "Choose with --scenario, --device, --dtype, --variant or --backend"
        raise UsageError(f"{news[0].architecture} fails in {len(ways)} ways, each needing a reason: {listed}. {advice}")
    return news


def _matching(record: RunRecord, registry: Registry, name: str, wanted: Mapping[str, object]) -> list[Result]:
    listed = registry.lookup(name)
    folded = name.strip().casefold()
    results = [
        result
        for result in record.results
        if result.architecture in listed
        or folded in (result.architecture.casefold(), (result.model_type or "").casefold())
    ]
    classes = sorted({result.architecture for result in results})
    if not classes:
        hint = near_match(name, {result.architecture for result in record.results})
        raise UsageError(f"the run record has no result for {name!r}.{hint}")
    if len(classes) > 1:
        raise UsageError(f"that stands for several classes; name one of {', '.join(classes)}")
    if matching := [each for each in results if all(getattr(each, key) == value for key, value in wanted.items())]:
        return matching
    asked = ", ".join(f"{key} {value}" for key, value in wanted.items())
    raise UsageError(f"the run record has no result for {classes[0]} with {asked}: {some(map(text.label, results), 4)}")


def overrides_change(settings: Sequence[str]) -> Change:
    """Turns KEY=VALUE settings into an edit of an entry's `config`."""
    with_overrides({}, settings)  # bad ones are refused before anything runs

    def change(entry: Any) -> None:
        set_keys(entry, {"config": with_overrides(entry["config"].unwrap() if "config" in entry else {}, settings)})

    return change


def trial_registry(run: Run, case: Case, overrides: Change) -> Registry:
    """The registry in which to try overrides. They reach a file only with a verdict."""
    edit = RegistryEdit(run.registry)
    model_type = ""
    stub = {}
    if case.architecture not in run.registry.listings:
        # The result tells the kind even if it fails.
        probe, _ = run_case(run, Case(architecture=case.architecture, backend="none"))
        if probe.kind is None:
            raise HarnessError(probe.failure.message if probe.failure else "; ".join(probe.notes))
        model_type = probe.model_type or ""
        stub = {"kind": probe.kind, "reason": "Not measured yet."}

    def change(entry: Any) -> None:
        overrides(entry)
        entry.update(stub)

    edit.change_entry(case.architecture, model_type, change)
    return edit.registry
