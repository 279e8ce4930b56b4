"""How soon does an edit to transformers turn the commit tier red? python ci/edits.py STORE [EDITS [SEED]]

STORE is the cache folder of a green commit tier, and is left as it is. `make bench` passes that of its own run.
"""

import ast
import importlib.util
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from compilezoo.results.record import RunRecord
from compilezoo.runner.reuse import Saved

ROOT = Path(__file__).resolve().parents[1]
BUDGET = 120
# The code that decides what a cache and the compiler make of a model.
SHARED = ("cache_utils", "masking_utils", "generation.utils", "modeling_rope_utils", "integrations.sdpa_attention")
OPPOSITES = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.And: ast.Or, ast.Or: ast.And, ast.Is: ast.IsNot, ast.IsNot: ast.Is},
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
}


@dataclass(frozen=True)
class Edit:
    module: str
    function: str
    line: int
    text: str  # of the whole file

    @property
    def is_shared(self) -> bool:
        return ".models." not in self.module


@dataclass(frozen=True)
class Outcome:
    edit: Edit
    seconds: float  # of the run with a budget
    is_found: bool  # within the budget
    is_breaking: bool  # for the whole tier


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


def draw_edits(package: Path, store: Path, seed: int) -> Iterator[Edit]:
    """Swaps one operator in a function that the tier executes, in shared code and in a model by turns."""
    executed, chance = executed_functions(store), random.Random(seed)
    models = sorted(module for module in executed if ".models." in module and ".modeling_" in module)
    for modules in cycle([[f"transformers.{name}" for name in SHARED], models]):
        sites = []
        while not sites:
            module = chance.choice(modules)
            tree = ast.parse(file_of(package, module).read_bytes())
            used = [(name, function) for name, function in functions_in(tree) if name in executed[module]]
            nodes = ((name, node) for name, function in used for line in function.body for node in ast.walk(line))
            sites = [(name, node) for name, node in nodes if is_mutable(node)]
        name, node = chance.choice(sites)
        mutate(node)
        yield Edit(module, name, node.lineno, ast.unparse(tree))


def file_of(package: Path, module: str) -> Path:
    return package.parent.joinpath(*module.split(".")).with_suffix(".py")


def run_tier(package: Path, store: Path, *options: str) -> tuple[bool, float]:
    """Returns whether the run was red, and its seconds."""
    command = [sys.executable, "-m", "pytest", "-k", "test_generate_compile", "-qx", "-n2", "--zoo-device=cpu"]
    command += ["--zoo-changed", f"--zoo-cache={store}", *options]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), str(ROOT / "harness")])}
    started = time.monotonic()
    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
    return ended.returncode != 0, time.monotonic() - started


def try_edit(edit: Edit, package: Path, store: Path) -> Outcome:
    """The package is made of links, which are set aside and never written through."""
    file = file_of(package, edit.module)
    aside = file.rename(file.with_suffix(".aside"))
    file.write_text(edit.text, encoding="utf-8")
    own = shutil.copytree(store, package.with_name("store"), copy_function=os.link, ignore=lambda *_: ["compile"])
    (own / "last-run.json").unlink(missing_ok=True)
    try:
        is_found, seconds = run_tier(package, own, f"--zoo-budget={BUDGET}")
        is_left = not is_found and not RunRecord.read(own / "last-run.json").complete
        return Outcome(edit, seconds, is_found, is_found or (is_left and run_tier(package, own, "--zoo-resume")[0]))
    finally:
        aside.replace(file)
        shutil.rmtree(own)


def try_edits(store: Path, count: int, seed: int = 0) -> list[Outcome]:
    installed = importlib.util.find_spec("transformers")
    assert installed
    assert installed.origin
    outcomes = []
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        package = shutil.copytree(
            Path(installed.origin).parent, Path(scratch, "transformers"), copy_function=os.symlink
        )
        for edit in islice(draw_edits(package, store, seed), count):
            outcomes.append(outcome := try_edit(edit, package, store))
            word = "found" if outcome.is_found else "MISSED" if outcome.is_breaking else "harmless"
            print(f"{word:<9}{outcome.seconds:6.1f} s  {edit.module}:{edit.line} in {edit.function}", flush=True)
    return outcomes


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try_edits(Path(sys.argv[1]).absolute(), *map(int, sys.argv[2:] or ["20"]))
