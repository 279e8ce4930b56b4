"""`capture` predicts, on the CPU, what keeps a decode step out of CUDA graphs."""

from pathlib import Path

import pytest
import torch

import capture_models
from compilezoo.engine.capture import GraphInspector
from compilezoo.engine.trace import blaming_the_model
from compilezoo.errors import HarnessError
from compilezoo.registry.loading import load_registry
from compilezoo.reports.text import describe
from compilezoo.results.result import Case
from compilezoo.runner.by_products import capture_from_core
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.schedule import Durations, longest_first, take_shard
from compilezoo.runner.store import Store
from helpers import broken_entry, configure, write_registry

LINES = Path(capture_models.__file__).read_text().splitlines()
OBSTACLES = {
    "ReadsAnItem": "graph_break",
    "CountsByValue": "graph_break",
    "AssignsThroughAMask": "data_dependent_shape",
    "UsesAnUnsafeOperator": "unsafe_operator",
    "AddsAHostTensor": "host_tensor",
    "CopiesDataFromTheHost": "host_tensor",
    "VisitsTheHost": "host_tensor",
    "KeepsAPlainAttribute": "host_tensor",
    "ChangesAnInput": "mutated_input",
    "RebindsItsKeys": "moved_buffer",
}


def entry(name):
    return broken_entry(name).replace("broken_models", "capture_models")


@pytest.fixture
def run(zoo, tmp_path):
    def run(name, scenario="capture", backend="eager"):
        zoo.registry = load_registry(write_registry(tmp_path, entry(name) if hasattr(capture_models, name) else ""))
        return run_case(zoo, Case(architecture=name, scenario=scenario, backend=backend))

    return run


@pytest.mark.parametrize(("name", "finding"), OBSTACLES.items())
def test_obstacle_is_named_with_its_line(run, name, finding):
    failure = run(name)[0].failure
    assert (failure.symptom or failure.kind) == finding
    assert LINES[int(failure.where.rpartition(":")[2]) - 1].endswith(f"# {name}")


def test_a_buffer_may_also_move_outside_the_graph(run):
    failure = run("MovesItsKeysBetweenSteps")[0].failure
    assert (failure.symptom, failure.function) == ("moved_buffer", "StaticLayer.update")


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("CountsByValue", "RebindsItsKeys") else pytest.param(name, marks=pytest.mark.slow)
        for name in OBSTACLES
    ],
)
def test_the_core_check_passes_but_its_trace_proves_no_capture(run, name):
    result, _ = run(name, "forward", "aot_eager")
    assert (result.outcome, capture_from_core(result)) == ("pass", None)


def test_a_pass_is_called_a_prediction(run, zoo):
    result, verdict = run("UsesTheHostHarmlessly")
    assert (result.outcome, result.device) == ("pass", "cpu")
    assert "prediction: CUDA graphs would capture" in describe(result, verdict, zoo.registry)


@pytest.mark.usefixtures("reference_versions")
def test_jetmoe_reads_its_routing_back(run):
    result, verdict = run("JetMoeForCausalLM")
    assert (verdict.status, result.failure.function) == ("known failure", "JetMoeTopKGating.forward")


def test_an_error_of_the_inspector_is_not_blamed_on_the_model():
    def backend(_graph, example_inputs):
        return GraphInspector().inspect(None, example_inputs)

    with pytest.raises(HarnessError, match="could not inspect the graph"), blaming_the_model():
        torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))


@pytest.mark.usefixtures("on_shared_server")
def test_it_stands_in_for_no_gpu(cli):
    code, output = cli("check", "llama", "--scenario=capture", "--device=cuda")
    assert (code in (2, 3), "would capture" in output) == (True, False)


def test_the_commit_tier_takes_a_pass_from_the_trace_of_its_own_run_only(zoo, tmp_path, warm_store):
    warm_store(tmp_path / "store")
    zoo.registry = load_registry(write_registry(tmp_path / "registry", entry("UsesTheHostHarmlessly")))
    configure(zoo, takes_shortcuts=True)
    core = Case(architecture="UsesTheHostHarmlessly", backend="aot_eager")
    capture = core.model_copy(update={"scenario": "capture", "backend": "eager"})
    first, other_worker = (ResultCache(zoo, Store(tmp_path / "store")) for _ in range(2))
    first.run_case(core)
    shared, _ = other_worker.run_case(capture)
    assert (shared.outcome, shared.notes) == ("pass", ["from the core check's trace"])
    later = ResultCache(zoo, Store(tmp_path / "store"))
    assert later.reuse(capture)[0].reused
    assert later.run_case(capture)[0].notes == []


def test_it_comes_after_the_core_check_and_in_its_shard(zoo):
    cases = plan_cases(zoo, Selection(["llama", "opt", "t5", "gpt2"], "cpu", scenarios=None))
    for index in (1, 2, 3):
        shard, _ = take_shard(cases, Durations.bundled(), index, 3)
        shard = longest_first(shard, Durations.bundled())
        for position, case in enumerate(shard):
            if case.scenario == "capture":
                assert any(each.is_core and each.name == case.name for each in shard[:position])


def test_outputs_are_cloned_before_the_next_step_overwrites_them(run):
    result, _ = run("ReusesItsOutputBuffer", "outputs")
    assert [(failure.symptom, failure.stage) for failure in result.failures] == [("overwritten_outputs", "dynamo")]
