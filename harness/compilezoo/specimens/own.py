"""A user's own class, config, checkpoint or instance, as a specimen."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from compilezoo.compat.instances import load_object
from compilezoo.errors import UsageError, cause_of, near_match
from compilezoo.protocol.source import Source
from compilezoo.registry.schema import Entry
from compilezoo.specimens.build import Specimen, as_specimen, build_specimen
from compilezoo.specimens.checkpoints import fit_for_checking, load_weights
from compilezoo.specimens.discovery import import_own, kind_of
from compilezoo.specimens.saved_config import load_saved_config
from compilezoo.specimens.switches import changed_switches
from compilezoo.terms import Device, ModelKind


@dataclass
class OwnModel:
    source: Source
    model_class: Any
    config: Any = None  # None: the class's default
    instance: Any = None
    notes: list[str] = field(default_factory=list)  # how what is checked differs from what was given

    def specimen(self, entry: Entry, device: Device, seed: int) -> Specimen:
        if not self.source.real_weights:
            specimen = build_specimen(self.model_class, entry, device, seed, full_size=self.config)
            self.notes += changed_switches(self.config, specimen.original.config) if self.config else []
            return specimen
        torch.manual_seed(seed)
        model = self.instance
        if model is None:
            assert self.source.path
            model, missing = load_weights(self.model_class, self.config, self.source.path.parent)
            self.notes += missing
        self.notes += fit_for_checking(model)
        return as_specimen(model, entry, device, seed)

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
        own = OwnModel(source, type(target), target.config, target)
    if PreTrainedModel not in getattr(own.model_class, "__mro__", ()):
        raise UsageError(f"{source.name}: is not a subclass of transformers' PreTrainedModel")
    if not own.model_class.can_generate():
        raise UsageError(f"{source.name}: {own.model_class.__name__} cannot generate, so there is nothing to check")
    if own.model_class.config_class is None:
        raise UsageError(f"{source.name}: {own.model_class.__name__} sets no config_class")
    return own


def _import_class(name: str) -> Any:
    module_name, _, class_name = name.partition(":")
    try:
        module = import_own(module_name)
    except Exception as error:
        raise UsageError(f"{name}: cannot import {module_name}: {cause_of(error)}") from error
    if not hasattr(module, class_name):
        names = getattr(module, "__all__", vars(module))
        raise UsageError(f"{name}: {module_name} has no {class_name!r}.{near_match(class_name, names)}")
    return getattr(module, class_name)
