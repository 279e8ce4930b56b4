"""How soon does an edit to transformers turn the commit tier red? python ci/edits.py STORE [BREAKING_EDITS [SEED]]

STORE is the cache folder of a green commit tier, and is left as it is. `make bench` passes that of its own run.

Only the whole tier can show that an edit is harmless. So each edit gets a short run, and those that it leaves
undecided share one whole run. Each of them that turns out to break something is then timed alone.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from seeded_edits import Edit, applied, draw_edits

from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case

ROOT = Path(__file__).resolve().parents[1]
BUDGET = 120
SHORT_BUDGET = 16  # the order is the same, so what this finds, the longer budget finds too


@dataclass(frozen=True)
class Outcome:
    """What became of an edit that the whole tier finds."""

    edit: Edit
    seconds: float  # to the first red
    is_found: bool  # within the budget


@dataclass(frozen=True)
class Ending:
    is_red: bool
    is_complete: bool
    red_cases: list[Case]
    seconds: float


@dataclass(frozen=True)
class Tier:
    package: Path  # a copy of transformers
    green_store: Path
    environment: Mapping[str, str]  # that of the green run, since results depend on it

    def fresh_store(self, name: str = "store") -> Path:
        store = self.package.with_name(name)
        shutil.rmtree(store, ignore_errors=True)
        ignored = shutil.ignore_patterns("compile", "last-run.json")
        return shutil.copytree(self.green_store, store, copy_function=os.link, ignore=ignored)

    def run(self, edits: Sequence[Edit], *options: str, store: Path | None = None) -> Ending:
        record = self.package.with_name("record.json")
        record.unlink(missing_ok=True)
        command = [sys.executable, "-m", "pytest", "-k", "test_generate_compile", "-qx", "-n2", "--zoo-device=cpu"]
        command += ["--zoo-changed", f"--zoo-cache={store or self.fresh_store()}", f"--zoo-report={record}", *options]
        paths = os.pathsep.join([str(self.package.parent), str(ROOT / "harness")])
        environment = {**self.environment, "PYTHONPATH": paths}
        with applied(edits, self.package):
            started = time.monotonic()
            ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
            seconds = time.monotonic() - started
        if not record.exists():  # transformers no longer imports
            return Ending(is_red=True, is_complete=False, red_cases=[], seconds=seconds)
        ran = RunRecord.read(record)
        red_cases: list[Case] = [result for result in ran.results if not result.expected]
        return Ending(ended.returncode != 0, ran.complete, red_cases, seconds)

    def breaks(self, edits: Sequence[Edit], case: Case) -> bool:
        options = [
            f"--zoo-arch={case.architecture}",
            f"--zoo-scenario={case.scenario}",
            f"--zoo-backend={case.backend}",
        ]
        return self.run(edits, *options, "--zoo-retries=0", "-n0").is_red

    def first_to_break(self, edits: Sequence[Edit], case: Case) -> Edit:
        """The edit with which the case turns red, when they are made one after another."""
        return edits[bisect_left(range(1, len(edits)), True, key=lambda count: self.breaks(edits[:count], case))]


def say(word: str, edit: Edit, ending: Ending) -> None:
    where = "".join(f"  {case.name} {case.scenario} {case.backend}" for case in ending.red_cases[:1])
    print(f"{word:<10}{ending.seconds:6.1f} s  {edit}{where}", flush=True)


def try_briefly(tier: Tier, edits: Iterable[Edit], count: int) -> tuple[list[Outcome], list[Edit]]:
    """Goes on until `count` edits were found. Returns those, and the undecided ones."""
    found, undecided = [], []
    for edit in edits:
        ending = tier.run([edit], f"--zoo-budget={SHORT_BUDGET}")
        if ending.is_red:
            say("found", edit, ending)
            found.append(Outcome(edit, ending.seconds, is_found=True))
        elif ending.is_complete:
            say("harmless", edit, ending)
        else:
            say("undecided", edit, ending)
            undecided.append(edit)
        if len(found) == count:
            break
    return found, undecided


def try_together(tier: Tier, edits: Sequence[Edit]) -> Iterator[Outcome]:
    """Takes out one breaking edit after another, until the whole tier is green with the rest."""
    rest, store = list(edits), tier.fresh_store("together")
    only_in_company = []
    while rest and (together := tier.run(rest, store=store)).is_red:
        case = together.red_cases[0]
        rest.remove(edit := tier.first_to_break(rest, case))
        alone = tier.run([edit], f"--zoo-budget={BUDGET}")
        if alone.is_red:
            say("found", edit, alone)
            yield Outcome(edit, alone.seconds, is_found=True)
        elif tier.breaks([edit], case):
            unlimited = tier.run([edit])
            say("MISSED", edit, unlimited)
            yield Outcome(edit, unlimited.seconds, is_found=False)
        else:
            only_in_company.append(edit)
    print(f"harmless together: {len(rest)} edits", flush=True)
    if len(only_in_company) == len(edits) > 0:
        sys.exit(f"the tier is red in one run and green in the next, after {edits[0]}")
    if only_in_company:
        yield from try_together(tier, only_in_company)


def try_edits(store: Path, environment: Mapping[str, str], count: int, seed: int = 0) -> list[Outcome]:
    installed = importlib.util.find_spec("transformers")
    assert installed
    assert installed.origin
    with tempfile.TemporaryDirectory(dir=store.parent) as scratch:
        package = Path(scratch, "transformers")
        shutil.copytree(Path(installed.origin).parent, package, copy_function=os.symlink)
        tier = Tier(package, store, environment)
        unedited = tier.run([], f"--zoo-budget={SHORT_BUDGET}")
        if unedited.is_red or not unedited.is_complete:
            sys.exit(f"{store} is not the store of a green commit tier on this code")
        found, undecided = try_briefly(tier, draw_edits(package, store, seed), count)
        return [*found, *try_together(tier, undecided)]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try_edits(Path(sys.argv[1]).absolute(), os.environ, *map(int, sys.argv[2:] or ["20"]))
