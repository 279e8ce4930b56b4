"""The commit tier's quick way through Inductor proves passes only."""

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from helpers import broken_entry, write_registry


@pytest.fixture
def run(zoo, tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "cpp_wrapper", True)

    def run(name):
        zoo.registry = load_registry(write_registry(tmp_path, broken_entry(name)))
        return zoo.run(Case(architecture=name, backend="inductor"))[0]

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcome", "is_noted"),
    [("Healthy", "pass", True), ("WrongInCppWrapper", "pass", False), ("WrongUnderInductor", "fail", False)],
)
def test_pass_says_how_it_was_compiled_and_a_failure_is_measured_again(run, name, outcome, is_noted):
    result = run(name)
    assert (result.outcome, result.attempts, result.cpp_wrapper) == (outcome, 1, is_noted)
    assert result.calls[0].compile_cpu_seconds > 0 == result.calls[1].compile_cpu_seconds
