"""Confirms the registry's reasons with configs written out in full: no shrinker, no weight rescaling, no runner."""

import pytest
import transformers

from compilezoo.registry.loading import load_registry
from unshrunk import TOKENS, assert_shows, compile_config, compiled_graphs, create, logits, static_gap

DECODER = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA_LIKE = DECODER | {"intermediate_size": 40, "num_key_value_heads": 4}
BART_DECODER = {
    "vocab_size": 99,
    "d_model": 32,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 40,
}
BART_LIKE = BART_DECODER | {"encoder_layers": 2, "encoder_attention_heads": 4, "encoder_ffn_dim": 40}
PROPHETNET = {"vocab_size": 99, "hidden_size": 32, "encoder_ffn_dim": 40, "decoder_ffn_dim": 40} | {
    "num_encoder_layers": 2,
    "num_decoder_layers": 2,
    "num_encoder_attention_heads": 4,
    "num_decoder_attention_heads": 4,
}
BLT_PART = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 40}
MUSICGEN = DECODER | {"ffn_dim": 40, "num_codebooks": 1, "pad_token_id": 99, "bos_token_id": 99}

CONFIGS = {
    "BltForCausalLM": {
        "encoder_hash_byte_group_vocab": 50,
        "patcher_config": BLT_PART,
        "global_config": BLT_PART,
        "encoder_config": BLT_PART | {"hidden_size_global": 32},
        "decoder_config": BLT_PART | {"hidden_size_global": 32},
    },
    "CTRLLMHeadModel": {"vocab_size": 99, "n_embd": 32, "dff": 40, "n_layer": 2, "n_head": 4},
    "CpmAntForCausalLM": DECODER | {"dim_head": 8, "dim_ff": 40, "prompt_length": 2},
    "DbrxForCausalLM": {"vocab_size": 99, "d_model": 32, "n_heads": 4, "n_layers": 2}
    | {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 40},
    },
    "FSMTForConditionalGeneration": {key: value for key, value in BART_LIKE.items() if key != "vocab_size"}
    | {"src_vocab_size": 99, "tgt_vocab_size": 99},
    "GPTNeoForCausalLM": {"vocab_size": 99, "hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 6}
    | {"attention_types": [[["global", "local"], 1]]},
    "ImageGPTForCausalImageModeling": {"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 4},
    "InklingForCausalLM": DECODER
    | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 40}
    | {
        "layer_types": ["hybrid", "hybrid"],
        "mlp_layer_types": ["dense", "dense"],
    },
    "LEDForConditionalGeneration": BART_LIKE | {"attention_window": 4},
    "Llama4ForCausalLM": LLAMA_LIKE | {"intermediate_size_mlp": 40, "head_dim": 8, "num_local_experts": 2},
    "MiniMaxForCausalLM": LLAMA_LIKE,
    "MoshiForCausalLM": DECODER | {"ffn_dim": 40, "sliding_window": 3},
    "MptForCausalLM": {"vocab_size": 99, "d_model": 32, "n_heads": 4, "n_layers": 2},
    "MusicgenMelodyForCausalLM": MUSICGEN,
    "MusicgenForCausalLM": MUSICGEN,
    "MvpForCausalLM": BART_LIKE,
    "MvpForConditionalGeneration": BART_LIKE,
    "NllbMoeForConditionalGeneration": BART_LIKE
    | {"num_experts": 4, "encoder_sparse_step": 2, "decoder_sparse_step": 2},
    "OpenAIGPTLMHeadModel": {"vocab_size": 99, "n_embd": 32, "n_layer": 2, "n_head": 4},
    "ProphetNetForCausalLM": PROPHETNET,
    "ProphetNetForConditionalGeneration": PROPHETNET,
    "ReformerModelWithLMHead": {
        "hidden_size": 32,
        "axial_pos_embds": False,
        "is_decoder": True,
        "attn_layers": ["local"],
    },
    "RoFormerForCausalLM": DECODER | {"intermediate_size": 40, "embedding_size": 32, "is_decoder": True},
    "RwkvForCausalLM": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2},
    "SwitchTransformersForConditionalGeneration": {
        "vocab_size": 99,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 40,
        "num_heads": 4,
    }
    | {"num_layers": 2, "num_decoder_layers": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    "TrOCRForCausalLM": BART_DECODER,
    "XLMWithLMHeadModel": {"vocab_size": 99, "emb_dim": 32, "n_layers": 2, "n_heads": 4, "causal": True},
    "XLNetLMHeadModel": {"vocab_size": 99, "d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 40},
    "xLSTMForCausalLM": {"vocab_size": 99, "hidden_size": 128, "num_hidden_layers": 2},
}

REGISTRY = load_registry()
pytestmark = pytest.mark.usefixtures("reference_versions")


def build(architecture, **changes):
    return create(architecture, CONFIGS.get(architecture, {}) | changes, 99 if "Musicgen" in architecture else 0)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", CONFIGS)
def test_recorded_failure_shows_without_the_harness(architecture):
    entry, model = REGISTRY.entry(architecture), build(architecture)
    assert logits(model, use_cache=entry.reference != "no_cache").isfinite().all()
    further = [row.failure for row in REGISTRY.known_failures(architecture) if row.sets_flag]
    for pin in {each.anywhere() for each in (entry.failure, *further)}:
        assert_shows(pin, build(architecture))


def test_gpt_neo_is_right_without_its_local_layers():
    assert static_gap(build("GPTNeoForCausalLM", attention_types=[[["global"], 2]])) < 1e-4


def test_moshi_is_right_while_the_prompt_fits_the_window():
    assert static_gap(build("MoshiForCausalLM", sliding_window=7)) < 1e-4


def test_nllb_moe_is_right_when_its_router_ignores_the_mask():
    assert static_gap(build("NllbMoeForConditionalGeneration", router_ignore_padding_tokens=True)) < 1e-4


def test_inkling_is_right_when_the_query_offset_is_a_copy(monkeypatch):
    offset = transformers.Cache.get_query_offset
    monkeypatch.setattr(
        transformers.Cache, "get_query_offset", lambda *arguments, **keywords: offset(*arguments, **keywords) + 0
    )
    assert static_gap(build("InklingForCausalLM")) < 1e-4


def test_ctrl_compiles_when_its_positions_are_no_buffer():
    model = build("CTRLLMHeadModel")
    positions = model.transformer.pos_encoding.clone()
    del model.transformer.pos_encoding
    model.transformer.pos_encoding = positions
    assert compiled_graphs(model) == 1


@pytest.mark.parametrize("architecture", ["FSMTForConditionalGeneration", "LEDForConditionalGeneration"])
def test_unmasked_decoder_is_right_without_the_empty_slots(architecture, monkeypatch):
    update = transformers.StaticLayer.update

    def filled_slots_only(layer, *arguments, **keywords):
        return [states[:, :, : layer.cumulative_length] for states in update(layer, *arguments, **keywords)]

    monkeypatch.setattr(transformers.StaticLayer, "update", filled_slots_only)
    assert static_gap(build(architecture)) < 1e-4


@pytest.mark.slow
def test_t5gemma2_is_wrong_under_inductor_unless_buffers_are_not_reused():
    stack = DECODER | {"num_hidden_layers": 3, "intermediate_size": 40, "num_key_value_heads": 2, "head_dim": 16}
    stack |= {"sliding_window": 2, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
    parts = {"encoder": {"text_config": stack, "vision_config": BLT_PART}, "decoder": stack}
    model = build("T5Gemma2ForConditionalGeneration", **parts)
    inputs = {"input_ids": TOKENS, "attention_mask": (TOKENS != 15).long(), "max_new_tokens": 5}
    assert static_gap(model, inputs, compile_config=compile_config()) > 1e-2
    assert static_gap(model, inputs, compile_config=compile_config(options={"allow_buffer_reuse": False})) < 1e-4
