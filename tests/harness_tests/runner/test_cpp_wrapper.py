"""The commit tier's quick way through Inductor proves passes only."""

from dataclasses import replace

import pytest

from compilezoo.protocol.requests import CPP_WRAPPER, Compilation
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import request_for, run_case
from compilezoo.runner.stages import measure_whole
from helpers import broken_entry, configure, write_registry


@pytest.fixture
def run(zoo, tmp_path):
    configure(zoo, takes_shortcuts=True)

    def run(name):
        zoo.registry = load_registry(write_registry(tmp_path, broken_entry(name)))
        return run_case(zoo, Case(architecture=name, backend="inductor"))[0]

    return run


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_it_catches_the_bug_that_only_inductor_has(zoo):
    case = Case(architecture="T5Gemma2ForConditionalGeneration")
    request = replace(request_for(zoo, case, "inductor"), compilation=Compilation("inductor", options=CPP_WRAPPER))
    found = measure_whole(zoo.servers, request)
    assert {expected.cause for _, expected in zoo.judge(case, found).explained} == {"inductor_reuses_window_buffer"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcome", "is_noted"),
    [("Healthy", "pass", True), ("WrongInCppWrapper", "pass", False), ("WrongUnderInductor", "fail", False)],
)
def test_pass_says_how_it_was_compiled_and_a_failure_is_measured_again(run, name, outcome, is_noted):
    result = run(name)
    assert (result.outcome, result.attempts, result.cpp_wrapper) == (outcome, 1, is_noted)
    assert result.calls[0].compile_cpu_seconds > 0 == result.calls[1].compile_cpu_seconds
