"""Starts pytest on the zoo's suite, in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from helpers import TRUE, broken_entry, write_registry
from pages import ROOT

HERE = Path(__file__).parent
PYTHONPATH = os.pathsep.join([str(HERE), str(ROOT / "harness"), os.environ.get("PYTHONPATH", "")])
STATEFUL = ("PoisonsItsProcess", "AssertsOnTheDevice", "WaitsOnce")


def entry(name, flag=TRUE):
    return broken_entry(name, flag).replace("broken_models", "stateful_models" if name in STATEFUL else "broken_models")


def starter(folder):
    (folder / "test_zoo.py").write_text("from compilezoo.suite import *\n")

    def start(*arguments, models=None, backend="eager", **environment):
        if models:
            write_registry(folder / "registry", "".join(entry(*model) for model in models.items()))
            arguments += ("--zoo-registry=registry", f"--zoo-arch={','.join(models)}", f"--zoo-backend={backend}")
            arguments += ("--zoo-device=cpu", "--zoo-scenario=forward", "-k", "test_generate_compile_model_forward")
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *arguments],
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
