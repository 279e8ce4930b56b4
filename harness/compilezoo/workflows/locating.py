"""Tells what a target names, and finds its files."""

import re
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.protocol.config_file import CONFIG_NAME, read_config
from compilezoo.protocol.source import Source, is_on_hub
from compilezoo.registry.loading import Registry

_CLASS = re.compile(r"(\w+(?:\.\w+)*):(\w+)")


def locate(target: str, registry: Registry, *, real_weights: bool, trust_remote_code: bool) -> Source | str:
    """An architecture comes back as its name. The registry's names win over a folder's; write ./name for that."""
    name = target.strip()
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if not name or registry.lookup(name) or (name.isidentifier() and not _holds_config(path)):
        return _without_weights(name, real_weights)
    if match := _CLASS.fullmatch(name):
        entry = registry.entry(match[2])
        _without_weights(name, real_weights)
        return match[2] if entry and entry.module == match[1] else Source(origin="class", name=name)

    if is_on_hub(name):
        from compilezoo.workflows.hub import fetch_config

        config = fetch_config(name, with_code=trust_remote_code)
    elif path.exists():
        config = path / CONFIG_NAME if path.is_dir() else path
    elif "/" in name or name.endswith(".json"):
        raise UsageError(f"{name}: no such file or folder")
    else:
        return _without_weights(name, real_weights)  # a model_type with a hyphen, or a mistyped one
    if read_config(config).get("auto_map") and trust_remote_code:
        from compilezoo.workflows.hub import fetch_borrowed_code

        fetch_borrowed_code(config)
    return Source(
        origin="weights" if real_weights else "config",
        name=name,
        path=config.absolute(),
        real_weights=real_weights,
        trust_remote_code=trust_remote_code,
    )


def with_weights(source: Source) -> Source:
    """Downloads them, where they are not on the disk."""
    if source.origin != "weights" or not is_on_hub(source.name):
        return source
    from compilezoo.workflows.hub import fetch_weights

    return source.model_copy(update={"path": fetch_weights(source.name).absolute() / CONFIG_NAME})


def _holds_config(folder: Path) -> bool:
    return (folder / CONFIG_NAME).is_file()


def _without_weights(name: str, real_weights: bool) -> str:
    if real_weights:
        raise UsageError(f"{name}: has no weights. --real-weights needs a Hub id (owner/name) or a model folder")
    return name
