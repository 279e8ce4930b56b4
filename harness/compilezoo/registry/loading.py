"""Reads the bundled registry and the folder laid over it."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version
from pydantic import BaseModel, ValidationError

from compilezoo.errors import UsageError, near_match
from compilezoo.registry.schema import (
    DEFAULT_VARIANT,
    FORMAT,
    OVERRIDES,
    Cause,
    Entry,
    Explained,
    Reference,
    Settings,
    Variant,
)

SETTINGS_FILE = "_registry.toml"
CAUSES_FILE = "_causes.toml"
LIKE = "like"  # in a table of overrides: start from those of this class

_PACKAGE = Path(__file__).resolve().parents[1]
IS_INSTALLED = (_PACKAGE / "model_registry").is_dir()
BUNDLED = _PACKAGE / "model_registry" if IS_INSTALLED else _PACKAGE.parents[1] / "model_registry"

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Listing:
    """An entry, and where it stands."""

    architecture: str
    entry: Entry
    path: Path

    @property
    def model_type(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class Registry:
    listings: Mapping[str, Listing]
    causes: Mapping[str, str]
    reference: Reference
    overlay: Path | None = None

    def reason(self, item: Explained) -> str | None:
        return self.causes[item.cause] if item.cause else item.reason

    def entry(self, architecture: str) -> Entry | None:
        return self.listings[architecture].entry if architecture in self.listings else None

    def resolved(self, architecture: str, variant: str = DEFAULT_VARIANT) -> Entry | None:
        """The entry with all that overrides this variant's tiny config in its `config`."""
        if (entry := self.entry(architecture)) is None:
            return None
        chosen = Variant(config={}) if variant == DEFAULT_VARIANT else entry.variants[variant]
        own, changes = (_expand(config, self.listings, [architecture]) for config in (entry.config, chosen.config))
        return entry.model_copy(update={"config": _merge(own, changes), "kind": chosen.kind or entry.kind})

    def without_overrides(self) -> "Registry":
        """As if every class were new, but for what is expected of it."""
        generic = {key: Entry.model_fields[key].default for key in OVERRIDES}
        listings = {}
        for name, listing in self.listings.items():
            known = [item for item in listing.entry.known_failures if item.variant in (None, DEFAULT_VARIANT)]
            listings[name] = replace(
                listing, entry=listing.entry.model_copy(update=generic | {"known_failures": known})
            )
        return replace(self, listings=listings)

    def file_to_edit(self, model_type: str) -> Path | None:
        """None where that would be a file in site-packages."""
        folder = self.overlay or (None if IS_INSTALLED else BUNDLED)
        return folder / f"{model_type}.toml" if folder else None

    def is_reference(self, transformers: str, torch: str) -> bool:
        installed = (Version(transformers).public, Version(torch).public)  # 2.13.0+cpu is 2.13.0
        return installed == (self.reference.transformers, self.reference.torch)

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
    causes: dict[str, str] = {}
    reference = None
    for folder in filter(None, (base, overlay)):
        if not folder.is_dir():
            raise UsageError(f"{folder}: the registry folder does not exist")
        reference = _read_settings(folder / SETTINGS_FILE).reference or reference
        if (path := folder / CAUSES_FILE).exists():
            causes |= {name: validate(Cause, data, path, name).reason for name, data in read_toml(path).items()}
        listings |= _read_entries(folder)
    if reference is None:
        raise UsageError(f"{base / SETTINGS_FILE}: reference: the reference versions are missing")
    for listing in listings.values():
        _check_causes(listing, causes)
        for config in (listing.entry.config, *(variant.config for variant in listing.entry.variants.values())):
            _expand(config, listings, [listing.architecture])
    return Registry(dict(sorted(listings.items())), causes, reference, overlay)


def configured_overlay(start: Path) -> Path | None:
    """`registry` under [tool.compilezoo] in the nearest pyproject.toml."""
    for folder in (start, *start.parents):
        if (path := folder / "pyproject.toml").is_file():
            settings = read_toml(path).get("tool", {}).get("compilezoo", {})
            if not isinstance(settings, dict) or not isinstance(settings.get("registry", ""), str):
                raise UsageError(f"{path}: tool.compilezoo.registry: must be the path of a folder")
            if unknown := sorted(settings.keys() - {"registry"}):
                hint = near_match(unknown[0], ["registry"])
                raise UsageError(f"{path}: tool.compilezoo: unknown key {unknown[0]!r}.{hint}")
            return folder / settings["registry"] if settings else None
    return None


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 at byte {error.start}; save the file as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path).removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from error


def validate(model: type[Model], data: object, path: Path, *keys: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            cause = "must be a table"
        elif problem["type"] not in ("value_error", "missing"):
            cause += f", not {problem['input']!r}"
        key = ".".join(map(str, (*keys, *problem["loc"])))
        raise UsageError(": ".join(filter(None, (str(path), key, cause)))) from None


def _read_settings(path: Path) -> Settings:
    data = read_toml(path) if path.exists() else {}
    if data.get("format", FORMAT) != FORMAT:
        raise UsageError(f"{path}: format: this compilezoo reads format {FORMAT}, not {data['format']!r}")
    return validate(Settings, data, path)


def _read_entries(folder: Path) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    for path in sorted(folder.glob("*.toml")):
        if path.name in (SETTINGS_FILE, CAUSES_FILE) or path.name.startswith("."):
            continue
        for architecture, data in read_toml(path).items():
            if not architecture.isidentifier():
                raise UsageError(f"{path}: {architecture!r} is not a class name")
            if architecture in listings:
                raise UsageError(f"{path}: {architecture}: duplicate of the entry in {listings[architecture].path}")
            listings[architecture] = Listing(architecture, validate(Entry, data, path, architecture), path)
    return listings


def _expand(config: Mapping[str, Any], listings: Mapping[str, Listing], trail: list[str]) -> dict[str, Any]:
    own = {
        key: _expand(value, listings, trail) if isinstance(value, dict) else value
        for key, value in config.items()
        if key != LIKE
    }
    if (other := config.get(LIKE)) is None:
        return own
    where = f"{listings[trail[-1]].path}: {trail[-1]}: {LIKE}"
    if not isinstance(other, str) or other not in listings:
        raise UsageError(f"{where}: {other!r} has no entry.{near_match(str(other), listings)}")
    if other in trail:
        raise UsageError(f"{where}: the overrides of {other} refer back to themselves")
    return _merge(_expand(listings[other].entry.config, listings, [*trail, other]), own)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def _check_causes(listing: Listing, causes: Mapping[str, str]) -> None:
    entry = listing.entry
    for item in (entry, entry.budget, *entry.known_failures):
        if item and item.cause and item.cause not in causes:
            problem = f"cause {item.cause!r} is not in {CAUSES_FILE}.{near_match(item.cause, causes)}"
            raise UsageError(f"{listing.path}: {listing.architecture}: {problem}")
