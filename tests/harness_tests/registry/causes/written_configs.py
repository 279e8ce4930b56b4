"""Configs written out in full, for the classes on which the scenarios' causes are confirmed."""

from test_causes import BART_DECODER, BART_LIKE, BLT_PART, CONFIGS, DECODER, LLAMA_LIKE
from test_causes_with_media import CASES, EXPERTS, GROUPED, M_ROPE, PREDICTOR, STACK, TEXT_STACK, VISION

T5_LIKE = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 40, "num_heads": 4, "num_layers": 2}
MIMI = STACK | {"model_type": "mimi", "num_key_value_heads": 4, "num_filters": 2, "upsampling_ratios": [4, 2]}
MIMI |= {"codebook_size": 99, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "upsample_groups": 32}
MIMI |= {"num_quantizers": 2}
BERT = TEXT_STACK | {"model_type": "bert"}
CODEC = {"hidden_size": 32, "num_filters": 2, "depths": [1] * 7}
MLLAMA = LLAMA_LIKE | {"num_hidden_layers": 3, "cross_attention_layers": [1], "pad_token_id": 0}
MARKERS = {"image_token_id": 5, "video_token_id": 6, "image_start_token_id": 7, "image_end_token_id": 8}
MARKERS |= {"video_start_token_id": 9, "video_end_token_id": 10}
GRID_VISION = {"depth": 1, "hidden_size": 32, "num_heads": 4, "intermediate_size": 40, "patch_size": 4}
ALTERNATING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA_IMAGES = {"mm_tokens_per_image": 4, "boi_token_index": 3, "eoi_token_index": 4, "image_token_index": 5}

# A class of test_causes.py or test_causes_with_media.py takes its config from there, with these changes.
CHANGES = {
    "LlamaForCausalLM": LLAMA_LIKE,
    "MistralForCausalLM": LLAMA_LIKE | {"sliding_window": 8},
    "MT5ForConditionalGeneration": T5_LIKE,
    "BartForCausalLM": BART_DECODER,
    "WhisperForConditionalGeneration": BART_LIKE
    | {"max_source_positions": 24, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    | {"decoder_start_token_id": 1, "begin_suppress_tokens": None},
    "BartForConditionalGeneration": BART_LIKE,
    "MambaForCausalLM": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2},
    "Qwen3_5ForCausalLM": GROUPED
    | {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8, "linear_value_head_dim": 8},
    "Lfm2ForCausalLM": LLAMA_LIKE | {"layer_types": ["conv", "full_attention"]},
    "DogeForCausalLM": LLAMA_LIKE | {"keep_window_size": 8},
    "Inkling2ForCausalLM": DECODER
    | EXPERTS
    | {"num_key_value_heads": 2, "head_dim": 8, "swa_num_attention_heads": 4, "swa_num_key_value_heads": 2}
    | {"swa_head_dim": 8, "sliding_window_size": 6, "n_routed_experts": 4, "unpadded_vocab_size": 99},
    "ZayaForCausalLM": DECODER | {"head_dim": 8, "moe_intermediate_size": 16, "num_experts": 2},
    "RecurrentGemmaForCausalLM": TEXT_STACK | {"num_hidden_layers": 3},
    "FalconForCausalLM.alibi": {},
    "MllamaForCausalLM": MLLAMA,
    "Gemma3ForConditionalGeneration": GEMMA_IMAGES | {"text_config": GROUPED | ALTERNATING, "vision_config": VISION},
    "Gemma3nForCausalLM": GROUPED
    | {"num_hidden_layers": 4, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"vocab_size_per_layer_input": 99, "hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2}
    | {"activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0]},
    "DeepseekV4ForCausalLM": DECODER
    | EXPERTS
    | {"head_dim": 16, "q_lora_rank": 16, "n_routed_experts": 4, "o_groups": 2, "o_lora_rank": 8}
    | {"index_n_heads": 2, "index_head_dim": 16},
    "MiniMaxM3SparseForConditionalGeneration": {
        "text_config": GROUPED
        | {"layer_types": ["indexed_attention"] * 2, "mlp_layer_types": ["dense"] * 2, "dense_intermediate_size": 40}
        | {"rotary_dim": 4, "index_n_heads": 2, "index_head_dim": 8, "index_block_size": 5, "index_topk_blocks": 2},
        "vision_config": VISION,
        "image_token_index": 5,
        "video_token_index": 6,
        "projector_hidden_size": 16,
    },
    "FuyuForCausalLM": {"text_config": TEXT_STACK, "patch_size": 4, "image_token_id": 5},
    "Glm4vForConditionalGeneration": MARKERS
    | {"text_config": TEXT_STACK | M_ROPE | {"num_key_value_heads": 2}}
    | {"vision_config": GRID_VISION | {"out_hidden_size": 32, "image_size": 16}},
    "Ernie4_5_VLMoeForConditionalGeneration": MARKERS
    | {
        "text_config": TEXT_STACK
        | {"num_key_value_heads": 2, "moe_intermediate_size": [16, 8], "moe_k": 2, "moe_num_experts": 4}
        | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}},
        "vision_config": GRID_VISION,
    },
    "MllamaForConditionalGeneration": {
        "text_config": MLLAMA,
        "vision_config": {"hidden_size": 32, "num_hidden_layers": 2, "num_global_layers": 1, "attention_heads": 4}
        | {"intermediate_size": 40, "image_size": 24, "patch_size": 6, "intermediate_layers_indices": [0]}
        | {"vision_output_dim": 64},
        "image_token_index": 5,
    },
    "Florence2ForConditionalGeneration": {
        "text_config": BART_LIKE,
        "vision_config": {"depths": [1], "patch_size": [7], "patch_stride": [4], "patch_padding": [3]}
        | {"patch_prenorm": [False], "embed_dim": [16], "num_heads": [2], "num_groups": [2], "projection_dim": 32},
        "image_token_id": 5,
    },
    "UdopForConditionalGeneration": T5_LIKE | {"image_size": 24, "patch_size": 6},
    "T5Gemma2ForConditionalGeneration": {
        "encoder": GEMMA_IMAGES | {"text_config": GROUPED, "vision_config": BLT_PART | VISION},
        "decoder": GROUPED | {"layer_types": ["sliding_attention", "full_attention"]},
        "image_token_index": 5,
    },
    "MoonshineStreamingForConditionalGeneration": TEXT_STACK
    | {
        "num_key_value_heads": 4,
        "encoder_config": STACK | {"num_key_value_heads": 4, "sliding_windows": [[16, 4]] * 2},
    },
    "Pop2PianoForConditionalGeneration": T5_LIKE | {"composer_vocab_size": 1},
    "MoshiForConditionalGeneration": DECODER
    | {"ffn_dim": 40, "num_codebooks": 4, "audio_encoder_config": MIMI | {"num_quantizers": 4}}
    | {"depth_decoder_config": {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "ffn_dim": 40}},
    "CsmForConditionalGeneration": PREDICTOR
    | {"text_vocab_size": 99, "num_codebooks": 4, "pad_token_id": 0, "codebook_pad_token_id": 2}
    | {"audio_token_id": 5, "audio_eos_token_id": 6, "codec_config": MIMI | {"num_quantizers": 4}}
    | {"depth_decoder_config": GROUPED | {"num_codebooks": 4, "backbone_hidden_size": 32}},
    "VoxtralRealtimeForConditionalGeneration": {"text_config": GROUPED, "audio_config": STACK | {"head_dim": 8}},
    "PaliGemmaForConditionalGeneration": CASES["PaliGemmaForConditionalGeneration.sliding"][0]
    | {"text_config": GROUPED | {"num_key_value_heads": 1}},
    "CsmDepthDecoderForCausalLM": {"num_codebooks": 32},
    "Llama4ForCausalLM": {"num_hidden_layers": 4, "floor_scale": 4},
    "MoshiForCausalLM": {"sliding_window": 8},
    "ReformerModelWithLMHead": {"vocab_size": 99, "axial_pos_embds": True, "axial_pos_shape": [8, 8]}
    | {"axial_pos_embds_dim": [16, 16], "max_position_embeddings": 64}
    | {"num_attention_heads": 4, "attention_head_size": 16}
    | {"attn_layers": ["local", "lsh"], "lsh_attn_chunk_length": 8, "local_attn_chunk_length": 8, "num_buckets": 4},
    "UnlimitedOcrForConditionalGeneration": {"image_token_id": 5},
    "GlmImageForConditionalGeneration": {"image_token_id": 5, "image_start_token_id": 7, "image_end_token_id": 8},
    "Kosmos2ForConditionalGeneration": {
        "text_config": {"vocab_size": 99, "embed_dim": 32, "layers": 2, "attention_heads": 4, "pad_token_id": 0},
        "latent_query_num": 4,
    },
    "XLMWithLMHeadModel": {"causal": False, "max_position_embeddings": 32},
    "FlaubertWithLMHeadModel": CONFIGS["XLMWithLMHeadModel"],
    "JetMoeForCausalLM": {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 40}
    | {"num_key_value_heads": 2, "kv_channels": 8},
    "XmodForCausalLM": TEXT_STACK | {"is_decoder": True, "default_language": "en_XX"},
    "EncoderDecoderModel": {"encoder": BERT, "decoder": BERT | {"is_decoder": True, "add_cross_attention": True}},
    "VibeVoiceForConditionalGeneration": {"audio_config": CODEC, "semantic_model_config": CODEC, "text_config": GROUPED}
    | {"diffusion_head_config": {"hidden_size": 32, "latent_size": 32, "num_hidden_layers": 1, "intermediate_size": 40}}
    | {"audio_bos_token_id": 3, "audio_eos_token_id": 4, "eos_token_id": 5, "audio_token_id": 6, "pad_token_id": 0},
    "T5ForConditionalGeneration": T5_LIKE,
    "GPT2LMHeadModel": CONFIGS["OpenAIGPTLMHeadModel"],
    "LlamaForCausalLM.dynamic_rope": {"max_position_embeddings": 32},
    "Phi4MultimodalForCausalLM": {"original_max_position_embeddings": 32},
    "BambaForCausalLM": LLAMA_LIKE | {"attn_layer_indices": [1], "mamba_n_heads": 8, "mamba_d_state": 8},
    "BigBirdForCausalLM": TEXT_STACK
    | {"is_decoder": True, "block_size": 2, "num_random_blocks": 1, "max_position_embeddings": 32},
    "Speech2TextForConditionalGeneration": BART_LIKE | {"conv_channels": 16, "max_target_positions": 32},
    "HunYuanVLForConditionalGeneration": {"image_token_id": 5, "im_start_id": 7, "im_end_id": 8}
    | {"text_config": GROUPED | M_ROPE}
    | {"vision_config": STACK | {"patch_size": 4, "max_image_size": 32, "text_hidden_size": 32}},
    "Molmo2ForConditionalGeneration": {"image_patch_id": 5, "image_start_token_id": 7, "image_end_token_id": 8}
    | {"text_config": GROUPED}
    | {"vision_config": STACK | {"num_key_value_heads": 4, "head_dim": 8, "patch_size": 4, "image_size": [16, 16]}}
    | {
        "adapter_config": {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8}
        | {"intermediate_size": 40, "text_hidden_size": 32, "vision_feature_layer": [-1]}
    },
    "MuseSparkForConditionalGeneration": {"image_token_id": 5, "video_token_id": 6, "audio_token_id": 7}
    | {"text_config": GROUPED | EXPERTS | {"num_local_experts": 4, "moe_hidden_size": 16}}
    | {"vision_config": STACK | {"patch_size": 4}, "out_hidden_size": 128, "projector_hidden_size": 16}
    | {"audio_config": {"hidden_sizes": [8] * 4, "depths": [1] * 4, "out_hidden_size": 32}},
    "BloomForCausalLM": {"vocab_size": 99, "hidden_size": 32, "n_layer": 2, "n_head": 4},
    "Glm4MoeForCausalLM": GROUPED | EXPERTS | {"n_routed_experts": 4, "num_mtp_layers": 1},
    "MixtralForCausalLM": GROUPED | {"num_local_experts": 4},
    "xLSTMForCausalLM": {"chunk_size": 4},
    "RagTokenForGeneration": {"generator": BART_LIKE | {"model_type": "bart"}},
    "HrmTextForCausalLM": DECODER | {"intermediate_size": 40, "head_dim": 8, "H_cycles": 1, "L_cycles": 1},
    "Qwen3VLMoeForConditionalGeneration": {
        "text_config": GROUPED | EXPERTS | M_ROPE | {"num_experts": 4},
        "vision_config": GRID_VISION | {"out_hidden_size": 32, "deepstack_visual_indexes": [0]},
    }
    | {"image_token_id": 5, "video_token_id": 6, "vision_start_token_id": 7, "vision_end_token_id": 8},
    "Qwen2VLForConditionalGeneration": {
        "text_config": GROUPED | M_ROPE,
        "vision_config": {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 4, "patch_size": 4},
    }
    | {"image_token_id": 5, "video_token_id": 6, "vision_start_token_id": 7, "vision_end_token_id": 8},
    "DeepseekV3ForCausalLM": LLAMA_LIKE
    | {"kv_lora_rank": 12, "q_lora_rank": 16, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8},
    "Gemma2ForCausalLM": GROUPED | {"attn_logit_softcapping": 0.5},
    "MiMoV2FlashForCausalLM": GROUPED
    | ALTERNATING
    | {"v_head_dim": 8, "head_dim": 12, "mlp_layer_types": ["dense"] * 2},
    "ClvpForCausalLM": DECODER | {"n_inner": 40, "bos_token_id": 1, "eos_token_id": 2},
    **{
        name: {}
        for name in (
            *("BltForCausalLM", "CpmAntForCausalLM", "EvollaForProteinText2Text", "FSMTForConditionalGeneration"),
            *("GitForCausalLM", "MiniMaxForCausalLM", "MusicgenForCausalLM", "ImageGPTForCausalImageModeling"),
            *("ProphetNetForConditionalGeneration", "RwkvForCausalLM"),
        )
    },
}


def written_config(architecture):
    base = CASES[architecture][0] if architecture in CASES else CONFIGS.get(architecture, {})
    return _with_128_tokens(base | CHANGES[architecture])


def _with_128_tokens(config):
    """The scenarios' prompts are drawn from that many."""
    return {
        key: _with_128_tokens(value) if isinstance(value, dict) else value + 29 if value in (98, 99) else value
        for key, value in config.items()
    }
