"""Notes which functions of transformers a process executes, or has Dynamo trace."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType

from compilezoo.compat.interpreter import follow, may_have_run
from compilezoo.protocol.requests import WHOLE, Footprint
from compilezoo.results.result import Imports

Function = tuple[str, str]  # its module, and its qualified name


class FunctionLog:
    """Made before transformers is imported: only a module's own code holds every function that it ever defined."""

    def __init__(self) -> None:
        self._modules: dict[str, str] = {}  # by file
        self._functions: list[CodeType] = []
        self._traced: dict[int, CodeType] = {}  # by id, since hashing code is slow
        get_code = SourceFileLoader.get_code

        def noting(loader: SourceFileLoader, name: str) -> CodeType | None:
            if (code := get_code(loader, name)) and _is_followed(name):
                self._modules[code.co_filename] = name
                for function in _outer_functions(code):
                    self._functions.append(function)
                    follow(function)
            return code

        SourceFileLoader.get_code = noting  # type: ignore[assignment]

    def note_traced(self, code: CodeType) -> None:
        self._traced[id(code)] = code

    def used(self) -> set[Function]:
        return self._named([*filter(may_have_run, self._functions), *self._traced.values()])

    def footprint(self, imports: Imports, read: Iterable[str] = (), inherited: Iterable[Function] = ()) -> Footprint:
        """Modules that were `read` as text count whole, and so do those that another loader has brought."""
        whole = set(imports.modules).difference(self._modules.values()).union(read)
        functions = self.used().difference(inherited) | {(module, WHOLE) for module in filter(_is_followed, whole)}
        return Footprint(**dict(imports), functions=_by_module(functions))

    def _named(self, codes: Iterable[CodeType]) -> set[Function]:
        """A function within another counts as that one."""
        return {
            (self._modules[code.co_filename], code.co_qualname.partition(".<locals>")[0])
            for code in codes
            if code.co_filename in self._modules
        }


def _by_module(functions: Iterable[Function]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for module, name in sorted(functions):
        names[module].append(name)
    return dict(names)


def _is_followed(module: str) -> bool:
    return module.partition(".")[0] == "transformers"


def _outer_functions(code: CodeType) -> Iterator[CodeType]:
    """Lambdas and comprehensions outside a function are module-level code."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_flags & inspect.CO_NEWLOCALS and inner.co_name.isidentifier():
            yield inner
        elif isinstance(inner, CodeType):
            yield from _outer_functions(inner)
