"""Builds the specimen of a request's target, or says why there is none."""

import importlib.metadata
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import transformers
from packaging.requirements import Requirement

from compilezoo.compat.compiling import find_backend
from compilezoo.compat.features import MissingPackage, Refused, missing_kernel
from compilezoo.engine.blame import failure_from
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.run import Engine, ScenarioFunction
from compilezoo.engine.trace import ModelRaised
from compilezoo.errors import UsageError, behind_lazy_import
from compilezoo.protocol.requests import Compilation, Target, Unanswered
from compilezoo.registry.recipe import Recipe
from compilezoo.results.result import Failure, Skip
from compilezoo.scenarios.preparing import prepare
from compilezoo.scenarios.sensitivity import require_sound_reference
from compilezoo.settings import with_overrides
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.config import is_older_release
from compilezoo.specimens.discovery import kind_of, load_class
from compilezoo.specimens.own import OwnModel, open_source
from compilezoo.terminal import encodable
from compilezoo.terms import BUILT_IN_BACKENDS, Device, device_type


class _NoSuchClass(Exception):
    """Its arguments are the module and the class."""


@dataclass
class Opened:
    """A target whose class has been found."""

    target: Target
    model_class: Any
    recipe: Recipe
    own: OwnModel | None

    def specimen(self) -> Specimen:
        case = self.target.case
        if self.own:
            return self.own.specimen(self.recipe, case)
        return tiny_specimen(self.model_class, self.recipe, device_type(case.device), case.seed)

    def engine(self, compilation: Compilation | None = None) -> tuple[Engine, ScenarioFunction]:
        target = self.target
        if target.case.backend not in BUILT_IN_BACKENDS:
            find_backend(target.case.backend, target.import_folders)
        return prepare(
            self.specimen(),
            target.case,
            compilation,
            layout=target.layout,
            is_own=self.own is not None,
            own_calls=self.own.calls if self.own else None,
            needs_a_cache=target.needs_a_cache,
        )


def open_target(target: Target) -> Opened:
    recipe, architecture = target.recipe, target.case.architecture
    if recipe and (missing := [need for need in recipe.requires if not _is_installed(need)]):
        raise MissingPackage(f"needs {', '.join(missing)}")
    module = recipe.module if recipe else "transformers"
    own = open_source(target.source) if target.source else None
    model_class = own.model_class if own else load_class(architecture, module, target.import_folders)
    if model_class is None:
        raise _NoSuchClass(module, architecture)
    recipe = recipe or Recipe(kind_of(model_class))
    return Opened(target, model_class, replace(recipe, config=with_overrides(recipe.config, target.config)), own)


def why_unanswered(error: Exception) -> Unanswered:
    if isinstance(error, Refused):
        return Unanswered(skip=Skip(kind=error.kind, reason=str(error)))
    if isinstance(error, _NoSuchClass):
        module, architecture = error.args
        skip = Skip(kind="no_such_class", reason=f"the installed {module} has no such class")
        if module == "transformers":  # another release may well lack it
            return Unanswered(skip=skip)
        message = f"{module} has no class {architecture}. Correct or remove its entry"
        return Unanswered(Failure(kind="exception", stage=None, exception="HarnessError", message=message), skip)
    raised = error.error if isinstance(error, ModelRaised) else behind_lazy_import(error)
    if reason := missing_kernel(raised):
        return Unanswered(skip=Skip(kind="missing_kernel", reason=encodable(reason)))
    bad_input = str(error) if isinstance(error, UsageError) else None
    return Unanswered(failure_from(raised, stage=None), bad_input=bad_input)


def tiny_specimen(model_class: Any, recipe: Recipe, device: Device, seed: int) -> Specimen:
    """On an older release, it falls back on the overrides under `older` where the usual ones give no working model."""
    if (older := recipe.older) is None or not is_older_release():
        return build_specimen(model_class, recipe, device, seed)
    with suppress(Exception):
        specimen = build_specimen(model_class, recipe, device, seed)
        require_sound_reference(Fixture(specimen))
        return specimen
    config_class = older.config_class and getattr(transformers, older.config_class)
    recipe = replace(recipe, config=older.config, inputs=older.inputs or recipe.inputs)
    return build_specimen(model_class, recipe, device, seed, config_class=config_class)


def _is_installed(need: str) -> bool:
    requirement = Requirement(need)
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False
