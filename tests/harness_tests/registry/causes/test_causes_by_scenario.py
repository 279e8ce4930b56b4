"""Confirms each cause of a scenario's known failures once, on a config written out in full."""

import logging
import runpy
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import transformers

from compilezoo.engine import blame
from compilezoo.engine.measuring import measure
from compilezoo.protocol.requests import Compilation, Limits, ReproRequest
from compilezoo.results.result import Case
from compilezoo.runner.expectations import matches
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import as_specimen
from compilezoo.specimens.weights import redraw_weights
from compilezoo.worker.repro.script import write_scripts
from test_causes import REGISTRY
from unshrunk import create
from written_configs import CHANGES, written_config

pytestmark = pytest.mark.usefixtures("reference_versions")

# How a script's last assertion fails, by symptom.
SCRIPT_SAYS = {
    "wrong_logits": "the logits differ|of the spread, and eager's only",
    "wrong_sequences": "the rows (have another length|end elsewhere)|the (transcripts|tokens|samples) differ",
    "wrong_cache": "the returned cache holds",
    "no_static_cache": "no static cache was used",
    "no_graph": "nothing was compiled",
    "held_beside_cache": "are held throughout",
    "cache_outlives_call": "stays alive after the call",
}


def scenario_rows(name):
    """Without those that only repeat a failure of the core check."""
    architecture, _, variant = name.partition(".")
    rows = REGISTRY.expected(architecture, variant or "default").failures
    of_the_core_check = {row.cause for row in rows if row.scenario == "forward"}
    return [row for row in rows if row.cause not in of_the_core_check]


# By cause: the first class and row that have it, and that show it on any seed if there are such.
ROWS = [(name, row) for name in CHANGES for row in scenario_rows(name) if row.scenario != "switches"]
EXAMPLES = {}
for _name, _row in sorted(ROWS, key=lambda item: (item[1].by_chance, item[1].symptom == "missing_logits")):
    EXAMPLES.setdefault(_row.cause, (_name, _row))
# Without a GPU, no script can show these.
PREDICTED = [cause for cause, (_, known) in EXAMPLES.items() if known.failure.kind == "not_captured"]

# `switches` builds tiny models of its own. Where it does, the switch is written out, and another scenario shows it.
SWITCHED = {
    "alibi_expects_2d_mask": ("FalconForCausalLM", written_config("FalconForCausalLM.alibi"), "forward"),
    "positions_count_padding": (
        "TrOCRForCausalLM",
        written_config("BartForCausalLM") | {"use_learned_position_embeddings": False, "pad_token_id": 0},
        "no_cache",
    ),
    "router_loss_reads_whole_mask": ("MixtralForCausalLM", written_config("MixtralForCausalLM"), "switches"),
}
# These have no config written out, and are confirmed on their tiny models alone.
SHRUNK = {
    *("export_cannot_load_stage_config", "export_drops_output_flags", "export_meets_cast_in_forward"),
    *("export_meets_grounding_state", "export_takes_sizes_above_one", "plan_splits_one_of_two_attentions"),
    *("plan_names_a_list_of_heads", "janus_drops_logits_processor", "assistant_cropped_by_other_tokens"),
    *("molmo3_takes_no_features_for_images", "molmo3_grounding_ends_with_call"),
}


@pytest.fixture(autouse=True)
def no_logged_warnings():
    """torch.export.load() logs a malformed message, on which pytest's handler alone raises."""
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


def prepared(cause, change=lambda model: None, **config):
    name, known = EXAMPLES[cause]
    architecture = name.partition(".")[0]
    model = create(architecture, written_config(name) | config)
    redraw_weights(model, seed=0)  # gates that start at zero would hide some causes
    with torch.no_grad():
        change(model)
    case = Case(architecture=architecture, scenario=known.scenario, dtype=known.dtype or "float32")
    specimen = as_specimen(model, REGISTRY.recipe(architecture), "cpu", seed=0)
    engine, scenario = prepare(specimen, case, Compilation.up_to(known.failure.stage), is_own=True)
    return case, scenario, engine


def shown(cause, **changes):
    """The failures that the cause's row matches."""
    _, scenario, engine = prepared(cause, **changes)
    row = EXAMPLES[cause][1]
    measurement = measure(engine, scenario, row.part)
    assert measurement.parts, measurement.notes
    return [failure for failure in measurement.failures if matches(row, failure)]


def test_every_cause_has_an_example():
    rows = [row for name in REGISTRY.listings for row in REGISTRY.rows(name)]
    of_the_core_check = {row.cause for row in rows if row.scenario == "forward"}
    assert {row.cause for row in rows} - of_the_core_check == {
        *EXAMPLES,
        *SWITCHED,
        *SHRUNK,
    } - of_the_core_check


@pytest.mark.slow
@pytest.mark.parametrize("cause", SWITCHED)
def test_failure_of_a_switch_shows_without_the_shrinker(cause):
    architecture, config, name = SWITCHED[cause]
    known = next(
        each for each in REGISTRY.known_failures(architecture) if (each.cause, each.scenario) == (cause, "switches")
    )
    redraw_weights(model := create(architecture, config), seed=0)
    specimen = as_specimen(model, REGISTRY.recipe(architecture), "cpu", seed=0)
    is_own = name != "switches"  # that one leaves a user's config alone
    found = measure(*prepare(specimen, Case(architecture=architecture, scenario=name), is_own=is_own))
    assert any(matches(known.anywhere(), each) for each in found.failures)


@pytest.mark.slow
@pytest.mark.parametrize("cause", PREDICTED)
def test_predicted_failure_shows_without_the_shrinker(cause):
    assert shown(cause)


@pytest.mark.slow
@pytest.mark.parametrize("cause", [cause for cause in EXAMPLES if cause not in PREDICTED])
def test_recorded_failure_shows_without_the_shrinker_and_then_without_the_harness(cause, tmp_path):
    failure, *_ = shown(cause)
    _, scenario, engine = prepared(cause)
    about = {"target": None, "limits": Limits(), "compilation": engine.compilation, "title": cause}
    request = ReproRequest(**about, failure=failure, drawn=tmp_path / "drawn.py", saved=tmp_path / "saved.py")
    write_scripts(request, engine, scenario)
    with (  # undoes what a script changes
        patch.object(transformers.StaticCache, "update", transformers.StaticCache.update),
        patch.object(transformers.DynamicCache, "update", transformers.DynamicCache.update),
        pytest.raises(Exception, match=SCRIPT_SAYS[failure.symptom] if failure.symptom else None) as raised,
    ):
        runpy.run_path(str(request.saved))
    if not failure.symptom:
        with patch.object(blame, "_NOT_THE_MODEL", (*blame._NOT_THE_MODEL, tmp_path, Path(__file__))):
            found = blame.failure_from(raised.value, failure.stage)
        assert found.signature == failure.signature.model_copy(update={"in_reference": False})


def test_flex_attention_is_right_when_the_query_offset_is_a_copy(monkeypatch):
    assert shown("live_query_offset")
    offset = transformers.Cache.get_query_offset
    monkeypatch.setattr(
        transformers.Cache, "get_query_offset", lambda *arguments, **keywords: offset(*arguments, **keywords) + 0
    )
    assert not shown("live_query_offset")


@pytest.mark.slow
def test_weights_that_are_saved_apart_are_split_rightly(monkeypatch):
    save = partialmethod(transformers.PreTrainedModel.save_pretrained, save_original_format=False)
    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", save)
    assert not shown("fused_weight_is_split_before_it_is_cut")


def zeroing(name):
    def change(model):
        weights = [weight for key, weight in model.named_parameters() if name in key]
        assert weights
        for weight in weights:
            weight.zero_()

    return change


def without_output_scale(model):
    model.config.scale_decoder_outputs = False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "without"),
    [
        ("positions_count_padding", {"change": zeroing("embed_positions")}),
        ("head_shapes_guessed", {"encoder_attention_heads": 4}),
        ("llama4_temperature_counts_padding", {"attn_temperature_tuning": False}),
        ("recording_cache_skips_mask", {"attn_implementation": "eager"}),
        ("skipped_mask_is_bidirectional", {"attn_implementation": "eager"}),
        ("big_bird_sparse_is_not_causal", {"attention_type": "original_full"}),
        ("paged_attention_drops_soft_cap", {"attn_logit_softcapping": None}),
        ("paged_cache_expects_every_layer", {"num_kv_shared_layers": 0}),
        ("rope_follows_longest_request", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}),
        ("sparsity_is_measured_on_a_shard", {"activation_sparsity_pattern": [0.0] * 4}),
        ("exportable_decoder_drops_output_scale", {"change": without_output_scale}),
        ("lsh_buckets_differ", {"attn_layers": ["local", "local"]}),
        ("prophetnet_relative_positions", {"change": zeroing("relative_pos_embeddings")}),
        ("moonshine_adds_positions_in_place", {"change": zeroing("pos_emb")}),
        ("convolution_reads_padding", {"conv1d_width": 2, "change": zeroing("conv_1d.weight")}),
        ("per_layer_inputs_need_ids", {"change": zeroing("embed_tokens_per_layer")}),
        ("kosmos_drops_position_ids", {"change": lambda model: model.text_model.model.embed_positions.weights.zero_()}),
    ],
)
def test_failure_goes_with_its_cause(cause, without):
    assert not shown(cause, **without)
