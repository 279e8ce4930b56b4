"""What a rented machine or a CI system may lack, or have too much of."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from packaging.specifiers import SpecifierSet
from torch._inductor import codecache

from compilezoo.errors import UsageError
from compilezoo.processes import usable_cores
from compilezoo.reports.text import describe
from compilezoo.results.result import Case, Environment, Failure
from compilezoo.runner.tools import require_inductor_tools, require_tools_for
from compilezoo.runner.verdict import Verdict
from compilezoo.workflows.gpu import workers_for
from helpers import TRUE
from pages import ROOT
from pytest_process import finish, run_command, starter
from records import result

WITH_GPU = Environment(python="3.11", torch="2.13.0", transformers="5.27.1", cxx="g++", gpu="A GPU", triton="3.7")
WORKFLOWS = ROOT / ".github" / "workflows"


def compiler_without_python(folder, real):
    """A real compiler that is not told where Python's headers are."""
    script = (
        f'#!/bin/bash\nkept=()\nfor word; do [[ $word == -I* ]] || kept+=("$word"); done\nexec {real} "${{kept[@]}}"\n'
    )
    (path := folder / f"{real}-alone").write_text(script)
    path.chmod(0o755)
    return str(path)


def test_a_missing_header_stops_the_run_before_any_case(zoo, tmp_path, monkeypatch):
    inductor, traced = Case(architecture="LlamaForCausalLM"), Case(architecture="LlamaForCausalLM", backend="aot_eager")
    require_tools_for(zoo, [inductor])
    monkeypatch.setenv("CXX", compiler_without_python(tmp_path, "g++"))
    require_tools_for(zoo, [traced, inductor.model_copy(update={"scenario": "export"})])
    with pytest.raises(UsageError, match=r"Inductor needs the header Python\.h.*python3-dev"):
        require_tools_for(zoo, [traced, inductor])


def test_a_gpu_needs_triton_and_its_c_compiler_too(tmp_path, monkeypatch):
    require_inductor_tools("cuda", WITH_GPU)
    with pytest.raises(UsageError, match="needs the package triton"):
        require_inductor_tools("cuda", WITH_GPU.model_copy(update={"triton": None}))
    for compiler, problem in [("no-such-cc", "a C compiler"), (compiler_without_python(tmp_path, "gcc"), "the header")]:
        monkeypatch.setenv("CC", compiler)
        require_inductor_tools("cpu", WITH_GPU)
        with pytest.raises(UsageError, match=f"Triton needs {problem}"):
            require_inductor_tools("cuda:1", WITH_GPU)


def test_a_server_that_dies_is_not_blamed_on_the_tiny_config(bundled):
    died = Failure(kind="crash", stage=None, message="the process that imports torch and transformers died")
    crashed = died.model_copy(update={"where": "transformers/models/llama/modeling_llama.py:1"})
    advice = [describe(result(failure=each), Verdict("harness error"), bundled) for each in (died, crashed)]
    assert ["tiny config" in each for each in advice] == [False, True]


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
        ({}, False),
    ],
)
def test_workers_follow_a_containers_quota(tmp_path, files, is_limited):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path) == (1 if is_limited else len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(("cores", "gigabytes", "workers"), [(128, 16, 4), (8, 78, 8), (128, 1, 1)])
def test_workers_follow_the_gpus_memory(cores, gigabytes, workers):
    assert workers_for(cores, gigabytes * 2**30) == workers


@pytest.mark.slow
def test_pytests_own_time_limit_takes_no_result_away(tmp_path):
    code, output = finish(starter(tmp_path)("-o", "timeout=0.05", models={"Healthy": TRUE}, backend="none"))
    assert (code, "1 in all: 1 pass" in output) == (0, True), output


@pytest.mark.slow
def test_the_installed_suite_names_its_file_and_needs_no_copy_on_another_machine(tmp_path):
    elsewhere = ("--dist=load", f"--tx=popen//chdir={tmp_path / 'elsewhere'}")  # which xdist treats as it does ssh
    cases = ("--zoo-arch=GPT2LMHeadModel", "--zoo-backend=none", "--zoo-scenario=forward", "-kmodel_forward")
    code, output = run_command("compilezoo", "run", *elsewhere, *cases, "--junitxml=run.xml", cwd=tmp_path)
    assert (code, "rsync" in output) == (0, False), output
    (test,) = ElementTree.parse(tmp_path / "run.xml").iter("testcase")
    assert test.get("classname") == "compilezoo.suite"
    assert "rsyncdir" not in (ROOT / "docs" / "running.md").read_text()


@pytest.mark.usefixtures("reference_versions")
def test_the_package_installs_on_just_the_pythons_on_which_torch_compiles(monkeypatch):
    allowed = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    torch.compile(len, backend="eager")  # its imports read the version too
    for minor in range(11, 17):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "version_info", (3, minor, 0))
            try:
                compiles = bool(torch.compile(len, backend="eager"))
            except RuntimeError:
                compiles = False
        assert compiles == (f"3.{minor}" in allowed), minor


def test_the_commit_job_stores_no_precompiled_header(tmp_path):
    inductor = tmp_path / "compile" / "torchinductor_runner"
    for file in (inductor / Path(codecache._HEADER_DIR).name / "a.h.gch", inductor / "ab" / "kernel.so"):
        file.parent.mkdir(parents=True)
        file.touch()
    subprocess.run([ROOT / "ci" / "trim-cache.sh"], env=os.environ | {"ZOO_CACHE": str(tmp_path)}, check=True)
    assert [path.name for path in tmp_path.rglob("*.*")] == ["kernel.so"]
    workflow = (WORKFLOWS / "commit.yml").read_text()
    assert workflow.index("ci/commit.sh") < workflow.index("ci/trim-cache.sh") < workflow.index("actions/cache/save")


@pytest.mark.parametrize(("workflow", "target"), [("commit", "lint"), ("commit", "test"), ("nightly", "slow")])
def test_the_workflows_run_the_harnesss_own_checks(workflow, target):
    assert f"run: make {target}\n" in (WORKFLOWS / f"{workflow}.yml").read_text()
