"""Confirms the registry's reasons with configs written out in full: no shrinker, no weight rescaling, no runner."""

import re

import pytest
import torch
import transformers

from compilezoo.registry.loading import load_registry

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
    "GitForCausalLM": DECODER | {"intermediate_size": 40, "vision_config": BLT_PART},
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
    model_class = getattr(transformers, architecture)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**CONFIGS.get(architecture, {}) | changes)).eval()
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    start = 99 if architecture.startswith("Musicgen") else 0
    model.generation_config = transformers.GenerationConfig(
        pad_token_id=start, decoder_start_token_id=start, num_beams=1, num_return_sequences=1
    )
    return model


def logits(model, **options):
    tokens = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=6,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **{"use_cache": True} | options,
    )
    return torch.stack(output.logits)


def static_gap(model, **options):
    expected = logits(model)
    return ((expected - logits(model, cache_implementation="static", **options)).abs().max() / expected.std()).item()


def compile_config(**options):
    torch.compiler.reset()
    config = transformers.CompileConfig(fullgraph=True, mode=None, **options)
    config._compile_all_devices = True
    return config


def compiled_graphs(model):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    logits(model, cache_implementation="static", compile_config=compile_config(backend=backend))
    return len(graphs)


@pytest.mark.parametrize("architecture", CONFIGS)
def test_recorded_failure_shows_without_the_harness(architecture):
    entry, model = REGISTRY.entry(architecture), build(architecture)
    assert logits(model, use_cache=entry.reference != "no_cache").isfinite().all()

    if entry.failure.kind == "mismatch":
        assert static_gap(model) > 1e-2
    elif entry.failure.kind == "never_compiled":
        assert compiled_graphs(model) == 0
    elif entry.failure.kind == "recompile":
        assert compiled_graphs(model) > 1
    else:
        expected = entry.failure.exception or "Unsupported|UserError"
        with pytest.raises(Exception, match=r".") as raised:
            compiled_graphs(model)
        assert re.fullmatch(expected, raised.type.__name__), raised.value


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
    assert static_gap(model, compile_config=compile_config()) > 1e-2
    assert static_gap(model, compile_config=compile_config(options={"allow_buffer_reuse": False})) < 1e-4
