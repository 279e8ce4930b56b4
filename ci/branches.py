"""Which branches of each model's decode step do its variants and switches reach? Writes them to the given file."""

import ast
import multiprocessing
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import coverage
import torch
import transformers

from compilezoo.compat.sources import syntax_nodes
from compilezoo.engine.drivers import REFERENCES
from compilezoo.engine.measuring import measure
from compilezoo.engine.trace import generate
from compilezoo.files import write_atomically
from compilezoo.registry.loading import load_registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.branches import BranchCoverage, Branches
from compilezoo.results.result import Case
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import Specimen, build_specimen

MODELS = Path(transformers.__file__).parent / "models"
REGISTRY = load_registry()


@dataclass(frozen=True)
class Branching:
    place: str
    is_on_config: bool
    exits: int
    taken_by_default: int
    taken: int


def decoding_functions(specimen: Specimen) -> set[tuple[str, str]]:
    """The file and qualified name of each that runs between the first step and the last."""
    seen: set[tuple[str, str]] = set()

    def listen(_cache: object) -> None:
        sys.setprofile(lambda frame, *_: seen.add((frame.f_code.co_filename, frame.f_code.co_qualname)))

    generate(specimen.subject(), specimen.prompt(0), REFERENCES[specimen.recipe.reference].options, after_step=listen)
    sys.setprofile(None)
    return {(file, name) for file, name in seen if Path(file).is_relative_to(MODELS) and "modeling_" in file}


def conditions(file: str, names: set[str]) -> Iterator[ast.If]:
    for top in syntax_nodes(Path(file))[0].body:
        inner = [(f"{top.name}.", node) for node in top.body] if isinstance(top, ast.ClassDef) else [("", top)]
        for prefix, node in inner:
            if isinstance(node, ast.FunctionDef) and prefix + node.name in names:
                yield from (each for each in ast.walk(node) if isinstance(each, ast.If))


def is_on_config(test: ast.expr) -> bool:
    """It reads the module and its config alone, and so is settled when the model is built."""
    names = {node.id for node in ast.walk(test) if isinstance(node, ast.Name)}
    return names <= {"self", "config", "getattr", "hasattr"} and "training" not in ast.unparse(test)


def branchings(architecture: str) -> list[Branching]:
    def run(variant: str, scenario: str) -> dict[str, dict[int, tuple[int, int]]]:
        with tracer.collect():
            measure(*prepare(specimens[variant], Case(architecture=architecture, scenario=scenario)))
        return {file: tracer.branch_stats(file) for file in files}

    model_class, variants = getattr(transformers, architecture), REGISTRY.entry(architecture).variants
    specimens = {
        name: build_specimen(model_class, REGISTRY.recipe(architecture, name)) for name in (DEFAULT_VARIANT, *variants)
    }
    functions = set().union(*map(decoding_functions, specimens.values()))
    files = sorted({file for file, _ in functions})
    tracer = coverage.Coverage(data_file=None, branch=True, include=files, config_file=False)
    by_default, *_ = [run(name, "forward") for name in specimens]
    in_all = run(DEFAULT_VARIANT, "switches")
    return [
        Branching(f"{Path(file).name}:{line}", is_on_config(node.test), *by_default[file][line], in_all[file][line][1])
        for file in files
        for node in conditions(file, {name for place, name in functions if place == file})
        if (line := node.lineno) in in_all[file]
    ]


def summary(architecture: str) -> Branches:
    found = branchings(architecture)
    on_config = [each for each in found if each.is_on_config]
    return Branches(
        exits=sum(each.exits for each in found),
        taken=sum(each.taken for each in found),
        config_exits=sum(each.exits for each in on_config),
        config_taken=sum(each.taken for each in on_config),
        config_taken_by_default=sum(each.taken_by_default for each in on_config),
        missed=[each.place for each in on_config if each.taken < each.exits],
    )


def main(target: Path) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    entries = {name: listing.entry for name, listing in sorted(REGISTRY.listings.items())}
    names = [name for name, entry in entries.items() if entry.supports_static_cache is not None and not entry.requires]
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        found = dict(zip(names, pool.map(summary, names, chunksize=1), strict=True))
    write_atomically(target, BranchCoverage(found).model_dump_json(indent=1) + "\n")
    for key in sorted(Branches.model_fields.keys() - {"missed"}):
        print(key, sum(getattr(each, key) for each in found.values()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
