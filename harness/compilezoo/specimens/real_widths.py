"""A config as wide as the architecture's default one, and as shallow as the tiny one."""

import re
from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedConfig

from compilezoo.compat.checkpoints import declared_keys, declared_values
from compilezoo.compat.configs import new_config
from compilezoo.specimens.layers import DEPTH, shrink_layers

_ABOUT_LAYERS = re.compile(r".*(layers?|layer_types|_step)")


def real_widths(tiny: Any, full_size: Any = None) -> Any:
    """The tiny config says which layers and sub-configs there are, and how the switches stand."""
    config_class = type(tiny)
    if type(full_size) is not config_class:
        full_size = _default(config_class)
    settings = declared_keys(config_class) if full_size is None else declared_values(full_size)
    about_layers = shrink_layers(settings, set(), depth=DEPTH, keep_pattern=True, has_encoder=tiny.is_encoder_decoder)
    for key, value in declared_values(tiny).items():
        is_unset = settings.get(key) is None and not isinstance(value, Mapping)
        if isinstance(value, PreTrainedConfig):
            settings[key] = real_widths(value, settings.get(key))
        elif key in about_layers or _ABOUT_LAYERS.fullmatch(key) or isinstance(value, bool) or is_unset:
            settings[key] = value
    return new_config(config_class, settings)


def _default(config_class: Any) -> Any:
    try:
        return config_class()
    except (TypeError, ValueError):  # a composite config may demand its parts
        return None
