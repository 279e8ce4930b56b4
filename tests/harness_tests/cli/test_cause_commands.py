"""Causes in the commands: listing, selecting, retiring, and saying that a fix exists."""

import json
import shutil
from pathlib import Path

import pytest

from checkouts import git
from compilezoo.patching.tree import Tree
from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from compilezoo.runner.verdict import judge
from helpers import write_registry
from one_server import share_server
from records import BREAK, record, result, save

pytestmark = pytest.mark.usefixtures("reference_versions")

LED, CAUSE = "LEDForConditionalGeneration", "led_step_is_unmasked"


def test_causes_lead_with_silent_ones_and_count_defects(cli):
    causes = json.loads(cli("causes", "--json")[1])
    assert [each["silent"] for each in causes] == sorted((each["silent"] for each in causes), reverse=True)
    assert f"{sum(each['class'] == 'defect' for each in causes)} defects" in cli("causes")[1].splitlines()[-1]


@pytest.mark.slow
def test_check_runs_the_cases_of_a_cause_and_offers_its_fix(cli, zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    code, output = cli("check", "--cause", CAUSE, "--backend=none", "--json=run.json")
    assert (code, {each.name for each in RunRecord.read(Path("run.json")).results}) == (1, {LED})
    assert f"a verified one exists: compilezoo fix {CAUSE} --overlay mended-transformers" in output
    assert f"compilezoo fix {CAUSE} --overlay mended-transformers" in cli("show", "led")[1]
    assert cli("report", "run.json", "--html=run.html", "--markdown=run.md")[0] == 0
    assert all(f"compilezoo fix {CAUSE}" in Path(name).read_text() for name in ("run.html", "run.md"))
    assert cli("check", "llama", "--cause", CAUSE)[0] == 2


def test_a_fix_that_moves_eager_results_says_so_wherever_it_is_offered(cli, zoo, monkeypatch, bundled):
    share_server(monkeypatch, zoo)
    caveat = f"by up to {bundled.fix('rwkv_mixes_rows').verified.moved_by:g} of the logits"
    texts = [cli("check", "rwkv", "--scenario=no_cache", "--backend=none", "--json=run.json")[1]]
    cli("report", "run.json", "--html=run.html", "--markdown=run.md")
    texts += [Path("run.html").read_text(), Path("run.md").read_text().replace("\\", "")]
    texts += [cli(*words)[1] for words in (["show", "rwkv", "--all"], ["causes"], ["fix", "rwkv_mixes_rows"])]
    assert [caveat in text for text in texts] == [True] * 6


def test_a_merged_cause_is_known_by_its_earlier_name(bundled):
    assert bundled.require_cause("alibi_is_narrow") == "alibi_expects_2d_mask"


def test_one_edit_retires_a_cause_from_its_release_on(tmp_path):
    causes = f'[{CAUSE}]\nreason = "Why."\nfixed_in = "5.28.0"\n'
    registry, passed = load_registry(write_registry(tmp_path, causes, "_causes.toml")), result(LED, backend="none")
    runs = (record(transformers=release).environment for release in ("5.27.1", "5.28.0.dev0"))
    assert [judge(passed, passed, registry, run).status for run in runs] == ["unexpected pass", "pass"]


def test_sync_calls_a_regression_one(cli, on_shared_server):
    code, output = cli("sync", "llama", "--from", save("run.json", result(failure=BREAK), transformers="5.28.0"))
    assert (code, "LlamaForCausalLM did not fail so on the reference versions" in output) == (1, True)
    assert output.index("regression") < output.index("to record")


@pytest.mark.slow
def test_issue_has_all_that_a_maintainer_asks_for(cli, zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    Path("bug.md").write_text("My notes")
    assert cli("repro", LED, "--backend=none", "--issue", "-o", "bug.py")[0] == 0
    assert Path("bug.md.1.bak").read_text() == "My notes"
    report = Path("bug.md").read_text()
    headings = [line for line in report.splitlines() if line.startswith("## ")]
    assert headings == ["## Versions", "## Script", "## Expected", "## Got", "## Cause", "## Patch"]
    assert Path("bug.py").read_text().strip() in report
    shutil.copytree(Tree.installed().package / "models" / "led", "tree/src/transformers/models/led")
    assert "modeling_led.py" in git(
        "tree",
        "apply",
        "--stat",
        "--check",
        "--include=*/led/*",
        stdin=report.split("```diff\n")[1].rstrip("`\n") + "\n",
    )
