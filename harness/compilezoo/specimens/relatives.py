"""Finds the classes from which a class may have been derived or copied, by the lines that their files share."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import transformers

from compilezoo.compat.checkpoints import declared_keys
from compilezoo.compat.configs import exported_modules, sub_config_names

_MOST = 4
_LEAST_LIKENESS = 0.3  # the share of lines that both files have; unrelated decoders reach about this


def relatives(model_class: Any, candidates: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Returns the likeliest candidates, each with those of its keys that the class's config has."""
    config_class = model_class.config_class
    known = {*declared_keys(config_class), *sub_config_names(config_class)}
    own, modules = _lines(Path(inspect.getfile(model_class))), exported_modules()
    likeness = {base.__name__: 1.0 for base in model_class.__mro__[1:]}
    for name in (candidates.keys() & modules.keys()) - likeness.keys() - {model_class.__name__}:
        theirs = _lines(Path(transformers.__file__).parent.joinpath(*modules[name].split(".")).with_suffix(".py"))
        likeness[name] = len(own & theirs) / len(own | theirs)
    shared = {name: [key for key in keys if key in known] for name, keys in sorted(candidates.items())}
    near = [name for name in shared if shared[name] and likeness.get(name, 0) >= _LEAST_LIKENESS]
    return {name: shared[name] for name in sorted(near, key=lambda name: -likeness[name])[:_MOST]}


def _lines(path: Path) -> set[bytes]:
    return {line.strip() for line in path.read_bytes().splitlines()}
