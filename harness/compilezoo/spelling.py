"""Words as people type them: in any letter case, with stray spaces."""

from collections.abc import Collection
from typing import Any


def spelled(word: str, known: Collection[str]) -> str | None:
    """`word` as `known` spells it; None if it is not there."""
    if (word := word.strip()) in known:
        return word
    return next((each for each in known if each.casefold() == word.casefold()), None)


def stripped(value: Any) -> Any:
    """Parsed JSON or TOML, without spaces around its strings."""
    if isinstance(value, dict):
        return {stripped(key): stripped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [stripped(item) for item in value]
    return (value.strip() or value) if isinstance(value, str) else value
