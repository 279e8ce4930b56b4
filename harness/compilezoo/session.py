"""The zoo's part in one pytest run: its options, its summary, its record and its exit status."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from compilezoo.errors import HarnessError, UsageError
from compilezoo.files import require_writable
from compilezoo.plugin import was_asked_for
from compilezoo.registry.loading import configured_overlay, load_registry
from compilezoo.reports import text
from compilezoo.reports.record import Case, Environment, Result, RunRecord
from compilezoo.runner.plan import Selection, parse_scenarios, plan_cases
from compilezoo.runner.protocol import Limits
from compilezoo.runner.zoo import DEFAULT_RETRIES, Zoo


class CaseReport(BaseModel):
    result: Result
    environment: Environment
    description: str
    is_red: bool


class ZooSession:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[CaseReport] = []
        self._lost: list[str] = []
        self._problems: list[str] = []

    @cached_property
    def zoo(self) -> Zoo:
        options = self._config.option
        # Not from rootdir, which pytest moves when an option's value happens to be an existing path.
        overlay = self._path(options.zoo_registry) or configured_overlay(self._config.invocation_params.dir)
        limits = Limits(**_given(seconds=options.zoo_timeout, memory_gb=options.zoo_memory))
        retries = DEFAULT_RETRIES if options.zoo_retries is None else options.zoo_retries
        registry = load_registry(overlay)
        return Zoo(registry.without_overrides() if options.zoo_no_overrides else registry, limits, retries)

    @cached_property
    def cases(self) -> list[Case]:
        options = self._config.option
        names = options.zoo_arch and [name for name in ",".join(options.zoo_arch).split(",") if name.strip()]
        if names == []:
            raise UsageError("--zoo-arch names no architecture")
        choices = _given(
            architectures=names,
            device=options.zoo_device,
            backend=options.zoo_backend,
            tier=options.zoo_tier,
            scenarios=None if options.zoo_scenario is None else parse_scenarios(options.zoo_scenario),
            dtype=options.zoo_dtype,
            seed=options.zoo_seed,
            variant=options.zoo_variant,
        )
        return plan_cases(self.zoo, Selection(**choices))

    def check_options(self) -> None:
        """Refuses bad options once, before any worker starts."""
        try:
            if report := self._path(self._config.option.zoo_report):
                require_writable(report)
            self.cases  # noqa: B018 - planning is the check
        except (UsageError, HarnessError) as error:
            raise pytest.UsageError(f"compilezoo: {text.printable(str(error))}") from None
        if self._config.pluginmanager.has_plugin("dsession"):
            self.close()  # the workers have their own servers

    def close(self) -> None:
        if "zoo" in vars(self):
            self.zoo.close()

    def collect(self, report: pytest.TestReport) -> None:
        if payload := getattr(report, "zoo", None):
            self._reports.append(CaseReport.model_validate_json(payload))
        elif not report.passed:  # its worker died, or another plugin stopped it
            self._lost.append(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = self._config.option
        if hasattr(self._config, "workerinput") or options.collectonly or not self._is_zoo_run():
            return
        if not any(report.result.was_checked for report in self._reports):
            self._problems.append("no architecture was checked, so this run proves nothing")
        if path := self._path(options.zoo_report):
            ran_to_the_end = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            stopped_early = options.maxfail and session.testsfailed >= options.maxfail
            complete = bool(ran_to_the_end and self._reports and not stopped_early and not self._lost)
            results = [report.result for report in self._reports]
            try:
                RunRecord(complete=complete, environment=self._environment(), results=results).write(path)
            except UsageError as error:
                self._problems.append(str(error))
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not (self._reports or self._lost or self._problems):
            return
        write = terminalreporter.write_line
        terminalreporter.section("compilezoo")
        for report in sorted(self._reports, key=lambda report: report.result.architecture):
            result = report.result
            if report.is_red:
                continue  # pytest has shown it
            if not result.was_checked:
                why = result.failure.message if result.failure else "; ".join(result.notes)
                write(f"{result.name}: {result.outcome}: {text.one_line(why)}   {text.label(result)}")
            elif result.earlier_failures or not result.expected or (result.passed and result.notes):
                write(report.description, yellow=True)
        if readers := sorted({report.result.architecture for report in self._reports if report.result.reads_scalars}):
            write(f"{', '.join(readers)}: {text.READS_SCALARS}")
        for nodeid in self._lost:
            write(f"{nodeid}: no result", red=True)
        if self._reports:
            write(text.describe_environment(self._environment()))
        write(f"{len(self._reports)} in all: {text.count_outcomes([report.result for report in self._reports])}")
        for problem in self._problems:
            write(problem, red=True, bold=True)

    def _is_zoo_run(self) -> bool:
        return bool(self._reports or self._lost) or was_asked_for(self._config)

    def _environment(self) -> Environment:
        environments = [report.environment for report in self._reports] or [self.zoo.environment()]
        return max(environments, key=lambda environment: environment.gpu is not None)

    def _path(self, option: Path | None) -> Path | None:
        return self._config.invocation_params.dir / option.expanduser() if option else None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
