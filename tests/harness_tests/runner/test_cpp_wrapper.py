"""The commit tier's quick way through Inductor proves passes only."""

import pytest

from compilezoo.protocol.requests import CPP_WRAPPER, CheckRequest, Compilation
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.stages import measure_whole
from helpers import broken_entry, write_registry


@pytest.fixture
def run(zoo, tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "cpp_wrapper", True)

    def run(name):
        zoo.registry = load_registry(write_registry(tmp_path, broken_entry(name)))
        return zoo.run(Case(architecture=name, backend="inductor"))[0]

    return run


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_it_catches_the_bug_that_only_inductor_has(zoo):
    case = Case(architecture="T5Gemma2ForConditionalGeneration")
    about = zoo._about(case, "inductor", compilation=Compilation("inductor", options=CPP_WRAPPER))
    found = measure_whole(zoo._sandboxes["cpu"], CheckRequest(**about))
    assert {expected.cause for _, expected in zoo._judge(case, found).explained} == {"inductor_reuses_window_buffer"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcome", "is_noted"),
    [("Healthy", "pass", True), ("WrongInCppWrapper", "pass", False), ("WrongUnderInductor", "fail", False)],
)
def test_pass_says_how_it_was_compiled_and_a_failure_is_measured_again(run, name, outcome, is_noted):
    result = run(name)
    assert (result.outcome, result.attempts, result.cpp_wrapper) == (outcome, 1, is_noted)
    assert result.calls[0].compile_cpu_seconds > 0 == result.calls[1].compile_cpu_seconds
