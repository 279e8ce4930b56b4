"""Weights under which every branch of a model shows in its logits.

Default initialisation is so small that attention barely moves the residual stream, and its zero gates, zero biases
and unit norms hide whole branches.
"""

import math

import torch
from transformers.pytorch_utils import Conv1D


@torch.no_grad()
def redraw_weights(model: torch.nn.Module, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)

    def noise(like: torch.Tensor, deviation: float) -> torch.Tensor:
        return torch.randn(like.shape, generator=generator) * deviation

    for name, weight in model.named_parameters():
        if not weight.is_floating_point() or weight.numel() == 0:
            continue
        owner = model.get_submodule(name.rpartition(".")[0])
        if "Sinusoidal" in type(owner).__name__:
            continue  # a fixed table. Random rotations would not be relative, and padding would change the output
        if weight.squeeze().ndim >= 2 or (weight.ndim >= 2 and isinstance(owner, torch.nn.Linear)):
            weight.copy_(noise(weight, _fan_in(owner, weight) ** -0.5))
        elif name.endswith("parametrizations.weight.original0"):
            weight.copy_(1.5 + noise(weight, 0.2))  # weight norm's gain, which must carry a signal through a codec
        elif weight.min() != weight.max():
            weight.copy_(noise(weight, 0.5))  # decay rates and step sizes: remember a few tokens
        elif weight.abs().max() < 1e-3:
            weight.copy_(noise(weight, 0.2))  # a bias, or a gate that starts shut
        else:
            weight.mul_(1 + noise(weight, 0.2))  # a scale, which the model may multiply by a large constant

    saved = model.state_dict()
    for name, buffer in model.named_buffers():
        if name in saved and buffer.is_floating_point() and not buffer.any():
            buffer.copy_(noise(buffer, 0.05))  # a router's bias, say; small, so that tokens still pick the experts


def _fan_in(owner: torch.nn.Module, weight: torch.Tensor) -> int:
    if isinstance(owner, Conv1D):
        return weight.shape[0]
    if isinstance(owner, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d):
        return math.prod(weight.shape[1:])
    return weight.shape[-1]
