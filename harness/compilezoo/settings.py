"""KEY=VALUE, as options take it."""

import json
import re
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


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\S+", value)) and _value(value) == value


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _PYTHON_WORDS.get(text, text)
