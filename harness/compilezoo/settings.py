"""KEY=VALUE, as options take it."""

import copy
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from compilezoo.errors import UsageError

_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def parse_settings(settings: Iterable[str], option: str) -> dict[str, Any]:
    """Parses KEY=VALUE settings. A value is JSON, or else a string."""
    parsed = {}
    for setting in settings:
        if not (found := re.fullmatch(r"\s*(\w+(?:\.\w+)*)\s*=\s*(\S.*?)\s*", setting, re.ASCII | re.DOTALL)):
            raise UsageError(f"{option} {setting!r}: write KEY=VALUE")
        parsed[found[1]] = _value(found[2])
    return parsed


def spell_settings(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Spells equal settings in one way, so that they can identify a case."""
    return tuple(
        f"{key}={value if _is_word(value) else json.dumps(value, sort_keys=True)}"
        for key, value in sorted(settings.items())
    )


def compile_settings(settings: Iterable[str] | None, option: str = "--compile") -> tuple[str, ...]:
    return spell_settings(parse_settings(settings or (), option))


def with_overrides(config: Mapping[str, Any], settings: Iterable[str]) -> dict[str, Any]:
    """Applies `--config` to an entry's `config`. A key may be dotted; a value is TOML, or else a string."""
    changed = copy.deepcopy(dict(config))
    for setting in settings:
        if not (found := re.fullmatch(r"\s*(\w+(?:\.\w+)*)\s*=\s*(\S.*)", setting, re.ASCII)):
            raise UsageError(f"--config {setting!r}: write KEY=VALUE, such as text_config.head_dim=8")
        *parents, key = found[1].split(".")
        table = changed
        for parent in parents:
            if not isinstance(table := table.setdefault(parent, {}), dict):
                raise UsageError(f"--config: {parent} is a value, and has no key {key!r}")
        try:
            table[key] = tomllib.loads(f"value = {found[2]}")["value"]
        except RecursionError:
            raise UsageError(f"--config {found[1]}: the value is nested too deeply") from None
        except tomllib.TOMLDecodeError:
            table[key] = {"True": True, "False": False, "None": "<none>"}.get(found[2].strip(), found[2].strip())
    return changed


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\S+", value)) and _value(value) == value


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _PYTHON_WORDS.get(text, text)
