"""Tiny models keep what makes an architecture itself."""

import pytest
import torch
import transformers

from compilezoo.compat.configs import config_values, exported_modules, upstream_flag
from compilezoo.errors import HarnessError
from compilezoo.protocol.requests import CheckRequest, Limits, Target
from compilezoo.registry.loading import load_registry
from compilezoo.registry.recipe import Recipe
from compilezoo.registry.schema import Entry
from compilezoo.results.result import Case
from compilezoo.specimens.build import build_specimen
from compilezoo.specimens.config import tiny_config
from compilezoo.specimens.discovery import generating_architectures, kind_of, load_class, model_type_of
from compilezoo.specimens.sizes import WINDOW
from compilezoo.worker import handlers, targets

pytestmark = pytest.mark.usefixtures("reference_versions")

REGISTRY = load_registry()
LISTINGS = REGISTRY.listings
MEASURED = [name for name, listing in LISTINGS.items() if listing.entry.supports_static_cache is not None]
PLAIN = Recipe("decoder-only")


def configs(name):
    entry, config_class = REGISTRY.resolved(name), load_class(name).config_class
    return config_class(), tiny_config(config_class, entry.kind, entry.config)


def first_of(values, *keys):
    return next((values[key] for key in keys if values.get(key)), None)


def cache_layers(config):
    return transformers.StaticCache(config=config, max_cache_len=100).layers


@pytest.mark.parametrize("name", MEASURED)
def test_tiny_config_keeps_the_architecture(name):
    model_class, listing = load_class(name), LISTINGS[name]
    assert (listing.model_type, listing.entry.kind) == (model_type_of(model_class), kind_of(model_class))
    assert listing.entry.upstream_flag == upstream_flag(model_class)

    full, tiny = (config.get_text_config(decoder=True) for config in configs(name))
    before, after = config_values(full), config_values(tiny)
    for key in ("layer_types", "mlp_layer_types", "layers_block_type", "indexer_types", "block_types", "attn_layers"):
        assert set(before.get(key) or ()) <= set(after.get(key) or ()), key
    if experts := first_of(after, "num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"):
        assert (first_of(after, "num_experts_per_tok", "moe_topk", "moe_k", "top_k_experts") or 1) < experts
    is_overridden = "num_key_value_heads" in str(listing.entry.config)
    if after.get("num_key_value_heads") and "kv_lora_rank" not in after and not is_overridden:
        assert after["num_key_value_heads"] < after.get("num_attention_heads", vars(tiny).get("num_attention_heads"))
    assert (after.get("sliding_window") or 0) <= WINDOW
    if not listing.entry.config:
        assert set(vars(tiny)) <= set(vars(full)), "the shrinker set a key that the config does not have"


def test_discovery_finds_what_importing_and_asking_every_model_finds():
    modelling = [name for name, module in exported_modules().items() if ".modeling_" in module]
    classes = {name: getattr(transformers, name, None) for name in modelling}
    models = {
        name: c for name, c in classes.items() if isinstance(c, type) and transformers.PreTrainedModel in c.__mro__
    }
    assert set(generating_architectures()) == {name for name, model in models.items() if model.can_generate()}


def test_sizes_that_may_differ_do():
    llama, bart, deepseek = (
        configs(name)[1] for name in ("LlamaForCausalLM", "BartForConditionalGeneration", "DeepseekV3ForCausalLM")
    )
    assert llama.head_dim != llama.hidden_size // llama.num_attention_heads
    assert bart.decoder_layers > bart.encoder_layers
    assert bart.decoder_attention_heads != bart.encoder_attention_heads
    assert deepseek.qk_head_dim != deepseek.v_head_dim
    assert 0 < deepseek.first_k_dense_replace < deepseek.num_hidden_layers


def test_covering_set_holds_every_kind_of_cache_layer():
    # Where an adapter names the decoders, the caches are sized by their configs and not by the class's.
    entries = {name: LISTINGS[name].entry for name in MEASURED}
    supported = [name for name, entry in entries.items() if entry.supports_static_cache and not entry.adapter.decoders]
    kinds = {name: set(map(type, cache_layers(configs(name)[1]))) for name in supported}
    covering = [name for name in supported if LISTINGS[name].entry.covers]
    assert set().union(*(kinds[name] for name in covering)) == set().union(*kinds.values())
    assert {LISTINGS[name].entry.kind for name in covering} == {"decoder-only", "encoder-decoder"}


def test_override_of_a_key_that_the_config_lacks_is_refused():
    with pytest.raises(
        HarnessError, match=r"FalconConfig has no key 'num_key_value_heads'\. Did you mean 'num_kv_heads'"
    ):
        tiny_config(transformers.FalconConfig, "decoder-only", {"num_key_value_heads": 2})


def test_model_that_is_not_tiny_is_refused():
    with pytest.raises(HarnessError, match=r"the largest is model\.embed_tokens\.weight"):
        build_specimen(transformers.LlamaForCausalLM, Recipe("decoder-only", config={"vocab_size": 400_000}))


def test_no_weight_is_left_constant_and_the_seed_decides_all():
    first, again, other = (build_specimen(transformers.GPT2LMHeadModel, PLAIN, seed=s) for s in (0, 0, 1))
    for weights in zip(*(specimen.original.parameters() for specimen in (first, again, other)), strict=True):
        assert weights[0].std() > 0.05
        assert torch.equal(weights[0], weights[1])
        assert not torch.equal(weights[0], weights[2])


@pytest.mark.parametrize(("name", "padded_column"), [("LlamaForCausalLM", 0), ("BartForConditionalGeneration", -1)])
def test_calls_differ_and_pad_one_row_on_the_proper_side(name, padded_column):
    specimen = build_specimen(load_class(name), Recipe.of(LISTINGS[name].entry))
    first, second = specimen.prompt(0), specimen.prompt(1)
    assert not torch.equal(first["input_ids"], second["input_ids"])
    assert first["attention_mask"][:, padded_column].tolist() == [0, 1]
    assert second["attention_mask"][:, padded_column].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("is_older", "usual", "older", "outcome"), [(True, 3, 2, "pass"), (True, 2, 3, "pass"), (False, 3, 2, "error")]
)
def test_older_overrides_serve_only_an_older_release_that_needs_them(monkeypatch, is_older, usual, older, outcome):
    monkeypatch.setattr(targets, "is_older_release", lambda: is_older)
    heads = {
        "config": {"num_key_value_heads": usual},
        "older": {"config": {"num_key_value_heads": older}},
    }  # 3 is wrong
    entry = Entry.model_validate({"kind": "decoder-only", "supports_static_cache": True} | heads)
    case = Case(architecture="LlamaForCausalLM", backend="none")
    request = CheckRequest(target=Target(case, Recipe.of(entry)), limits=Limits())
    assert handlers.answer(request, print).measurement.outcome == outcome
