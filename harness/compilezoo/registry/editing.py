"""Changes one entry in place. The file's comments, order and line endings survive."""

import difflib
import hashlib
import os
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.items import Comment, Trivia

from compilezoo.errors import UsageError
from compilezoo.files import write_atomically
from compilezoo.registry.loading import Registry, read_text, read_toml, validate
from compilezoo.registry.schema import Entry

BOM = "\ufeff"


def destination(registry: Registry, architecture: str, model_type: str) -> Path:
    listing = registry.listings.get(architecture)
    if (path := registry.file_to_edit(listing.model_type if listing else model_type)) is None:
        raise UsageError(
            "the bundled registry is installed in site-packages. Name a folder for your edits with --registry, "
            "or with `registry` under [tool.compilezoo] in pyproject.toml."
        )
    return path


def edit_entry(registry: Registry, architecture: str, model_type: str, change: Callable[[Any], None]) -> str:
    """Applies `change` to the entry's table, writes the file if the entry is still valid, and returns the diff."""
    path = destination(registry, architecture, model_type)
    with FileLock(_lock_for(path)):
        before = ""
        if path.exists():
            read_toml(path)  # it may have been broken since the registry was loaded
            before = read_text(path)
        document = _parse(before)
        if architecture not in document:
            # An overlay's entry replaces the bundled one whole, so it starts as a copy.
            listing = registry.listings.get(architecture)
            document[architecture] = _parse(read_text(listing.path))[architecture] if listing else tomlkit.table()
        change(document[architecture])

        after = tomlkit.dumps(document)
        validate(Entry, tomllib.loads(after)[architecture], path, architecture)
        after = (BOM if before.startswith(BOM) else "") + (after.replace("\n", "\r\n") if "\r\n" in before else after)
        if after != before:
            write_atomically(path, after)
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), str(path), str(path), lineterm="")
    return "\n".join(lines)


def set_keys(table: Any, values: Mapping[str, Any]) -> None:
    """Sets each key, or removes it where the value is None."""
    for key, value in values.items():
        if value is None:
            _remove(table, key)
        elif key not in table or table[key] != value:
            if isinstance(value, dict) and isinstance(table.get(key), dict):
                set_keys(table[key], dict.fromkeys(table[key]) | value)
            else:
                table[key] = _inline(value) if isinstance(value, dict) else value


def _remove(table: Any, key: str) -> None:
    if key not in table:
        return
    container = getattr(table, "value", None)
    if isinstance(container, tomlkit.container.Container):
        for index, (name, item) in enumerate(container.body):
            if name is not None and name.key == key and item.trivia.comment:
                # The comment at the end of the line stays, on a line of its own.
                comment = Comment(Trivia(indent=item.trivia.indent, comment=item.trivia.comment))
                del table[key]
                container.body[index] = (None, comment)
                return
    del table[key]


def _inline(values: dict[str, Any]) -> Any:
    pairs = ", ".join(f"{key} = {tomlkit.item(value).as_string()}" for key, value in values.items())
    return tomlkit.value(f"{{ {pairs} }}")


def _parse(text: str) -> Any:
    text = text.removeprefix(BOM).replace("\r\n", "\n")
    return tomlkit.parse(text + "\n" if text and not text.endswith("\n") else text)


def _lock_for(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"compilezoo-{os.getuid()}-{name}.lock"
