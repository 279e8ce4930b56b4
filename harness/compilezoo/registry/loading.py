"""Reads the bundled registry and the folder laid over it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version

from compilezoo.errors import UsageError, near_match
from compilezoo.reading import parse_toml, read_text, read_toml, validate
from compilezoo.registry import format1
from compilezoo.registry.expected import Tables, expected_file, is_headline, read_expected, with_entry, with_rows
from compilezoo.registry.fixes import Fix, read_fix
from compilezoo.registry.recipe import Recipe
from compilezoo.registry.rows import Expectations, Row
from compilezoo.registry.schema import (
    DEFAULT_VARIANT,
    FORMAT,
    OVERRIDES,
    Cause,
    Entry,
    Explained,
    ReferenceVersions,
    Settings,
    Variant,
)
from compilezoo.spelling import spelled, stripped

SETTINGS_FILE = "_registry.toml"
CAUSES_FILE = "_causes.toml"
FIXES_FOLDER = "_fixes"
LIKE = "like"  # in a table of overrides: start from those of this class

_PACKAGE = Path(__file__).resolve().parents[1]
IS_INSTALLED = (_PACKAGE / "model_registry").is_dir()
BUNDLED = _PACKAGE / "model_registry" if IS_INSTALLED else _PACKAGE.parents[1] / "model_registry"

Item = TypeVar("Item", bound=Explained)


@dataclass(frozen=True)
class Listing:
    """An entry, and where it stands."""

    architecture: str
    entry: Entry
    path: Path
    read_tables: Callable[[], Tables] = field(default=dict, compare=False)  # late, since all of them take a second

    @property
    def model_type(self) -> str:
        return self.path.stem

    @cached_property
    def expected(self) -> dict[str, Expectations]:
        """The class's rows and what was measured of it, by variant."""
        return with_entry(self.read_tables(), self.entry)


@dataclass(frozen=True)
class Registry:
    listings: Mapping[str, Listing]
    cause_tables: Mapping[str, Cause]
    reference_versions: ReferenceVersions
    overlay: Path | None = None
    base: Path = BUNDLED
    hidden: Mapping[str, Listing] = field(default_factory=dict)  # by a standalone overlay; still there to build on
    fix_files: Mapping[str, Path] = field(default_factory=dict)  # by cause
    has_overrides: bool = True

    @cached_property
    def causes(self) -> dict[str, str]:
        """The reason of each cause, by name."""
        return {name: cause.reason for name, cause in self.cause_tables.items()}

    @cached_property
    def retired_causes(self) -> Callable[[str], frozenset[str]]:
        """A function that gives the causes that a release of transformers has fixed."""

        def retired(transformers: str) -> frozenset[str]:
            return frozenset(name for name, cause in self.cause_tables.items() if cause.is_retired(transformers))

        return cache(retired)

    @cached_property
    def _fixes(self) -> Callable[[Path], Fix]:
        return cache(read_fix)

    def fix(self, cause: str | None) -> Fix | None:
        """Reads a fix only when it is first wanted, since few commands need any."""
        return self._fixes(path) if (path := self.fix_files.get(cause or "")) else None

    def has_verified_fix(self, cause: str) -> bool:
        return bool((fix := self.fix(cause)) and fix.verified)

    def fix_caveat(self, cause: str | None) -> str | None:
        return fix.caveat if (fix := self.fix(cause)) else None

    def fix_test(self, cause: str) -> str | None:
        """The regression test, which lies beside the fix."""
        path = self.fix_files[cause].with_suffix(".py")
        return read_text(path).replace("\r\n", "\n") if path.exists() else None

    def reason(self, item: Explained) -> str | None:
        return self.causes[item.cause] if item.cause else item.reason

    def expected(self, architecture: str, variant: str = DEFAULT_VARIANT) -> Expectations:
        tables = self.listings[architecture].expected if architecture in self.listings else {}
        return tables.get(variant) or Expectations()

    def rows(self, architecture: str) -> list[Row]:
        """Returns the rows of all the class's variants."""
        tables = self.listings[architecture].expected if architecture in self.listings else {}
        return [row for table in tables.values() for row in table.failures]

    def known_failures(self, architecture: str) -> list[Row]:
        """Returns the class's rows, without those that the entry's headline tells."""
        return [row for row in self.rows(architecture) if not is_headline(row, self.listings[architecture].entry)]

    @cached_property
    def rows_by_cause(self) -> dict[str, list[tuple[str, Row]]]:
        """The rows of each cause, each with its class. A row without a cause is filed under its reason."""
        found = defaultdict(list)
        for architecture in self.listings:
            for row in self.rows(architecture):
                found[row.cause or row.reason or ""].append((architecture, row))
        return dict(found)

    @cached_property
    def fixable_rows(self) -> dict[tuple[str, str | None], list[Row]]:
        """The distinct symptoms of the causes that have a fix, by scenario and function."""
        found: dict[tuple[str, str | None], dict[str, Row]] = defaultdict(dict)
        for cause in self.fix_files:
            for row in (row.anywhere() for _, row in self.rows_by_cause.get(cause, ())):
                found[row.scenario, row.function][repr(row)] = row
        return {place: list(rows.values()) for place, rows in found.items()}

    @cached_property
    def import_folders(self) -> list[Path]:
        """Where pytest finds the modules of the overlay's project, so that a command finds them from anywhere."""
        if self.overlay is None:
            return []
        overlay = self.overlay.absolute()
        if (project := _nearest_project(overlay)) is None:
            return [overlay.parent]
        settings = _table(project, "tool", "pytest")
        paths = (_table(project, "tool", "pytest", "ini_options") or settings).get("pythonpath", [])
        if isinstance(paths, str):
            paths = paths.split()
        return [*(project.parent / str(path) for path in paths), project.parent, overlay.parent]

    def cause_named(self, name: str) -> str | None:
        return _cause_named(name, self.cause_tables)

    def require_cause(self, name: str) -> str:
        if (cause := self.cause_named(name)) is None:
            raise UsageError(f"unknown cause {name!r}.{near_match(name, self.causes)}")
        return cause

    def entry(self, architecture: str) -> Entry | None:
        return self.listings[architecture].entry if architecture in self.listings else None

    def resolved(self, architecture: str, variant: str = DEFAULT_VARIANT) -> Entry | None:
        """The entry with all that overrides this variant's tiny config in its `config`."""
        listings = {**self.hidden, **self.listings}
        if architecture not in listings:
            return None
        entry = listings[architecture].entry
        chosen = Variant(config={}) if variant == DEFAULT_VARIANT else entry.variants[variant]
        own, changes = (_expand(config, listings, [architecture]) for config in (entry.config, chosen.config))
        config = _merge(own, changes)
        older = entry.older
        if older:
            older = older.model_copy(update={"config": _merge(config, older.config)})
        return entry.model_copy(update={"config": config, "older": older, "kind": chosen.kind or entry.kind})

    def recipe(self, architecture: str, variant: str = DEFAULT_VARIANT) -> Recipe | None:
        entry = self.resolved(architecture, variant)
        return Recipe.of(entry) if entry else None

    def overrides(self) -> dict[str, dict[str, Any]]:
        """The overrides of the tiny config, for each class that has any."""
        listings = {**self.hidden, **self.listings}
        return {
            name: _expand(each.entry.config, listings, [name]) for name, each in listings.items() if each.entry.config
        }

    def without_overrides(self) -> "Registry":
        """Returns a registry that builds every class as if it were new, and expects the same of it."""
        generic = {key: Entry.model_fields[key].default for key in OVERRIDES}
        listings = {
            name: replace(listing, entry=listing.entry.model_copy(update=generic))
            for name, listing in self.listings.items()
        }
        return replace(self, listings=listings, has_overrides=False)

    def file_to_edit(self, model_type: str) -> Path | None:
        """Returns the file for a model type's entries, or None where that would lie in site-packages."""
        if IS_INSTALLED and not self.overlay:
            return None
        return (self.overlay or BUNDLED) / f"{model_type}.toml"

    def has_reference_versions(self, transformers: str, torch: str) -> bool:
        installed = (Version(transformers).public, Version(torch).public)  # 2.13.0+cpu is 2.13.0
        return installed == (self.reference_versions.transformers, self.reference_versions.torch)

    def lookup(self, name: str) -> list[str]:
        """The architectures that a class name or a model_type stands for; none if it is unknown."""
        wanted = name.strip().casefold()
        return [
            listing.architecture
            for listing in self.listings.values()
            if wanted in (listing.architecture.casefold(), listing.model_type.casefold())
        ]

    def unknown_name(self, name: str, unlisted: Iterable[str] = ()) -> UsageError:
        names = [*self.listings, *(listing.model_type for listing in self.listings.values()), *unlisted]
        return UsageError(f"unknown architecture {name!r}.{near_match(name, names)}")


def load_registry(overlay: Path | None = None, base: Path = BUNDLED) -> Registry:
    """An entry or a cause in `overlay` replaces the one of its name in `base`, whole."""
    listings: dict[str, Listing] = {}
    tables: dict[str, Cause] = {}
    fix_files: dict[str, Path] = {}
    versions = None
    for folder in filter(None, (base, overlay)):
        files = _toml_files(folder)
        settings = _read_settings(folder / SETTINGS_FILE)
        versions = settings.reference or versions
        listings |= _read_entries(files)
        tables |= _read_causes(folder)  # after their users, since an edit that runs meanwhile writes them before
        for path in sorted((folder / FIXES_FOLDER).glob("[!.]*.toml")):
            fix_files[_cause_named(path.stem, tables) or path.stem] = path
    if versions is None:
        raise UsageError(f"{base / SETTINGS_FILE}: reference: the reference versions are missing")
    if strays := fix_files.keys() - tables.keys():
        name = min(strays)
        raise UsageError(
            f"{fix_files[name]}: no cause in {CAUSES_FILE} has this file's name.{near_match(name, tables)}"
        )
    for name, listing in listings.items():
        # Rows of the base describe its entry, and say nothing of one that replaces it.
        folders = [overlay, base] if overlay and listing.path.parent != overlay else [listing.path.parent]
        paths = [expected_file(each, listing.model_type) for each in folders]
        listing = _with_known_causes(listing, tables)
        listings[name] = replace(listing, read_tables=partial(_read_tables, name, paths, tables))
        if overlay and paths[0].exists():
            listings[name].read_tables()  # a mistake in a file of one's own is reported at once
    for listing in listings.values():
        for config in (listing.entry.config, *(variant.config for variant in listing.entry.variants.values())):
            _expand(config, listings, [listing.architecture])
    hidden = {name: each for name, each in listings.items() if settings.standalone and each.path.parent != folder}
    return Registry(
        {name: listings[name] for name in sorted(listings.keys() - hidden)},
        tables,
        versions,
        overlay,
        base,
        hidden,
        fix_files,
    )


def _read_causes(folder: Path) -> dict[str, Cause]:
    path = folder / CAUSES_FILE
    return dict(_tables(Cause, read_text(path), path)) if path.exists() else {}


@lru_cache(maxsize=1024)  # a command that edits the registry reads it twice
def _tables(kind: type[Cause | Entry], text: str, path: Path) -> Mapping[str, Any]:
    tables = parse_toml(text, path)
    for name in tables:
        if kind is Entry and not name.isidentifier():
            raise UsageError(f"{path}: {name!r} is not a class name")
    return {name: validate(kind, data, path, name) for name, data in tables.items()}


def open_registry(overlay: str | Path | None) -> Registry:
    """Loads the registry with the given overlay, or else the one that the working directory's project names."""
    return load_registry(Path(overlay).expanduser() if overlay else configured_overlay(Path.cwd()))


def bundled_reference_versions() -> ReferenceVersions:
    """The releases for which the bundled overrides were written."""
    versions = _read_settings(BUNDLED / SETTINGS_FILE).reference
    assert versions
    return versions


def read_format(folder: Path) -> int:
    return _read_settings(folder / SETTINGS_FILE).format


def configured_overlay(start: Path) -> Path | None:
    """Returns the folder that `registry` names under [tool.compilezoo] in the nearest pyproject.toml."""
    if (path := _nearest_project(start)) is None or not (settings := _table(path, "tool", "compilezoo")):
        return None
    if unknown := sorted(settings.keys() - {"registry"}):
        raise UsageError(f"{path}: tool.compilezoo: unknown key {unknown[0]!r}.{near_match(unknown[0], ['registry'])}")
    if not isinstance(folder := settings["registry"], str):
        raise UsageError(f"{path}: tool.compilezoo.registry: must be the path of a folder")
    return path.parent / folder


def _nearest_project(start: Path) -> Path | None:
    return next((path for folder in (start, *start.parents) if (path := folder / "pyproject.toml").is_file()), None)


def _table(path: Path, *keys: str) -> dict[str, Any]:
    table = read_toml(path)
    for depth, key in enumerate(keys, start=1):
        if not isinstance(table := table.get(key, {}), dict):
            raise UsageError(f"{path}: {'.'.join(keys[:depth])}: must be a table")
    return table


def _read_settings(path: Path) -> Settings:
    data = read_toml(path) if path.exists() else {}
    if data.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise UsageError(f"{path}: format: this compilezoo reads formats up to {FORMAT}, not {data['format']!r}")
    return validate(Settings, data, path)


def _toml_files(folder: Path) -> list[Path]:
    try:  # not by glob, which takes an unreadable folder for an empty one
        return sorted((path for path in folder.iterdir() if path.suffix.lower() == ".toml"), key=str)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UsageError(f"{folder}: the registry folder does not exist") from error
    except OSError as error:
        raise UsageError(f"{folder}: cannot read: {error.strerror}") from error


def _read_entries(files: Iterable[Path]) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    for path in files:
        if path.name in (SETTINGS_FILE, CAUSES_FILE) or path.name.startswith("."):
            continue
        for architecture, entry in _tables(Entry, read_text(path), path).items():
            if architecture in listings:
                raise UsageError(f"{path}: {architecture}: duplicate of the entry in {listings[architecture].path}")
            listings[architecture] = Listing(architecture, entry, path)
    return listings


def _expand(config: Mapping[str, Any], listings: Mapping[str, Listing], trail: list[str]) -> dict[str, Any]:
    own = {
        key: _expand(value, listings, trail) if isinstance(value, dict) else stripped(value)
        for key, value in config.items()
        if key != LIKE
    }
    if (written := config.get(LIKE)) is None:
        return own
    where = f"{listings[trail[-1]].path}: {trail[-1]}: {LIKE}"
    if (other := spelled(str(written), listings)) is None:
        raise UsageError(f"{where}: {written!r} has no entry.{near_match(str(written), listings)}")
    if other in trail:
        raise UsageError(f"{where}: the overrides of {other} refer back to themselves")
    return _merge(_expand(listings[other].entry.config, listings, [*trail, other]), own)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def _cause_named(name: str, causes: Mapping[str, Cause]) -> str | None:
    aliased = (cause for cause, table in causes.items() if spelled(name, table.aliases))
    return spelled(name, causes) or next(aliased, None)


def _respelled(item: Item, causes: Mapping[str, Cause], where: str) -> Item:
    """Returns the item with its cause spelled as in the file of causes."""
    if not item.cause or item.cause in causes:
        return item
    if (cause := _cause_named(item.cause, causes)) is None:
        raise UsageError(f"{where}: cause {item.cause!r} is not in {CAUSES_FILE}.{near_match(item.cause, causes)}")
    return item.model_copy(update={"cause": cause})


def _with_known_causes(listing: Listing, causes: Mapping[str, Cause]) -> Listing:
    where = f"{listing.path}: {listing.architecture}"
    entry = _respelled(listing.entry, causes, where)
    changes = {
        "known_failures": [_respelled(each, causes, where) for each in entry.known_failures],
        "not_applicable": [_respelled(each, causes, where) for each in entry.not_applicable],
        "budget": _respelled(entry.budget, causes, where) if entry.budget else None,
    }
    return replace(listing, entry=entry.model_copy(update=changes))


def _read_tables(architecture: str, paths: Sequence[Path], causes: Mapping[str, Cause]) -> Tables:
    """Reads a class's tables from the first of these files that has the class."""
    for path in paths:
        if tables := read_expected(path).get(architecture):
            where = f"{path}: {architecture}"
            return {
                variant: with_rows(table, [_respelled(row, causes, where) for row in table.failures])
                for variant, table in tables.items()
            }
    return {DEFAULT_VARIANT: Expectations(failures=list(format1.rows_seen_in(architecture, causes)))}
