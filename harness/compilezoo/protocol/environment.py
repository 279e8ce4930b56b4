"""Describes what a run's results depend on."""

import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path

from compilezoo.errors import HarnessError
from compilezoo.git import git
from compilezoo.results.result import Environment


def current_environment(torch: str, transformers: str, gpu: str | None) -> Environment:
    environment = Environment(
        python=platform.python_version(),
        torch=torch,
        transformers=transformers,
        compilezoo=installed_version("compilezoo"),
        platform=f"{platform.system()} {platform.machine()}",
        gpu=gpu,
        triton=installed_version("triton") if gpu else None,
    )
    return with_current_tools(environment)


def with_current_tools(environment: Environment) -> Environment:
    """Fills in what can change while no Python file does."""
    spec = importlib.util.find_spec("transformers")
    commit = _checkout_commit(Path(spec.origin).parent) if spec and spec.origin else None
    # The compiler that Inductor would call.
    cxx = _first_line(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"), "--version")
    return environment.model_copy(update={"transformers_commit": commit, "cxx": cxx})


def _checkout_commit(package: Path) -> str | None:
    # A virtual environment may lie inside some other repository, whose commit is not the one wanted.
    root = package.parents[1]
    try:
        return git(root, "rev-parse", "HEAD").strip() if (root / ".git").exists() else None
    except (OSError, HarnessError):
        return None


def installed_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _first_line(*command: str) -> str | None:
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return output.partition("\n")[0] or None
