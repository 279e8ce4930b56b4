"""Notes which functions of transformers a process executes, or has Dynamo trace."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType

from compilezoo.compat.interpreter import may_have_run
from compilezoo.protocol.requests import WHOLE, Footprint
from compilezoo.results.result import Imports

Function = tuple[str, str]  # its module, and its qualified name


class FunctionLog:
    """Made before transformers is imported: only a module's own code holds every function that it ever defined."""

    def __init__(self) -> None:
        self._modules: dict[str, str] = {}  # by file
        self._functions: list[CodeType] = []
        self._traced: list[CodeType] = []
        get_code = SourceFileLoader.get_code

        def noting(loader: SourceFileLoader, name: str) -> CodeType | None:
            if (code := get_code(loader, name)) and _is_followed(name):
                self._modules[code.co_filename] = name
                self._functions += _outer_functions(code)
            return code

        SourceFileLoader.get_code = noting  # type: ignore[assignment]

    def note_traced(self, code: CodeType) -> None:
        self._traced.append(code)

    def used(self) -> set[Function]:
        """A function within another counts as that one."""
        return {
            (self._modules[code.co_filename], code.co_qualname.partition(".<locals>")[0])
            for code in (*filter(may_have_run, self._functions), *self._traced)
            if code.co_filename in self._modules
        }

    def footprint(self, imports: Imports, read: Iterable[str] = (), inherited: Iterable[Function] = ()) -> Footprint:
        """Modules that were `read` as text count whole, and so do those that another loader has brought."""
        whole = set(imports.modules).difference(self._modules.values()).union(read)
        functions = defaultdict(list)
        for module, name in sorted(self.used().difference(inherited) | {(module, WHOLE) for module in whole}):
            if _is_followed(module):
                functions[module].append(name)
        return Footprint(**dict(imports), functions=functions)


def _is_followed(module: str) -> bool:
    return module.partition(".")[0] == "transformers"


def _outer_functions(code: CodeType) -> Iterator[CodeType]:
    """Lambdas and comprehensions outside a function are module-level code."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_flags & inspect.CO_NEWLOCALS and inner.co_name.isidentifier():
            yield inner
        elif isinstance(inner, CodeType):
            yield from _outer_functions(inner)
