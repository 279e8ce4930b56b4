"""Finds the architectures of the installed transformers."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from compilezoo.compat.configs import config_defaults, exported_modules
from compilezoo.compat.sources import class_bases
from compilezoo.extensions import import_own
from compilezoo.terms import ModelKind


def generating_architectures() -> dict[str, list[str]]:
    """Every exported class that can generate, with the model types that the auto mappings give it.

    Applies can_generate()'s rule to the source text: importing every model to ask would cost each worker ten seconds.
    """
    exported = exported_modules()
    bases: dict[str, list[str]] = {}
    for module in {module for module in exported.values() if ".modeling_" in module}:
        path = Path(transformers.__file__).parent / f"{module.replace('.', '/')}.py"
        if path.is_file() and "Generation" in (source := path.read_text(encoding="utf-8")):
            bases.update(class_bases(source))

    def can_generate(name: str) -> bool:
        parents = [base for base in bases.get(name, ()) if "PreTrainedModel" not in base and base != name]
        return any("GenerationMixin" in base or can_generate(base) for base in parents)

    found: dict[str, list[str]] = {name: [] for name in sorted(bases) if name in exported and can_generate(name)}
    for name, mapping in vars(modeling_auto).items():
        if not re.fullmatch(r"MODEL_FOR_\w+_NAMES", name):
            continue
        for model_type, architecture in mapping.items():
            if architecture in found and model_type not in found[architecture]:
                found[architecture].append(model_type)
    return found


def load_class(architecture: str, module: str = "transformers", folders: Sequence[Path] = ()) -> Any:
    """The class, or None where the module has none of that name."""
    source = import_own(module, folders)
    # A lazy module also raises AttributeError for a broken import, which must not read as an absent class.
    # Its dir() is quadratic in the number of names.
    is_present = architecture in getattr(source, "__all__", ()) or hasattr(source, architecture)
    return getattr(source, architecture) if is_present else None


def kind_of(model_class: Any) -> ModelKind:
    """Causal heads share encoder-decoder configs, and some decoder-only models take `decoder_input_ids`."""
    if not {"decoder_input_ids", "decoder_input_values"} & set(inspect.signature(model_class.forward).parameters):
        return "decoder-only"
    has_encoder = config_defaults(model_class.config_class).get("is_encoder_decoder")
    return "encoder-decoder" if has_encoder or model_class.config_class().is_encoder_decoder else "decoder-only"


def model_type_of(model_class: Any) -> str:
    """The configs of a few inner models have none; their folder stands in."""
    return str(model_class.config_class.model_type or Path(inspect.getfile(model_class)).parent.name)
