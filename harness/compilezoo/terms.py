"""The words that the registry, the checks and the run record share."""

from typing import Literal, get_args

ModelKind = Literal["decoder-only", "encoder-decoder"]
Scenario = Literal[
    "forward",
    "no_cache",
    "padding",
    "cache_reuse",
    "multi_turn",
    "chunked_prefill",
    "shapes",
    "prefill",
    "beam",
    "sample",
    "stopping",
    "assisted",
    "embeds",
    "outputs",
    "attention",
    "half",
    "memory",
    "whole_generate",
    "export",
    "export_generate",
    "search",
]
Device = Literal["cpu", "cuda"]
Backend = Literal["none", "eager", "aot_eager", "inductor"]
Dtype = Literal["float32", "bfloat16", "float16"]
Modality = Literal["text", "image", "video", "audio"]
ImageBuilder = Literal[
    "pixels",
    "frames",
    "image_stack",
    "tile_stack",
    "tiles",
    "tiles_alone",
    "masked_tiles",
    "patches",
    "numbered_patches",
    "pooled_patches",
    "patch_strip",
    "patch_grid",
    "patch_grid_channels_first",
    "merged_patch_grid",
    "image_to_image",
    "patch_cubes",
    "attended_tiles",
    "attended_images",
    "page",
]
AudioBuilder = Literal[
    "mel",
    "pooled_mel",
    "features",
    "unmasked_features",
    "sized_features",
    "chunked_mel",
    "waveform",
    "mono_waveform",
    "audio_codes",
    "aligned_audio",
    "aligned_waveform",
    "cut_waveform",
    "two_streams",
    "voice_latents",
    "reference_clip",
]
OtherBuilder = Literal[
    "text",
    "codebooks",
    "prefix",
    "decoder_prompt",
    "protein",
    "documents",
    "speaker",
    "embeddings",
    "frame_start",
    "text_to_speak",
    "diffusion",
]
InputBuilder = Literal[ImageBuilder, AudioBuilder, OtherBuilder]
ReferenceCache = Literal["default_cache", "no_cache"]
Tier = Literal["commit", "nightly"]
Outcome = Literal["pass", "flaky", "fail", "not_applicable", "not_run", "error"]
FailureKind = Literal[
    "mismatch", "graph_break", "recompile", "never_compiled", "exception", "memory", "crash", "timeout"
]
Stage = Literal["dynamic_cache", "static_cache", "dynamo", "aot", "inductor", "cudagraphs"]
CoreFaultKind = Literal[
    "lost_write",
    "stale_write",
    "shifted_positions",
    "ignored_padding",
    "swapped_rows",
    "window_off_by_one",
    "stale_cross_attention",
    "stale_recurrent_state",
    "compiled_rounding",
]
ScenarioFaultKind = Literal[
    "every_cache_rounds",
    "lone_row_unmasked",
    "reset_skipped",
    "turn_reversed",
    "chunk_reversed",
    "first_length_kept",
    "compiled_prefill_rounds",
    "reorder_skipped",
    "random_number_drawn",
    "returned_cache_damaged",
    "crop_skipped",
    "embeddings_rolled",
    "outputs_overwritten",
    "eager_attention_unmasked",
    "cache_in_float8",
    "cache_kept",
    "start_token_lost",
    "exported_write_lost",
    "exported_generate_write_lost",
    "third_row_rounds",
]
FaultKind = Literal[CoreFaultKind, ScenarioFaultKind]

SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
EXPORTS: tuple[Scenario, ...] = ("export", "export_generate")  # traced, and given to no backend
COMPILED_ONLY: tuple[Scenario, ...] = ("prefill", *EXPORTS)
HALF_DTYPES: tuple[Dtype, ...] = ("bfloat16", "float16")
CORE_FAULTS: tuple[CoreFaultKind, ...] = get_args(CoreFaultKind)
SCENARIO_FAULT_KINDS: tuple[ScenarioFaultKind, ...] = get_args(ScenarioFaultKind)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
STAGES: tuple[Stage, ...] = get_args(Stage)


def stages_reached(backend: Backend, device: Device) -> tuple[Stage, ...]:
    """The stages that a run passes through, each adding one thing to the one before."""
    last: dict[Backend, Stage] = {
        "none": "static_cache",
        "eager": "dynamo",
        "aot_eager": "aot",
        "inductor": "cudagraphs" if device == "cuda" else "inductor",
    }
    return STAGES[: STAGES.index(last[backend]) + 1]
