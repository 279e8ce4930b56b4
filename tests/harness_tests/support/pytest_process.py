"""Starts pytest on the zoo's suite, in a process of its own or in this one."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from compilezoo.runner.run import Run
from helpers import TRUE, broken_entry, write_registry
from one_server import Borrowed
from pages import ROOT

HERE = Path(__file__).parent
PYTHONPATH = os.pathsep.join([str(HERE), str(ROOT / "harness"), os.environ.get("PYTHONPATH", "")])
STATEFUL = ("PoisonsItsProcess", "AssertsOnTheDevice", "WaitsOnce")
# The outer run has these already, and one of them collects all of torch's garbage at the end.
OUTER_PLUGINS = ("faulthandler", "hypothesispytest", "threadexception", "unraisableexception")


def entry(name, flag=TRUE):
    return broken_entry(name, flag).replace("broken_models", "stateful_models" if name in STATEFUL else "broken_models")


def write_suite(folder):
    (folder / "test_zoo.py").write_text("from compilezoo.suite import *\n")


def options_for(folder, models, backend):
    if not models:
        return []
    write_registry(folder / "registry", "".join(entry(*model) for model in models.items()))
    options = ["--zoo-registry=registry", f"--zoo-arch={','.join(models)}", f"--zoo-backend={backend}"]
    return [*options, "--zoo-device=cpu", "--zoo-scenario=forward", "-k", "test_generate_compile_model_forward"]


def runner_in_process(folder, zoo, capsys):
    """The server is already up, so the environment reaches only the runner."""
    write_suite(folder)
    nested = ["--capture=no", "--assert=plain", *(f"-pno:{name}" for name in OUTER_PLUGINS)]

    def run(*arguments, models=None, backend="eager", **environment):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setattr(sys, "path", list(sys.path))
            patch.setattr("compilezoo.pytest_plugin.session.Run", partial(Run, servers=Borrowed(zoo.servers)))
            for name, value in environment.items():
                patch.setenv(name, value)
            try:
                code = pytest.main([*nested, *arguments, *options_for(folder, models, backend)])
            finally:
                sys.modules.pop("test_zoo", None)
        return code, "".join(capsys.readouterr())

    return run


def starter(folder):
    write_suite(folder)

    def start(*arguments, models=None, backend="eager", **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *arguments, *options_for(folder, models, backend)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": PYTHONPATH.rstrip(os.pathsep)} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A job that a shell put in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def finish(process):
    output = process.communicate()[0]
    return process.returncode, output


def run_command(*command, cwd, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "harness")} | environment
    arguments = [sys.executable, "-P", "-m", *command]
    done = subprocess.run(arguments, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr
