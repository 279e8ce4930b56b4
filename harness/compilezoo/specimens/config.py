"""The generic shrinker: an architecture's default config in, a tiny one out."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import transformers
from packaging.version import Version
from transformers import CONFIG_MAPPING, PreTrainedConfig

from compilezoo.compat.checkpoints import declared_keys, declared_values
from compilezoo.compat.configs import has_rope_sections, new_config, sub_config_class, sub_config_names
from compilezoo.compat.sources import config_reads_keyword
from compilezoo.errors import HarnessError, near_match
from compilezoo.registry.loading import bundled_reference_versions
from compilezoo.registry.schema import NONE
from compilezoo.specimens.layers import DECODER_DEPTH, DEPTH, main_depth_key, shrink_layers
from compilezoo.specimens.sizes import TokenIds, shrink_sizes
from compilezoo.specimens.switches import chosen_switches, fitting_overrides, own_values
from compilezoo.terms import ModelKind


@dataclass(frozen=True)
class _Root:
    """What a config and all its sub-configs share."""

    config_class: Any
    kind: ModelKind
    tokens: TokenIds
    is_own: bool = False  # a user's config, which outranks the entry in all but sizes


def is_older_release() -> bool:
    return Version(transformers.__version__).release < Version(bundled_reference_versions().transformers).release


def tiny_config(config_class: Any, kind: ModelKind, overrides: Mapping[str, Any], full_size: Any = None) -> Any:
    """`overrides` win over the rules. A table under a sub-config's name overrides that sub-config."""
    if full_size is not None:
        root = _Root(type(full_size), kind, TokenIds(), is_own=True)
        return _shrink(type(full_size), copy.deepcopy(full_size), overrides, root, DEPTH)
    defaults = declared_keys(config_class)
    if kind == "decoder-only" and defaults.get("is_decoder") is False:
        overrides = {"is_decoder": True, **overrides}  # encoders with a language-model head are causal only so
    return _shrink(config_class, None, overrides, _Root(config_class, kind, TokenIds()), DEPTH)


def _shrink(config_class: Any, source: Any, overrides: Mapping[str, Any], root: _Root, depth: int) -> Any:
    """`source` is the full-size instance that a parent config made, whose switches are kept."""
    if is_own := root.is_own and source is not None:
        overrides = fitting_overrides(source, overrides)
    else:
        overrides = _known_keys_only(config_class, overrides, root)
    overrides = {key: None if value == NONE else value for key, value in overrides.items()}
    declared = declared_keys(config_class)
    standard = _default_values(config_class, declared)
    if source is None:
        values = standard
    elif is_own:
        values = own_values(source)
    else:
        values = declared_values(source)
    children = list(dict.fromkeys([*sub_config_names(config_class), *_typed_tables(overrides)]))
    switches = {key: value for key, value in values.items() if key not in children and value != standard.get(key)}
    if is_own:
        switches = chosen_switches(source, switches)
    derived = {key for key, value in declared.items() if value is None and key not in switches}

    chosen_depth = overrides.get(main_depth_key(values) or "")
    layers = shrink_layers(
        values,
        derived,
        depth=chosen_depth or depth,
        keep_pattern=chosen_depth is None,
        has_encoder=root.kind == "encoder-decoder",
    )
    settings = switches | layers | shrink_sizes(values | layers, derived - set(layers)) | root.tokens.shrink(values)

    requested = set(overrides)
    for name in children:
        child = values.get(name)
        nested = overrides.pop(name, {})
        if nested is None:
            settings[name] = None
            continue
        nested = dict(nested)
        is_decoder = name in ("decoder", "decoder_config") and root.kind == "encoder-decoder"
        child_depth = DECODER_DEPTH if is_decoder else DEPTH
        if model_type := nested.pop("model_type", None):
            settings[name] = _shrink(CONFIG_MAPPING[model_type], None, nested, root, child_depth)
        elif isinstance(child, PreTrainedConfig):
            settings[name] = _shrink(type(child), child, nested, root, child_depth)
        elif name in requested:  # a tower that the default config leaves out
            settings[name] = _shrink(sub_config_class(config_class, name), None, nested, root, DEPTH)
    config = new_config(config_class, settings | overrides)
    # A key that came out as in the full-size config was not derived after all: it has a default in the constructor.
    tiny = declared_values(config)
    constants = {key: values[key] for key in derived - {*children, *settings, *overrides} if tiny[key] == values[key]}
    if smaller := shrink_sizes(constants, set()):
        config = new_config(config_class, settings | smaller | overrides)
    if has_rope_sections(config) and "rope_parameters" not in overrides:
        _split_rotary_width(config)
    return config


def _typed_tables(overrides: Mapping[str, Any]) -> list[str]:
    """Names the overrides that have a model_type. They are sub-configs, whether or not the class lists them."""
    return [key for key, value in overrides.items() if isinstance(value, dict) and "model_type" in value]


def _split_rotary_width(config: Any) -> None:
    """Multimodal RoPE shares its frequencies out among time, height and width, by default for the full-size head."""
    rope = config.rope_parameters
    if "rope_type" not in rope:
        return  # one set for each layer type, which only an entry can give
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    pairs = int(width * rope.get("partial_rotary_factor", 1)) // 2
    share = (pairs + 1) // 3
    rope["mrope_section"] = [share, share, pairs - 2 * share]


def _default_values(config_class: Any, declared: dict[str, Any]) -> dict[str, Any]:
    try:
        return declared_values(config_class())
    except Exception:
        # Some configs have no valid default. If the overrides do not mend that, the tiny one fails with the error.
        return declared


def _known_keys_only(config_class: Any, overrides: Mapping[str, Any], root: _Root) -> dict[str, Any]:
    """A config accepts any key, and a stray one can change what the cache does. An older release may well lack one."""
    known = {*declared_keys(config_class), *sub_config_names(config_class)}
    readers = (config_class, root.config_class)
    stray = [key for key in overrides.keys() - known if not any(config_reads_keyword(r, key) for r in readers)]
    if stray and not is_older_release():
        raise HarnessError(f"{config_class.__name__} has no key {min(stray)!r}.{near_match(min(stray), known)}")
    return {key: value for key, value in overrides.items() if key not in stray}
