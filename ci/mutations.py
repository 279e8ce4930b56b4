"""Is --zoo-changed sound? Edits a copy of transformers: python ci/mutations.py [EDITS [SEED [MODEL...]]]

An edit under which a case runs again cannot hide anything. So each case gets all the edits under which it was reused,
together, and must then give the result that it gave without them.
"""

import ast
import importlib.util
import os
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case, Result
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.sandbox import Sandbox
from compilezoo.runner.store import Store

CASES = {
    "llama": Case(architecture="LlamaForCausalLM", backend="eager"),
    "mistral": Case(architecture="MistralForCausalLM", backend="eager"),
    "t5": Case(architecture="T5ForConditionalGeneration", backend="eager"),
    "lfm2": Case(architecture="Lfm2ForCausalLM", backend="eager"),
    "llava": Case(architecture="LlavaForConditionalGeneration", backend="eager"),
    "gpt2": Case(architecture="GPT2LMHeadModel", backend="none", scenario="beam"),
}
SHARED = (
    *("cache_utils", "masking_utils", "modeling_utils", "modeling_rope_utils", "configuration_utils", "activations"),
    *("generation/utils", "generation/logits_process", "generation/stopping_criteria", "utils/generic"),
    *("integrations/sdpa_attention", "utils/output_capturing", "models/auto/auto_mappings"),
)
RAISES = "raise RuntimeError('edited')"
RAISES_IF_TRACED = f"if __import__('sys').modules['torch'].compiler.is_compiling(): {RAISES}"

# These two change nothing that an eager run could show.
BREAKS_GRAPH = "__import__('sys').modules['torch']._dynamo.graph_break()"
DISABLES = "__import__('torch').compiler.disable"
# These change the compiler's state, and with it what happens in other functions.
STOPS_COMPILING = "__import__('torch').compiler.set_stance('force_eager')"
LOWERS_LIMIT = "__import__('importlib').import_module('torch._dynamo').config.recompile_limit = 0"
FIRST_LINES = {
    "body": RAISES,
    "traced_line": RAISES_IF_TRACED,
    "graph_break": BREAKS_GRAPH,
    "stance": STOPS_COMPILING,
    "compiler_config": LOWERS_LIMIT,
}


@dataclass(frozen=True)
class Edit:
    kind: str
    file: Path
    node: int  # its place in ast.walk()

    def __str__(self) -> str:
        return f"{self.kind} at {self.file}:{list(ast.walk(ast.parse(self.file.read_bytes())))[self.node].lineno}"


def kinds_for(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef():
            further = {"default": node.args.defaults, "decorator": node.decorator_list}
            return [*FIRST_LINES, "last_line", "disable", *filter(further.get, further), *docstring_kinds(node)]
        case ast.ClassDef():
            return [*(["override"] if node.bases else []), *docstring_kinds(node)]
        case ast.Assign(col_offset=0):
            return ["constant"]
        case ast.Assign(col_offset=4, targets=[ast.Name()]) | ast.AnnAssign(col_offset=4, value=ast.expr()):
            return ["attribute"]
        case ast.Tuple(col_offset=8, elts=[ast.Constant(value=str()), ast.Constant(value=str())]):
            return ["entry"]
    return []


def docstring_kinds(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    """Only a decorator reads a docstring while its module is imported."""
    return ["docstring", "no_docstring"] if ast.get_docstring(node) and node.decorator_list else []


def apply(kind: str, node: ast.AST) -> None:
    match kind, node:
        case _, ast.FunctionDef() if kind in FIRST_LINES:
            node.body[:0] = ast.parse(FIRST_LINES[kind]).body
        case "docstring", ast.FunctionDef() | ast.ClassDef():
            node.body[0] = ast.Expr(ast.Constant("Args:\n    {edited"))
        case "no_docstring", ast.FunctionDef() | ast.ClassDef():
            node.body[0] = ast.Pass()
        case "disable", ast.FunctionDef():
            node.decorator_list.append(ast.parse(DISABLES, mode="eval").body)
        case "last_line", ast.FunctionDef():
            node.body[-1:-1] = ast.parse(RAISES).body
        case "default", ast.FunctionDef():
            node.args.defaults[-1] = ast.Constant("edited")
        case "decorator", ast.FunctionDef():
            node.decorator_list.pop()
        case "override", ast.ClassDef():
            node.body += ast.parse(f"def __getattribute__(self, name): {RAISES}").body
        case "constant" | "attribute", ast.Assign() | ast.AnnAssign():
            node.value = ast.Constant("edited")
        case "entry", ast.Tuple():
            node.elts[1] = ast.Constant("Edited")


def draw_edits(files: Sequence[Path], count: int, seed: int) -> list[Edit]:
    """The kinds take turns, and within a kind each file is as likely as any other."""
    sites: dict[str, dict[Path, list[int]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for index, node in enumerate(ast.walk(ast.parse(file.read_bytes()))):
            for kind in kinds_for(node):
                sites[kind][file].append(index)
    chance, edits = random.Random(seed), {}
    for kind in islice(cycle(sorted(sites)), 10 * count):
        file = chance.choice(list(sites[kind]))
        edits[Edit(kind, file, chance.choice(sites[kind][file]))] = None
    return list(edits)[:count]


@contextmanager
def edited(edits: Sequence[Edit]) -> Iterator[None]:
    """The copy is made of links, which are set aside and never written through."""
    files = {edit.file for edit in edits}
    for file in files:
        tree = ast.parse(file.read_bytes())
        nodes = list(ast.walk(tree))
        for edit in edits:
            if edit.file == file:
                apply(edit.kind, nodes[edit.node])
        file.rename(file.with_suffix(".aside"))
        file.write_text(ast.unparse(ast.fix_missing_locations(tree)), encoding="utf-8")
    try:
        yield
    finally:
        for file in files:
            file.with_suffix(".aside").replace(file)


def findings(result: Result) -> object:
    return result.outcome, result.expected, result.max_gap, result.graphs, [each.pin for each in result.failures]


def unsound_cases(scratch: Path, cases: dict[str, Case], count: int, seed: int) -> list[str]:
    """`cases` are given by their model's folder."""
    installed = importlib.util.find_spec("transformers")
    assert installed
    assert installed.origin
    copy = shutil.copytree(Path(installed.origin).parent, scratch / "transformers", copy_function=os.symlink)
    registry = load_registry()

    @contextmanager
    def cached(store: str = "store") -> Iterator[ResultCache]:
        with Run(registry, RunSettings(retries=0)) as run:
            yield ResultCache(run, Store(scratch / store))

    files = [copy / f"{name}.py" for name in SHARED]
    files += [copy / f"models/{name}/{kind}_{name}.py" for name in cases for kind in ("modeling", "configuration")]
    edits, reused_under, unsound = draw_edits(files, count, seed), defaultdict(list), []
    with patch.object(sys, "path", [str(scratch), *sys.path]), patch.dict(sys.modules):
        sys.modules.pop("transformers", None)  # or that one would be found
        with cached() as cache:
            before, survey = {case: cache.run_case(case)[0] for case in cases.values()}, cache.run.servers.survey()
        for edit in edits:
            # A fresh survey would take an import of torch for each edit, and can only make more cases run.
            with edited([edit]), patch.object(Sandbox, "survey", return_value=survey), cached() as cache:
                for case in cases.values():
                    if not isinstance(cache.reuse(case), str):
                        reused_under[case].append(edit)
        for case, its_edits in reused_under.items():
            with edited(its_edits), cached("other store") as cache:
                after, _ = cache.run_case(case)
            print(f"{case.name}: kept under {len(its_edits)} of {len(edits)}")
            if findings(after) != findings(before[case]):
                suspects = ", ".join(map(str, its_edits))
                unsound.append(f"{case.name} now gives {after.failure or after.outcome}: {suspects}")
    return unsound if reused_under else ["no case was ever reused, so nothing was shown"]


def main(count: str = "200", seed: str = "0", *models: str) -> None:
    cases = {name: CASES[name] for name in models or CASES}
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit("\n".join(unsound_cases(Path(scratch), cases, int(count), int(seed))) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
