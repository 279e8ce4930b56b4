"""Describes what a run's results depend on."""

import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from contextlib import suppress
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
    checkout = transformers_checkout()
    # The compiler that Inductor would call.
    cxx = _first_line(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"), "--version")
    return environment.model_copy(update={**_state_of(checkout), "cxx": cxx})


def transformers_checkout() -> Path | None:
    """A virtual environment may lie inside some other repository, which is not the one wanted."""
    spec = importlib.util.find_spec("transformers")
    root = Path(spec.origin).parents[2] if spec and spec.origin else None
    return root if root and (root / ".git").exists() else None


def _state_of(checkout: Path | None) -> dict[str, object]:
    commit, edits = None, []
    if checkout:
        with suppress(OSError, HarnessError):
            commit = git(checkout, "rev-parse", "HEAD").strip()
            options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
            status = git(checkout, "--no-optional-locks", "status", *options, "--", "src/transformers/*.py")
            edits = [line[3:] for line in status.split("\0") if line]
    return {"transformers_commit": commit, "transformers_edits": edits}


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
