"""Other backends, compile settings, devices, and the scenarios of other packages."""

import shutil

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from one_server import share_server
from pages import ROOT, steps
from pytest_process import run_command

EXAMPLE = ROOT / "examples" / "own_compiler"


@pytest.fixture
def project(cli, zoo, monkeypatch, tmp_path):
    shutil.copy(EXAMPLE / "own_compiler.py", tmp_path)
    share_server(monkeypatch, zoo)


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_a_wrong_backend_is_blamed_and_its_failure_can_be_recorded_for_it_alone(cli, tmp_path):
    case = ["LlamaForCausalLM", "--variant=default", "--backend=own_compiler:hasty"]
    code, output = cli("check", *case, "--json=run.json")
    (result,) = RunRecord.read(tmp_path / "run.json").results
    assert (code, result.backend, result.failure.stage) == (1, "own_compiler:hasty", "backend"), output
    assert result.failure.module == "model.layers.0.mlp.act_fn"

    assert cli("tag", "LlamaForCausalLM", "--from=run.json", "--reason=It takes SiLU for ReLU.")[0] == 0
    registry = load_registry(tmp_path / "registry")
    assert registry.entry("LlamaForCausalLM").supports_static_cache
    assert [row.backend for row in registry.rows("LlamaForCausalLM") if row.reason] == ["own_compiler:hasty"]
    assert "(1 as recorded)" in cli("check", *case)[1]
    assert cli("check", *case[:2], "--backend=eager")[0] == 0


@pytest.mark.usefixtures("project")
def test_compile_settings_take_effect_and_identify_the_case(cli, tmp_path):
    case = ["CTRLLMHeadModel", "--variant=default", "--backend=eager"]
    code, output = cli("check", *case, "--compile=fullgraph=False", "--compile= dynamic = true", "--json=run.json")
    (result,) = RunRecord.read(tmp_path / "run.json").results
    assert result.compile == ("dynamic=true", "fullgraph=false")
    assert (code, "eager dynamic=true fullgraph=false" in output) == (0, True), output
    assert "tracing stops" in cli("check", *case)[1]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--backend=inductr", "Did you mean 'inductor'?"),
        ("--backend=absent:compile", "does not import"),
        ("--backend=own_compiler:absent", "does not import"),
        ("--backend=two words", "is no backend"),
        ("--compile=max_autotun=true", "Did you mean 'max_autotune'?"),
        ("--compile=mode=fastest", "Inductor has no mode"),
        ("--compile=dynamic=maybe", "true or false"),
        ("--compile=max_autotune=3x", "max_autotune"),
        ("--device=gpu", "is no device"),
        ("--device=xpu:99", "finds no such device"),
        ("--device=abacus", "finds no such device"),
    ],
)
def test_a_bad_compiler_or_device_gets_one_line(cli, option, message):
    code, output = cli("check", "llama", option)
    assert (code, len(output.splitlines()), message in output) == (2, 1, True), output


@pytest.mark.slow
def test_a_vendor_installs_a_scenario_and_runs_the_suite_with_their_backend(tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    install = ["pip", "install", "--no-deps", f"--target={tmp_path / 'site'}", str(project)]
    assert run_command(*install, cwd=tmp_path)[0] == 0
    sections = ("Run the zoo against your backend", "Add a scenario from your package")
    for words, expected_code in (step for section in sections for step in steps("own-compiler.md", section)):
        code, output = run_command(*words, cwd=project / "compile_registry", PYTHONPATH=str(tmp_path / "site"))
        assert code == expected_code, output
    assert "1 xfailed" in output
    assert 'stage = "own_loop"' in (project / "compile_registry" / "_expected" / "gpt2.toml").read_text()
