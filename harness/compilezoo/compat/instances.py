"""Carries a class or a live model from the caller's process to a worker's."""

import copy
import importlib
import itertools
import pickle
import sys
import types
from collections import OrderedDict
from pathlib import Path
from typing import Any

import cloudpickle
import torch

# What generate() leaves on a model, in one release or another.
_GENERATION_STATE = ("_compiled_call", "_last_compile_config", "_previous_max_cache_length", "_cache")


def without_compiled_wrapper(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def base_of(model: Any) -> Any:
    """transformers' model within a PeftModel, or else `model` itself."""
    return model.get_base_model() if hasattr(type(model), "get_base_model") else model


def save_object(target: Any, path: Path) -> None:
    """Pickles a class or a model, by value where a worker could not import it, as from a script or a notebook."""
    torch.save(target if isinstance(target, type) else _as_if_unused(target), path, pickle_module=cloudpickle)


def load_object(path: Path) -> Any:
    functions: list[types.FunctionType] = []

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            if not (module.startswith("cloudpickle") and isinstance(found, types.FunctionType)):
                return found

            def noting(*arguments: Any) -> Any:
                if isinstance(made := found(*arguments), types.FunctionType):
                    functions.append(made)
                return made

            return noting

    loader = types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler)
    target = torch.load(path, map_location="cpu", pickle_module=loader, weights_only=False)
    for function in functions:
        # Dynamo would look the function's globals up in the module of that name, which here lacks them.
        function.__globals__.pop("__name__", None)
    for base in (target if isinstance(target, type) else type(base_of(target))).__mro__:
        _require_module(base.__module__)
    return target


def _require_module(name: str) -> None:
    """transformers looks a model's module up, to read its source."""
    try:
        importlib.import_module(name)
    except ImportError:
        sys.modules[name] = types.ModuleType(name)


def _as_if_unused(model: Any) -> Any:
    """A copy that shares the tensors, so that nothing is done to `model` itself."""
    left_over = [vars(module).get(name) for module in model.modules() for name in _GENERATION_STATE]
    shared = {id(item): item for item in itertools.chain(model.parameters(), model.buffers(), left_over)}
    twin = copy.deepcopy(model, shared)
    for module in twin.modules():
        for name in (*_GENERATION_STATE, "_output_capturing_hooks_installed"):
            vars(module).pop(name, None)
        for key, hook in list(module._forward_hooks.items()):
            if getattr(hook, "__module__", None) == "transformers.utils.output_capturing":
                del module._forward_hooks[key]
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward  # model.forward = torch.compile(model.forward)
    return twin


def copy_of(model: Any) -> Any:
    """A deep copy. Each module has a dozen empty tables of hooks, on which deepcopy would spend most of its time."""
    values = (value for module in model.modules() for value in vars(module).values())
    memo = {id(value): type(value)() for value in values if type(value) in (dict, OrderedDict, set) and not value}
    return copy.deepcopy(model, memo)
