"""Weights under which every branch of a model shows in its logits.

Default initialisation is so small that attention barely moves the residual stream, and its zero gates, zero biases
and unit norms hide whole branches.
"""

import math
import zlib

import torch
from transformers.pytorch_utils import Conv1D


@torch.no_grad()
def redraw_weights(model: torch.nn.Module, seed: int) -> None:
    """Each is drawn by its name, so that it stays the same when the model is built in another order."""
    for name, weight in weights_by_name(model).items():
        if not weight.is_floating_point() or weight.numel() == 0:
            continue
        owner, noise = model.get_submodule(name.rpartition(".")[0]), _noise(weight, name, seed)
        if is_fixed_table(model, name):
            continue  # random rotations would not be relative, and padding would change the output
        if weight.squeeze().ndim >= 2 or (weight.ndim >= 2 and isinstance(owner, torch.nn.Linear)):
            weight.copy_(noise * _fan_in(owner, weight) ** -0.5)
        elif name.endswith("parametrizations.weight.original0"):
            weight.copy_(1.5 + 0.2 * noise)  # weight norm's gain, which must carry a signal through a codec
        elif weight.min() != weight.max():
            weight.copy_(0.5 * noise)  # decay rates and step sizes: remember a few tokens
        elif weight.abs().max() < 1e-3:
            weight.copy_(0.2 * noise)  # a bias, or a gate that starts shut
        else:
            weight.mul_(1 + 0.2 * noise)  # a scale, which the model may multiply by a large constant

    saved = model.state_dict()
    for name, buffer in model.named_buffers():
        if name in saved and buffer.is_floating_point() and not buffer.any():
            buffer.copy_(0.05 * _noise(buffer, name, seed))  # a router's bias, say; small, so that tokens still choose


def is_fixed_table(model: torch.nn.Module, name: str) -> bool:
    return "Sinusoidal" in type(model.get_submodule(name.rpartition(".")[0])).__name__


def weights_by_name(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    """Of a tied weight's names, the last in the alphabet counts."""
    named = sorted(model.named_parameters(remove_duplicate=False), key=lambda item: item[0])
    return dict({id(weight): (name, weight) for name, weight in named}.values())


def _noise(like: torch.Tensor, name: str, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    return torch.randn(like.shape, generator=generator)


def _fan_in(owner: torch.nn.Module, weight: torch.Tensor) -> int:
    if isinstance(owner, Conv1D):
        return weight.shape[0]
    if isinstance(owner, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d):
        return math.prod(weight.shape[1:])
    return weight.shape[-1]
