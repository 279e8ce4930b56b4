"""Keeps what a user's config chose while the shrinker cuts it down."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from transformers import PreTrainedConfig

from compilezoo.compat.checkpoints import configured_attention, declared_keys, declared_values
from compilezoo.compat.configs import sub_config_names
from compilezoo.compat.sources import config_reads_keyword
from compilezoo.specimens.layers import main_depth_key
from compilezoo.specimens.sizes import HEADS, VOCABULARY, is_count, shrink_size

_BOOKKEEPING = {"architectures", "auto_map", "dtype", "id2label", "label2id", "transformers_version", "model_type"}
_NO_PART_OF_THE_MODEL = _BOOKKEEPING | {"task_specific_params", "transformers.js_config", "_name_or_path"}
_SET_BY_THE_CLASS = {"is_decoder", "is_encoder_decoder"}


def own_values(config: Any) -> dict[str, Any]:
    """The declared keys, and the undeclared ones that the file adds: models and caches read those too."""
    values = declared_values(config) | {"dtype": None}
    computed: Mapping[str, Any] = {}
    with suppress(Exception):  # some configs have no valid default
        computed = vars(type(config)())
    added = {
        key: value
        for key, value in vars(config).items()
        if key not in values and key not in computed and not key.startswith("_") and _is_plain(value)
    }
    if main_depth_key(values):
        added = {key: value for key, value in added.items() if not main_depth_key({key: value})}
    if configured_attention(config) == "eager":
        added["attn_implementation"] = "eager"
    return values | added


def chosen_switches(config: Any, switches: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the sizes that only follow from the others, since the tiny config must work them out anew."""
    declared = declared_keys(type(config))
    values = declared_values(config)
    chosen = dict(switches)
    for key in [key for key in switches if declared.get(key, 0) is None and is_count(values.get(key))]:
        others = {name: value for name, value in chosen.items() if name != key}
        with suppress(Exception):  # then the key is needed
            if declared_values(type(config)(**others))[key] == values[key]:
                chosen = others
    return chosen


def fitting_overrides(config: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """An entry's overrides mend sizes, but also turn on parts of the model, which is for `config` to say."""
    values, declared = own_values(config), declared_keys(type(config))
    children = sub_config_names(type(config))
    kept: dict[str, Any] = {}
    for key, override in overrides.items():
        value = values.get(key)
        if key in children:
            if isinstance(value, PreTrainedConfig):
                kept[key] = override
        elif key not in values:
            if config_reads_keyword(type(config), key):
                kept[key] = override
        elif not (override is True or _is_choice(key, override) or (not value and declared.get(key))):
            kept[key] = override
    kept.pop("model_type", None)
    if patterns := [
        key for key in kept if _kinds(kept[key]) and _kinds(values.get(key)) not in (None, _kinds(kept[key]))
    ]:
        kept = {key: value for key, value in kept.items() if key not in (*patterns, main_depth_key(values))}
    return _proportions(config, values, kept) | kept


def _is_choice(key: str, value: object) -> bool:
    return key.endswith("_type") and isinstance(value, str)


def _proportions(config: Any, values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The shrinker makes sizes unequal to provoke faults. Equal ones stay equal, or a fault is not the user's."""

    def stored(name: str) -> str:
        return str(config.attribute_map.get(name, name))

    sizes: dict[str, Any] = {}
    if is_count(values.get("vocab_size")) and values["vocab_size"] < VOCABULARY:
        sizes["vocab_size"] = VOCABULARY
    hidden_key, heads_key, kv_key = map(stored, ("hidden_size", "num_attention_heads", "num_key_value_heads"))
    hidden, heads = values.get(hidden_key), values.get(heads_key)
    if not (isinstance(hidden, int) and isinstance(heads, int) and heads > 0):
        return sizes
    tiny_hidden = overrides.get(hidden_key, shrink_size(hidden_key, hidden))
    tiny_heads = overrides.get(heads_key, shrink_size(heads_key, heads))
    if tiny_hidden % tiny_heads:
        sizes[heads_key] = tiny_heads = HEADS
    if values.get(kv_key) == heads:
        sizes[kv_key] = tiny_heads

    rope = values.get("rope_parameters") or {}
    share = rope.get("partial_rotary_factor") or 1
    width = tiny_hidden // tiny_heads
    if "head_dim" in values:
        is_split = values["head_dim"] in (None, hidden // heads) and "kv_lora_rank" not in values
        if is_split and not overrides and width * share % 2 == 0:
            sizes["head_dim"] = width
        else:
            width = shrink_size("head_dim", values["head_dim"] or width)
    if factors := {key: rope[key][: int(width * share) // 2] for key in ("short_factor", "long_factor") if key in rope}:
        sizes["rope_parameters"] = rope | factors  # one for each frequency
    return sizes


def changed_switches(full_size: Any, tiny: Any) -> list[str]:
    """A note, where the tiny config differs from the user's in more than sizes."""
    before, after = dict(_switches(full_size.to_dict())), dict(_switches(tiny.to_dict()))
    lost = [name for name in before if before[name] != after.get(name)]
    changed = dict.fromkeys(name if name in after else _outermost_missing(name, after) for name in lost)
    return [f"the tiny model differs from this config in {', '.join(changed)}"] if changed else []


def _switches(data: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in data.items():
        if key in _NO_PART_OF_THE_MODEL | _SET_BY_THE_CLASS:
            continue
        if isinstance(value, dict):
            yield f"{prefix}{key}", bool(value)
            # A table by layer has other keys in a shorter stack.
            yield from _switches(
                {name: item for name, item in value.items() if not str(name).isdigit()}, f"{prefix}{key}."
            )
        elif isinstance(value, bool | str) or _kinds(value):
            yield f"{prefix}{key}", _kinds(value) or value


def _outermost_missing(name: str, present: Mapping[str, object]) -> str:
    parent = name.rpartition(".")[0]
    return _outermost_missing(parent, present) if parent and parent not in present else name


def _kinds(value: object) -> set[str] | None:
    """Returns the kinds in a list that names one for each layer, or None for any other value."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value):
        return set(value)
    return None


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, int | float | str) for item in items)
