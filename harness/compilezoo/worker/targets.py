"""Builds the specimen of a request's target."""

import importlib.metadata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import transformers
from packaging.requirements import Requirement

from compilezoo.compat.configs import upstream_flag
from compilezoo.engine.fixture import Fixture
from compilezoo.protocol.requests import Target
from compilezoo.registry.schema import Entry
from compilezoo.results.result import Case, Failure, Measurement
from compilezoo.scenarios.sensitivity import require_sound_reference
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.config import is_older_release
from compilezoo.specimens.discovery import kind_of, load_class, model_type_of
from compilezoo.specimens.own import OwnModel, open_source
from compilezoo.terms import Device, device_type


@dataclass
class Opened:
    """A target whose class has been found."""

    model_class: Any
    entry: Entry
    own: OwnModel | None

    def facts(self) -> dict[str, Any]:
        flag = upstream_flag(self.model_class)
        return {"model_type": model_type_of(self.model_class), "kind": self.entry.kind, "upstream_flag": flag}

    def specimen(self, case: Case) -> Specimen:
        if self.own:
            return self.own.specimen(self.entry, case)
        return tiny_specimen(self.model_class, self.entry, device_type(case.device), case.seed)


def open_target(target: Target) -> Opened | Measurement:
    """A measurement says why there is nothing to run."""
    entry = target.entry
    if missing := [need for need in (entry.requires if entry else []) if not _is_installed(need)]:
        return Measurement.skipped("missing_package", f"needs {', '.join(missing)}")
    module = entry.module if entry else "transformers"
    own = open_source(target.source) if target.source else None
    model_class = own.model_class if own else load_class(target.architecture, module, target.import_folders)
    if model_class is not None:
        return Opened(model_class, entry or Entry(kind=kind_of(model_class), reason="not in the registry"), own)
    gone = Measurement.skipped("no_such_class", f"the installed {module} has no such class")
    if module == "transformers":  # another release may well lack it
        return gone
    message = f"{module} has no class {target.architecture}. Correct or remove its entry"
    failure = Failure(kind="exception", stage=None, exception="HarnessError", message=message)
    return Measurement(outcome="error", failure=failure, skip=gone.skip)


def tiny_specimen(model_class: Any, entry: Entry, device: Device, seed: int) -> Specimen:
    """On an older release, falls back on the entry's `older` overrides where the usual ones give no working model."""
    if entry.older is None or not is_older_release():
        return build_specimen(model_class, entry, device, seed)
    with suppress(Exception):
        specimen = build_specimen(model_class, entry, device, seed)
        require_sound_reference(Fixture(specimen))
        return specimen
    config_class = entry.older.config_class and getattr(transformers, entry.older.config_class)
    entry = entry.model_copy(update={"config": entry.older.config, "inputs": entry.older.inputs or entry.inputs})
    return build_specimen(model_class, entry, device, seed, config_class=config_class)


def _is_installed(need: str) -> bool:
    requirement = Requirement(need)
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False
