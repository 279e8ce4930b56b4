"""The engine's own helpers as source text, so that a script runs the very code that the check ran."""

import ast
import inspect
from collections.abc import Collection

from compilezoo.compat import exporting
from compilezoo.engine import drafters, extras, training

# They use nothing but each other, plain constants, and what the script's template imports.
_NAMES = vars(training) | vars(extras) | vars(drafters) | vars(exporting)


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def definitions(names: Collection[str]) -> str:
    """Of those of `names` that are the engine's, and of all that they use."""
    found: dict[str, str] = {}
    wanted = set(names)
    while new := sorted(wanted & _NAMES.keys() - found.keys()):
        found |= {name: _definition(name) for name in new}
        wanted |= names_in("\n".join(found.values()))
    return "\n\n\n".join(filter(None, reversed(found.values())))


def _definition(name: str) -> str:
    value = _NAMES[name]
    if name.isupper():
        return f"{name} = {value!r}"
    if not (inspect.isfunction(value) and value.__module__.startswith("compilezoo.")):
        return ""
    tree = ast.parse(inspect.getsource(value))
    for node in ast.walk(tree):  # annotations would need imports
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(tree)
