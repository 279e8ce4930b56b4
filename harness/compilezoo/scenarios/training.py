"""What an RL loop does to the model that it generates with."""

import torch
import transformers

from compilezoo.engine.steps import Session

NOISE = ("drop", "jitter", "noise", "mask_time_prob", "mask_feature_prob")  # in the names of rates
WEIGHT_DECAY = 0.9


def train_without_noise(session: Session) -> None:
    """Modules copy some rates from their config when they are built, and read others from it at every call."""
    for module in session.model.train().modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        config = getattr(module, "config", None)
        for owner in (module, config) if isinstance(config, transformers.PreTrainedConfig) else (module,):
            for name, value in list(vars(owner).items()):
                if isinstance(value, float) and any(word in name for word in NOISE):
                    setattr(owner, name, 0.0)


def checkpoint_gradients(session: Session) -> None:
    session.model.gradient_checkpointing_enable()


@torch.no_grad()
def change_weights(session: Session) -> None:
    """In place, as an optimizer does."""
    for weight in session.model.parameters():
        if weight.is_floating_point():
            weight.mul_(WEIGHT_DECAY)
