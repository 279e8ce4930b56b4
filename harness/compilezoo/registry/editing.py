"""Changes the registry's files in place. Their comments, order and line endings survive."""

import difflib
import hashlib
import os
import re
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Comment, InlineTable, Item, Table, Trivia, Whitespace

from compilezoo.errors import UsageError
from compilezoo.files import require_writable, write_atomically
from compilezoo.reading import read_text, read_toml, validate
from compilezoo.registry.expected import HEADER, Tables, as_stored, expected_file, expected_text, read_expected
from compilezoo.registry.loading import (
    BUNDLED,
    CAUSES_FILE,
    SETTINGS_FILE,
    Listing,
    Registry,
    load_registry,
    read_format,
)
from compilezoo.registry.rows import Expectations
from compilezoo.registry.schema import FORMAT, Cause, Entry, ReferenceVersions

BOM = "\ufeff"
_STRING_OR_COMMENT = re.compile(r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|"(?:\\.|[^"\\])*"|'[^']*'|(#.*)""")


def destination(registry: Registry, architecture: str, model_type: str) -> Path:
    listing = registry.listings.get(architecture)
    if (path := registry.file_to_edit(listing.model_type if listing else model_type)) is None:
        raise UsageError(
            "the bundled registry is installed in site-packages. Name a folder for your edits with --registry, "
            "or with `registry` under [tool.compilezoo] in pyproject.toml."
        )
    return path


def require_editable(registry: Registry) -> None:
    require_writable(destination(registry, "", Path(SETTINGS_FILE).stem))


@contextmanager
def editing(registry: Registry) -> Iterator["RegistryEdit"]:
    """Starts an edit under a lock, so that no other command edits the folder meanwhile."""
    edit = RegistryEdit(registry)
    name = hashlib.sha256(os.fsencode(edit.folder.resolve())).hexdigest()[:16]
    with FileLock(Path(tempfile.gettempdir()) / f"compilezoo-{os.getuid()}-{name}.lock"):
        # Another command may have written since the registry was loaded, which can be an hour ago.
        edit.registry = load_registry(registry.overlay, registry.base)
        yield edit


class RegistryEdit:
    """Edits, held in memory until they are written. `registry` is what the files would then hold."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.folder = registry.overlay or BUNDLED
        self._before: dict[Path, str] = {}
        self._after: dict[Path, str] = {}
        self._expected: dict[Path, dict[str, Tables]] = {}  # by file and class; made into text only when it is wanted
        self._notes: dict[Path, list[str]] = {}  # the comments that those files keep

    def change_entry(self, architecture: str, model_type: str, change: Callable[[Any], None]) -> None:
        listing = self.registry.listings.get(architecture)
        # These names may come from a run record.
        if not listing and not (architecture.isidentifier() and re.fullmatch(r"[^\W_][\w.-]*", model_type)):
            raise UsageError(f"the class {architecture!r} with the model_type {model_type!r} cannot name an entry")
        path = self.folder / (listing.path.name if listing else f"{model_type}.toml")
        with self._document(path) as document:
            if architecture not in document:
                # An overlay's entry replaces the bundled one whole, so it starts as a copy.
                source = _parse(read_text(listing.path)) if listing and listing.path != path else {}
                document[architecture] = source.get(architecture, tomlkit.table())
            try:
                change(document[architecture])
            except TOMLKitError as error:
                problem = f"cannot be edited as it is laid out; write it under a [{architecture}] header"
                raise UsageError(f"{path}: {architecture}: {problem}") from error
            entry = validate(Entry, tomllib.loads(tomlkit.dumps(document))[architecture], path, architecture)
        self._list(replace(listing, entry=entry, path=path) if listing else Listing(architecture, entry, path))
        if listing and listing.path != path:
            self._store(architecture, listing.read_tables())  # the bundled rows do not hold for another entry

    def set_expected(self, architecture: str, variant: str, table: Expectations) -> None:
        """Replaces a variant's rows, and turns the class's pins of format 1 into rows too."""
        listing = self.registry.listings[architecture]
        joined = listing.expected | {variant: table}
        tables = {name: as_stored(each, listing.entry, name) for name, each in joined.items()}
        if listing.entry.known_failures:
            self._drop_pins(architecture)
        self._store(architecture, {**listing.read_tables(), **tables})
        if read_format(self.folder) != FORMAT:
            with self._document(self.folder / SETTINGS_FILE) as document:
                document["format"] = FORMAT

    def _store(self, architecture: str, tables: Tables) -> None:
        listing = self.registry.listings[architecture]
        self._expected_in(listing)[architecture] = tables
        self._list(replace(listing, read_tables=lambda: tables))

    def _expected_in(self, listing: Listing) -> dict[str, Tables]:
        if (path := expected_file(self.folder, listing.model_type)) not in self._expected:
            self._before[path] = read_text(path) if path.exists() else ""
            self._expected[path] = read_expected(path)
            self._notes[path] = [each for each in _comments(self._before[path]) if each != HEADER]
        return self._expected[path]

    def _drop_pins(self, architecture: str) -> None:
        listing = self.registry.listings[architecture]
        notes: list[str] = []

        def drop(entry: Any) -> None:
            tail = _take_tail(entry["known_failures"])  # it introduces the next table
            notes.extend(_comments(tomlkit.dumps({"pins": entry["known_failures"]})))
            set_keys(entry, {"known_failures": None})
            if any(isinstance(item, Comment) for item in tail):
                for item in tail:
                    entry.add(item)

        self.change_entry(architecture, "", drop)
        self._expected_in(listing)
        self._notes[expected_file(self.folder, listing.model_type)] += notes

    def _list(self, listing: Listing) -> None:
        self.registry = replace(self.registry, listings={**self.registry.listings, listing.architecture: listing})

    def remove_entry(self, architecture: str) -> None:
        listing = self.registry.listings[architecture]
        with self._document(self.folder / listing.path.name) as document:
            document.pop(architecture, None)
        self._expected_in(listing).pop(architecture, None)
        listings = {name: listing for name, listing in self.registry.listings.items() if name != architecture}
        self.registry = replace(self.registry, listings=listings)

    def add_cause(self, name: str, reason: str) -> None:
        with self._document(path := self.folder / CAUSES_FILE) as document:
            if document.setdefault(name, {"reason": reason}).get("reason") != reason:
                raise UsageError(f"{path}: {name}: this cause has another reason already")
        self.registry = replace(self.registry, cause_tables={name: Cause(reason=reason), **self.registry.cause_tables})

    def set_reference_versions(self, versions: ReferenceVersions) -> None:
        with self._document(self.folder / SETTINGS_FILE) as document:
            if not document:
                document["format"] = FORMAT
            set_keys(document.setdefault("reference", tomlkit.table()), versions.model_dump())
        self.registry = replace(self.registry, reference_versions=versions)

    def diff(self) -> str:
        return "\n".join(
            line
            for path, after in sorted(self._changed().items())
            for line in difflib.unified_diff(
                self._before[path].splitlines(), after.splitlines(), str(path), str(path), lineterm=""
            )
        )

    def write(self) -> None:
        """If this is cut short the folder still loads, and a rerun finishes it: causes and rows precede the entries."""
        require_editable(self.registry)
        changed = self._changed()
        for path in changed:
            if (read_text(path) if path.exists() else "") != self._before[path]:
                raise UsageError(f"{path}: it was changed meanwhile, so nothing is written. Run the command again")

        def order(path: Path) -> tuple[bool, ...]:
            return path.name != CAUSES_FILE, path not in self._expected, path.name == SETTINGS_FILE

        for path in sorted(changed, key=order):
            if changed[path]:
                write_atomically(path, changed[path])
            else:
                path.unlink()

    def _changed(self) -> dict[Path, str]:
        texts = dict(self._after)
        for path, classes in self._expected.items():
            rows, notes = expected_text(classes), self._notes[path]
            text = "\n".join([HEADER, *notes, "", rows]) if rows or notes else ""
            texts[path] = _saved_like(self._before[path], text)
        return {path: after for path, after in texts.items() if after != self._before[path]}

    @contextmanager
    def _document(self, path: Path) -> Iterator[Any]:
        if path not in self._before:
            if path.exists():
                read_toml(path)  # it may have been broken since the registry was loaded
            self._before[path] = read_text(path) if path.exists() else ""
        before = self._before[path]
        document = _parse(self._after.get(path, before))
        yield document
        self._after[path] = _saved_like(before, tomlkit.dumps(document) if document else "")


def _saved_like(before: str, text: str) -> str:
    """Gives `text` the line endings and the byte order mark that the file had before."""
    mark = BOM if text and before.startswith(BOM) else ""
    return mark + text.replace("\n", "\r\n" if "\r\n" in before else "\n")


def _comments(text: str) -> list[str]:
    return [comment.rstrip() for comment in _STRING_OR_COMMENT.findall(text) if comment]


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


def _take_tail(item: Any) -> list[Any]:
    """Removes the blank lines and comments with which a table ends."""
    if isinstance(item, AoT):
        return _take_tail(item[-1])
    body = item.value.body if isinstance(item, Table) else []
    tail = []
    while body and isinstance(body[-1][1], Whitespace | Comment):
        tail.append(body.pop()[1])
    return [*(_take_tail(body[-1][1]) if body else []), *reversed(tail)]


def _trivia(table: Any, key: str) -> Trivia | None:
    """Returns the indent, comment and line ending of a key that has a line of its own."""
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
