"""Like test_causes.py, for the failures that need media, a model's own generate() or a variant."""

import pytest
import torch

from test_causes import BART_DECODER, CONFIGS, DECODER, LLAMA_LIKE, MUSICGEN, REGISTRY
from unshrunk import GREEDY, TEXT, TOKENS, assert_shows, compiled_graphs, create, static_gap

pytestmark = pytest.mark.usefixtures("reference_versions")

STACK = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
VISION = STACK | {"image_size": 24, "patch_size": 6}
TEXT_STACK = STACK | {"vocab_size": 99}
GROUPED = TEXT_STACK | {"num_key_value_heads": 2, "head_dim": 8}
M_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
PREDICTOR = GROUPED | {"num_code_groups": 8}
MUSIC = {
    "text_encoder": {"model_type": "t5", "vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 1},
    "audio_encoder": {"model_type": "encodec", "hidden_size": 16, "num_filters": 2, "codebook_size": 128},
    "decoder": MUSICGEN,
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32, "factor": 2.0}
LONGROPE |= {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "short_mscale": 1.0, "long_mscale": 1.2}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def leading(token, count):
    tokens = torch.cat([torch.full((2, count), token), TOKENS], dim=1)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


PADDED = TEXT | {"attention_mask": (TOKENS != 11).long()}  # generate() drops a mask of ones
PICTURE = {"pixel_values": noise(2, 3, 24, 24)}

# By name: the config, and what generate() is given.
CASES = {
    "BlipForConditionalGeneration": (
        {"vision_config": VISION, "text_config": TEXT_STACK | {"bos_token_id": 1, "sep_token_id": 2}},
        TEXT | PICTURE,
    ),
    "CsmDepthDecoderForCausalLM": (
        GROUPED | {"num_codebooks": 9, "backbone_hidden_size": 32},
        {"input_ids": TOKENS[:, :2], "backbone_last_hidden_state": noise(2, 32)},
    ),
    "EvollaForProteinText2Text": (
        LLAMA_LIKE | {"protein_encoder_config": STACK, "aligner_num_add_layers": 1, "resampler_depth": 1},
        PADDED | {"protein_input_ids": TOKENS, "protein_attention_mask": torch.ones_like(TOKENS)},
    ),
    "FalconForCausalLM.alibi": (DECODER | {"alibi": True}, PADDED),
    "GitForCausalLM": (TEXT_STACK | {"vision_config": VISION}, PADDED | PICTURE),
    "GlmImageForConditionalGeneration": (
        {
            "text_config": TEXT_STACK | M_ROPE | {"num_key_value_heads": 2, "vision_vocab_size": 99, "pad_token_id": 0},
            "vision_config": {"depth": 1, "hidden_size": 32, "num_heads": 4, "intermediate_size": 40, "image_size": 32},
            "vq_config": {"embed_dim": 8, "num_embeddings": 8, "latent_channels": 32},
        },
        TEXT | {"image_grid_thw": torch.tensor([[1, 3, 3]])},
    ),
    "Kosmos2ForConditionalGeneration": (
        {"vision_config": VISION, "text_config": {"vocab_size": 99, "embed_dim": 32, "layers": 2, "ffn_dim": 40}},
        PADDED,
    ),
    "LlamaForCausalLM.dynamic_rope": (
        LLAMA_LIKE | {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
        TEXT,
    ),
    "MusicgenForConditionalGeneration": (MUSIC, TEXT | {"suppress_tokens": [0]}),
    "MusicgenMelodyForConditionalGeneration": (MUSIC, TEXT | {"suppress_tokens": [0]}),
    "NemotronH_Omni_Reasoning_V3": (
        {
            "vision_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "max_img_size": 224}
            | {"video_temporal_patch_size": 2},
            "text_config": {key: value for key, value in GROUPED.items() if key != "num_hidden_layers"}
            | {"layers_block_type": ["full_attention", "mlp"]},
            "vision_hidden_size": 32,
            "projector_hidden_size": 16,
        },
        PADDED,
    ),
    "PPFormulaNetForConditionalGeneration": (
        {
            "vision_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "mlp_dim": 40}
            | {
                "post_conv_mid_channels": 16,
                "post_conv_out_channels": 16,
                "decoder_hidden_size": 32,
                "image_size": 128,
            },
            "text_config": BART_DECODER,
        },
        {"pixel_values": noise(2, 3, 128, 128)},
    ),
    "PaliGemmaForConditionalGeneration.sliding": (
        {
            "vision_config": VISION | {"projection_dim": 32},
            "text_config": GROUPED | {"model_type": "gemma2"},
            "image_token_index": 5,
            "projection_dim": 32,
        },
        leading(5, 16) | PICTURE,
    ),
    "ParakeetForRNNT": (
        {"encoder_config": STACK | {"subsampling_conv_channels": 4}, "decoder_hidden_size": 16}
        | {"vocab_size": 99, "blank_token_id": 98},
        {"input_features": noise(2, 64, 80), "attention_mask": torch.ones(2, 64, dtype=torch.long)},
    ),
    "Phi4MultimodalForCausalLM": (
        LLAMA_LIKE
        | {"pad_token_id": 0, "vision_config": VISION | {"crop_size": 24, "image_token_id": 6}}
        | {
            "audio_config": {"hidden_size": 32, "intermediate_size": 40, "num_blocks": 1, "num_attention_heads": 4}
            | {
                "ext_pw_out_channel": 32,
                "depthwise_separable_out_channel": 32,
                "nemo_conv_channels": 8,
                "audio_token_id": 5,
            }
        },
        leading(5, 2) | {"audio_input_features": noise(2, 16, 80), "audio_embed_sizes": torch.tensor([2, 2])},
    ),
    "PhimoeForCausalLM.longrope": (LLAMA_LIKE | {"num_local_experts": 4, "rope_parameters": LONGROPE}, TEXT),
    "Qwen3OmniMoeTalkerCodePredictorModelForConditionalGeneration": (PREDICTOR, {"inputs_embeds": noise(2, 2, 32)}),
    "Qwen3OmniMoeTalkerForConditionalGeneration": (
        {
            "text_config": GROUPED | EXPERTS | M_ROPE | {"num_experts": 4, "shared_expert_intermediate_size": 16},
            "code_predictor_config": PREDICTOR,
            "num_code_groups": 8,
            "thinker_hidden_size": 32,
            "spatial_merge_size": 2,
        },
        {"inputs_embeds": noise(2, 5, 32), "trailing_text_hidden": noise(2, 3, 32), "tts_pad_embed": noise(2, 1, 32)}
        | {"attention_mask": torch.ones_like(TOKENS), "output_hidden_states": True},
    ),
    "RagTokenForGeneration": (
        {"question_encoder": TEXT_STACK, "generator": CONFIGS["MvpForConditionalGeneration"], "n_docs": 1},
        {"context_input_ids": TOKENS, "context_attention_mask": torch.ones_like(TOKENS), "doc_scores": noise(2, 1)},
    ),
    "SpeechT5ForTextToSpeech": (
        {"hidden_size": 24, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 40, "decoder_ffn_dim": 40},
        TEXT | {"speaker_embeddings": noise(2, 512), "maxlenratio": 2.0, "threshold": 9.0},
    ),
    "UnlimitedOcrForConditionalGeneration": (
        {
            "text_config": GROUPED | EXPERTS | {"sliding_window": 8, "mlp_layer_types": ["dense", "dense"]},
            "vision_config": {
                "sam_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "mlp_dim": 40}
                | {"output_channels": 8, "downsample_channels": [8, 32]},
                "encoder_config": STACK,
            },
        },
        PADDED | {"max_new_tokens": 12},
    ),
}
# Confirmed by a test of their own, here or in test_causes.py.
APART = {"Qwen2_5OmniForConditionalGeneration", "T5Gemma2ForConditionalGeneration"}


def recorded(name):
    architecture, _, variant = name.partition(".")
    if not variant:
        return REGISTRY.entry(architecture)
    return next(row for row in REGISTRY.expected(architecture, variant).failures if row.scenario == "forward")


def build(name, **changes):
    return create(name.partition(".")[0], CASES[name][0] | changes, 99 if "Musicgen" in name else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_recorded_failure_shows_without_the_harness(name):
    model, inputs = build(name), CASES[name][1]
    model.generate(**GREEDY | inputs)
    assert_shows(recorded(name).failure, build(name), inputs, budget=3 if "UnlimitedOcr" in name else 1)


def test_every_reason_in_the_registry_is_confirmed():
    # test_causes_by_scenario.py has those of the other scenarios.
    failures = [row for name in REGISTRY.listings for row in REGISTRY.rows(name) if row.scenario == "forward"]
    confirmed = [recorded(name) for name in (*CONFIGS, *CASES, *APART)]
    # test_causes.py also confirms the further failures of its classes' core check.
    confirmed += [row for name in CONFIGS for row in REGISTRY.rows(name) if row.sets_flag]
    assert set(map(REGISTRY.reason, failures)) == set(map(REGISTRY.reason, confirmed))


def test_omni_talker_cannot_take_a_mask_for_a_static_cache():
    config = GROUPED | M_ROPE | {"embedding_size": 32, "tts_codec_start_token_id": 1, "tts_codec_pad_token_id": 2}
    model = create("Qwen2_5OmniTalkerForConditionalGeneration", config)
    inputs = PADDED | {
        "input_text_ids": TOKENS,
        "inputs_embeds": noise(2, 5, 32),
        "thinker_reply_part": noise(2, 3, 32),
    }
    model.generate(**GREEDY | inputs)
    assert_shows(recorded("Qwen2_5OmniForConditionalGeneration").failure, model, inputs)


def test_formula_net_is_right_when_its_channels_equal_its_tokens():
    name = "PPFormulaNetForConditionalGeneration"
    config, inputs = CASES[name]
    vision = config["vision_config"] | {"output_channels": 4, "post_conv_in_channels": 4}
    assert static_gap(build(name, vision_config=vision), inputs) < 1e-4


@pytest.mark.parametrize("name", ["Phi4MultimodalForCausalLM", "EvollaForProteinText2Text"])
def test_text_alone_compiles(name):
    assert compiled_graphs(build(name)) == 1


def test_git_breaks_the_graph_without_an_image():
    with pytest.raises(torch._dynamo.exc.Unsupported, match="cache_length > 0"):
        compiled_graphs(build("GitForCausalLM"))
