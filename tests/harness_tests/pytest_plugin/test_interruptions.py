"""A run that is stopped leaves a readable record and no process, and can be finished."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from compilezoo.results.record import RunRecord
from helpers import TRUE, is_alive, recorded_pids, wait_until, write_registry
from pytest_process import PYTHONPATH, entry, finish

FILLS_UP = """
import resource

def pytest_runtest_logstart():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
"""


@pytest.mark.parametrize(
    ("stop", "workers"),
    [
        (signal.SIGKILL, "1"),
        pytest.param(signal.SIGKILL, "0", marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, "0", marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, "1", marks=pytest.mark.slow),
    ],
)
def test_stopped_run_is_resumed(start, tmp_path, scratch, stop, workers):
    def run(*options, names=("Healthy", "IgnoresPadding", "WaitsOnce"), workers=workers):
        arguments = ("-n", workers, "--zoo-report=run.json", "--zoo-retries=0", *options)
        return start(*arguments, models=dict.fromkeys(names, TRUE), backend="none")

    path = tmp_path / "run.json"
    process = run()
    wait_until(lambda: recorded_pids(scratch) and len(RunRecord.read(path).results) == 2)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.send_signal(stop)
    assert finish(process)[0] != 0
    wait_until(lambda: not any(map(is_alive, family)), seconds=60)
    stopped = RunRecord.read(path)
    assert (stopped.complete, [result.outcome for result in stopped.results]) == (False, ["pass", "fail"])

    code, output = finish(run("--zoo-resume", names=["Healthy"]))
    assert (code, RunRecord.read(path)) == (pytest.ExitCode.USAGE_ERROR, stopped)
    assert "cannot resume: it holds IgnoresPadding" in output

    code, output = finish(run("--zoo-resume"))
    assert code == 1, output  # the failure from before the interruption still counts
    assert "1 ran, 0 reused, 2 kept from the interrupted run" in output
    resumed = RunRecord.read(path)
    assert (resumed.complete, resumed.results[:2], resumed.results[2].outcome) == (True, stopped.results, "pass")

    code, output = finish(run("--zoo-changed", names=["Healthy", "WaitsOnce"], workers="0"))
    assert code == 0, output
    assert "0 ran, 2 reused" in output
    assert "ran because" not in output
    assert [result.reused for result in RunRecord.read(path).results] == [True, True]


@pytest.mark.slow
def test_run_stops_when_its_record_cannot_grow(start, tmp_path):
    models = {f"Part{number}": 'out_of_scope = true\nreason = "A part."' for number in range(8)}
    (tmp_path / "conftest.py").write_text(FILLS_UP)
    code, output = finish(start("--zoo-report=run.json", "-pno:cacheprovider", models=models))
    assert code == pytest.ExitCode.INTERRUPTED, output
    assert "run.json: cannot write" in output
    assert "Traceback" not in output
    record = json.loads((tmp_path / "run.json").read_text())
    assert not record["complete"]
    assert 0 < (kept := len(record["results"])) < 8

    (tmp_path / "conftest.py").unlink()
    _, output = finish(start("--zoo-report=run.json", "--zoo-resume", models=models))
    assert f"{8 - kept} ran, 0 reused, {kept} kept" in output
    assert RunRecord.read(tmp_path / "run.json").complete


def test_server_that_is_warming_up_ends_with_its_runner():
    """A hang-up ends the process and its compiler, though neither is listening."""
    script = """
import subprocess, sys
from multiprocessing.connection import Connection
from compilezoo.worker.watchdog import ending_with

with ending_with(Connection(int(sys.argv[1]))):
    compiler = subprocess.Popen(["sleep", "600"])
    print(compiler.pid, flush=True)
    compiler.wait()
"""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-c", script, str(theirs.fileno())]
        environment = os.environ | {"PYTHONPATH": PYTHONPATH}
        server = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE, env=environment)
        compiler = int(server.stdout.readline())
    server.communicate(timeout=60)
    assert not is_alive(compiler)


def test_terminated_check_keeps_its_results(tmp_path, scratch):
    write_registry(tmp_path / "registry", entry("Healthy") + entry("WaitsOnce"))
    command = [sys.executable, "-m", "compilezoo", "check", "Healthy", "WaitsOnce", "--backend=none"]
    options = ["--registry=registry", "--json=run.json"]
    with subprocess.Popen([*command, *options], cwd=tmp_path, env=os.environ | {"PYTHONPATH": PYTHONPATH}) as process:
        wait_until(lambda: recorded_pids(scratch))
        process.terminate()
    record = RunRecord.read(tmp_path / "run.json")
    assert (record.complete, [result.name for result in record.results]) == (False, ["Healthy"])
    wait_until(lambda: not any(map(is_alive, recorded_pids(scratch))), seconds=60)
