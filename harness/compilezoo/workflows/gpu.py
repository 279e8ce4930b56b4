"""The whole GPU job, for a machine that is there for minutes: what tells most comes first, and it can be resumed."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from compilezoo.catalogue.built_in import CAPTURE
from compilezoo.errors import COULD_NOT_RUN, FAILED
from compilezoo.files import write_atomically
from compilezoo.processes import usable_cores
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports.html import html_page
from compilezoo.reports.markdown import markdown_summary
from compilezoo.reports.predictions import prediction_table
from compilezoo.results.journal import Journal
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.pool import spread_until
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run
from compilezoo.runner.schedule import Durations, longest_first
from compilezoo.runner.tools import require_tools_for
from compilezoo.runner.verdict import Verdict
from compilezoo.terms import Device
from compilezoo.workflows.canaries import CANARIES, HEALTHY, canary_problem

_GPU_BYTES_PER_WORKER = 4 * 2**30  # an allowance for its CUDA context, workspaces and graphs; not measured


@dataclass
class GpuJob:
    cache: ResultCache  # whose run's registry has the canaries
    selection: Selection
    folder: Path
    problems: list[str] = field(default_factory=list)  # of the harness, as the canaries show them

    def __post_init__(self) -> None:
        self.zoo = self.cache.run
        self.device: Device = self.selection.device or "cuda"
        self.record_path = self.folder / f"{self.device}.json"
        backend = self.selection.backend or "inductor"
        self.canaries = [Case(architecture=name, device=self.device, backend=backend) for name in CANARIES]
        require_tools_for(self.zoo, self.canaries)
        self.cases = in_order(self.zoo, self.selection)
        self.environment = self.zoo.environment(self.device)
        earlier = RunRecord.read(self.record_path).results if self.record_path.exists() else []
        self.results = {result.key: result for result in earlier if self.cache.may_keep(result)}

    @property
    def left(self) -> list[Case]:
        return [case for case in self.cases if case.key not in self.results]

    def run(self, deadline: float, workers: int | None) -> Iterator[tuple[Result, Verdict]]:
        """The canaries run every time, and stay out of the record. If the healthy one fails, so would the rest."""
        with closing(Journal(self.record_path, kept=list(self.results.values()))) as journal:
            journal.start(self.environment)
            unseen = set(CANARIES)
            workers = workers or workers_for(usable_cores(), self.zoo.servers.survey(self.device).free_gpu_bytes)
            cases = [*self.canaries, *self.left]
            for result, verdict in spread_until(deadline, self.zoo, self._run_case, cases, workers):
                if result.architecture not in unseen:
                    journal.add(result)
                    self.results[result.key] = result
                elif problem := canary_problem(result):
                    self.problems.append(f"{result.architecture} {problem}")
                unseen.discard(result.architecture)
                yield result, verdict
                if result.architecture == HEALTHY and not result.passed:
                    break
            else:
                self.problems += [f"{name} did not finish in time" for name in sorted(unseen)]
            journal.finish(self.environment, complete=not self.left)

    def _run_case(self, zoo: Run, case: Case) -> tuple[Result, Verdict]:
        if case.architecture in CANARIES:  # their failures are no surprise
            return run_case(replace(zoo, settings=replace(zoo.settings, retries=0)), case)
        return self.cache.run_case(case, zoo)

    def write_reports(self) -> list[Path]:
        record = RunRecord.read(self.record_path)
        registry = self.zoo.registry
        pages = {
            f"{self.device}.html": html_page(record, registry),
            f"{self.device}.md": markdown_summary(record, registry),
            f"{self.device}-capture.md": prediction_table(record, registry),
        }
        for name, page in pages.items():
            write_atomically(self.folder / name, page)
        return [self.record_path, *(self.folder / name for name in pages)]

    def exit_code(self) -> int:
        results = self.results.values()
        is_strict = self.zoo.has_reference_versions()
        if not self.problems and any(Verdict(result.status).is_red(is_strict) for result in results):
            return FAILED
        return COULD_NOT_RUN if self.problems or self.left or not any(each.was_checked for each in results) else 0


def workers_for(cores: int, free_gpu_bytes: int | None) -> int:
    return cores if free_gpu_bytes is None else max(min(cores, free_gpu_bytes // _GPU_BYTES_PER_WORKER), 1)


def in_order(zoo: Run, selection: Selection) -> list[Case]:
    """The covering set, the rest of the zoo, the compiled scenarios, the predictions, and the uncompiled scenarios."""
    nightly = plan_cases(zoo, replace(selection, tier="nightly", scenarios=None))
    traced = dict.fromkeys(case.architecture for case in nightly if case.scenario != "forward")
    predictions = [Case(architecture=name, scenario=CAPTURE.name, backend="eager") for name in traced]
    cases = [case for case in nightly if case.scenario != CAPTURE.name] + predictions

    def rank(case: Case) -> int:
        entry = zoo.registry.entry(case.architecture)
        if case.is_core:
            return 0 if entry and entry.covers and case.variant == DEFAULT_VARIANT else 1
        if case.scenario == CAPTURE.name:
            return 3
        return 4 if case.backend == "none" else 2

    quickest_first = reversed(longest_first(cases, Durations.bundled()))
    return sorted((case for case in quickest_first if case.architecture not in CANARIES), key=rank)
