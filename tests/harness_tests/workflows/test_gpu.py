"""The GPU job, rehearsed on the CPU."""

import subprocess
import sys

import pytest

from compilezoo.reports.predictions import prediction_table
from compilezoo.results.record import RunRecord
from compilezoo.results.result import CallCounts, Failure, PartResult
from compilezoo.runner.plan import Selection
from compilezoo.workflows.canaries import canary_problem
from compilezoo.workflows.gpu import in_order
from pages import ROOT
from records import BREAK, NO_CUDA_GRAPH, record, result

REHEARSAL = ("gpu", "OPTForCausalLM", "--device=cpu", "--backend=none", "--out=out", "--workers=1")


def test_without_a_gpu_it_is_red_in_one_line(tmp_path):
    ended = subprocess.run(
        ["env", "CUDA_VISIBLE_DEVICES=", f"PYTHON={sys.executable}", ROOT / "ci" / "gpu.sh", "--out", tmp_path],
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout, len(ended.stderr.splitlines())) == (2, "", 1)
    assert "the device cuda was asked for" in ended.stderr


def test_what_tells_most_comes_first(zoo):
    cases = in_order(zoo, Selection(["opt", "llama"], "cpu"))
    assert cases[0].name == "LlamaForCausalLM"
    kinds = ["core" if case.is_core else "capture" if case.scenario == "capture" else case.backend for case in cases]
    ranks = {"core": 0, "aot_eager": 1, "inductor": 1, "capture": 2, "none": 3}
    assert kinds == sorted(kinds, key=ranks.__getitem__)


def test_a_run_that_has_no_time_proves_nothing(cli, tmp_path):
    code, output = cli(*REHEARSAL, "--minutes=0.001")
    assert (code, "HealthyCanary did not finish in time" in output, "Unfinished" in output) == (3, True, True)
    assert not RunRecord.read(tmp_path / "out" / "cpu.json").complete


@pytest.mark.slow
def test_it_goes_on_where_it_stopped(cli, tmp_path):
    code, output = cli(*REHEARSAL)
    assert (code, output.count("as it should be")) == (0, 4), output
    whole = RunRecord.read(path := tmp_path / "out" / "cpu.json")
    whole.model_copy(update={"results": whole.results[2:], "complete": False}).write(path)
    code, output = cli(*REHEARSAL)
    assert (code, f"2 of {len(whole.results)} cases to run" in output) == (0, True), output
    assert RunRecord.read(path).results[2:] == whole.results[2:]
    assert "OPTForCausalLM | yes | this run | no answer" in path.with_name("cpu-capture.md").read_text()


ASSERT = Failure(kind="exception", stage="static_cache", symptom="device_assert", message="")
GOES_ON = [PartResult(name="long_prompt", path="static_cache", outcome="pass")]


@pytest.mark.parametrize(
    ("canary", "is_right"),
    [
        (result("HealthyCanary"), True),
        (result("HealthyCanary", NO_CUDA_GRAPH), False),
        (result("SyncsWithTheHost", NO_CUDA_GRAPH), True),
        (result("SyncsWithTheHost"), False),
        (result("MovesACacheBuffer", BREAK), False),
        (result("IndexesOutOfRange", ASSERT, expected=True, parts=GOES_ON), True),
        (result("IndexesOutOfRange", ASSERT, expected=True), False),
        (result("IndexesOutOfRange", ASSERT, parts=GOES_ON), False),
    ],
)
def test_a_canary_must_show_its_own_fault(canary, is_right):
    assert (canary_problem(canary.model_copy(update={"device": "cuda"})) is None) == is_right


def test_predictions_stand_beside_what_cuda_did(bundled):
    def on_cuda(name, failure=None, **counts):
        return result(name, failure, device="cuda", calls=[CallCounts(**counts)])

    table = prediction_table(
        record(
            on_cuda("LlamaForCausalLM", cuda_replays=9),
            on_cuda("JetMoeForCausalLM", cuda_replays=9, cuda_skips=3),
            on_cuda("OPTForCausalLM", NO_CUDA_GRAPH),
            result("OPTForCausalLM", scenario="capture"),
            result("GPT2LMHeadModel"),
        ),
        bundled,
    )
    assert table.splitlines()[-4:] == [
        "| OPTForCausalLM | yes | this run | not captured: never_compiled | NO |",
        "| JetMoeForCausalLM | no: graph_break | the registry | skipped, or cut into partitions | yes |",
        "| LlamaForCausalLM | yes | the registry | captured | yes |",
        "| GPT2LMHeadModel | yes | the registry | no answer |  |",
    ]
