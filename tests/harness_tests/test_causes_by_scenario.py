"""Confirms each cause of a scenario's known failures once, on a config written out in full."""

import runpy

import pytest
import torch
import transformers

from compilezoo.specimens.build import as_specimen
from compilezoo.specimens.weights import redraw_weights
from test_causes import REGISTRY
from unshrunk import create
from written_configs import CHANGES, written_config

pytestmark = pytest.mark.usefixtures("reference_versions")

# By cause: the first class and known failure that have it.
EXAMPLES = {}
for _name in CHANGES:
    for _known in REGISTRY.entry(_name).known_failures:
        if _known.scenarios:
            EXAMPLES.setdefault(_known.cause, (_name, _known))


def measure(cause, change=lambda model: None, drafts=None, **config):
    architecture, known = EXAMPLES[cause]
    model = create(architecture, written_config(architecture) | config)
    redraw_weights(model, seed=0)  # gates that start at zero would hide some causes
    with torch.no_grad():
        change(model)
    specimen = as_specimen(model, REGISTRY.entry(architecture), "cpu", seed=0)
    bench = Bench(specimen, known.dtype or "float32", is_own=True)
    scenario, stage = known.scenarios[-1], known.failure.stage
    if drafts:
        return write_drafts(bench, scenario, stage, cause, drafts)
    return run_scenario(bench, scenario, stage).measurement()


def test_every_cause_has_an_example():
    entries = [listing.entry for listing in REGISTRY.listings.values()]
    assert {known.cause for entry in entries for known in entry.known_failures if known.scenarios} == set(EXAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("cause", EXAMPLES)
def test_recorded_failure_shows_without_the_shrinker_and_then_without_the_harness(cause, tmp_path):
    pin, drafts = EXAMPLES[cause][1].failure, [tmp_path / "drawn.py", tmp_path / "saved.py"]
    measurement = measure(cause, drafts=drafts)
    assert measurement.failure, measurement.notes
    assert measurement.failure.pin == pin, measurement.failure.message
    with torch.compiler.set_stance("default"), pytest.raises(Exception) as raised:  # noqa: PT011
        runpy.run_path(str(drafts[1]))
    assert raised.type.__name__ == (measurement.failure.exception or "AssertionError"), raised.value


def test_flex_attention_is_right_when_the_query_offset_is_a_copy(monkeypatch):
    assert measure("flex_live_offset").outcome == "fail"
    offset = transformers.Cache.get_query_offset
    monkeypatch.setattr(
        transformers.Cache, "get_query_offset", lambda *arguments, **keywords: offset(*arguments, **keywords) + 0
    )
    assert measure("flex_live_offset").outcome == "pass"


def zeroing(name):
    def change(model):
        weights = [weight for key, weight in model.named_parameters() if name in key]
        assert weights
        for weight in weights:
            weight.zero_()

    return change


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "without"),
    [
        ("positions_count_padding", {"change": zeroing("embed_positions")}),
        ("head_shapes_guessed", {"encoder_attention_heads": 4}),
        ("llama4_temperature_counts_padding", {"attn_temperature_tuning": False}),
        ("window_only_in_cache", {"sliding_window": 64}),
        ("lsh_buckets_differ", {"attn_layers": ["local", "local"]}),
        ("prophetnet_relative_positions", {"change": zeroing("relative_pos_embeddings")}),
        ("moonshine_adds_positions_in_place", {"change": zeroing("pos_emb")}),
        ("convolution_reads_padding", {"conv1d_width": 2, "change": zeroing("conv_1d.weight")}),
        ("per_layer_inputs_need_ids", {"change": zeroing("embed_tokens_per_layer")}),
        ("kosmos_drops_position_ids", {"change": lambda model: model.text_model.model.embed_positions.weights.zero_()}),
    ],
)
def test_failure_goes_with_its_cause(cause, without):
    measurement = measure(cause, **without)
    passed = measurement.paths[:-1] if measurement.failure else measurement.paths  # some fail later, in the core check
    assert EXAMPLES[cause][1].failure.stage in passed
