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
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Item, Table, Trivia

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
        try:
            change(document[architecture])
        except TOMLKitError as error:
            problem = f"cannot be edited as it is laid out; write it under a [{architecture}] header"
            raise UsageError(f"{path}: {architecture}: {problem}") from error

        after = tomlkit.dumps(document)
        validate(Entry, tomllib.loads(after)[architecture], path, architecture)
        after = (BOM if before.startswith(BOM) else "") + (after.replace("\n", "\r\n") if "\r\n" in before else after)
        if after != before:
            write_atomically(path, after)
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), str(path), str(path), lineterm="")
    return "\n".join(lines)


def set_keys(table: Any, values: Mapping[str, Any]) -> None:
    """Sets each key, or removes it where the value is None. A new key goes below the one before it in `values`."""
    above: Trivia | None = None
    for key, value in values.items():
        line = ""
        if key not in table:
            if value is not None and above:
                line = f"{key} = {_item(value).as_string()}"
            elif value is not None:
                table[key] = _item(value)
        elif value is None:
            trivia = _trivia(table, key)
            line = trivia.comment if trivia else ""  # it stays, on a line of its own
            del table[key]
        elif isinstance(value, dict) and not isinstance(table[key], InlineTable):
            set_keys(table[key], value | {old: None for old in table[key] if old not in value})
        elif table[key] != value:
            table[key] = _item(value)

        # tomlkit would add a line at the table's end, below the comments that introduce the next table.
        if line and above:
            above.trail += f"{above.indent}{line}\n"
        if key in table and not isinstance(table[key], dict):
            above = _trivia(table, key)


def _trivia(table: Any, key: str) -> Trivia | None:
    """What surrounds a key that has a line of its own."""
    item = table.item(key) if isinstance(table, Table) else None
    return item.trivia if isinstance(item, Item) else None


def _item(value: Any) -> Any:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    pairs = ", ".join(f"{key} = {_item(inner).as_string()}" for key, inner in value.items())
    return tomlkit.value(f"{{ {pairs} }}")


def _parse(text: str) -> Any:
    text = text.removeprefix(BOM).replace("\r\n", "\n")
    return tomlkit.parse(text + "\n" if text and not text.endswith("\n") else text)


def _lock_for(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    return Path(tempfile.gettempdir()) / f"compilezoo-{os.getuid()}-{name}.lock"
