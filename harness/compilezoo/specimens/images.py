"""One builder for each way in which models take images and videos."""

import inspect
from dataclasses import replace
from typing import Any

import torch

from compilezoo.specimens.inputs import distinct_tokens
from compilezoo.specimens.media import BATCH, Media, Prompt, PromptSpec
from compilezoo.specimens.sizes import GRID, SPECIAL_TOKENS
from compilezoo.terms import Modality

_VISION = "vision|vq|encoder"
_FRAMES = 2


def _size(spec: PromptSpec, *keys: str, **options: Any) -> int:
    value = spec.setting(*keys, **{"part": _VISION} | options)
    return int(value[0] if isinstance(value, list | tuple) else value)


def _pictures(spec: PromptSpec, *leading: int, part: str = _VISION) -> torch.Tensor:
    side = _size(spec, "image_size", "resolution", part=part, default=16 * GRID)
    return spec.noise(*leading, 3, side, side)


def _patch_width(spec: PromptSpec) -> int:
    frames = _size(spec, "temporal_patch_size", "patch_temporal", default=1)
    return 3 * frames * _size(spec, "model_patch_size", "patch_size") ** 2


def _per_row(*values: int) -> torch.Tensor:
    return torch.tensor([values] * BATCH)


def _grid_positions(side: int) -> torch.Tensor:
    return torch.cartesian_prod(torch.arange(side), torch.arange(side)).expand(BATCH, -1, -1)


def _placed(spec: PromptSpec, inputs: Prompt, modality: Modality = "image") -> Media:
    """The features go where placeholders stand, or to cross-attention in a model that has none."""
    if spec.takes("image_embeds_position_mask"):
        count = spec.count_features(modality, inputs) if spec.encoder(modality) else _size(spec, "latent_query_num")
        span = [SPECIAL_TOKENS - 1] * count
        return Media(modality, inputs, span, arrange=lambda _, mask: {"image_embeds_position_mask": mask.long()})
    # Where an encoder takes the image alone, input_ids would be the decoder's prompt. A Q-Former's output joins text.
    is_alone = spec.model.main_input_name in inputs and not spec.setting("num_query_tokens", default=None)
    if not spec.takes("input_ids") or (spec.kind == "encoder-decoder" and is_alone):
        return Media(modality, inputs, replaces_text=True)
    return Media(modality, inputs, spec.placeholders(modality, inputs) if spec.encoder(modality) else [])


def pixels(spec: PromptSpec) -> Media:
    """[batch, channels, height, width]"""
    values = _pictures(spec, BATCH)
    inputs = {"pixel_values_images" if spec.takes("pixel_values_images") else "pixel_values": values}
    inputs |= _instruction(spec) | spec.taken(high_res_pixel_values=_pictures(spec, BATCH, part="high_res"))
    encoder = spec.encoder("image")
    sizes = inspect.signature(encoder).parameters.get("image_sizes") if encoder else None
    if sizes and sizes.default is sizes.empty:
        inputs["image_sizes"] = _per_row(*values.shape[-2:])
    return _placed(spec, inputs)


def frames(spec: PromptSpec) -> Media:
    """[batch, frames, channels, height, width]"""
    name = "pixel_values_videos" if spec.takes("pixel_values_videos") else "pixel_values"
    count = _FRAMES if spec.takes("pixel_values_videos") else 2 * _FRAMES
    return _placed(spec, {name: _pictures(spec, BATCH, count)} | _instruction(spec), "video")


def _instruction(spec: PromptSpec) -> Prompt:
    return spec.taken(qformer_input_ids=distinct_tokens(BATCH, 3, spec.generator))


def image_stack(spec: PromptSpec) -> Media:
    """[batch, images, channels, height, width]"""
    values = _pictures(spec, BATCH, 1)
    mask = torch.ones(BATCH, 1, *values.shape[-2:], dtype=torch.bool)
    return _placed(spec, {"pixel_values": values} | spec.taken(pixel_attention_mask=mask))


def tile_stack(spec: PromptSpec) -> Media:
    """Like `image_stack`, with a mask of whole tiles."""
    mask = torch.ones(BATCH, 1, dtype=torch.bool)
    return _placed(spec, {"pixel_values": _pictures(spec, BATCH, 1), "pixel_attention_mask": mask})


def tiles_alone(spec: PromptSpec) -> Media:
    """Like `tiles`, but no call carries a video."""
    return tiles(spec)


def tiles(spec: PromptSpec) -> Media:
    """An overview and one tile of each image, with the image's size."""
    values = _pictures(spec, BATCH, 2)
    return _placed(spec, {"pixel_values": values, "image_sizes": _per_row(*values.shape[-2:])})


def masked_tiles(spec: PromptSpec) -> Media:
    """Like `tiles`, with a mask of the patches. Each is pooled 2 by 2 and gets a token at the end of every row."""
    values = _pictures(spec, BATCH, 2)
    side = GRID // 2
    inputs = {
        "image_pixel_values": values,
        "image_sizes": _per_row(*values.shape[-2:]),
        "image_attention_mask": torch.ones(BATCH, 2, GRID, GRID),
    }
    return Media("image", inputs, spec.placeholders("image", inputs, count=2 * side * (side + 1) + 1))


def patches(spec: PromptSpec) -> Media:
    """[batch, patches, flat patch], with the patches' positions where the model asks for it."""
    is_pooled = spec.takes("image_position_ids") and spec.setting("model_patch_size", default=None) is None
    if spec.takes("spatial_shapes"):
        side = GRID
    elif is_pooled:
        side = 2 * _size(spec, "pooling_kernel_size")
    else:
        side = 2
    geometry = spec.taken(
        spatial_shapes=_per_row(side, side),
        pixel_attention_mask=torch.ones(BATCH, side**2, dtype=torch.long),
        image_position_ids=_grid_positions(side),
    )
    values = spec.noise(BATCH, side**2, _patch_width(spec))
    media = _placed(spec, {"pixel_values": values} | geometry)
    return media if spec.takes("pixel_values") else replace(media, inputs={"image_patches": values})


def numbered_patches(spec: PromptSpec) -> Media:
    """Flat patches, each led by its row and column."""
    values = spec.noise(BATCH, GRID**2, _size(spec, "patch_embed_hidden_size"))
    inputs = {"flattened_patches": torch.cat([_grid_positions(GRID) + 1, values], dim=-1)}
    return _placed(spec, inputs if spec.takes("input_ids") else inputs | {"attention_mask": spec.padding_mask(GRID**2)})


def pooled_patches(spec: PromptSpec) -> Media:
    """One crop of flat patches per image, and for each token the four patches that it pools."""
    groups = torch.arange(GRID**2).view(-1, 4)
    inputs = {
        "pixel_values": spec.noise(BATCH, GRID**2, _patch_width(spec)),
        "image_token_pooling": groups.repeat(BATCH, 1),
        "image_grids": _per_row(1, len(groups) // 2, 1, len(groups) // 2),
        "image_num_crops": torch.ones(BATCH, dtype=torch.long),
    }
    return _placed(spec, inputs | spec.taken(image_position_ids=torch.nn.functional.pad(_grid_positions(GRID), (1, 0))))


def patch_strip(spec: PromptSpec) -> Media:
    """The patches of all images side by side in one picture."""
    patch = _size(spec, "patch_size")
    side = GRID if spec.setting("downsample_mode") == "4x" else 2 * GRID
    values = spec.noise(1, 3, patch, BATCH * side**2 * patch)
    return _placed(spec, {"pixel_values": values, "target_sizes": _per_row(side, side)})


def patch_grid(spec: PromptSpec, modality: Modality = "image") -> Media:
    """[patches of all images, flat patch], with each image's grid."""
    return _gridded(spec, modality, _patch_width(spec))


def patch_grid_channels_first(spec: PromptSpec, modality: Modality = "image") -> Media:
    return _gridded(spec, modality, 3, *[_size(spec, "patch_size")] * 2)


def merged_patch_grid(spec: PromptSpec) -> Media:
    """[tokens of all images, height, width, channels], with each image's grid of tokens."""
    side = _size(spec, "spatial_merge_size") * _size(spec, "patch_size")
    return _placed(spec, {"pixel_values": spec.noise(BATCH * 4, side, side, 3), "image_grid_thw": _per_row(1, 2, 2)})


def image_to_image(spec: PromptSpec) -> Media:
    """A source image of 2 by 2 tokens, and the grid of the image to be generated."""
    grids = torch.tensor([[1, 2, 2], [1, GRID, GRID]] * BATCH)
    inputs = {
        "pixel_values": spec.noise(BATCH * 4, _patch_width(spec)),
        "image_grid_thw": grids,
        "images_per_sample": torch.full((BATCH,), 2),
    }
    return Media("image", inputs, spec.placeholders("image", inputs, count=4))


def _gridded(spec: PromptSpec, modality: Modality, *patch_shape: int) -> Media:
    depth = _size(spec, "temporal_merge_size", default=1) if modality == "video" else 1
    height = GRID * spec.scale
    geometry = {f"{modality}_grid_thw": _per_row(depth, height, GRID), f"{modality}_grid_hw": _per_row(height, GRID)}
    geometry |= {f"{modality}_merge_sizes": torch.full((BATCH,), 2), f"{modality}_second_per_grid": torch.ones(BATCH)}
    name = "pixel_values" if modality == "image" else "pixel_values_videos"
    values = spec.noise(BATCH * depth * height * GRID, *patch_shape)
    return _placed(spec, {name: values} | spec.taken(**geometry), modality)


def patch_cubes(spec: PromptSpec) -> Media:
    """[patches of all images, frames, height, width, channels], a token each."""
    patch = _size(spec, "patch_size")
    return _placed(spec, {"pixel_values": spec.noise(BATCH * 4, _size(spec, "temporal_patch_size"), patch, patch, 3)})


def attended_tiles(spec: PromptSpec) -> Media:
    """Tiles that the text attends to, from the image's one token on."""
    count = _size(spec, "max_num_tiles")
    inputs = {
        "pixel_values": _pictures(spec, BATCH, 1, count),
        "aspect_ratio_ids": torch.full((BATCH, 1), spec.setting("supported_aspect_ratios").index([1, count]) + 1),
        "aspect_ratio_mask": torch.ones(BATCH, 1, count, dtype=torch.long),
    }

    def arrange(_prompt: Prompt, span: torch.Tensor) -> Prompt:
        return {"cross_attention_mask": span.cumsum(dim=1)[:, :, None, None].repeat(1, 1, 1, count)}

    return Media("image", inputs, [spec.placeholder("image")], arrange=arrange)


def attended_images(spec: PromptSpec) -> Media:
    """Images that every real token attends to."""
    return Media(
        "image",
        {"pixel_values": _pictures(spec, BATCH, 1)},
        arrange=lambda prompt, _: {"image_attention_mask": prompt["attention_mask"][..., None].bool()},
    )


def page(spec: PromptSpec) -> Media:
    """A picture, and the box in it of each token."""
    corners = spec.noise(BATCH, spec.length, 2, 2).sigmoid().sort(dim=2).values
    return Media("image", {"pixel_values": _pictures(spec, BATCH), "bbox": corners.flatten(2)})
