"""A few real architectures through the real runner, and the planning of a run."""

import dataclasses

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, completeness_problems, plan_cases
from helpers import TRUE, write_registry


def run(zoo, architecture):
    return run_case(zoo, Case(architecture=architecture, backend="aot_eager"))[0]


def without(registry, architecture):
    return dataclasses.replace(registry, listings={k: v for k, v in registry.listings.items() if k != architecture})


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("architecture", "outcome", "graphs"),
    [
        ("MistralForCausalLM", "pass", 3),
        ("T5ForConditionalGeneration", "pass", 1),
        ("MambaForCausalLM", "pass", 1),
        ("Llama4ForCausalLM", "fail", 0),
        ("MoshiForCausalLM", "fail", 3),
        ("TrOCRForCausalLM", "fail", 0),
        ("Gemma4AssistantForCausalLM", "not_applicable", 0),
    ],
)
def test_real_architecture(zoo, architecture, outcome, graphs):
    result = run(zoo, architecture)
    assert (result.outcome, result.expected, result.graphs) == (outcome, True, graphs)


def test_unlisted_class_is_still_checked_and_makes_the_registry_incomplete(zoo):
    zoo.registry = without(zoo.registry, "Qwen2ForCausalLM")
    assert "Qwen2ForCausalLM" in {case.architecture for case in plan_cases(zoo, Selection(device="cpu"))}
    assert zoo.resolve(["qwen2"]) == ["Qwen2ForCausalLM"]
    result = run(zoo, "Qwen2ForCausalLM")
    assert (result.outcome, result.model_type, result.kind) == ("pass", "qwen2", "decoder-only")
    assert any(problem.startswith("Qwen2ForCausalLM has no entry") for problem in completeness_problems(zoo))


@pytest.mark.parametrize(
    ("architecture", "lines", "outcome", "why"),
    [
        ("AbsentForCausalLM", "", "not_run", "has no such class"),
        ("LlamaForCausalLM", 'requires = ["torch<1"]', "not_run", "needs torch<1"),
        ("MistralForCausalLM", "config = { sliding_window = 64 }", "error", "does not roll"),
        ("LlamaForCausalLM", "config = { hiden_size = 8 }", "error", "Did you mean 'hidden_size'"),
    ],
)
def test_case_without_a_verdict_says_why(zoo, tmp_path, architecture, lines, outcome, why):
    zoo.registry = load_registry(write_registry(tmp_path, f'[{architecture}]\nkind = "decoder-only"\n{TRUE}\n{lines}'))
    result = run(zoo, architecture)
    assert result.outcome == outcome
    assert why in (result.failure.message if result.failure else result.notes[0])


def test_tiers(zoo):
    def planned(backend, **choices):
        return {c.architecture for c in plan_cases(zoo, Selection(device="cpu", **choices)) if c.backend == backend}

    everything = {*zoo.registry.listings, *zoo.discovered()}
    covering = {name for name, listing in zoo.registry.listings.items() if listing.entry.covers}
    assert 12 <= len(covering) <= 18
    assert (planned("aot_eager"), planned("inductor")) == (everything, covering)
    assert (planned("aot_eager", tier="nightly"), planned("inductor", tier="nightly")) == (set(), everything)


def test_gpu_adds_inductor_cases(zoo, monkeypatch):
    monkeypatch.setattr(zoo.servers, "has_gpu", lambda: True)
    monkeypatch.setattr("compilezoo.runner.plan.require_tools_for", lambda *_: None)
    on_gpu = [case for case in plan_cases(zoo, Selection()) if case.device == "cuda"]
    assert {case.backend for case in on_gpu} == {"inductor"}
    assert all(zoo.registry.entry(case.architecture).covers for case in on_gpu)
    nightly = plan_cases(zoo, Selection(device="cuda", tier="nightly"))
    assert {case.architecture for case in nightly} >= set(zoo.registry.listings)
