"""The zoo's part in one pytest run: its options, its summary, its record and its exit status."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from compilezoo.errors import HarnessError, UsageError
from compilezoo.files import require_writable
from compilezoo.processes import die_with_parent, without_collections
from compilezoo.protocol.requests import Limits
from compilezoo.pytest_plugin.options import LEFT, ZOO_TEST, was_asked_for
from compilezoo.pytest_plugin.summary import reasons_for_running, summary_lines
from compilezoo.registry.loading import configured_overlay, load_registry
from compilezoo.reports import text
from compilezoo.reports.triage import likely_causes
from compilezoo.results.journal import Journal
from compilezoo.results.result import Case, Environment
from compilezoo.runner.plan import Selection, parse_scenarios
from compilezoo.runner.releases import require_releases
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.store import DEFAULT_FOLDER, Store
from compilezoo.runner.verdict import Verdict
from compilezoo.settings import compile_settings
from compilezoo.spelling import backend_name, device_name
from compilezoo.terminal import printable
from compilezoo.workflows.suite import CaseReport, Plan, Policy, plan_suite, problems_of, releases_of, report_case

LAST_RUN = "last-run.json"  # in the store: the record of a run that names no other
_HOW_TO_GO_ON = "The record there is marked incomplete; --zoo-resume finishes it."


class ZooSession:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[CaseReport] = []
        self._lost: list[str] = []
        self._left = 0
        self._started = time.time()
        self._problems: list[str] = []
        self._store = Store(config.invocation_params.dir / (config.option.zoo_cache or DEFAULT_FOLDER).expanduser())
        self._record_path = self._path(config.option.zoo_report) or self._store.folder / LAST_RUN
        self._journal: Journal | None = None
        self._from_controller: dict[str, Any] | None = getattr(config, "workerinput", None)
        if self._from_controller and self._from_controller.get("zoo_is_child"):
            die_with_parent()

    @cached_property
    def zoo(self) -> Run:
        options = self._config.option
        # Not from rootdir, which pytest moves when an option's value happens to be an existing path.
        overlay = self._path(options.zoo_registry) or configured_overlay(self._config.invocation_params.dir)
        limits = Limits(**_given(seconds=options.zoo_timeout, memory_gb=options.zoo_memory))
        settings = RunSettings(
            limits, takes_shortcuts=options.zoo_tier != "nightly", **_given(retries=options.zoo_retries)
        )
        registry = load_registry(overlay)
        return Run(registry.without_overrides() if options.zoo_no_overrides else registry, settings)

    @cached_property
    def _cache(self) -> ResultCache:
        return ResultCache(self.zoo, self._store)

    @property
    def cases(self) -> list[Case]:
        return self.plan.cases

    @cached_property
    def plan(self) -> Plan:
        if self._from_controller and "zoo_plan" in self._from_controller:
            with without_collections():
                return Plan.model_validate_json(self._from_controller["zoo_plan"])
        options = self._config.option
        require_releases(for_suite=True)
        selection = self._selection()
        resumed = self._record_path if options.zoo_resume else None
        timed_run = self._path(options.zoo_durations)
        with without_collections():
            plan = plan_suite(self._cache, selection, timed_run, options.zoo_shard, resumed, bool(options.zoo_changed))
        if options.zoo_budget:
            plan.deadline = self._started + options.zoo_budget
        return plan

    def _selection(self) -> Selection:
        options = self._config.option
        names = None
        if options.zoo_arch:
            names = [name for name in ",".join(options.zoo_arch).split(",") if name.strip()]
            if not names:
                raise UsageError("--zoo-arch names no architecture")
        choices = _given(
            architectures=names,
            device=None if options.zoo_device is None else device_name(options.zoo_device),
            backend=None if options.zoo_backend is None else backend_name(options.zoo_backend),
            compile=compile_settings(options.zoo_compile, "--zoo-compile"),
            tier=options.zoo_tier,
            dtype=options.zoo_dtype,
            seed=options.zoo_seed,
            variant=options.zoo_variant,
            cause=options.zoo_cause,
        )
        scenarios = None if options.zoo_scenario is None else parse_scenarios(options.zoo_scenario)
        return Selection(**choices, scenarios=scenarios)

    def report_case(self, case: Case) -> tuple[CaseReport, Verdict]:
        options = self._config.option
        policy = Policy(
            reuses=bool(options.zoo_changed),
            is_strict=bool(options.zoo_strict),
            fails_on_flaky=bool(options.zoo_fail_on_flaky),
            fails_on_overclaims=bool(options.zoo_upstream),
        )
        return report_case(self._cache, self.plan, policy, case)

    def start_no_idle_workers(self) -> None:
        """Turns xdist off where every case has its result. That is only right for a run without other tests."""
        options = self._config.option
        if options.zoo_changed and self._from_controller is None:
            with suppress(UsageError, HarnessError):  # `start` reports it
                if all(map(self.plan.has_result, self.cases)):
                    options.dist = "no"

    def start(self) -> None:
        """Plans the run and claims its record, and so refuses bad options once, before any worker starts."""
        options = self._config.option
        try:
            if options.zoo_report:
                require_writable(self._record_path)
            if options.zoo_cache or options.zoo_changed:
                require_writable(self._store.folder / LAST_RUN)
            self.plan  # noqa: B018 - planning is the check
            self._planned_environment()  # while the server is up
            self._claim_record()
        except (UsageError, HarnessError) as error:
            raise pytest.UsageError(f"compilezoo: {printable(str(error))}") from None
        if self._config.pluginmanager.has_plugin("dsession"):
            self.zoo.servers.close()  # the workers have their own servers

    def close(self) -> None:
        if "zoo" in vars(self):
            self.zoo.servers.close()
        if self._journal:
            self._journal.close()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # Or the first worker would be dealt all the longest cases.
        self._config.option.maxschedchunk = self._config.option.maxschedchunk or 1
        node.workerinput["zoo_is_child"] = bool(node.gateway.spec.popen)
        if "plan" in vars(self):
            node.workerinput["zoo_plan"] = self.plan.model_dump_json()

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if (shard := self._config.option.zoo_shard) and shard[0] > 1:
            repeated = [item for item in items if item.name == "test_generate_compile_registry_is_complete"]
            items[:] = [item for item in items if item not in repeated]
            self._config.hook.pytest_deselected(items=repeated)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        """Only now is an earlier record replaced: a run that selects no case leaves it alone."""
        if ZOO_TEST in nodeid and "plan" in vars(self) and self._journal and not self._journal.has_started:
            self._write(lambda journal: journal.start(self._planned_environment()))

    def collect(self, report: pytest.TestReport) -> None:
        if self._from_controller is not None:
            return
        if (payload := getattr(report, "zoo", None)) == LEFT:
            self._left += 1
        elif payload:
            self._reports.append(case_report := CaseReport.model_validate_json(payload))
            if len(self._reports) == 1 and not was_asked_for(self._config):
                self._claim_record()
            self._write(lambda journal: journal.start(case_report.environment))
            self._write(lambda journal: journal.add(case_report.result))
        elif not report.passed and not self._is_empty_shard():  # its worker died, or another plugin stopped it
            self._lost.append(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = self._config.option
        if self._from_controller is not None or self._only_looks() or not self._is_zoo_run():
            return
        self._problems += problems_of(self._reports, self._is_empty_shard())
        if self._journal and (self._journal.has_started or self._is_empty_shard()):
            ran_to_the_end = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            stopped_early = options.maxfail and session.testsfailed >= options.maxfail
            # A shard vouches for its whole share of the plan, however pytest was told to narrow it.
            owed = {case.key for case in self.cases} if options.zoo_shard else set()
            has_all = owed <= self._journal.results.keys() and not self._lost and len(releases_of(self._reports)) <= 1
            try:
                complete = bool(ran_to_the_end and has_all and not stopped_early and not self._left)
                self._journal.finish(self._environment(), complete=complete)
            except UsageError as error:
                if options.zoo_report:
                    self._problems.append(f"{printable(str(error))}. {_HOW_TO_GO_ON}")
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not (self._reports or self._lost or self._problems):
            return
        write = terminalreporter.write_line
        terminalreporter.section("compilezoo")
        for line, is_warning in summary_lines(self._reports):
            write(line, yellow=is_warning)
        for nodeid in self._lost:
            write(f"{nodeid}: no result", red=True)
        if self._reports:
            write(text.describe_environment(self._environment()))
        results = [report.result for report in self._reports]
        write(f"{len(results)} in all: {text.count_outcomes(results)}")
        options = self._config.option
        if options.zoo_changed or options.zoo_resume:
            kept = sum(result.key in self.plan.kept_by_key for result in results)
            reused = sum(result.reused and result.key not in self.plan.kept_by_key for result in results)
            resumed = f", {kept} kept from the interrupted run" if options.zoo_resume else ""
            write(f"{len(results) - kept - reused} ran, {reused} reused{resumed}")
            for line in reasons_for_running(self._reports):
                write(line)
        if options.zoo_shard:
            write("shard {}/{}: `compilezoo report` merges the records of all".format(*options.zoo_shard))
        if self._left:
            left = f"{self._left} of {len(results) + len(self._lost) + self._left} cases were left"
            write(
                f"--zoo-budget {options.zoo_budget:g}: {left}. --zoo-resume goes on with them", yellow=True, bold=True
            )
        if failed := [result for result in results if result.status in ("unexpected failure", "harness error")]:
            terminalreporter.section("compilezoo: failures by likely cause", red=True)
            write("\n\n".join(likely_causes(failed, self.zoo.registry, self._environment())))
        for problem in self._problems:
            write(problem, red=True, bold=True)

    def _claim_record(self) -> None:
        options = self._config.option
        plan = vars(self).get("plan") or Plan(cases=[])  # without options none is made
        if self._only_looks():
            return
        try:
            if not options.zoo_report:
                self._store.create()
            self._journal = Journal(self._record_path, plan.shard, plan.kept)
        except UsageError:
            if options.zoo_report or options.zoo_resume:  # one that nobody asked for stops no run
                raise

    def _write(self, step: Callable[[Journal], object]) -> None:
        try:
            if self._journal:
                step(self._journal)
        except UsageError as error:
            if self._config.option.zoo_report:
                pytest.exit(f"compilezoo: {printable(str(error))}. {_HOW_TO_GO_ON}", pytest.ExitCode.INTERRUPTED)

    def _planned_environment(self) -> Environment:
        return self.zoo.environment(next((case.device for case in self.cases if case.device != "cpu"), "cpu"))

    def _only_looks(self) -> bool:
        options = self._config.option
        return bool(options.collectonly or options.setuponly or options.setupplan)

    def _is_empty_shard(self) -> bool:
        return bool(self._config.option.zoo_shard) and not self.cases

    def _is_zoo_run(self) -> bool:
        return bool(self._reports or self._lost) or was_asked_for(self._config)

    def _environment(self) -> Environment:
        environments = [report.environment for report in self._reports] or [self.zoo.environment()]
        return max(environments, key=lambda environment: environment.gpu is not None)

    def _path(self, option: Path | None) -> Path | None:
        return self._config.invocation_params.dir / option.expanduser() if option else None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
