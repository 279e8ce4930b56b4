"""Whole pytest runs, in a process of their own where that or a worker matters."""

import json
import signal
from xml.etree import ElementTree

import pytest

from helpers import TRUE, false, is_alive, recorded_pids, wait_until, write_registry
from pages import ROOT
from pytest_process import finish, run_command, starter

OTHER_VERSIONS = '[reference]\ntransformers = "1.0"\ntorch = "1.0"\n'


@pytest.mark.parametrize(
    ("workers", "options"), [pytest.param("0", [], marks=pytest.mark.slow), ("2", ["--zoo-fail-on-flaky"])]
)
def test_run_goes_on_past_every_kind_of_death(start, tmp_path, scratch, workers, options):
    models = dict.fromkeys(["Segfaults", "Leaks", "FailsOnce", "Healthy", "RaisesEvenEagerly"], TRUE)
    models["Spins"] = false("timeout", "static_cache")
    common = ("--zoo-timeout=4", "--zoo-memory=0.7", "--zoo-report=run.json", "--junitxml=run.xml")
    code, output = finish(start("-n", workers, *common, *options, models=models))

    assert code == 1, output
    assert "6 in all: 1 pass, 1 flaky, 3 fail (1 as recorded), 0 not_applicable, 0 not_run, 1 error" in output
    assert "FailsOnce: flaky" in output
    assert "Traceback" not in output
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format"], record["complete"]) == (1, True)
    assert {result["architecture"]: (result["failure"] or {}).get("kind") for result in record["results"]} == {
        "Segfaults": "crash",
        "Leaks": "memory",
        "Spins": "timeout",
        "RaisesEvenEagerly": "exception",
        "FailsOnce": None,
        "Healthy": None,
    }

    [flaky] = (test for test in ElementTree.parse(tmp_path / "run.xml").iter("testcase") if "Once" in test.get("name"))
    assert (flaky.find("failure") is not None) == bool(options)
    properties = {item.get("name"): item.get("value") for item in flaky.iter("property")}
    wanted = {"outcome": "flaky", "attempts": "2", "graphs": "1", "graph_breaks": "0", "recompiles": "0"}
    assert wanted.items() <= properties.items()
    assert int(properties["executions"]) > 8


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_pytest_leaves_no_process(start, tmp_path, scratch, stop):
    process = start("--zoo-report=run.json", models={"Hangs": TRUE})
    wait_until(lambda: len(recorded_pids(scratch)) == 2)
    process.send_signal(stop)
    assert finish(process)[0] != 0
    wait_until(lambda: not any(map(is_alive, recorded_pids(scratch, "[0-9]*"))), seconds=60)
    assert json.loads((tmp_path / "run.json").read_text())["complete"] is False


@pytest.mark.parametrize(
    ("is_reference", "options", "expected_code"),
    [
        (True, [], 1),
        pytest.param(False, [], 0, marks=pytest.mark.slow),
        pytest.param(False, ["--zoo-strict"], 1, marks=pytest.mark.slow),
    ],
)
def test_unexpected_pass_names_the_file(run_suite, tmp_path, request, is_reference, options, expected_code):
    if is_reference:
        request.getfixturevalue("reference_versions")
    else:
        write_registry(tmp_path / "registry", OTHER_VERSIONS, "_registry.toml")
    code, output = run_suite(*options, models={"Healthy": false("mismatch", "dynamo")})
    assert code == expected_code, output
    assert "Healthy: passes, but the registry expects a failure" in output
    assert str(tmp_path / "registry" / "broken.toml") in output


@pytest.mark.parametrize(("listed", "expected_code"), [("false", 1), ("true", 0)])
@pytest.mark.slow
def test_upstream_option_fails_on_a_claim_that_the_registry_does_not_list(start, listed, expected_code):
    flag = false("never_compiled", "dynamo") + f"\nupstream_flag = {listed}"
    code, output = finish(start("--zoo-upstream", models={"NeverCompiles": flag}))
    assert code == expected_code, output
    assert ("_can_compile_fullgraph is True" in output) == bool(expected_code)


def test_run_that_checked_nothing_is_not_green(start):
    code, output = finish(start("-n", "1", models={"Healthy": 'out_of_scope = true\nreason = "A part."'}))
    assert code == 1
    assert "no architecture was checked" in output


def assert_one_error(code, output, advice):
    assert code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERRUPTED)
    assert advice in output
    assert "skipped" not in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("options", "environment", "advice"),
    [
        (["--zoo-device=cuda", "-n2"], {"CUDA_VISIBLE_DEVICES": ""}, "or use the device cpu"),
        (["--zoo-arch=llama"], {"TORCH_COMPILE_DISABLE": "1"}, "TORCH_COMPILE_DISABLE=1 switches"),
        (["--zoo-scenario=forwad"], {}, "Did you mean 'forward'?"),
        (["--zoo-registry=nowhere"], {}, "the registry folder does not exist"),
        (["--zoo-timeout=0"], {}, "must be more than 0"),
        (["--zoo-shard=0/2"], {}, "with I from 1 to N"),
        (["--zoo-shard=3/2"], {}, "with I from 1 to N"),
        (["--zoo-durations=test_zoo.py"], {}, "test_zoo.py: not valid JSON"),
        (["--zoo-cache=test_zoo.py"], {}, "is not a writable folder"),
    ],
)
def test_run_that_cannot_work_is_one_error_with_advice(run_suite, options, environment, advice):
    assert_one_error(*run_suite(*options, **environment), advice)


def test_run_without_a_compiler_is_one_error_with_advice(tmp_path):
    """The first run's server finds none. The second run has its survey from the store."""
    start = starter(tmp_path)
    for options in (["--zoo-backend=inductor"], []):
        assert_one_error(*finish(start(*options, CXX="no-such-compiler")), "Inductor needs a C++ compiler")


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--setup-plan"], ["--deselect=test_zoo.py"]], ids=str)
def test_run_without_cases_leaves_an_earlier_record_alone(start, tmp_path, options):
    (record := tmp_path / "run.json").write_text("earlier")
    finish(start("--zoo-report=run.json", *options, models={"Healthy": TRUE}))
    assert (record.read_text(), list(tmp_path.glob(".run*"))) == ("earlier", [])


UNRELATED = """
import sys, pytest

@pytest.mark.parametrize("skip", [False, True])
def test_generate_compile_model_forward(skip, request):  # transformers has tests of this name too
    assert not {"torch", "transformers", "pydantic", "compilezoo.pytest_plugin.session"} & set(sys.modules)
    assert request.config.option.maxschedchunk is None
    if skip:
        pytest.skip()
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_unrelated_run_is_left_alone(tmp_path, workers):
    start = starter(tmp_path)
    (tmp_path / "test_other.py").write_text(UNRELATED)
    code, output = finish(
        start("-q", "-n", workers, "-k", "test_generate_compile", "--junitxml=x.xml", "test_other.py")
    )
    assert code == 0, output
    assert "1 passed, 1 skipped" in output
    assert "compilezoo" not in output
    assert "<property" not in (tmp_path / "x.xml").read_text()
    assert not list(tmp_path.glob("*compilezoo*"))


def test_workers_start_only_where_a_case_has_to_run(tmp_path):
    command = ["pytest", "-k", "test_generate_compile", "-n1", "--zoo-changed", f"--zoo-cache={tmp_path}"]
    command += ["--zoo-device=cpu", "--zoo-scenario=forward", "--zoo-backend=none"]
    for names, counts, has_worker in (
        ("GPT2LMHeadModel", "1 ran, 0 reused", True),
        ("GPT2LMHeadModel", "0 ran, 1 reused", False),
        ("GPT2LMHeadModel,OPTForCausalLM", "1 ran, 1 reused", True),
    ):
        code, output = run_command(*command, f"--zoo-arch={names}", cwd=ROOT)
        assert code == 0, output
        assert counts in output
        assert ("created: 1/1 worker" in output) == has_worker
