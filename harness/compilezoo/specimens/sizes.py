"""What each config key shrinks to, by its name.

Sizes that may differ do differ, because equal sizes hide most cache bugs. Every architecture gets the same sizes, so
that they share kernels in Inductor's cache.
"""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = 32
HEADS = 4
KV_HEADS = 2
HEAD_WIDTH = 16  # not HIDDEN // HEADS
VOCABULARY = 128
SPECIAL_TOKENS = 24  # ids below this are kept for padding, placeholders and the like
WINDOW = 8
SSM_EXPAND = 2
SSM_HEADS = 8
PATCH = 2
GRID = 4  # patches along an image's side: four tokens where a model merges them 2 by 2

# The first pattern that matches the whole key gives its upper limit; None keeps the value.
_LIMITS: list[tuple[str, int | None]] = [
    (r".*(max_window_layers|num_mel_bins|kernel.*|_multiple_size|_ratio|stride)|n_window", None),
    # Images and audio. An encoder's output outgrows the decoder's cache; media among the text take a few tokens.
    (r"patch_size|scale_factor", PATCH),
    (r"image_size|resolution|crop_size|image_grid_pinpoints", PATCH * GRID),
    (r"num_patches|max_source_positions|num_position_embeddings", GRID**2),
    (r"max_(img|image)_size", 2 * PATCH * GRID),
    (r"upsample_groups|.*_dimension", HIDDEN),
    (r"mm_tokens_per_image|num_query_tokens|latent_query_num|resampler_n(um)?_latents|pos_emb_(height|width)", 4),
    (r"num_(codebooks|code_groups|quantizers)", 4),
    (r"codebook_size|num_embeddings", VOCABULARY),
    (r"num_res_blocks|num_(lstm|adapter)_layers|resampler_depth|num_mel_attn_blocks|aligner_num_add_layers", 1),
    (r"channel_multiplier", 1),
    (r"(type|task_type)_vocab_size|.*tokenizer_chunk_size", None),
    (r".*vocab.*", VOCABULARY),
    (r".*(max_.*position.*|max_seq_len)|n_positions|n_ctx|context_length", 64),
    (r".*multiple_of|.*divisible_by", 8),
    # Windows, chunks and sparse selections must be outgrown while decoding.
    (r".*window(_size|_len)?|attention_chunk_size|.*attn_chunk_length|local_attention|mem_len", WINDOW),
    (r"index_topk|indexer_budget|index_pool_size|rel_extent|floor_scale|log_scaling_n_floor", WINDOW),
    (r"(mamba_)?chunk_size|(.*_)?block_size|local_radius|num_global_tokens|prompt_length", 4),
    (r"index(er)?_(compress.*|kpool|.*_blocks|num_.*_tokens)", 2),
    # Experts: the chosen ones are fewer than those of the chosen group.
    (r"num_sparse_(en|de)coder_layers|(.*_)?num_shared_experts|n_shared_experts|topk_group", 1),
    (r"num_experts_per_tok(en)?|moe_(k|top_?k)|top_k_experts|n_group|num_expert_group|zero_expert_num", 2),
    (r"(moe_)?num_(local_)?experts|n_routed_experts", 8),
    # State-space and linear attention.
    (r"(mamba_)?expand", SSM_EXPAND),
    (r"mamba_(n|num)_heads|n_mamba_heads", SSM_HEADS),
    (r"mamba_(d_head|head_?dim)", HIDDEN * SSM_EXPAND // SSM_HEADS),
    (r"mamba_d_ssm", HIDDEN * SSM_EXPAND),
    (r"(ssm_)?state_size|mamba_d_state", 12),
    (r"(mamba_)?n_?groups|o_groups|linear_num_key_heads", 2),
    (r"hc_sinkhorn_iters|.*_cycles", 2),  # each round is unrolled into the graph
    (r"num_filters|depths", 2),  # convolution towers double their width at every stage
    (r"time_step_rank|mamba_dt_rank", 4),
    # Attention. An indexer sums rectified heads: with few of them, scores tie at zero.
    (r"index(er)?_n_heads", 32),
    (r".*(key_value_heads|kv_heads|kv_n_heads)", KV_HEADS),
    (r"(num_)?encoder_attention_heads", HEADS // 2),
    (r".*heads?|num_attention_heads_per_layer|num_query_groups", HEADS),
    (r"qk_rope_head_dim|rotary_dim", 4),
    (r"qk_nope_head_dim", HEAD_WIDTH - 4),
    (r"v_head_dim|linear_value_head_dim", 8),
    (r".*head_(dim|size)|d_kv|d_head|dim_head|kv_channels|query_pre_attn_scalar", HEAD_WIDTH),
    (r"kv_lora_rank", 20),
    (r".*(rank|d_rel)", 24),
    # Widths.
    (r".*(moe|expert|shared).*(intermediate|ffn).*", 24),
    (r".*(intermediate|ffn|feed_forward|mlp).*_(size|dim)(_mlp)?|d_?ff|dim_ff|[nd]_inner", 48),
    (r"(.*_)?embedding_size|word_embed_proj_dim|hidden_size_per_layer_input", 16),
    (r".*(_size|_dims?|_width|_channels?|_embd|d_model|hidden_size.*)", HIDDEN),
]
_PATTERNS = [(re.compile(pattern), limit) for pattern, limit in _LIMITS]

# Left unset, these copy another size, which is the equality to avoid.
_SET_WHEN_UNSET = {"num_key_value_heads": KV_HEADS, "head_dim": HEAD_WIDTH}
_TOKEN_KEY = re.compile(r".*_token_(ids?|index)")
_PLACEHOLDER_KEY = re.compile(r"(image|video|audio)_token_(id|index)")


def is_count(value: object) -> bool:
    return type(value) is int and value > 0


def shrink_size(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(shrink_size(key, item) for item in value)
    if not is_count(value):
        return value
    limit = next((limit for pattern, limit in _PATTERNS if pattern.fullmatch(key)), None)
    return value if limit is None else min(value, limit)


def shrink_sizes(values: Mapping[str, Any], derived: set[str]) -> dict[str, Any]:
    """New values for the size keys among `values`. The config works out the `derived` ones again by itself."""
    sizes = {
        key: small
        for key, value in values.items()
        if key not in derived and (small := shrink_size(key, value)) != value
    }
    if "num_experts_per_tok" in derived and is_count(values.get("n_routed_experts")):
        sizes["num_experts_per_tok"] = 2  # experts, but only checkpoints say how many a token gets
    if "kv_lora_rank" in values:
        # Latent attention expands one shared latent into every head, and has its own keys for head widths.
        if "num_key_value_heads" in values:
            sizes["num_key_value_heads"] = HEADS
    else:
        sizes |= {key: size for key, size in _SET_WHEN_UNSET.items() if key in derived}
    return sizes


def _is_token(value: Any) -> bool:
    return is_count(value) and value >= VOCABULARY


class TokenIds:
    """Moves special tokens into the tiny vocabulary. Ids that were equal stay equal, across sub-configs too."""

    _KEPT = 6

    def __init__(self) -> None:
        self._moved: dict[int | str, int] = {}

    def shrink(self, values: Mapping[str, Any]) -> dict[str, Any]:
        moved = {}
        for key, value in values.items():
            if value is None and _PLACEHOLDER_KEY.fullmatch(key):
                moved[key] = self._move(key)  # only checkpoints supply it
            elif (value is not None and _TOKEN_KEY.fullmatch(key)) or (key.endswith("_id") and _is_token(value)):
                moved[key] = self._move(value)
        return moved

    def _move(self, token: Any) -> Any:
        if isinstance(token, list | tuple):
            return [self._move(item) for item in token]
        if isinstance(token, int) and token < self._KEPT:
            return token
        return self._moved.setdefault(token, self._KEPT + len(self._moved) % (SPECIAL_TOKENS - self._KEPT))
