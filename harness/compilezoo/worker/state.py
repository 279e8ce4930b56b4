"""Describes Python objects as far as Dynamo could read them, in a way that is the same in every process."""

import re
import sys
from collections.abc import Collection, Iterable
from functools import partial
from hashlib import sha256
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SCALARS = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device}
# Whatever changes these packages reruns every case, so their objects need not be opened.
_FIXED = {"compilezoo", "torch", "numpy", *sys.stdlib_module_names}
_WRAPPERS = (partial, property, staticmethod, classmethod, MethodType)
_WRAPPED = ("func", "args", "keywords", "fget", "__func__", "__self__")
_PROSE = ("__doc__", "__annotations__", "__firstlineno__")


class State:
    """One digest of all the objects that it was shown, and of what they refer to."""

    def __init__(self) -> None:
        self._digests: list[str] = []
        self._namespaces: list[type | ModuleType] = []
        self._seen: dict[int, tuple[int, object]] = {}  # holding an object keeps its id from being given to another
        self._with_floats = False

    def add(self, value: object, *, with_floats: bool = False) -> None:
        """A backend may round, so the floats in tensors are only comparable before the first compiled step."""
        self._with_floats = with_floats
        self._digests.append(self._digest(value))

    def digest(self, modules: Iterable[ModuleType], names: Collection[str]) -> str:
        """Ends with the globals and class attributes of these `names`, and with the special methods of classes."""
        self._namespaces += modules
        self._with_floats, digests = True, set()
        for namespace in self._namespaces:  # which grow meanwhile, in no fixed order
            is_class = isinstance(namespace, type)
            read = [name for name in vars(namespace) if name in names or (is_class and name.startswith("__"))]
            members = [(name, vars(namespace)[name]) for name in sorted(read) if name not in _PROSE]
            digests.add(self._digest((namespace, members)))
        return self._digest((self._digests, digests))

    def _digest(self, value: object) -> str:
        self._seen = {}
        return sha256(ascii(self._described(value)).encode()).hexdigest()

    def _described(self, value: Any) -> object:
        if type(value) in _SCALARS:
            return value
        if isinstance(value, type | ModuleType):
            return [self._named(each) for each in (value.__mro__ if isinstance(value, type) else [value])]
        if type(value) is tuple:
            return tuple(map(self._described, value))
        if id(value) in self._seen:  # a graph is specialised to which of its inputs are one and the same
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._named(type(value)), self._content(value), self._attributes(value)

    def _named(self, namespace: type | ModuleType) -> str:
        name = f"{namespace.__module__}.{namespace.__name__}" if isinstance(namespace, type) else namespace.__name__
        if not _is_fixed(name) and namespace not in self._namespaces:
            self._namespaces.append(namespace)
        return name

    def _content(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            has_values = self._with_floats or not (value.is_floating_point() or value.is_complex())
            values = value.tolist() if has_values else None
            return value.shape, value.stride(), value.dtype, value.device, value.requires_grad, values
        if isinstance(value, dict):
            return [self._described(item) for item in dict.items(value)]  # a lazy mapping's own would import models
        if isinstance(value, list | tuple):
            return list(map(self._described, value))
        if isinstance(value, set | frozenset):
            return sorted(repr(self._described(each)) for each in value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, _WRAPPERS):
            return [self._described(getattr(value, name, None)) for name in _WRAPPED]
        is_opaque = _is_fixed(type(value).__module__) and not isinstance(value, torch.nn.Module)
        return _ADDRESS.sub("", repr(value)) if is_opaque else None

    def _function(self, function: FunctionType) -> object:
        """Its body is compared by syntax tree, but for a lambda's, which may be module-level code."""
        code, module = function.__code__, function.__globals__.get("__name__", "")
        if _is_fixed(module):
            return module, code.co_qualname, self._described(vars(function).get("__wrapped__"))
        body = (code.co_code, code.co_names, _ADDRESS.sub("", repr(code.co_consts))) if code.co_name[0] == "<" else None
        signature = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_argcount, code.co_flags
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        bound = function.__defaults__, function.__kwdefaults__, cells, vars(function)
        return module, code.co_qualname, signature, body, self._described(bound)

    def _attributes(self, value: Any) -> object:
        if _is_fixed(type(value).__module__) and not isinstance(value, torch.nn.Module | torch.Tensor):
            return None
        if isinstance(value, torch.nn.Parameter | torch.nn.Buffer):
            return None  # Dynamo leaves a mark on them
        attributes = getattr(value, "__dict__", {}).items()
        return [(name, self._described(each)) for name, each in attributes if not _is_empty_table(name, each)]


def _is_fixed(module: str) -> bool:
    return module.partition(".")[0] in _FIXED


def _is_empty_table(name: str, value: object) -> bool:
    """Such are most of a module's attributes."""
    return "_hooks" in name and not value
