"""Tells what a target names, and finds its files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.protocol.calls import GivenCalls
from compilezoo.protocol.config_file import (
    ADAPTER_CONFIG_NAME,
    CONFIG_NAME,
    TEMPLATE_FILES,
    TOKENIZER_FILES,
    read_base_name,
    read_config,
)
from compilezoo.protocol.source import Source, is_on_hub
from compilezoo.registry.loading import Registry

_CLASS = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
_CHECKPOINT_FILES = ("*config.json", "*.safetensors*", "*.bin*", "*.py", *TOKENIZER_FILES, *TEMPLATE_FILES)


@dataclass(frozen=True)
class Wanted:
    """How the user wants a model of their own to be taken."""

    real_weights: bool = False
    trust_remote_code: bool = False
    base: str | None = None  # of an adapter
    calls: GivenCalls | None = None
    arguments: tuple[str, ...] = ()


def locate(target: str, registry: Registry, wanted: Wanted) -> Source | str:
    """An architecture comes back as its name. The registry's names win over a folder's; write ./name for that."""
    name = target.strip()
    path = _path(name)
    if not name or registry.lookup(name) or (name.isidentifier() and not _holds_config(path)):
        return _without_weights(name, wanted)
    if match := _CLASS.fullmatch(name):
        entry = registry.entry(match[2])
        _without_weights(name, wanted)
        return match[2] if entry and entry.module == match[1] else Source(origin="class", name=name)
    if (config := _find_config(name, wanted)) is None:
        if "/" in name or name.endswith(".json"):
            raise UsageError(f"{name}: no such file or folder")
        return _without_weights(name, wanted)  # a model_type with a hyphen, or a mistyped one

    adapter = None
    base, calls = wanted.base, wanted.calls
    if config.name == ADAPTER_CONFIG_NAME:
        adapter = config.parent.absolute()
        calls = calls or GivenCalls([{}])
        base, config = _find_base(name, base or read_base_name(config), wanted)
    elif base:
        raise UsageError(f"{name}: has no {ADAPTER_CONFIG_NAME}, so it takes no base")
    if read_config(config).get("auto_map") and wanted.trust_remote_code:
        from compilezoo.workflows.hub import fetch_borrowed_code

        fetch_borrowed_code(config)
    real_weights = wanted.real_weights or calls is not None
    return Source(
        origin="weights" if real_weights else "config",
        name=name,
        path=config.absolute(),
        real_weights=real_weights,
        trust_remote_code=wanted.trust_remote_code,
        adapter=adapter,
        base=base,
        calls=calls.packed() if calls else None,
        arguments=wanted.arguments if calls else (),
    )


def files_of(located: Sequence[Source | str], wanted: Wanted) -> Iterator[Path]:
    """Yields the user's own files that a check of these targets reads."""
    for source in located:
        if isinstance(source, Source) and source.path:
            yield source.path
            for folder in filter(None, (source.path.parent, source.adapter)):
                for pattern in _CHECKPOINT_FILES:
                    yield from folder.glob(pattern)
    if not wanted.calls:
        return
    for call in wanted.calls.calls:
        for given in (call.get("images"), call.get("audio")):
            names = given if isinstance(given, list) else [given]
            yield from (Path(name) for name in names if isinstance(name, str))


def with_weights(source: Source) -> Source:
    """Downloads the weights of a model on the Hub, and returns the source that points to them."""
    if source.origin != "weights" or not source.on_hub:
        return source
    from compilezoo.workflows.hub import fetch_weights

    return source.model_copy(update={"path": fetch_weights(source.checkpoint).absolute() / CONFIG_NAME})


def _path(name: str) -> Path:
    return Path(name).expanduser() if name.startswith("~/") else Path(name)


def _find_config(name: str, wanted: Wanted) -> Path | None:
    """Finds the config file of a model or of an adapter."""
    path = _path(name)
    if is_on_hub(name):
        from compilezoo.workflows.hub import fetch_config

        path = fetch_config(name, with_code=wanted.trust_remote_code, with_tokenizer=wanted.calls is not None)
    if not path.is_dir():
        return path if path.exists() else None
    return adapter if (adapter := path / ADAPTER_CONFIG_NAME).is_file() else path / CONFIG_NAME


def _find_base(adapter: str, base: str, wanted: Wanted) -> tuple[str, Path]:
    advice = "Name its folder or Hub id with --base"
    try:
        config = _find_config(base, wanted) if base else None
    except UsageError as error:
        raise UsageError(f"{adapter}: is an adapter without its base: {error}. {advice}") from error
    if config is None or config.name == ADAPTER_CONFIG_NAME or not config.is_file():
        problem = f"there is no model at {base!r}" if base else "its config names none"
        raise UsageError(f"{adapter}: is an adapter without its base: {problem}. {advice}")
    return base, config


def _holds_config(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (CONFIG_NAME, ADAPTER_CONFIG_NAME))


def _without_weights(name: str, wanted: Wanted) -> str:
    if wanted.real_weights:
        need = "--real-weights needs"
    elif wanted.calls:
        need = "Calls of your own need"
    elif wanted.base:
        need = "--base needs"
    else:
        return name
    raise UsageError(f"{name}: has no weights. {need} a Hub id (owner/name) or a model folder")
