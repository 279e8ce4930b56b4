"""The programs and headers that Inductor needs beside torch. Without one, every case would fail alike."""

import os
import shutil
import subprocess
import sysconfig

from compilezoo.errors import UsageError
from compilezoo.results.result import Environment
from compilezoo.terms import Device, device_type

_WITHOUT = "or use the backend aot_eager, which needs none."
_PYTHON_HEADER = "Python.h", "Python's development package, such as python3-dev"
_OPENMP_HEADER = "omp.h", "OpenMP for that compiler, such as libomp-dev"


def require_inductor_tools(device: Device, environment: Environment) -> None:
    if not environment.cxx:
        raise UsageError(f"Inductor needs a C++ compiler and none works. Install g++ or point CXX at one, {_WITHOUT}")
    for header, package in (_PYTHON_HEADER, _OPENMP_HEADER):
        _require_header("Inductor", os.environ.get("CXX", "g++"), "c++", header, package)
    if device_type(device) != "cuda":
        return
    if not environment.triton:
        raise UsageError(f"Inductor needs the package triton on a GPU. Install it, {_WITHOUT}")
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")  # as Triton looks for one
    if not (compiler and shutil.which(compiler)):
        raise UsageError(f"Triton needs a C compiler and finds none. Install gcc or point CC at one, {_WITHOUT}")
    _require_header("Triton", compiler, "c", *_PYTHON_HEADER)


def _require_header(user: str, compiler: str, language: str, header: str, package: str) -> None:
    folder = sysconfig.get_path("include", scheme="posix_prefix")
    command = [compiler, "-x", language, "-E", f"-I{folder}", "-o", os.devnull, "-"]
    if subprocess.run(command, input=f"#include <{header}>\n", capture_output=True, text=True, check=False).returncode:
        raise UsageError(
            f"{user} needs the header {header}, which {compiler} cannot find. Install {package}, {_WITHOUT}"
        )
