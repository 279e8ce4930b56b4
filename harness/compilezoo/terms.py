"""The words that the registry, the checks and the run record share."""

from collections.abc import Sequence
from typing import Literal, get_args

ModelKind = Literal["decoder-only", "encoder-decoder"]
ScenarioName = str
Device = str  # as torch spells it: cpu, cuda:1, xpu
Backend = str  # none, a name that is registered with Dynamo, or module:callable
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
# Valid use that goes wrong; a use that is not supported, and should be refused; a limit that is meant.
CauseClass = Literal["defect", "unclaimed", "unrefused", "by_design"]
Tier = Literal["commit", "nightly"]
Outcome = Literal["pass", "flaky", "fail", "not_applicable", "not_run", "error"]
FailureKind = Literal[
    "mismatch", "graph_break", "recompile", "never_compiled", "exception", "memory", "crash", "timeout", "not_captured"
]
Stage = str  # one of STAGES, or one that a scenario declares
Severity = Literal["silent", "raising", "slow"]  # the worst first
PathName = str  # the name of a driver
# Tells apart the failures of one kind. An exception or a graph break is known by its type and function instead.
Symptom = Literal[
    # exception: an index beyond a tensor's size, and the same as CUDA reports it, late and from no function
    "out_of_bounds",
    "device_assert",
    # mismatch
    "wrong_logits",
    "not_finite",
    "missing_logits",
    "cache_dtype",
    "wrong_sequences",
    "wrong_cache",
    "wrong_outputs",
    "overwritten_outputs",
    # never_compiled
    "no_static_cache",
    "no_graph",
    "uncompiled_steps",
    "no_cuda_graph",
    # recompile
    "over_budget",
    "new_graph",
    "recorded_again",
    # memory
    "cache_outlives_call",
    "bytes_outlive_call",
    "prefill_logits_held",
    "held_beside_cache",
    "piles_up",
    # not_captured
    "data_dependent_shape",
    "unsafe_operator",
    "host_tensor",
    "mutated_input",
    "moved_buffer",
]
# What a tiny model turns out to have. A shared cause names those on which it depends.
Trait = Literal["decoder_only", "encoder_decoder", "full_layer", "sliding_layer", "recurrent_layer"]
SkipKind = Literal["no_such_class", "missing_package", "missing_kernel", "out_of_scope", "not_offered"]
# An outcome held against the registry, the worst first.
Status = Literal[
    "unexpected failure",
    "harness error",
    "unexpected pass",
    "flaky",
    "known failure",
    "pass",
    "not run",
    "not applicable",
]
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

CORE_FAULTS: tuple[CoreFaultKind, ...] = get_args(CoreFaultKind)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
CACHE_STAGES: tuple[Stage, ...] = ("dynamic_cache", "static_cache")
COMPILER_STAGES: tuple[Stage, ...] = ("dynamo", "aot", "inductor", "cudagraphs", "backend")
STAGES = (*CACHE_STAGES, *COMPILER_STAGES)
STATUSES: tuple[Status, ...] = get_args(Status)
UNEXPECTED = STATUSES[:3]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# The stage that each ends in. Any other backend is a stage of its own, which follows `dynamo`.
BUILT_IN_BACKENDS: dict[Backend, Stage] = {
    "none": "static_cache",
    "eager": "dynamo",
    "aot_eager": "aot",
    "inductor": "inductor",
}
# Inductor's modes that use CUDA graphs, and what each is without them.
WITHOUT_CUDA_GRAPHS = {"reduce-overhead": None, "max-autotune": "max-autotune-no-cudagraphs"}


def depth_of(stage: Stage) -> int:
    """Orders the stages. A scenario's own stage is reached without a compiler, as the static cache is."""
    return STAGES.index(stage if stage in STAGES else "static_cache")


def path_of(stage: Stage) -> PathName:
    """The compiler's stages are one path, which runs with one backend after another."""
    return "compiled" if stage in COMPILER_STAGES else stage


def device_type(device: Device) -> Device:
    return device.partition(":")[0]


def stages_reached(backend: Backend, device: Device, settings: Sequence[str] = ()) -> tuple[Stage, ...]:
    """The stages that a run passes through, each adding one thing to the one before."""
    if (last := BUILT_IN_BACKENDS.get(backend)) is None:
        return *stages_reached("eager", device), "backend"
    modes = (each.removeprefix("mode=") for each in settings if each.startswith("mode="))
    if (last, device_type(device)) == ("inductor", "cuda") and all(mode in WITHOUT_CUDA_GRAPHS for mode in modes):
        last = "cudagraphs"
    return STAGES[: STAGES.index(last) + 1]


def severity_of(kind: FailureKind, symptom: Symptom | None = None) -> Severity:
    """A graph break raises only under fullgraph, and a memory failure with a symptom is waste."""
    if kind == "mismatch":
        return "silent"
    return "raising" if kind in ("exception", "crash", "timeout") or (kind, symptom) == ("memory", None) else "slow"
