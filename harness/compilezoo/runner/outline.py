"""A module's source as digests of its syntax tree. Comments and spacing count for nothing, and docstrings apart."""

import ast
from collections import defaultdict

from pydantic import BaseModel

from compilezoo.runner.fingerprint import digest

# transformers searches the text of a model's file for these, to learn what the model supports.
_SEARCHED = (b"ALL_ATTENTION_FUNCTIONS.get_interface(", b"@use_experts_implementation")
_SCRIPTED = b"jit.script"  # TorchScript runs a function's source, and never the function


class MappingLine(BaseModel):
    """One entry of an auto mapping."""

    words: list[str]
    digest: str


class Outline(BaseModel):
    top_level: str  # module-level and class-level code, with each function's signature, defaults and decorators
    docstrings: str = ""
    bodies: dict[str, str] = {}  # by qualified name
    entries: list[MappingLine] = []
    names: list[str] = []  # by which a mapping can refer to the module: its classes and model types


def outline_of(source: bytes, *, has_mappings: bool = False) -> Outline:
    try:
        compile(source, "<source>", "exec", dont_inherit=True)  # some errors are found only after parsing
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Outline(top_level=digest(source.hex()))
    docstrings = _take_docstrings(tree)
    scripted = ast.dump(tree) if _SCRIPTED in source else ""
    splitter = _Splitter(has_mappings)
    top_level = ast.dump(splitter.visit(tree)) + scripted
    return Outline(
        top_level=digest(top_level, sorted(splitter.read_by_entries), [text in source for text in _SEARCHED]),
        docstrings=digest(docstrings),
        bodies={name: digest(bodies) for name, bodies in splitter.bodies.items()},
        entries=splitter.entries,
        names=splitter.names,
    )


def _take_docstrings(tree: ast.Module) -> list[tuple[str, str]]:
    """Removes the docstrings from a tree, and returns each with the name of what it documents."""
    docstrings = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            continue
        if (docstring := ast.get_docstring(node, clean=False)) is not None:
            docstrings.append((getattr(node, "name", ""), docstring))
            del node.body[0]
    return docstrings


class _Splitter(ast.NodeTransformer):
    """Takes the functions' bodies and the mappings' entries out of a tree."""

    def __init__(self, has_mappings: bool) -> None:
        self.bodies: dict[str, list[str]] = defaultdict(list)  # a property's getter and setter share a name
        self.entries: list[MappingLine] = []
        self.read_by_entries: set[str] = set()
        self.names: list[str] = []
        self._has_mappings = has_mappings
        self._classes: list[str] = []

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.names.append(node.name)
        self._classes.append(node.name)
        self.generic_visit(node)
        self._classes.pop()
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        body = [ast.dump(statement) for statement in node.body]
        self.bodies[".".join([*self._classes, node.name])].append(digest(body))
        # Calling a generator runs none of its body.
        node.body = [ast.Expr(ast.Constant(any("Yield(" in each or "YieldFrom(" in each for each in body)))]
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        if ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign(targets=[ast.Name(id="model_type")], value=ast.Constant(value=str(model_type))):
                self.names.append(model_type)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[ast.List() as pairs])):
                if self._has_mappings:
                    pairs.elts = [each for each in pairs.elts if not self._take_entry(name, each)]
        return node

    def _take_entry(self, mapping: str, pair: ast.expr) -> bool:
        match pair:
            case ast.Tuple(elts=[ast.Constant(value=str()), _]):
                nodes = list(ast.walk(pair))
                words = [each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)]
                self.read_by_entries |= {each.id for each in nodes if isinstance(each, ast.Name)}
                self.entries.append(MappingLine(words=words, digest=digest(mapping, ast.dump(pair))))
                return True
        return False
