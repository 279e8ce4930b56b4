"""Deaths become results, retries classify, and no process stays."""

import pytest

from compilezoo.protocol.requests import Limits
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from helpers import configure, false, is_alive, recorded_pids, write_registry
from pytest_process import entry


def test_segfault_is_a_result_and_the_next_case_runs(run_broken):
    failure = run_broken("Segfaults", "none")[0].failure
    assert (failure.kind, failure.stage) == ("crash", "static_cache")
    assert "broken_models.py:" in failure.where
    assert run_broken("Healthy", "none")[0].outcome == "pass"


@pytest.mark.parametrize(("name", "device"), [("PoisonsItsProcess", "cpu"), ("AssertsOnTheDevice", "cuda")])
def test_device_side_assert_poisons_only_its_own_case(zoo, tmp_path, name, device):
    if device == "cuda" and not zoo.servers.has_gpu():
        pytest.skip("needs a GPU")
    zoo.registry = load_registry(write_registry(tmp_path / "registry", entry(name) + entry("Healthy")))
    poisoned, following = (
        run_case(zoo, Case(architecture=it, backend="none", device=device))[0] for it in (name, "Healthy")
    )
    assert (poisoned.outcome, poisoned.failure.stage) == ("fail", "static_cache")
    assert "device-side assert" in poisoned.failure.message
    assert following.outcome == "pass"


def test_hang_is_a_timeout_that_leaves_no_process(run_broken, zoo, scratch):
    configure(zoo, limits=Limits(seconds=1))
    failure = run_broken("Hangs", "none")[0].failure
    assert (failure.kind, failure.stage, failure.message) == (
        "timeout",
        "static_cache",
        "no result after waiting for 4 s",
    )
    assert "broken_models.py:" in failure.where
    assert len(pids := recorded_pids(scratch)) == 4  # two parts, each with a stray child in its own session
    assert not any(map(is_alive, pids))


def test_the_time_limit_counts_cpu_time(run_broken, zoo):
    configure(zoo, limits=Limits(seconds=1.5))
    assert run_broken("Spins", "none")[0].failure.message == "no result within 1.5 s of CPU time"
    assert run_broken("Naps", "none")[0].outcome == "pass"  # it sleeps for more than 2 s


def test_each_part_has_the_whole_time_limit(zoo, tmp_path):
    zoo.registry = load_registry(write_registry(tmp_path, entry("Dawdles")))
    configure(zoo, limits=Limits(seconds=1.9))
    assert run_case(zoo, Case(architecture="Dawdles", scenario="no_cache", backend="none"))[0].outcome == "pass"


def test_runaway_allocation_is_stopped(run_broken, zoo):
    configure(zoo, limits=Limits(memory_gb=0.5))
    failure = run_broken("Leaks", "none")[0].failure
    assert (failure.kind, failure.stage) == ("memory", "static_cache")


def test_dead_server_is_an_error_and_is_replaced(run_broken):
    assert run_broken("KillsTheServer", "none")[0].outcome == "error"
    assert run_broken("Healthy", "none")[0].outcome == "pass"


def test_failing_once_is_flaky(run_broken, zoo, scratch):
    configure(zoo, retries=1)
    result, _ = run_broken("CacheFailsOnce", "none")
    assert (result.outcome, result.attempts, result.failure) == ("flaky", 2, None)
    assert [failure.kind for failure in result.earlier_failures] == ["mismatch"]
    assert len(list((scratch / "CacheFailsOnce").iterdir())) == 2  # one process for each attempt


def test_without_retries_failing_once_is_red(run_broken):
    assert run_broken("CacheFailsOnce", "none")[0].outcome == "fail"


def test_mismatch_that_repeats_never_turns_green(run_broken, zoo):
    configure(zoo, retries=5)
    result, _ = run_broken("CacheFailsTwice", "none")
    assert (result.outcome, result.attempts) == ("fail", 2)


def test_retry_has_the_same_seed(run_broken, zoo):
    configure(zoo, retries=1)
    result, _ = run_broken("WrongStaticCache", "none")
    assert result.earlier_failures == [result.failure]


def test_recorded_failure_is_not_retried(run_broken, zoo):
    configure(zoo, retries=3)
    result, _ = run_broken("NeverCompiles", flag=false("never_compiled", "dynamo"))
    assert (result.outcome, result.expected, result.attempts) == ("fail", True, 1)
