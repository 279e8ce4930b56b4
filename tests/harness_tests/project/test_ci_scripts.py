"""The CI scripts from end to end, on the CPU and uncompiled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from compilezoo.results.record import RunRecord
from helpers import broken_entry, write_registry
from pages import ROOT
from pytest_process import PYTHONPATH, run_command

pytestmark = pytest.mark.slow

MODELS = "import broken_models\nclass Steady(broken_models.Healthy): ...\nclass Edited(broken_models.{}): ...\n"


@pytest.fixture
def script(tmp_path):
    write_registry(tmp_path / "registry", (broken_entry("Steady") + broken_entry("Edited")).replace("broken_", "own_"))
    options = [f"--zoo-registry={tmp_path / 'registry'}", "--zoo-arch=Steady,Edited", "--zoo-device=cpu"]
    options += ["--zoo-backend=none", "--zoo-scenario=forward"]
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{PYTHONPATH}".rstrip(os.pathsep),
        "ZOO_BIN": str(Path(sys.executable).parent),
        "ZOO_OUT": str(tmp_path / "out"),
        "ZOO_CACHE": str(tmp_path / "cache"),
        "ZOO_WORKERS": "0",
    }

    def run(name, parent="Healthy", **variables):
        (tmp_path / "own_models.py").write_text(MODELS.format(parent))
        command = [ROOT / "ci" / name, *options]
        ended = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        return ended.returncode, ended.stdout + ended.stderr

    return run


def test_two_nights_in_two_shards(script, tmp_path):
    out = tmp_path / "out"
    code, output = script("nightly.sh", ZOO_SHARDS="2", ZOO_NEW_SEED="7")
    assert code == 0, output
    for name, seed in (("nightly", 0), ("new-seed", 7)):
        record = RunRecord.read(out / f"{name}.json")
        assert (record.complete, [result.seed for result in record.results]) == (True, [seed, seed])
        assert "Steady" in (out / f"{name}.html").read_text()

    code, output = script("nightly.sh", "WrongStaticCache", ZOO_SHARDS="2", ZOO_NEW_SEED="none")
    assert code == 1, output
    diff = (out / "diff.txt").read_text()
    assert "Regressions" in diff
    assert "Edited" in diff
    assert not (out / "new-seed.json").exists()

    (out / "shards" / "fixed-2-of-2.json").unlink()
    code, output = script("nightly-report.sh")
    assert code == 2
    assert "missing shard 2 of 2" in output


def test_commit_job_reuses_results_until_their_source_changes(script, tmp_path):
    for parent, expected_code, counts in [
        ("Healthy", 0, "2 ran, 0 reused"),
        ("Healthy", 0, "0 ran, 2 reused"),
        ("WrongStaticCache", 1, "2 ran, 0 reused"),
        ("WrongStaticCache", 1, "1 ran, 1 reused"),
    ]:
        code, output = script("commit.sh", parent)
        assert (code, counts in output) == (expected_code, True), output
    assert "Edited" in (tmp_path / "out" / "commit.md").read_text()


def test_an_earlier_record_elsewhere_does_not_change_what_is_collected(tmp_path):
    (record := tmp_path / "run.json").write_text("earlier")
    options = ["-k", "test_generate_compile", "--collect-only", "-q", "--zoo-arch=gpt2", "--zoo-backend=none"]
    code, output = run_command("pytest", *options, "--zoo-report", str(record), cwd=ROOT)
    assert (code, output.count("[GPT2LMHeadModel-cpu-none]"), "examples" in output) == (0, 1, False), output
