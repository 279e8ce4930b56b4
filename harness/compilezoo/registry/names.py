"""Finds architectures by a name as people type it: `Llama-4`, a model type, or a checkpoint's id."""

import re
from collections import defaultdict

from compilezoo.registry.loading import Registry

# After a family's name, these say that the checkpoint is of another architecture. The report's page has the same rule.
OTHER_FAMILY = r"moe|a\d+b|vision|vl|omni|audio"
_TASK = re.compile(r"(For[A-Z]|WithLMHead|LMHead).*|Model$")


def words_of(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.casefold())


def families(registry: Registry) -> dict[str, list[str]]:
    """Maps each spelling, without case and punctuation, to the classes that it stands for."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for name, listing in registry.listings.items():
        for spelling in (name, _TASK.sub("", name), listing.model_type, listing.model_type.removesuffix("_text")):
            found["".join(words_of(spelling))][name] = None
    return {spelling: list(names) for spelling, names in found.items()}


def classes_named(registry: Registry, name: str) -> tuple[list[str], bool]:
    """Returns the classes, and whether they are a guess from a longer name, as a checkpoint has."""
    if exact := registry.lookup(name):
        return exact, False
    known, words = families(registry), words_of(name.strip().rstrip("/").rpartition("/")[2])
    for start in range(len(words)):
        for end in range(len(words), start, -1):
            if classes := known.get("".join(words[start:end])):
                is_plain = not any(re.fullmatch(OTHER_FAMILY, word) for word in words[end:])
                return classes if is_plain else [], "/" in name or end - start < len(words)
    return [], False
