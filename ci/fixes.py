"""Verifies the registry's fixes on a copy of transformers: python ci/fixes.py [--alone | --together] [CAUSE...]

Alone, each fix must apply twice over, end its cause's failures and leave healthy eager output as it was. Together, they
must leave healthy eager output as it was in every class, and add no failure to the commit tier.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import tomlkit

from compilezoo.patching.tree import PACKAGE, Tree
from compilezoo.protocol.requests import EagerOutput
from compilezoo.registry.loading import BUNDLED, CAUSES_FILE, Registry, load_registry
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import full_name
from compilezoo.reports import text
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.expectations import matches
from compilezoo.runner.plan import cases_of_cause
from compilezoo.runner.verdict import judge
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import path_of
from compilezoo.workflows.fix import mend, with_needs

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "reports" / "local" / "all-fixes.json"
ROUNDING = 1e-4  # of the largest logit

Cited = Sequence[tuple[str, Row]]  # rows, each with its class


def copy_transformers(root: Path) -> Path:
    shutil.copytree(Tree.installed().package, root / PACKAGE)
    return root


@contextmanager
def patched(root: Path, registry: Registry, causes: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The files that were changed, and what went wrong in changing them."""
    tree = Tree.checkout(root)
    problems = [f"{cause} does not apply: {why}" for cause, why in mend(tree, registry, causes).stale.items()]
    files = list(tree.changed())
    for file in files:
        shutil.copy2(tree.package / file, tree.package / f"{file}.aside")
    try:
        tree.write()
        again = mend(Tree.checkout(root), registry, causes)
        problems += [] if problems else [f"{cause} cannot be applied twice" for cause in (*again.applied, *again.stale)]
        yield files, problems
    finally:
        for file in files:
            (tree.package / f"{file}.aside").replace(tree.package / file)


def retiring(registry: Registry, causes: Sequence[str]) -> Registry:
    retired = {name: registry.cause_tables[name].model_copy(update={"fixed_in": "0"}) for name in causes}
    return replace(registry, cause_tables={**registry.cause_tables, **retired})


def sample(cases: Sequence[Case], cited: Cited, files: Sequence[str], zoo: Zoo, most: int) -> list[Case]:
    """Every class whose flag or whose own files are concerned, and `most` others for each kind of failure."""
    folders = tuple(Path(file).parent.name for file in files if file.startswith("models/"))
    kinds: dict[object, list[str]] = {}
    chosen = set()
    for architecture, row in cited:
        name = full_name(architecture, row.variant)
        if row.sets_flag or zoo.registry.listings[architecture].model_type.replace("-", "_").startswith(folders):
            chosen.add(name)
        kinds.setdefault((row.kind, row.scenario, *row.part), []).append(name)
    for names in kinds.values():
        chosen.update(names[:: -(-len(names) // most)])
    return [case for case in cases if case.name in chosen]


def eager_changes(before: Zoo, after: Zoo, cited: Cited, architecture: str) -> str | None:
    """Of the core check's first prompt, whose first half is padded."""
    scenarios = {row.scenario for name, row in cited if name == architecture and row.stage == "dynamic_cache"}
    old = before.eager_output(architecture)
    if scenarios & {"forward", "no_cache"} or not isinstance(old, EagerOutput):
        return None
    if not isinstance(new := after.eager_output(architecture), EagerOutput):
        return f"{architecture}: eager generate() now raises: {new.failure and new.failure.message}"
    first = len(old.rows) // 2 if "padding" in scenarios else 0
    pairs = [pair for rows in list(zip(old.rows, new.rows, strict=True))[first:] for pair in zip(*rows, strict=True)]
    allowed = ROUNDING * max(abs(each) for each, _ in pairs if abs(each) < 1e4)
    is_same = all(one == other or abs(one - other) <= allowed for one, other in pairs)
    return None if is_same else f"{architecture}: the default eager output has changed"


def rows_of(case: Case, cited: Cited) -> list[Row]:
    wanted = case.architecture, case.variant, case.scenario
    return [row for architecture, row in cited if (architecture, row.variant, row.scenario) == wanted]


def is_mended(result: Result, cited: Cited) -> bool:
    """Whether a part that the cause broke now passes."""
    return any(
        part.outcome == "pass" and part.name in row.part and part.path == path_of(row.stage)
        for row in rows_of(result, cited)
        for part in result.parts
    )


def verify_alone(cause: str, root: Path, before: Zoo, shared: Zoo, most: int) -> Iterator[str]:
    registry, needed = before.registry, with_needs(before.registry, [cause])
    fix, every = registry.fix(cause), registry.rows_by_cause
    assert fix
    cited, retired = every[cause], retiring(registry, needed)
    with patched(root, registry, [cause]) as (files, problems), before.on_tree(root / "src") as fresh:
        yield from problems
        if problems:
            return
        # A server has imported no model's files, so only a change to shared code needs a new one.
        after = shared if all(file.startswith("models/") for file in files) else fresh
        after.registry, mended = retired, []
        cases = sample(cases_of_cause(registry, cause), cited, files, before, most)
        for case in cases:
            rows, failures = rows_of(case, cited), before.run(case)[0].failures
            if not any(row.by_chance or any(matches(row, failure) for failure in failures) for row in rows):
                yield f"{case.name} {text.label(case)} does not fail before the fix"
            result, verdict = after.run(case)
            said = [
                *(each.message for each in result.failures),
                *(each.skip.reason for each in result.parts if each.skip),
            ]
            is_refused = bool(fix.refusal) and any(str(fix.refusal) in message for message in said)
            new = [each for each in verdict.unexpected if not (fix.refusal and fix.refusal in each.message)]
            if new or result.outcome == "error":
                yield text.describe(result, verdict, retired, advise=False)
            mended += [case] * (is_refused if fix.refusal else is_mended(result, cited))
        if not mended:
            yield "no part that failed passes now" if not fix.refusal else "no case meets the refusal"
        print(f"{cause}: {len(mended)} of {len(cases)} cases mended, by {len(files)} files", flush=True)
        concerned = [each for name in needed for each in every[name]]
        for architecture in dict.fromkeys(case.architecture for case in cases):
            yield from filter(None, [eager_changes(before, after, concerned, architecture)])


def verify_together(causes: Sequence[str], root: Path, before: Zoo) -> Iterator[str]:
    registry = before.registry
    cited = [each for cause in causes for each in registry.rows_by_cause[cause]]
    with patched(root, registry, causes) as (_, problems), before.on_tree(root / "src") as after:
        yield from problems
        if problems:
            return
        names = [name for name, each in registry.listings.items() if each.entry.supports_static_cache is not None]
        yield from filter(None, map(partial(eager_changes, before, after, cited), names))
        document = tomlkit.parse((BUNDLED / CAUSES_FILE).read_text(encoding="utf-8"))
        for cause in causes:
            document[cause]["fixed_in"] = "0"
        (overlay := root / "registry").mkdir(exist_ok=True)
        (overlay / CAUSES_FILE).write_text(tomlkit.dumps(document), encoding="utf-8")
        options = [f"--zoo-registry={overlay}", f"--zoo-report={RECORD}", f"--zoo-cache={root / 'cache'}"]
        suite = [sys.executable, "-m", "pytest", "tests/test_generate_compile.py", "-nlogical", "--tb=no", "-q"]
        RECORD.unlink(missing_ok=True)
        subprocess.run([*suite, *options], cwd=ROOT, env=os.environ | {"PYTHONPATH": str(root / "src")}, check=False)
    yield from new_failures(RunRecord.read(RECORD), retiring(registry, causes), causes)


def new_failures(record: RunRecord, retired: Registry, causes: Sequence[str]) -> Iterator[str]:
    refusals = [fix.refusal for fix in map(retired.fix, causes) if fix and fix.refusal]
    for result in record.results:
        verdict = judge(result, result, retired, record.environment)
        new = [each for each in verdict.unexpected if not any(words in each.message for words in refusals)]
        if new or verdict.status == "harness error":
            yield text.describe(result, verdict, retired, advise=False)
    if not record.complete:
        yield "the commit tier did not run to its end"
    failing = {name for name, each in retired.listings.items() if each.entry.supports_static_cache is False}
    passing = sorted({each.name for each in record.results if each.is_core and each.passed} & failing)
    print(f"{len(passing)} of the {len(failing)} failing classes pass the core check: {', '.join(passing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", nargs="*", metavar="CAUSE")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--most", type=int, default=3, help="classes for each kind of failure in shared code")
    options, registry, problems = parser.parse_args(), load_registry(), 0
    causes = list(map(registry.require_cause, options.causes)) or sorted(registry.fix_files)
    with tempfile.TemporaryDirectory() as scratch, Zoo(registry, retries=0) as before:
        root = copy_transformers(Path(scratch))
        with before.on_tree(root / "src") as shared:
            runs = (
                {}
                if options.together
                else {name: verify_alone(name, root, before, shared, options.most) for name in causes}
            )
            runs |= {} if options.alone else {"all fixes": verify_together(with_needs(registry, causes), root, before)}
            for name, run in runs.items():
                for problem in run:
                    problems += 1
                    print(f"PROBLEM with {name}: {problem}", flush=True)
    sys.exit(f"{problems} problems" if problems else None)


if __name__ == "__main__":
    main()
