"""Describes what a run's results depend on."""

import importlib.metadata
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from compilezoo.reports.record import Environment


def describe_environment(gpu: str | None) -> Environment:
    return Environment(
        python=platform.python_version(),
        torch=str(torch.__version__),
        transformers=transformers.__version__,
        compilezoo=_version("compilezoo"),
        platform=f"{platform.system()} {platform.machine()}",
        transformers_commit=_checkout_commit(Path(transformers.__file__).parent),
        # The compiler that Inductor would call.
        cxx=_first_line(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"), "--version"),
        gpu=gpu,
        triton=_version("triton") if gpu else None,
    )


def gpu_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else ""


def _checkout_commit(package: Path) -> str | None:
    # A virtual environment may lie inside some other repository, whose commit is not the one wanted.
    root = package.parents[1]
    return _first_line("git", "-C", str(root), "rev-parse", "HEAD") if (root / ".git").exists() else None


def _version(distribution: str) -> str | None:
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
