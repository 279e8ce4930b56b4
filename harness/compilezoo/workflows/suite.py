"""What the pytest suite decides: which cases run in which order, which results are kept, and what is red."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from compilezoo.errors import UsageError
from compilezoo.reports import text
from compilezoo.results.record import RunRecord, Shard
from compilezoo.results.result import Case, Environment, Result
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.priority import likeliest_first
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.schedule import Durations, take_shard
from compilezoo.runner.verdict import Verdict, is_unlisted_overclaim


class Plan(BaseModel):
    """A run's cases. It is made once and sent to the workers, whose machines may lack the files that it needs."""

    cases: list[Case]
    shard: Shard | None = None
    kept: list[Result] = []  # of the run that is resumed
    reused: list[Result] = []  # those that plainly stand. A worker looks into the others
    deadline: float | None = None  # by the clock: no case starts after it

    @cached_property
    def kept_by_key(self) -> dict[object, Result]:
        return {result.key: result for result in self.kept}

    @cached_property
    def reused_by_key(self) -> dict[object, Result]:
        return {result.key: result for result in self.reused}

    def has_result(self, case: Case) -> bool:
        return case.key in self.kept_by_key or case.key in self.reused_by_key

    def leaves(self, case: Case) -> bool:
        """Whether it is too late for a case that has no result yet."""
        return not self.has_result(case) and self.deadline is not None and time.time() > self.deadline


class CaseReport(BaseModel):
    """What a worker sends about one case to the process that prints."""

    result: Result
    environment: Environment
    description: str
    is_red: bool
    why_ran: str | None = None  # where it could not be reused


@dataclass(frozen=True)
class Policy:
    reuses: bool = False
    is_strict: bool = False
    fails_on_flaky: bool = False
    fails_on_overclaims: bool = False


def plan_suite(
    cache: ResultCache,
    selection: Selection,
    timed_run: Path | None,
    part: tuple[int, int] | None,
    resumed: Path | None,
    reuses: bool,
) -> Plan:
    durations = Durations.bundled()  # never from the store, since every shard must split by the same figures
    if timed_run:
        durations = durations.updated(RunRecord.read(timed_run).results)
    cases = plan_cases(cache.run, selection)
    shard = None
    if part:
        cases, shard = take_shard(cases, durations, *part)
    earlier = _results_to_resume(resumed, cases) if resumed else []
    last = {case: its for case in cases if (its := cache.last_run(case))}
    return Plan(
        cases=likeliest_first(cases, durations, last, cache.run.registry, cache.run.environment().transformers_edits),
        shard=shard,
        kept=list(filter(cache.may_keep, earlier)),
        reused=[each.result for each in last.values() if each.stands and reuses],
    )


def _results_to_resume(path: Path, cases: Sequence[Case]) -> list[Result]:
    """Refuses another run's record, which going on would overwrite."""
    results = RunRecord.read(path).results if path.exists() else []
    planned = {case.key for case in cases}
    if stranger := next((result for result in results if result.key not in planned), None):
        raise UsageError(
            f"{path}: cannot resume: it holds {stranger.name} {text.label(stranger)}, which is not in this run. "
            "Give the options of the interrupted run, or leave out --zoo-resume."
        )
    return results


def report_case(cache: ResultCache, plan: Plan, policy: Policy, case: Case) -> tuple[CaseReport, Verdict]:
    run = cache.run
    why_ran = None
    if result := plan.kept_by_key.get(case.key) or plan.reused_by_key.get(case.key):
        verdict = run.judge(case, result)
    else:
        found = cache.reuse(case) if policy.reuses else None
        if not isinstance(found, tuple):
            why_ran = found
            found = cache.run_case(case)
        result, verdict = found
    overclaims = policy.fails_on_overclaims and is_unlisted_overclaim(result, run.registry)
    is_too_flaky = policy.fails_on_flaky and bool(result.earlier_failures)  # beside a known failure too
    report = CaseReport(
        result=result,
        environment=run.environment(case.device),
        description=text.describe(result, verdict, run.registry, overclaims=overclaims),
        is_red=overclaims or is_too_flaky or verdict.is_red(strict=policy.is_strict or run.has_reference_versions()),
        why_ran=why_ran,
    )
    return report, verdict


def problems_of(reports: Sequence[CaseReport], is_empty_shard: bool) -> list[str]:
    """Lists the problems that make a run red, whatever its cases say."""
    problems = []
    if not (is_empty_shard or any(report.result.was_checked for report in reports)):
        problems.append("no architecture was checked, so this run proves nothing")
    if len(releases := releases_of(reports)) > 1:
        problems.append(f"the workers have different releases of transformers and torch: {releases}")
    return problems


def releases_of(reports: Sequence[CaseReport]) -> list[tuple[str, str]]:
    return sorted({(report.environment.transformers, report.environment.torch) for report in reports})
