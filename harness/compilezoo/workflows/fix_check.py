"""Tries fixes on code other than that on which they were verified, before anything is printed or written."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from compilezoo.errors import HarnessError
from compilezoo.patching.tree import Tree, module_of
from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import Row
from compilezoo.results.result import Case, Result
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import cases_of_cause
from compilezoo.runner.run import Run, RunSettings
from compilezoo.terminal import one_line
from compilezoo.terms import depth_of, path_of
from compilezoo.workflows.fix import Mending, mend

_CASES_TRIED = 3  # another release may lack a class, or fail its case for another cause


def mend_and_check(tree: Tree, registry: Registry, names: Sequence[str]) -> Mending:
    """Applies fixes in memory. One that fails its check is left out, with those that need it."""
    mending = mend(tree, registry, names)
    unverified = [cause for cause in mending.applied if not is_verified_on(tree, registry, cause)]
    if not unverified:
        return mending
    if refused := dict(_problems(tree, registry, {cause: mending.files[cause] for cause in unverified})):
        tree.discard_changes()
        mending = mend(tree, registry, names, refused)
    mending.checked = [cause for cause in unverified if cause in mending.applied]
    return mending


def is_verified_on(tree: Tree, registry: Registry, cause: str) -> bool:
    fix = registry.fix(cause)
    return bool(fix and fix.verified and fix.verified.digest == fix.digest_on(tree.digest))


def rows_of_cause(registry: Registry, cause: str, case: Case) -> list[Row]:
    rows = registry.expected(case.architecture, case.variant).failures
    return [row for row in rows if (row.cause, row.scenario) == (cause, case.scenario)]


def is_cured(result: Result, registry: Registry, cause: str) -> bool:
    """Whether a part that the cause broke passes, or meets the refusal that its fix brings."""
    fix = registry.fix(cause)
    if fix and fix.refusal:
        skips = (part.skip.reason for part in result.parts if part.skip)
        return any(fix.refusal in said for said in (*(failure.message for failure in result.failures), *skips))
    rows = rows_of_cause(registry, cause, result)
    return any(_passes(name, path_of(row.stage), result) for row in rows for name in row.part)


def _passes(name: str, path: str, result: Result) -> bool:
    """A pair of features that holds may have run only among further features."""
    on_path = [part for part in result.parts if path_of(part.stage or part.path) == path]
    same = [part for part in on_path if part.name == name]
    wider = [part for part in on_path if set(name.split("_with_")) < set(part.name.split("_with_"))]
    return any(part.outcome == "pass" for part in same or wider)


def _problems(tree: Tree, registry: Registry, files: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as mended:
        Tree(tree.package).copy_into(Path(plain))
        tree.copy_into(Path(mended))
        is_broken = _import_error(Path(mended), [file for each in files.values() for file in each]) is not None
        run = Run(registry, RunSettings(retries=0))
        with run.on_tree(Path(plain)) as before, run.on_tree(Path(mended)) as after:
            for cause in files:
                if is_broken and (error := _import_error(Path(mended), files[cause])):
                    yield cause, f"with it, transformers does not import: {error}"
                elif problem := _case_problem(before, after, cause):
                    yield cause, problem


def _import_error(folder: Path, files: Sequence[str]) -> str | None:
    """Imports the changed files and returns the error. Modular files are left out, since nothing imports them."""
    modules = [module_of(file) for file in files if "/modular_" not in file]
    script = "import importlib, sys\nfor module in sys.argv[1:]: importlib.import_module(module)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    ended = subprocess.run([sys.executable, "-P", "-c", script, *modules], capture_output=True, env=environment)
    last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if not ended.returncode:
        return None
    return last_line or f"exit status {ended.returncode}"


def _case_problem(before: Run, after: Run, cause: str) -> str | None:
    problem = None
    for case in _cheapest_cases(before.registry, cause):
        name = f"{case.name} in {case.scenario}"
        try:
            old, new = run_case(before, case)[0], run_case(after, case)[0]
        except HarnessError as error:
            return f"{name} cannot be run: {one_line(str(error))}"
        if spoiled := _spoiled(old, new, before.registry, cause):
            return f"with it, {name} fails where it passed: {one_line(spoiled)}"
        if is_cured(new, before.registry, cause):
            return None
        problem = (
            problem or f"{name} does not pass with it: {one_line(new.failure.message if new.failure else new.outcome)}"
        )
    return problem


def _cheapest_cases(registry: Registry, cause: str) -> list[Case]:
    def cost(case: Case) -> tuple[int, bool]:
        return depth_of(case.checked_stages[-1]), not case.is_core

    certain = {(name, row.scenario) for name, row in registry.rows_by_cause.get(cause, ()) if not row.by_chance}
    cases = [case for case in cases_of_cause(registry, cause) if (case.architecture, case.scenario) in certain]
    return sorted(cases, key=cost)[:_CASES_TRIED]


def _spoiled(old: Result, new: Result, registry: Registry, cause: str) -> str | None:
    """The message of a failure in a part that passed before."""
    if new.outcome == "error" and old.outcome != "error" and new.failure:
        return new.failure.message
    fix = registry.fix(cause)
    passed = {(part.name, part.path) for part in old.parts if part.outcome == "pass"}
    for part in new.parts:
        is_refusal = bool(part.failure and fix and fix.refusal and fix.refusal in part.failure.message)
        if part.failure and (part.name, part.path) in passed and not is_refusal:
            return part.failure.message
    return None
