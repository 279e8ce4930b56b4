"""Chooses a model's input builders: those that its entry names, or those that its forward() asks for."""

from collections.abc import Callable, Sequence
from functools import partial

from compilezoo.specimens import audio, conditioning, images
from compilezoo.specimens.inputs import LONG_CALL
from compilezoo.specimens.media import Media, PromptSpec
from compilezoo.terms import InputBuilder

Builder = Callable[[PromptSpec], Media]

# Each builder is the function of its name.
_MODULES = (images, audio, conditioning)

# The first argument that forward() takes tells the convention.
_IMAGE_ARGUMENTS: dict[str, InputBuilder] = {
    "images_per_sample": "image_to_image",
    "image_grid_thw": "patch_grid",
    "image_grid_hw": "patch_grid",
    "target_sizes": "patch_strip",
    "image_token_pooling": "pooled_patches",
    "flattened_patches": "numbered_patches",
    "spatial_shapes": "patches",
    "image_position_ids": "patches",
    "image_patches": "patches",
    "image_pixel_values": "masked_tiles",
    "aspect_ratio_ids": "attended_tiles",
    "image_attention_mask": "attended_images",
    "pixel_attention_mask": "image_stack",
    "bbox": "page",
    "pixel_values": "pixels",
}
_AUDIO_ARGUMENTS: dict[str, InputBuilder] = {
    "audio_prompt_latents": "voice_latents",
    "input_values_cutoffs": "cut_waveform",
    "user_audio_codes": "two_streams",
    "chunk_sample_lengths": "chunked_mel",
    "audio_embed_sizes": "sized_features",
    "audio_input_ids": "audio_codes",
    "num_delay_tokens": "aligned_audio",
    "input_values": "waveform",
    "input_features": "features",
}
# How the same model takes videos.
_VIDEOS: dict[InputBuilder, Builder] = {
    "pixels": images.frames,
    "tiles": images.frames,
    "patch_grid": partial(images.patch_grid, modality="video"),
    "patch_grid_channels_first": partial(images.patch_grid_channels_first, modality="video"),
}


def builders_for(spec: PromptSpec, named: Sequence[InputBuilder] | None) -> list[Builder]:
    """The long call carries a video too, where the model takes one."""
    names = _by_signature(spec) if named is None else [name for name in named if name != "text"]
    builders = [find_builder(name) for name in names]
    has_grid = any("grid" in name for name in names)
    takes_video = spec.takes("pixel_values_videos") and spec.takes("video_grid_thw") == has_grid
    if spec.call == LONG_CALL and takes_video and spec.encoder("video"):
        builders += [_VIDEOS[name] for name in names if name in _VIDEOS]
    return builders


def find_builder(name: InputBuilder) -> Builder:
    builder: Builder = next(getattr(module, name) for module in _MODULES if hasattr(module, name))
    return builder


def _by_signature(spec: PromptSpec) -> list[InputBuilder]:
    def first(arguments: dict[str, InputBuilder], tower: str) -> InputBuilder | None:
        is_built = getattr(spec.model.config, tower, True) is not None
        return next((name for argument, name in arguments.items() if is_built and spec.takes(argument)), None)

    image, sound = first(_IMAGE_ARGUMENTS, "vision_config"), first(_AUDIO_ARGUMENTS, "audio_config")
    if image == "pixels" and spec.setting("image_grid_pinpoints", default=None):
        image = "tiles"
    has_fixed_frames = spec.setting("max_source_positions", "n_window", default=None)
    if sound == "features" and has_fixed_frames and spec.setting("num_mel_bins", default=None):
        sound = "mel"
    return [name for name in (image, sound) if name]
