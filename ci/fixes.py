"""Verifies the registry's fixes on a copy of transformers: python ci/fixes.py [--alone | --together] [CAUSE...]

docs/mending.md says what is checked. A fix that passes alone gets its `verified` table written.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import tomlkit

from compilezoo.files import write_atomically
from compilezoo.patching.linting import style_problems
from compilezoo.patching.tree import PACKAGE, Tree
from compilezoo.protocol.probes import Probed
from compilezoo.protocol.requests import Unanswered
from compilezoo.registry.loading import BUNDLED, CAUSES_FILE, Registry, load_registry
from compilezoo.registry.rows import Row
from compilezoo.registry.schema import DEFAULT_VARIANT, full_name
from compilezoo.reports import text
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.cases import run_case
from compilezoo.runner.expectations import matches
from compilezoo.runner.plan import cases_of_cause
from compilezoo.runner.pool import spread
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.verdict import judge
from compilezoo.workflows.fix import mend, with_needs
from compilezoo.workflows.fix_check import is_cured, rows_of_cause
from compilezoo.workflows.harm import Effects, compare, probe

ROOT = Path(__file__).resolve().parents[1]
RECORD = ROOT / "reports" / "local" / "all-fixes.json"

Cited = Sequence[tuple[str, Row]]  # rows, each with its class


def copy_transformers(root: Path) -> Path:
    shutil.copytree(Tree.installed().package, root / PACKAGE)
    return root


@contextmanager
def patched(root: Path, registry: Registry, causes: Sequence[str]) -> Iterator[tuple[dict[str, list[str]], list[str]]]:
    """The files that each fix changed, and what is wrong with the changes."""
    tree = Tree.checkout(root)
    mending = mend(tree, registry, causes)
    problems = [f"{cause} does not apply: {why}" for cause, why in mending.stale.items()]
    files = tree.changed()
    for file, changed in files.items():
        problems += [f"{file}: {each}" for each in style_problems((tree.package / file).read_text("utf-8"), changed)]
        shutil.copy2(tree.package / file, tree.package / f"{file}.aside")
    try:
        tree.write()
        if not problems:
            again = mend(Tree.checkout(root), registry, causes)
            problems += [f"{cause} cannot be applied twice" for cause in (*again.applied, *again.stale)]
        yield mending.files, problems
    finally:
        shutil.rmtree(root / "tests", ignore_errors=True)
        for file in files:
            (tree.package / f"{file}.aside").replace(tree.package / file)


def run_tests(root: Path, files: Sequence[Path]) -> dict[str, str]:
    """The outcome of each, by file name, on the transformers in `root`."""
    report = root / "tests.xml"
    options = ["-c", os.devnull, f"--rootdir={files[0].parent}", "-p", "no:cacheprovider", f"--junitxml={report}"]
    environment = os.environ | {"PYTHONPATH": str(root / "src"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    report.unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", "pytest", *options, *files], env=environment, capture_output=True)
    outcomes = {}
    for test in ElementTree.parse(report).iter("testcase"):
        ending = next((child.tag for child in test if child.tag in ("failure", "error", "skipped")), "pass")
        outcomes[test.attrib["classname"].partition(".")[0]] = ending
    return outcomes


def retiring(registry: Registry, causes: Sequence[str]) -> Registry:
    retired = {name: registry.cause_tables[name].model_copy(update={"fixed_in": "0"}) for name in causes}
    return replace(registry, cause_tables={**registry.cause_tables, **retired})


def in_folders(registry: Registry, files: Sequence[str]) -> list[str]:
    """The classes whose model's folder holds one of the files."""
    folders = tuple(Path(file).parent.name for file in files if file.startswith("models/"))
    return [name for name, each in registry.listings.items() if each.model_type.replace("-", "_").startswith(folders)]


def sample(cases: Sequence[Case], cited: Cited, most: int) -> list[Case]:
    """Every core check, and `most` cases for each kind of failure."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for architecture, row in cited:
        kinds.setdefault(row.kind, []).append((full_name(architecture, row.variant), row.scenario))
    chosen = {each for found in kinds.values() for each in found[:: -(-len(found) // most)]}
    return [case for case in cases if case.is_core or (case.name, case.scenario) in chosen]


def models_of(registry: Registry, architectures: Sequence[str]) -> list[Case]:
    """With their variants."""
    entries = ((name, registry.listings[name].entry) for name in dict.fromkeys(architectures))
    return [
        Case(architecture=name, variant=variant)
        for name, entry in entries
        if entry.supports_static_cache is not None
        for variant in (DEFAULT_VARIANT, *entry.variants)
    ]


def mended_gaps(old: Result, rows: Sequence[Row]) -> list[float]:
    """How far the eager logits of this cause's failures are from the right ones."""
    eager = [row for row in rows if row.stage == "dynamic_cache"]
    wrong = [each.divergence for each in old.failures if each.divergence and any(matches(row, each) for row in eager)]
    return [gap for divergence in wrong for gap in divergence.gap_by_step if gap]


@dataclass
class Verifier:
    root: Path
    before: Run
    causes: Sequence[str]
    most: int
    _probed: dict[Case, Probed | Unanswered] = field(default_factory=dict)

    @property
    def registry(self) -> Registry:
        return self.before.registry

    @cached_property
    def tests_before(self) -> dict[str, str]:
        files = [self.registry.fix_files[cause].with_suffix(".py") for cause in self.causes]
        return run_tests(self.root, files) if (files := [file for file in files if file.exists()]) else {}

    @cached_property
    def code_digest(self) -> str:
        return Tree.installed().digest

    def effects(self, after: Run, case: Case) -> Effects:
        if case not in self._probed:
            self._probed[case] = probe(self.before, case)
        return compare(self._probed[case], probe(after, case))

    def unmeant(self, case: Case, effects: Effects, causes: Sequence[str]) -> Iterator[str]:
        """Harms, and moves that none of these fixes declares."""
        meant = {name for fix in map(self.registry.fix, causes) if fix and fix.moves for name in fix.moves.probes}
        yield from (f"{case.name}: {harm}" for harm in effects.harms)
        for name, gap in effects.moved.items():
            if name not in meant:
                yield f"{case.name}: {name} moves by {gap:.2g} of its spread, which no `moves.probes` declares"

    def alone(self, cause: str, shared: Run) -> Iterator[str]:
        fix, gaps, problems = self.registry.fix(cause), list[float](), []
        assert fix
        if (outcome := self.tests_before.get(cause)) != "failure":
            problems.append(f"{cause}.py must hold a test that fails before the fix; it gives: {outcome or 'nothing'}")
        with (
            patched(self.root, self.registry, [cause]) as (files, found),
            self.before.on_tree(self.root / "src") as fresh,
        ):
            problems += found
            if not found:
                changed = [file for each in files.values() for file in each]
                # A server has imported no model's files, so only a change to shared code needs a new one.
                after = shared if all(file.startswith("models/") for file in changed) else fresh
                problems += self._test_after(cause)
                problems += self._cases(cause, after, gaps)
                problems += self._probes(cause, changed, after, gaps)
        if bool(gaps) != bool(fix.moves):
            problems.append("it moves eager results, and must say so under `moves`" if gaps else "it moves nothing")
        yield from problems
        self._stamp(cause, None if problems else gaps)

    def _test_after(self, cause: str) -> Iterator[str]:
        for file in self.root.glob(f"tests/**/test_{cause}.py"):
            if set(run_tests(self.root, [file]).values()) != {"pass"}:
                yield f"{cause}.py does not pass after the fix"

    def _cases(self, cause: str, after: Run, gaps: list[float]) -> Iterator[str]:
        fix, cited, cured = self.registry.fix(cause), self.registry.rows_by_cause[cause], 0
        assert fix
        after = replace(after, registry=retiring(self.registry, with_needs(self.registry, [cause])))
        cases = sample(cases_of_cause(self.registry, cause), cited, self.most)
        for case in cases:
            rows = rows_of_cause(self.registry, cause, case)
            old = run_case(self.before, case)[0]
            if not any(row.by_chance or any(matches(row, failure) for failure in old.failures) for row in rows):
                yield f"{case.name} {text.label(case)} does not fail before the fix"
            result, verdict = run_case(after, case)
            new = [each for each in verdict.unexpected if not (fix.refusal and fix.refusal in each.message)]
            if new or result.outcome == "error":
                yield text.describe(result, verdict, after.registry, advise=False)
            if is_cured(result, self.registry, cause):
                cured += 1
                gaps += mended_gaps(old, rows)
        if not cured:
            yield "no case meets the refusal" if fix.refusal else "no part that failed passes now"
        print(f"{cause}: {cured} of {len(cases)} cases mended", flush=True)

    def _probes(self, cause: str, files: Sequence[str], after: Run, gaps: list[float]) -> Iterator[str]:
        """Shared code reaches every class. Those are probed with all fixes together."""
        cited = list(dict.fromkeys(name for name, _ in self.registry.rows_by_cause[cause]))
        for case in models_of(self.registry, [*in_folders(self.registry, files), *cited[: self.most]]):
            effects = self.effects(after, case)
            yield from self.unmeant(case, effects, with_needs(self.registry, [cause]))
            gaps += [gap for name, gap in effects.moved.items() if not name.startswith("backward")]

    def _stamp(self, cause: str, gaps: Sequence[float] | None) -> None:
        """None takes the stamp away."""
        fix, path = self.registry.fix(cause), self.registry.fix_files[cause]
        assert fix
        document = tomlkit.parse(path.read_text(encoding="utf-8"))
        document.pop("verified", None)
        if gaps is not None:
            stamp = {"transformers": self.before.environment().transformers}
            stamp["digest"] = fix.digest_on(self.code_digest)
            document["verified"] = stamp | ({"moved_by": float(f"{max(gaps):.2g}")} if gaps else {})
        write_atomically(path, tomlkit.dumps(document).rstrip() + "\n")

    def together(self) -> Iterator[str]:
        causes = with_needs(self.registry, self.causes)
        with patched(self.root, self.registry, causes) as (files, problems):
            yield from problems
            if problems:
                return
            yield from self._probe_every_class(files)
            self._run_commit_tier(causes)
        yield from new_failures(RunRecord.read(RECORD), retiring(self.registry, causes), causes)

    def _probe_every_class(self, files: dict[str, list[str]]) -> Iterator[str]:
        cases = models_of(self.registry, list(self.registry.listings))
        missing = [case for case in cases if case not in self._probed]
        self._probed |= dict(zip(missing, spread(self.before, probe, missing), strict=True))
        reach = {
            cause: {*in_folders(self.registry, changed), *(name for name, _ in self.registry.rows_by_cause[cause])}
            for cause, changed in files.items()
        }
        with self.before.on_tree(self.root / "src") as after:
            for case, effects in zip(cases, spread(after, self.effects, cases), strict=True):
                yield from self.unmeant(case, effects, [cause for cause in reach if case.architecture in reach[cause]])
        probed = [each for each in map(self._probed.get, cases) if isinstance(each, Probed)]
        calls = sum(not output.raised for each in probed for output in each.outputs.values())
        steps = ", ".join(f"{sum(path in each.work for each in probed)} {path}" for path in ("eager", "compiled"))
        print(f"Compared on {len(probed)} of {len(cases)} models: {calls} calls, and decode steps: {steps}", flush=True)

    def _run_commit_tier(self, causes: Sequence[str]) -> None:
        document = tomlkit.parse((BUNDLED / CAUSES_FILE).read_text(encoding="utf-8"))
        for cause in causes:
            document[cause]["fixed_in"] = "0"
        (overlay := self.root / "registry").mkdir(exist_ok=True)
        (overlay / CAUSES_FILE).write_text(tomlkit.dumps(document), encoding="utf-8")
        options = [f"--zoo-registry={overlay}", f"--zoo-report={RECORD}", f"--zoo-cache={self.root / 'cache'}"]
        suite = [sys.executable, "-m", "pytest", "tests/test_generate_compile.py", "-nlogical", "--tb=no", "-q"]
        RECORD.unlink(missing_ok=True)
        subprocess.run([*suite, *options], cwd=ROOT, env=os.environ | {"PYTHONPATH": str(self.root / "src")})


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
    # A run that stops short of the failing stage would pass without any fix.
    runs = (each for each in record.results if each.is_core and each.passed and each.name in failing)
    passing = sorted({run.name for run in runs if retired.entry(run.name).failure.stage in run.checked_stages})
    print(f"{len(passing)} of the {len(failing)} failing classes pass the core check: {', '.join(passing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("causes", nargs="*", metavar="CAUSE")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--most", type=int, default=2, help="cases for each kind of failure")
    options, registry, problems = parser.parse_args(), load_registry(), 0
    causes = list(map(registry.require_cause, options.causes)) or sorted(registry.fix_files)
    with tempfile.TemporaryDirectory() as scratch, Run(registry, RunSettings(retries=0)) as before:
        verifier = Verifier(copy_transformers(Path(scratch)), before, causes, options.most)
        with before.on_tree(verifier.root / "src") as shared:
            runs = {}
            if not options.together:
                runs |= {name: verifier.alone(name, shared) for name in causes}
            if not options.alone:
                runs["all fixes"] = verifier.together()
            for name, run in runs.items():
                for problem in run:
                    problems += 1
                    print(f"PROBLEM with {name}: {problem}", flush=True)
    sys.exit(f"{problems} problems" if problems else None)


if __name__ == "__main__":
    main()
