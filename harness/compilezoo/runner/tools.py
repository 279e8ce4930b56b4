"""The devices, backends, programs and headers that a run needs. Without one, every case would fail alike."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence

from compilezoo.catalogue.built_in import BUILT_IN, OWN_CALLS
from compilezoo.errors import UsageError
from compilezoo.protocol.requests import VetRequest
from compilezoo.results.result import Case, Environment
from compilezoo.runner.run import Run
from compilezoo.terms import BUILT_IN_BACKENDS, Device, device_type

_SWITCHES = ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")
_WITHOUT = "or use the backend aot_eager, which needs none."
_PYTHON_HEADER = "Python.h", "Python's development package, such as python3-dev"
_OPENMP_HEADER = "omp.h", "OpenMP for that compiler, such as libomp-dev"


def require_tools_for(run: Run, cases: Sequence[Case]) -> None:
    for variable in _SWITCHES:
        if os.environ.get(variable) == "1" and any(case.backend != "none" for case in cases):
            raise UsageError(f"{variable}=1 switches torch.compile off, so nothing would be checked. Unset it.")
    for device in sorted({case.device for case in cases} - {"cpu"}):
        _require_device(run, device)
    for case in {(case.compiler, case.scenario): case for case in filter(_is_foreign, cases)}.values():
        request = VetRequest(case=case, import_folders=run.registry.import_folders, limits=run.settings.limits)
        run.servers.require(request, about=case.backend)
    for device in {case.device for case in cases if "inductor" in case.checked_stages}:
        require_inductor_tools(device, run.environment(device))


def _is_foreign(case: Case) -> bool:
    is_built_in = any(case.scenario == scenario.name for scenario in (*BUILT_IN, OWN_CALLS))
    return bool(case.compile) or case.backend not in BUILT_IN_BACKENDS or not is_built_in


def _require_device(run: Run, device: Device) -> None:
    release = run.environment().torch
    if device_type(device) == "cuda" and not run.servers.has_gpu():
        if run.servers.survey().cuda_build:
            advice = "torch sees no GPU. Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES"
        else:
            advice = f"torch {release} is built without CUDA. Install a CUDA build"
        raise UsageError(f"the device cuda was asked for, but {advice}, or use the device cpu.")
    if run.environment(device).gpu is None:
        raise UsageError(f"the device {device} was asked for, but torch {release} finds no such device here.")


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
