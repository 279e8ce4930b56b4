"""Draws small edits to the functions of transformers that a run has executed, and makes them in a copy."""

import ast
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compilezoo.runner.reuse import Saved

# The code that decides what a cache and the compiler make of a model.
SHARED = ("cache_utils", "masking_utils", "generation.utils", "modeling_rope_utils", "integrations.sdpa_attention")
OPPOSITES = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.And: ast.Or, ast.Or: ast.And, ast.Is: ast.IsNot, ast.IsNot: ast.Is},
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
}
# An edit to a model's other code changes every path alike, which is a move and not a failure.
_ABOUT_THE_CACHE = re.compile("cache|past_|position|mask")


@dataclass(frozen=True)
class Edit:
    """Swaps one operator for its opposite."""

    module: str
    function: str
    line: int
    node: int  # its place in a walk of the module

    def __str__(self) -> str:
        return f"{self.module}:{self.line} in {self.function}"

    @property
    def is_shared(self) -> bool:
        return ".models." not in self.module


def executed_functions(store: Path) -> dict[str, set[str]]:
    functions = defaultdict(set)
    for path in sorted(store.glob("saved/*.json")):
        for baseline in Saved.model_validate_json(path.read_bytes()).baselines:
            for module, names in baseline.footprint.functions.items():
                functions[module].update(names)
    return functions


def functions_in(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions_in(child, f"{prefix}{child.name}.")


def is_mutable(node: ast.AST) -> bool:
    operator = node.ops[0] if isinstance(node, ast.Compare) else getattr(node, "op", None)
    return type(operator) in OPPOSITES


def mutate(node: ast.AST) -> None:
    if isinstance(node, ast.Compare):
        node.ops[0] = OPPOSITES[type(node.ops[0])]()
    else:
        node.op = OPPOSITES[type(node.op)]()


def file_of(package: Path, module: str) -> Path:
    return package.parent.joinpath(*module.split(".")).with_suffix(".py")


def possible_edits(package: Path, module: str, executed: set[str]) -> Iterator[Edit]:
    tree = ast.parse(file_of(package, module).read_bytes())
    places = {node: place for place, node in enumerate(ast.walk(tree))}
    for name, function in functions_in(tree):
        if name not in executed:
            continue
        for node in filter(is_mutable, (node for statement in function.body for node in ast.walk(statement))):
            edit = Edit(module, name, node.lineno, places[node])
            if edit.is_shared or _ABOUT_THE_CACHE.search(ast.unparse(node)):
                yield edit


def draw_edits(package: Path, store: Path, seed: int) -> Iterator[Edit]:
    """Edits shared code and a model by turns, and no operator twice."""
    executed, chance = executed_functions(store), random.Random(seed)
    shared = [f"transformers.{name}" for name in SHARED]
    models = sorted(module for module in executed if ".models." in module and ".modeling_" in module)
    drawn: set[Edit] = set()
    while shared and models:
        modules = models if len(drawn) % 2 else shared
        module = chance.choice(modules)
        if edits := [edit for edit in possible_edits(package, module, executed[module]) if edit not in drawn]:
            drawn.add(edit := chance.choice(edits))
            yield edit
        else:
            modules.remove(module)


@contextmanager
def applied(edits: Sequence[Edit], package: Path) -> Iterator[None]:
    """The package is made of links, which are set aside and never written through."""
    with ExitStack() as undo:
        for module in {edit.module for edit in edits}:
            file = file_of(package, module)
            tree = ast.parse(file.read_bytes())
            nodes = list(ast.walk(tree))
            for edit in edits:
                if edit.module == module:
                    mutate(nodes[edit.node])
            aside = file.rename(file.with_suffix(".aside"))
            undo.callback(aside.replace, file)
            file.write_text(ast.unparse(tree), encoding="utf-8")
        yield
