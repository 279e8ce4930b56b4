"""Runs the manual's examples. Those on one's own models and on recording are with the tests of those features."""

import re
import shutil

import pytest
from markdown_it import MarkdownIt
from transformers import LlamaForCausalLM

from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.run import Engine
from compilezoo.specimens.build import build_specimen
from one_server import share_server
from pages import ROOT, code_blocks, steps
from pytest_process import run_command

pytestmark = pytest.mark.usefixtures("reference_versions")

FIRST, *OTHERS = [step for step in steps("../README.md") if step[0][0] == "compilezoo"]
OTHERS += [
    *steps("checks.md"),
    *steps("mending.md"),
    *steps("gpu.md", "Predict without a GPU"),
    *steps("reference.md", "A script for a bug report"),
]


@pytest.mark.parametrize(
    ("words", "expected_code"), [FIRST, *(pytest.param(*step, marks=pytest.mark.slow) for step in OTHERS)], ids=str
)
def test_example_ends_as_the_page_says(cli, zoo, monkeypatch, words, expected_code):
    share_server(monkeypatch, zoo)
    code, output = cli(*words[1:])
    assert code == expected_code, output


@pytest.mark.slow
def test_walkthrough(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "own_models", tmp_path / "project")
    (entry := project / "compile_registry" / "capped.toml").write_text(code_blocks("walkthrough.md", "toml")[0])
    outputs = []
    for words, expected_code in steps("walkthrough.md"):
        # The commands must work from a subfolder too.
        code, output = run_command(*words, cwd=project if words[0] == "pytest" else project / "tests")
        assert code == expected_code, output
        outputs.append(output)
    for excerpt, whole in zip(code_blocks("walkthrough.md", "text"), (outputs[0], entry.read_text()), strict=True):
        assert [piece for piece in re.split(r"\n|\.\.\.", excerpt) if piece not in whole] == []


@pytest.mark.slow
def test_split_run(tmp_path):
    for words, expected_code in steps("running.md", "Split a run over machines"):
        code, output = run_command(*words, cwd=tmp_path)
        assert code == expected_code, output
    assert "Nothing unexpected in 6 cases" in output  # GPT-2 has two classes


def test_new_scenario_runs_on_both_caches(bundled):
    exec(code_blocks("code.md", "python")[0], names := {})
    fixture = Fixture(build_specimen(LlamaForCausalLM, bundled.recipe("LlamaForCausalLM")))
    assert [part.outcome for part in measure(Engine(fixture), names["penalty"]).parts] == ["pass", "pass"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = (child for token in MarkdownIt().parse(page.read_text()) for child in token.children or ())
    for link in (child.attrs["href"] for child in inline if child.type == "link_open"):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link
