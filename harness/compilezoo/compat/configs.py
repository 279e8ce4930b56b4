"""Model classes and their configs."""

import dataclasses
import sys
from typing import Any

from transformers import PreTrainedConfig


def config_defaults(config_class: Any) -> dict[str, Any]:
    """The keys that a config class declares, with their declared defaults."""
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(config_class)
        if field.init
    }


def config_values(config: Any) -> dict[str, Any]:
    """The declared keys' values. Read past getattr, which refuses keys that vary by layer."""
    stored = vars(config)
    return {
        key: stored.get(config.attribute_map.get(key, key), default)
        for key, default in config_defaults(type(config)).items()
    }


def config_value(config: Any, key: str) -> Any:
    """A stored or computed value; None where there is none."""
    return getattr(config, key) if isinstance(getattr(type(config), key, None), property) else vars(config).get(key)


def new_config(config_class: Any, values: dict[str, Any]) -> Any:
    """In older releases some configs take their parts only as dicts."""
    try:
        return config_class(**values)
    except Exception as error:
        parts = {key: value.to_dict() for key, value in values.items() if isinstance(value, PreTrainedConfig)}
        try:
            return config_class(**values | parts)
        except Exception:
            raise error from None


def sub_config_names(config_class: Any) -> list[str]:
    """Some configs hold others without listing them."""
    typed = [field.name for field in dataclasses.fields(config_class) if "PreTrainedConfig" in str(field.type)]
    return list(dict.fromkeys([*config_class.sub_configs, *typed]))


def sub_config_class(config_class: Any, name: str) -> Any:
    return config_class.sub_configs[name]


def has_rope_sections(config: Any) -> bool:
    declared = getattr(config, "ignore_keys_at_rope_validation", None) or ()
    return "mrope_section" in declared and bool(getattr(config, "rope_parameters", None))


def exported_modules() -> dict[str, str]:
    """Maps each name that transformers exports to its module within the package."""
    return dict(sys.modules["transformers"]._class_to_module)


def upstream_flag(model_class: Any) -> bool:
    return bool(getattr(model_class, "_can_compile_fullgraph", False))
