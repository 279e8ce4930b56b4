"""The scripts of `compilezoo repro` run without compilezoo, and fail as the check did."""

import ast
import sys

import pytest

from helpers import broken_entry, scenario_entry
from one_server import share_server

pytestmark = pytest.mark.usefixtures("reference_versions")


@pytest.fixture(autouse=True)
def _one_server(monkeypatch, zoo):
    share_server(monkeypatch, zoo)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ("LEDForConditionalGeneration --backend none", "AssertionError: the logits differ"),
        ("WhisperForConditionalGeneration --backend none --scenario chunked_prefill", "TypeError"),
        slow("BartForCausalLM --backend none --scenario padding", "AssertionError: the logits differ"),
        slow("MambaForCausalLM --backend none --scenario multi_turn", "RuntimeError"),
        slow("MambaForCausalLM --backend none --scenario assisted", "AssertionError: the logits differ"),
        slow("WhisperForConditionalGeneration --backend none --scenario stopping", "AssertionError"),
        slow("RagTokenForGeneration --backend none --scenario memory", "held throughout"),
        slow("RwkvForCausalLM --backend none", "no static cache was used"),
        slow("Llama4ForCausalLM --backend eager", "nothing was compiled"),
        slow("LlamaForCausalLM --backend eager --variant dynamic_rope", "Unsupported"),
        slow("MistralForCausalLM --backend eager --scenario export", "ValueError"),
        slow("T5ForConditionalGeneration --backend eager --scenario export_generate", "GuardOnDataDependentSymNode"),
    ],
)
def test_script_needs_only_torch_and_transformers_and_fails_alike(cli, tmp_path, arguments, ending):
    code, output = cli("repro", *arguments.split(), "-o", "out/bug.py")
    assert code == 0, output
    assert ending in output.partition("$ python")[2]
    script = (tmp_path / "out" / "bug.py").read_text()
    assert script in output
    nodes = list(ast.walk(ast.parse(script)))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module.partition(".")[0] for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported <= {"torch", "transformers", *sys.stdlib_module_names}
    assert (tmp_path / "out" / "bug_inputs.pt").exists() == arguments.startswith(("Whisper", "Rag"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "arguments"),
    [
        (broken_entry("Segfaults"), "Segfaults"),
        (scenario_entry("WrongFromFiveTokens"), "WrongFromFiveTokens --scenario search"),
    ],
)
def test_crash_and_searched_case_get_a_script(cli, entry, arguments):
    code, output = cli("repro", *arguments.split(), "--backend=none", entries=entry)
    assert (code, output.strip().endswith("fails alike.")) == (0, True), output


def test_passing_case_writes_nothing(cli, tmp_path):
    code, output = cli("repro", "LlamaForCausalLM", "--backend=none")
    assert (code, list(tmp_path.glob("*.py"))) == (2, [])
    assert "nothing to reproduce" in output
