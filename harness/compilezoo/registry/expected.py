"""The files in `_expected/`, and how their rows join those of an entry."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomlkit

from compilezoo.catalogue import in_order
from compilezoo.errors import UsageError
from compilezoo.reading import parse_toml, read_text, validate
from compilezoo.registry import format1
from compilezoo.registry.rows import Expectations, Row, merged
from compilezoo.registry.schema import DEFAULT_VARIANT, SCOPE_KEYS, Entry, full_name

EXPECTED_FOLDER = "_expected"
HEADER = "# Written by `compilezoo sync` and `compilezoo tag`."

Tables = Mapping[str, Expectations]  # of one class, by variant

_KEYS = (
    *("scenario", "part", "call", "from_call", "in_reference", "stage", "kind", "symptom", "exception", "function"),
    *(*SCOPE_KEYS, "by_chance", "cause", "reason"),
)


def expected_file(folder: Path, model_type: str) -> Path:
    return folder / EXPECTED_FOLDER / f"{model_type}.toml"


def read_expected(path: Path) -> dict[str, Tables]:
    """Returns a file's tables by class. A file that is not there holds none."""
    return dict(_parsed(read_text(path), path)) if path.exists() else {}


@lru_cache(maxsize=1024)  # a command that edits the registry reads it twice
def _parsed(text: str, path: Path) -> Mapping[str, Tables]:
    classes: dict[str, dict[str, Expectations]] = {}
    for name, data in parse_toml(text, path).items():
        architecture, _, variant = name.strip().partition(".")
        if not architecture.isidentifier():
            raise UsageError(f"{path}: {name!r} is not a class name")
        table = validate(Expectations, data, path, name)
        variant = variant or DEFAULT_VARIANT
        if variant != DEFAULT_VARIANT:
            table = with_rows(table, [row.model_copy(update={"variant": variant}) for row in table.failures])
        classes.setdefault(architecture, {})[variant] = table
    return classes


def expected_text(classes: Mapping[str, Tables]) -> str:
    """Writes one row to a line, so that a change reads well in a diff."""
    blocks = []
    for architecture, tables in sorted(classes.items()):
        for variant, table in sorted(tables.items(), key=lambda item: (item[0] != DEFAULT_VARIANT, item[0])):
            lines = []
            if table.measured:
                lines.append(f"measured = {_inline({each: table.measured[each] for each in in_order(table.measured)})}")
            if table.failures:
                lines += ["failures = [", *(f"  {_inline(_written(row))}," for row in merged(table.failures)), "]"]
            if lines:
                name = tomlkit.key(full_name(architecture, variant)).as_string()
                blocks.append("\n".join([f"[{name}]", *lines]) + "\n")
    return "\n".join(blocks)


def with_rows(table: Expectations, rows: list[Row]) -> Expectations:
    return table.model_copy(update={"failures": rows})


def with_entry(tables: Tables, entry: Entry) -> dict[str, Expectations]:
    """Joins, for each of the entry's variants, its table's rows, the entry's headline and the pins of format 1."""
    pins = list(format1.rows_of_entry(entry))
    joined = {}
    for variant in (DEFAULT_VARIANT, *entry.variants):
        table = tables.get(variant, Expectations())
        rows = table.failures
        if variant == DEFAULT_VARIANT:
            rows = _under_headline(rows, entry)
        elif "forward" not in table.measured and not any(row.scenario == "forward" and not row.scope for row in rows):
            rows = [*_headline(entry, variant), *rows]  # until it is measured, a variant fails as its class does
        joined[variant] = with_rows(table, [*rows, *(row for row in pins if row.variant == variant)])
    return joined


def as_stored(table: Expectations, entry: Entry, variant: str) -> Expectations:
    """Undoes `with_entry`: returns the table as its file holds it, without the rows that the headline gives."""
    rows = _under_headline(table.failures, entry) if variant == DEFAULT_VARIANT else table.failures
    own = [row for row in rows if row not in _headline(entry, variant)]
    # The core check's other rows hold only beside one that the headline tells.
    return with_rows(table, rows if any(row.scenario == "forward" and not row.scope for row in own) else own)


def is_headline(row: Row, entry: Entry) -> bool:
    if not row.sets_flag:
        return False
    return any(each == row or each.matches(row.failure) for each in _headline(entry, DEFAULT_VARIANT))


def _under_headline(rows: list[Row], entry: Entry) -> list[Row]:
    """The entry has the last word on the core check: where it was edited to say something else, the rows give way."""
    if not any(is_headline(row, entry) for row in rows):
        return [*_headline(entry, DEFAULT_VARIANT), *(row for row in rows if not row.sets_flag)]
    explanation = {"reason": entry.reason, "cause": entry.cause}
    return [row.model_copy(update=explanation) if is_headline(row, entry) else row for row in rows]


def _headline(entry: Entry, variant: str) -> list[Row]:
    if entry.failure is None:
        return []
    return [format1.row_of(entry.failure, scenario="forward", variant=variant, reason=entry.reason, cause=entry.cause)]


def _written(row: Row) -> dict[str, Any]:
    values = row.model_dump(exclude_defaults=True)
    for key in ("part", "call"):
        if len(values.get(key, ())) == 1:
            values[key] = values[key][0]
    return {key: values[key] for key in _KEYS if key in values}


def _inline(table: Mapping[str, Any]) -> str:
    pairs = (f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}" for key, value in table.items())
    return f"{{ {', '.join(pairs)} }}"
