"""As much of the GPU's path as a CPU can show."""

import gc
import inspect
import weakref
from collections import Counter
from dataclasses import replace

import pytest
import torch
import transformers
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

from broken_models import Healthy
from compilezoo.compat.caches import find_cache
from compilezoo.compat.cuda import requested_bytes
from compilezoo.compat.features import has_flash_attention, padded_flex_attention, plain_flex_attention
from compilezoo.compat.profiling import reading_allocations
from compilezoo.engine import memory
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import LADDER, STATIC_CACHE
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.graphs import GraphCounter, rerecords
from compilezoo.engine.measuring import measure
from compilezoo.engine.rules import Observation, replays_a_cuda_graph
from compilezoo.engine.run import Engine
from compilezoo.errors import HarnessError
from compilezoo.protocol.requests import Compilation
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import CallCounts, Case
from compilezoo.runner.cases import run_case
from compilezoo.scenarios.numerics import flash
from compilezoo.scenarios.preparing import scenario_function
from compilezoo.specimens.build import build_specimen
from helpers import broken_entry, write_registry

DYNAMO = Compilation.up_to("dynamo")


@pytest.fixture
def for_gpu(bundled):
    def for_gpu(name, model_class=None):
        specimen = build_specimen(model_class or getattr(transformers, name), bundled.recipe(name))
        return Fixture(specimen, for_cuda_graphs=True)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield for_gpu
    torch.set_num_threads(threads)


def test_the_first_call_s_cache_is_dead_before_the_second_begins(for_gpu):
    caches, were_alive = [], []

    class Watched(Healthy):
        def generate(self, **options):
            were_alive.append(any(cache() is not None for cache in caches))
            return super().generate(**options)

        def on_decode(self, inputs, static):
            caches.append(weakref.ref(find_cache(inputs.values())))

    fixture = for_gpu("LlamaForCausalLM", Watched)
    calls = [Call(fixture.specimen.prompt(index), 3, references=[]) for index in (0, 1)]
    gc.disable()  # as good as in a worker
    try:
        measure(Engine(fixture, DYNAMO), lambda _: [Part("two_calls", calls, drivers=LADDER[1:])])
    finally:
        gc.enable()
    assert were_alive[-1] is False


@pytest.mark.parametrize(
    ("recordings", "still_valid", "again"),
    [({1: 1, 2: 1}, [], 0), ({1: 1}, [2], 0), ({1: 1}, [1], 1), ({1: 9}, [], 8)],
)
def test_a_graph_is_recorded_once_for_each_place_of_its_cache(recordings, still_valid, again):
    assert rerecords(recordings, still_valid) == again


def after(*calls):
    counter = GraphCounter(DYNAMO)
    counter.calls += [CallCounts(executions=11, **counts) for counts in calls]
    return Observation(None, None, None, "cudagraphs", None, counter)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([{"cuda_graphs": 1, "cuda_replays": 9}, {}], None),
        ([{}, {"cuda_graphs": 11}], "a CUDA graph was captured, and none was replayed"),
        ([{}, {}], "no CUDA graph was captured"),
    ],
)
def test_a_pass_needs_a_replay(calls, message):
    violation = replays_a_cuda_graph(after(*calls))
    assert (violation and violation.message) == message


def test_the_allocator_s_choice_of_addresses_is_not_the_model_s_fault():
    seen = after({}, {"cuda_graphs": 11})
    seen.counter.inspector._addresses["keys"] = 512
    with pytest.raises(HarnessError, match="other addresses"):
        replays_a_cuda_graph(seen)


def test_two_buffers_that_change_places_are_at_new_addresses():
    counter = GraphCounter(DYNAMO)
    for keys, values, is_new in [(512, 1024, True), (512, 1024, False), (1024, 512, True)]:
        with counter.call():
            counter.inspector._addresses |= {"keys": keys, "values": values}
        assert counter.has_new_addresses == is_new


def test_grouped_experts_get_no_cuda_graphs(for_gpu):
    stages = {
        part.name: part.drivers[-1].compilation(Compilation.up_to("cudagraphs")).stage
        for part in scenario_function("experts")(for_gpu("MixtralForCausalLM"))
        if part.name != "eager_experts"
    }
    assert (stages["batched_mm"], stages["grouped_mm"]) == ("cudagraphs", "inductor")


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(("chosen", "symptoms"), [("auto", set()), ("grouped_mm", {"unsafe_operator"})])
def test_capture_traces_the_experts_that_a_gpu_would_run(for_gpu, chosen, symptoms):
    fixture = for_gpu("MixtralForCausalLM")
    fixture.specimen.original.set_experts_implementation(chosen)
    found = measure(Engine(fixture, DYNAMO), scenario_function("capture"))
    assert ({failure.symptom for failure in found.failures}, found.graphs) == (symptoms, 1)


def test_the_watched_methods_of_cuda_graph_trees_exist():
    assert list(inspect.signature(CUDAGraphTreeManager.record_function).parameters)[1:] == ["new_inputs", "function_id"]
    assert list(inspect.signature(CUDAGraphTreeManager.execute_node).parameters)[1:] == ["node", "new_inputs"]


@pytest.mark.parametrize(
    ("name", "part"), [("LlamaForCausalLM", "short_prompts"), ("MistralForCausalLM", "replayed_steps")]
)
def test_some_step_runs_three_times_on_one_cache_where_a_replay_is_required(for_gpu, monkeypatch, name, part):
    runs = Counter()  # by what Inductor keys a CUDA graph on

    def keyed(counter, program):
        def run(*arguments):
            integers = tuple(each for each in arguments if isinstance(each, int))
            cache = tuple(each.data_ptr() for each in arguments if hasattr(each, "_dynamo_static_input_type"))
            runs[program, integers, cache] += 1
            return program(*arguments)

        return counted(counter, run)

    counted, fixture = GraphCounter.counted, for_gpu(name)
    monkeypatch.setattr(GraphCounter, "counted", keyed)
    (required,) = (
        each for each in scenario_function("forward")(fixture) if replays_a_cuda_graph in each.calls[-1].rules
    )
    assert required.name == part
    assert measure(Engine(fixture, DYNAMO), lambda _: [required]).outcome == "pass"
    assert max(runs.values()) >= 3


@pytest.mark.parametrize(
    ("name", "scenario"), [("LlamaForCausalLM", "beam"), ("T5ForConditionalGeneration", "prefill")]
)
def test_a_forward_compiled_by_hand_makes_no_cache_buffer(for_gpu, monkeypatch, name, scenario):
    initialise = transformers.StaticLayer.lazy_initialization

    def outside_the_graph(layer, keys, values):
        assert keys.shape[-2] == 0, "the buffers were not allocated beforehand"
        initialise(layer, keys, values)

    fixture = for_gpu(name)
    part = next(iter(scenario_function(scenario)(fixture)))
    monkeypatch.setattr(transformers.StaticLayer, "lazy_initialization", outside_the_graph)
    result = measure(Engine(fixture, DYNAMO), lambda _: [part])
    assert [each.outcome for each in result.parts] == ["pass"] * 3


def test_a_cache_that_cannot_be_allocated_beforehand_gets_no_cuda_graphs(for_gpu):
    (part,) = scenario_function("prefill")(for_gpu("MambaForCausalLM"))
    assert part.drivers[-1].compilation(Compilation.up_to("cudagraphs")) == Compilation.up_to("inductor")


@pytest.mark.skipif(has_flash_attention(), reason="it is about a machine without")
def test_a_missing_flash_attention_is_not_the_model_s_fault(for_gpu):
    assert flash(for_gpu("LlamaForCausalLM")) == NotOffered("flash", "the package flash-attn is not installed")


@pytest.mark.parametrize("name", ["WhisperForConditionalGeneration", "DeepseekV3ForCausalLM"])
def test_flex_attention_gets_heads_that_triton_takes(for_gpu, monkeypatch, name):
    from torch.nn.attention import flex_attention as flex

    attend, widths = flex.flex_attention, []

    def noting(*states, **keywords):
        widths.append(min(each.shape[-1] for each in states))
        return attend(*states, **keywords)

    monkeypatch.setattr(flex, "flex_attention", noting)
    specimen = for_gpu(name).specimen
    model = specimen.subject().model
    model.set_attn_implementation("flex_attention")
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    with plain_flex_attention():
        narrow = model.generate(**specimen.prompt(0), **options).logits
        assert min(widths) < 16
        widths.clear()
        with padded_flex_attention():
            padded = model.generate(**specimen.prompt(0), **options).logits
    assert min(widths) == 16
    torch.testing.assert_close(padded, narrow)


def as_cuda_would_hold_it():
    """Every live tensor in a block of its own, rounded up as CUDA's allocator does, beside a CUDA graph's pool."""
    storages = {each.untyped_storage() for each in gc.get_objects() if type(each) is torch.Tensor}
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages}.values()
    blocks = [{"size": -(-size // 512) * 512, "requested_size": size, "state": "active_allocated"} for size in sizes]
    freed = {"size": 2**20, "requested_size": 2**20, "state": "inactive"}
    pools = {(0, 0): [*blocks, freed], (0, 1): blocks}
    return requested_bytes({"segment_pool_id": pool, "blocks": held} for pool, held in pools.items())


class KeepsItsLogits(Healthy):
    def on_logits(self, logits):
        self.kept = [*getattr(self, "kept", []), logits.repeat(1, 1, 4)]
        return logits


@pytest.mark.parametrize(
    ("name", "model_class", "symptoms"),
    [
        ("MambaForCausalLM", None, set()),
        ("GPTBigCodeForCausalLM", None, set()),
        ("LlamaForCausalLM", KeepsItsLogits, {"piles_up"}),
    ],
)
def test_the_memory_rules_hold_under_cuda_s_rounding(for_gpu, monkeypatch, name, model_class, symptoms):
    fixture = for_gpu(name, model_class)
    greedy = next(iter(scenario_function("memory")(fixture)))
    monkeypatch.setattr(memory, "recording_allocations", lambda _device: reading_allocations(as_cuda_would_hold_it))
    gc.freeze()
    try:
        result = measure(Engine(fixture), lambda _: [replace(greedy, drivers=[STATIC_CACHE])])
    finally:
        gc.unfreeze()
    found = {failure.symptom for failure in result.failures}
    assert (bool(result.memory), bool(found), symptoms <= found) == (True, bool(symptoms), True)


@pytest.mark.parametrize(("pinned", "status"), [("IndexError", "known failure"), ("KeyError", "unexpected failure")])
def test_a_device_side_assert_is_an_index_error_and_costs_only_its_process(zoo, tmp_path, pinned, status):
    pin = f'kind = "exception", stage = "static_cache", exception = "{pinned}", function = "Layer.update"'
    flag = f'supports_static_cache = false\nreason = "Planted."\nfailure = {{ {pin}, part = "short_prompts" }}'
    entry = broken_entry("AssertsInShortPrompts", flag).replace("broken_models", "stateful_models")
    zoo.registry = load_registry(write_registry(tmp_path, entry))
    result, verdict = run_case(zoo, Case(architecture="AssertsInShortPrompts", backend="eager"))
    assert (verdict.status, result.failure.symptom) == (status, "device_assert")
    assert [(part.name, part.outcome) for part in result.parts][1:] == [
        ("short_prompts", "fail"),
        ("long_prompt", "pass"),
    ]
