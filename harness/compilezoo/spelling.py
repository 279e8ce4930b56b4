"""Words as people type them: in any letter case, with stray spaces."""

import re
from collections.abc import Collection
from typing import Any

from compilezoo.errors import UsageError
from compilezoo.terms import BUILT_IN_BACKENDS, Backend, Device


def spelled(word: str, known: Collection[str]) -> str | None:
    """Returns `word` as `known` spells it, or None if it is not there."""
    if (word := word.strip()) in known:
        return word
    return next((each for each in known if each.casefold() == word.casefold()), None)


def stripped(value: Any) -> Any:
    """Strips the spaces around every string in parsed JSON or TOML."""
    if isinstance(value, dict):
        return {stripped(key): stripped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [stripped(item) for item in value]
    return (value.strip() or value) if isinstance(value, str) else value


def backend_name(text: str) -> Backend:
    """Checks the form of a backend's name. Only torch can tell whether the backend exists."""
    if not re.fullmatch(r"[\w.-]+(:\w+)?", name := text.strip()):
        raise UsageError(f"{text!r} is no backend: give a name that Dynamo knows, such as inductor, or module:callable")
    return spelled(name, BUILT_IN_BACKENDS) or name


def device_name(text: str) -> Device:
    if not re.fullmatch(r"cpu|(?!cpu|gpu)[a-z_]+(:[0-9]{1,3})?", name := text.strip().lower()):
        raise UsageError(f"{text!r} is no device: give one as torch spells it, such as cpu, cuda, cuda:1, xpu or mps")
    return name
