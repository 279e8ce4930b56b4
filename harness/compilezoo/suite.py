"""The zoo's tests. A test module gets them with `from compilezoo.suite import *`."""

import pytest

from compilezoo.errors import HarnessError, UsageError
from compilezoo.pytest_plugin.hooks import CASE_REPORT, ZOO_CASE, zoo_session
from compilezoo.pytest_plugin.options import LEFT
from compilezoo.reports.commands import fix_note
from compilezoo.results.result import Case
from compilezoo.runner.plan import completeness_problems
from compilezoo.terminal import one_line, printable

__all__ = ["pytest_generate_tests", "test_generate_compile_model_forward", "test_generate_compile_registry_is_complete"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if ZOO_CASE not in metafunc.fixturenames:
        return
    try:
        cases = zoo_session(metafunc.config).cases
    except (UsageError, HarnessError) as error:
        raise pytest.Collector.CollectError(f"compilezoo: {printable(str(error))}") from None
    metafunc.parametrize(ZOO_CASE, cases, ids=[_test_id(case) for case in cases])


def _test_id(case: Case) -> str:
    further = [word for word in (case.scenario, case.dtype) if word not in ("forward", "float32")]
    return "-".join([case.name, case.device, case.backend, *case.compile, *further])


@pytest.mark.timeout(0)  # the harness limits each part, and a case that pytest stopped would have no result
def test_generate_compile_model_forward(zoo_case: Case, request: pytest.FixtureRequest) -> None:
    session = zoo_session(request.config)
    if session.plan.leaves(zoo_case):
        request.node.stash[CASE_REPORT] = LEFT
        pytest.skip(LEFT)
    report, verdict = session.report_case(zoo_case)
    result = report.result
    request.node.stash[CASE_REPORT] = report.model_dump_json()
    request.node.user_properties += result.counters.items()

    if report.is_red:
        pytest.fail(report.description, pytrace=False)
    if verdict.status == "known failure" and verdict.recorded:
        recorded = verdict.recorded
        reason = one_line(recorded.describe() + fix_note(recorded.cause, session.zoo.registry))
        raise pytest.xfail.Exception(reason, pytrace=False)  # a traceback of this test costs more than a reused case
    if not result.was_checked:
        pytest.skip(one_line(report.description))


def test_generate_compile_registry_is_complete(request: pytest.FixtureRequest) -> None:
    if problems := completeness_problems(zoo_session(request.config).zoo):
        pytest.fail("\n".join(problems), pytrace=False)
