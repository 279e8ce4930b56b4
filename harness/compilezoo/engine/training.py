"""What an RL loop does to the model that it generates with. `repro` copies these functions into its scripts."""

from typing import Any

import torch
import transformers

NOISE = ("drop", "jitter", "noise", "mask_time_prob", "mask_feature_prob")  # in the names of rates
WEIGHT_DECAY = 0.9


def train_without_noise(model: Any) -> None:
    """Modules copy some rates from their config when they are built, and read others from it at every call."""
    for module in model.train().modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        config = getattr(module, "config", None)
        for owner in (module, config) if isinstance(config, transformers.PreTrainedConfig) else (module,):
            for name, value in list(vars(owner).items()):
                if isinstance(value, float) and any(word in name for word in NOISE):
                    setattr(owner, name, 0.0)


@torch.no_grad()
def change_weights(model: Any) -> None:
    """In place, as an optimizer does."""
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.mul_(WEIGHT_DECAY)
