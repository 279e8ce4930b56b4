"""The calls that scenarios derive from a config, or compose from features."""

import sys

import pytest
import torch
import transformers

from compilezoo import support
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.run import Engine
from compilezoo.errors import UsageError
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import parse_layout
from compilezoo.scenarios.context import context
from compilezoo.scenarios.drafting import drafting
from compilezoo.scenarios.prompts import collated, token_inputs
from compilezoo.scenarios.switches import switches, switches_of
from compilezoo.scenarios.thresholds import limits_of
from compilezoo.specimens.build import build_specimen
from helpers import scenario_entry, write_registry


@pytest.mark.parametrize(
    ("config", "limits"),
    [
        ({"n_positions": 64, "sliding_window": 8, "hidden_size": 32}, {"positions": 64, "window": 8}),
        ({"rope_parameters": {"original_max_position_embeddings": 32}}, {"original_length": 32}),
        ({"mamba_chunk_size": 4, "index_block_size": 6}, {"chunk": 4, "chunk_6": 6}),
        ({"sliding_window": 8, "attention_chunk_size": 8}, {"window": 8}),
        ({"max_position_embeddings": 4096, "use_sliding_window": True, "max_window_layers": 8}, {}),
    ],
)
def test_limits_are_found_by_the_names_of_their_keys(config, limits):
    assert limits_of(config) == limits


def test_a_clip_as_long_as_the_prompt_is_not_taken_for_tokens():
    tokens = torch.ones(2, 6, dtype=torch.long)
    prompt = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids", "input_features_mask"), tokens)
    found = token_inputs(prompt | {"input_features": torch.ones(2, 6, 4)})
    assert list(found) == ["input_ids", "attention_mask", "token_type_ids"]


@pytest.mark.usefixtures("reference_versions")
def test_a_fault_that_needs_two_features_shows_in_their_pair(zoo, tmp_path):
    zoo.registry = load_registry(write_registry(tmp_path, scenario_entry("WrongInChunksOfBeams")))
    _, verdict = run_case(zoo, Case(architecture="WrongInChunksOfBeams", scenario="pairs", backend="none"))
    assert {failure.part for failure in verdict.unexpected} == {"beams_with_chunks"}


def test_switches_are_found_by_their_values_and_names():
    config = {"alibi": False, "mlp_bias": False, "qkv_bias": True, "clip_qkv": None, "logit_scale": 2.0}
    config |= {"norm_type": "rms", "is_decoder": True, "use_bidirectional_attention": False, "rms_norm_eps": 1e-5}
    assert switches_of(config, {"norm_type": {"rms", "layer-norm"}}) == {
        "alibi_on": [{"alibi": True}],
        "clip_qkv": [{"clip_qkv": 0.5}, {"clip_qkv": 0.02}],
        "logit_scale": [{"logit_scale": 3.0}],
        "norm_type_layer_norm": [{"norm_type": "layer-norm"}],
        "biases": [{"mlp_bias": True, "qkv_bias": False}],
    }


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("Gemma2ForCausalLM", {"final_logit_softcapping", "query_pre_attn_scalar"}),
        ("OlmoForCausalLM", {"clip_qkv"}),
        ("GraniteForCausalLM", {"embedding_multiplier", "residual_multiplier", "attention_multiplier"}),
        ("GptOssForCausalLM", {"swiglu_limit"}),
    ],
)
def test_each_cap_and_scale_gets_a_value_that_changes_the_logits(name, keys):
    specimen = build_specimen(getattr(transformers, name), load_registry().recipe(name))
    parts = {part.name: part for part in switches(Fixture(specimen))}
    with torch.no_grad():
        usual = specimen.original(**specimen.prompt(0)).logits
        for key in keys:
            assert not torch.allclose(parts[key].specimen.original(**specimen.prompt(0)).logits, usual, atol=1e-3)


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("name", "part", "generator"),
    [
        ("LlamaForCausalLM", "early_exit", "EarlyExitCandidateGenerator"),
        ("LlamaForCausalLM", "lookup", "PromptLookupCandidateGenerator"),
        ("LlamaForCausalLM", "other_tokenizer", "AssistedCandidateGeneratorDifferentTokenizers"),
        ("MellumForCausalLM", "mtp", "MTPCandidateGenerator"),
        ("MuseGlimmerForConditionalGeneration", "draft_head", "DFlashTokenCandidateGenerator"),
        ("Gemma4ForCausalLM", "draft_head", "SinglePositionMultiTokenCandidateGenerator"),
    ],
)
def test_each_way_of_drafting_makes_drafts(name, part, generator, monkeypatch):
    drafted, kind = [], getattr(transformers.generation.candidate_generator, generator)
    draft = kind.get_candidates

    def noting(self, input_ids, **arguments):
        tokens, logits = draft(self, input_ids, **arguments)
        drafted.append(tokens.shape[1] - input_ids.shape[1])
        return tokens, logits

    monkeypatch.setattr(kind, "get_candidates", noting)
    specimen = build_specimen(getattr(transformers, name), load_registry().recipe(name))
    ((with_default_cache, _),) = Engine(Fixture(specimen)).run(drafting, [part])
    assert with_default_cache.result().outcome == "pass"
    assert max(drafted) > 0


def test_rows_are_collated_as_a_processor_does():
    def piece(tokens, frames):
        ids = torch.tensor([tokens])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "input_features": torch.ones(1, frames)}

    batch = collated([[piece([5, 6], 1), piece([7], 3)], [piece([8], 2)]], pad_token=9)
    assert {name: value.tolist() for name, value in batch.items()} == {
        "input_ids": [[5, 6, 7], [9, 9, 8]],
        "attention_mask": [[1, 1, 1], [0, 0, 1]],
        "input_features": [[1, 0, 0], [1, 1, 1], [1, 1, 0]],
    }


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(("name", "life"), [("ForgetsCrop", "short,crop"), ("KeepsPaddingOnItself", "threads")])
def test_a_failing_life_shrinks_to_the_steps_that_show_it(zoo, tmp_path, name, life):
    zoo.registry = load_registry(write_registry(tmp_path, scenario_entry(name)))
    result, _ = run_case(zoo, Case(architecture=name, scenario="life", backend="none"))
    assert (result.failure.symptom, result.failure.layout) == ("wrong_logits", life)


def test_a_life_with_an_unknown_step_is_refused():
    assert parse_layout(" Short,crop", ["life"]) == "short,crop"
    with pytest.raises(UsageError, match=r"unknown step 'corp'.*crop"):
        parse_layout("short,corp", ["life"])


@pytest.mark.usefixtures("reference_versions")
def test_parts_whose_extra_is_missing_are_not_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    specimen = build_specimen(transformers.LlamaForCausalLM, load_registry().recipe("LlamaForCausalLM"))
    outcomes = {part.name: part.outcome for part in measure(Engine(Fixture(specimen)), context).parts}
    assert (outcomes["training"], outcomes["lora"], outcomes["prompt_tuning"]) == ("pass", "not_run", "not_run")


@pytest.mark.parametrize(("name", "variant"), [("Phi3ForCausalLM", "longrope"), ("VisionEncoderDecoderModel", "trocr")])
def test_a_failing_variant_is_named_beside_a_true_flag(name, variant):
    found = support(name)
    assert found.supported
    assert variant in found.failing_variants
