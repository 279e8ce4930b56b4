"""A user's own class, config, checkpoint or instance, as a specimen."""

import copy
import inspect
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import PreTrainedModel

from compilezoo.catalogue import scenario_named
from compilezoo.compat.instances import base_of, load_object
from compilezoo.errors import UsageError, error_line, near_match
from compilezoo.extensions import import_own
from compilezoo.protocol.config_file import CONFIG_NAME, read_config
from compilezoo.protocol.source import Source, is_on_hub
from compilezoo.registry.recipe import Recipe
from compilezoo.registry.schema import Calling
from compilezoo.results.result import Case
from compilezoo.specimens.build import Specimen, as_specimen, build_specimen
from compilezoo.specimens.checkpoints import UNQUANTIZED, fit_for_checking, in_dtype, load_adapter, load_weights
from compilezoo.specimens.discovery import kind_of
from compilezoo.specimens.generation_config import decoding_options, free_for_the_paths, saved_generation_config
from compilezoo.specimens.own_calls import OwnCalls
from compilezoo.specimens.saved_config import load_saved_config
from compilezoo.specimens.switches import changed_switches
from compilezoo.terms import Dtype, ModelKind, device_type


@dataclass
class OwnModel:
    source: Source
    model_class: Any
    config: Any = None  # None: the class's default
    instance: Any = None
    notes: list[str] = field(default_factory=list)  # how what is checked differs from what was given

    def specimen(self, recipe: Recipe, case: Case) -> Specimen:
        device = device_type(case.device)
        options = decoding_options(self.generation_config) if self.config else {}
        if not self.source.real_weights:
            specimen = build_specimen(self.model_class, recipe, device, case.seed, full_size=self.config)
            if self.config:
                self.notes += changed_switches(self.config, specimen.original.config)
            if getattr(self.config, "quantization_config", None):
                self.notes.append(f"{UNQUANTIZED}: that takes --real-weights")
            return replace(specimen, saved_options=options)
        torch.manual_seed(case.seed)
        is_real = scenario_named(case.scenario).as_shipped
        model = self._load(getattr(torch, case.dtype) if is_real else torch.float32)
        if (
            self.calls and is_real
        ):  # nothing is fitted to the check: the window, the vocabulary and the generation config stay
            options = free_for_the_paths(base_of(model).generation_config)
            specimen = Specimen(model, replace(recipe, calling=Calling()), device, case.seed)
        else:
            if not self.calls:
                self.notes += fit_for_checking(model)
            specimen = as_specimen(model, recipe, device, case.seed)
        return replace(specimen, is_real=is_real, saved_options=options)

    def _load(self, dtype: torch.dtype) -> Any:
        if self.instance is not None:
            return in_dtype(self.instance.eval(), dtype)
        assert self.source.path
        model, notes = load_weights(self.model_class, self.config, self.source.path.parent, dtype)
        self.notes += notes
        return load_adapter(model, self.source.adapter) if self.source.adapter else model

    @cached_property
    def generation_config(self) -> Any:
        if self.instance is not None:
            return copy.deepcopy(base_of(self.instance).generation_config)
        return saved_generation_config(self.config, self.source.path.parent if self.source.path else None)

    @cached_property
    def calls(self) -> OwnCalls | None:
        if not self.source.calls:
            return None
        assert self.source.path
        checkpoint = self.source.path.parent if self.instance is None else _folder_of(self.config.name_or_path)
        folders = [folder for folder in (self.source.adapter, checkpoint) if folder]
        return OwnCalls(self.source, self.model_class, self.config, self.generation_config, folders)

    @property
    def dtype(self) -> Dtype:
        """The dtype in which the model's weights were saved."""
        if self.instance is not None:
            saved = base_of(self.instance).dtype
        else:
            data = read_config(self.source.path) if self.source.path and self.config else {}
            saved = data.get("dtype") or data.get("torch_dtype")
        return next((name for name in get_args(Dtype) if str(saved).lower().removeprefix("torch.") == name), "float32")

    def kind(self) -> ModelKind:
        if self.config is None:
            return kind_of(self.model_class)
        has_decoder_inputs = "decoder_input_ids" in inspect.signature(self.model_class.forward).parameters
        return "encoder-decoder" if has_decoder_inputs and self.config.is_encoder_decoder else "decoder-only"

    def count_parameters(self) -> int:
        with torch.device("meta"):
            model = self.model_class(self.config) if self.instance is None else self.instance
        return sum(weight.numel() for weight in model.parameters())


def open_source(source: Source) -> OwnModel:
    if source.path is None:
        own = OwnModel(source, _import_class(source.name))
    elif source.origin != "object":
        model_class, config, notes = load_saved_config(source.path, trust_remote_code=source.trust_remote_code)
        own = OwnModel(source, model_class, config, notes=notes)
    elif isinstance(target := load_object(source.path), type):
        own = OwnModel(source, target)
    else:
        own = OwnModel(source, type(base_of(target)), base_of(target).config, target)
    if PreTrainedModel not in getattr(own.model_class, "__mro__", ()):
        raise UsageError(f"{source.name}: is not a subclass of transformers' PreTrainedModel")
    if not own.model_class.can_generate():
        raise UsageError(f"{source.name}: {own.model_class.__name__} cannot generate, so there is nothing to check")
    if own.model_class.config_class is None:
        raise UsageError(f"{source.name}: {own.model_class.__name__} sets no config_class")
    return own


def _folder_of(name: str) -> Path | None:
    """Returns the folder from which an instance of this name was loaded."""
    if not is_on_hub(name):
        return Path(name) if name else None
    cached = try_to_load_from_cache(name, CONFIG_NAME)
    return Path(cached).parent if isinstance(cached, str) else None


def _import_class(name: str) -> Any:
    module_name, _, class_name = name.partition(":")
    try:
        module = import_own(module_name)
    except Exception as error:
        raise UsageError(f"{name}: cannot import {module_name}: {error_line(error)}") from error
    if not hasattr(module, class_name):
        names = getattr(module, "__all__", vars(module))
        raise UsageError(f"{name}: {module_name} has no {class_name!r}.{near_match(class_name, names)}")
    return getattr(module, class_name)
