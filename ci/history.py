"""Checks each bug of history.toml on its two releases. Exits 1 unless every one shows as listed.

Arguments name the scenarios whose bugs are wanted.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def measure(bug: dict[str, Any], release: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "run.json")
        options = ["--scenario", bug["scenario"], "--backend", bug.get("backend", "none")]
        options += ["--variant", bug.get("variant", "default")]
        command = [HERE / "release-env.sh", release, "compilezoo", "check", bug["architecture"], *options]
        ended = subprocess.run([*command, "--json", record], capture_output=True, text=True)
        if not record.exists():
            sys.exit(f"transformers {release}: the check did not run\n{ended.stdout}{ended.stderr}")
        run = json.loads(record.read_text())
    if run["environment"]["transformers"] != release:
        sys.exit(f"asked for transformers {release}, and {run['environment']['transformers']} ran")
    (result,) = run["results"]
    return result


def outcomes(bug: dict[str, Any]) -> tuple[dict[str, Any] | None, str]:
    """The bad release's failure, and how its part and path end on the good one, where other parts may fail."""
    bad, good = (measure(bug, release) for release in bug["releases"])
    for part in bad["parts"]:
        if part["failure"] and bug["shows"].items() <= part["failure"].items():
            return part["failure"], outcome_of(part, good)
    return None, good["outcome"]


def outcome_of(part: dict[str, Any], result: dict[str, Any]) -> str:
    """A pair of features that holds may have run only among further features."""
    features = set(part["name"].split("_with_"))
    on_path = [other for other in result["parts"] if other["path"] == part["path"]]
    same = [other for other in on_path if other["name"] == part["name"]]
    wider = [other for other in on_path if features < set(other["name"].split("_with_")) and other["outcome"] == "pass"]
    return (same or wider)[0]["outcome"] if same or wider else "not run"


def describe(failure: dict[str, Any] | None) -> str:
    if failure is None:
        return "no such failure"
    gap = failure["divergence"] and failure["divergence"]["gap"]
    detail = f"gap {gap:.2g}" if gap else f"{failure['exception'] or ''} {failure['message']}".strip().splitlines()[0]
    return f"{failure['kind']} at {failure['stage']} in {failure['part']}, {detail}"


def main() -> int:
    wrong = 0
    for bug in tomllib.loads((HERE / "history.toml").read_text())["bug"]:
        if sys.argv[1:] and bug["scenario"] not in sys.argv[1:]:
            continue
        failure, when_fixed = outcomes(bug)
        holds = failure is not None and when_fixed == "pass"
        wrong += not holds
        print(f"{'ok' if holds else 'WRONG':<6}{bug['architecture']}, {bug['scenario']}: {bug['what']}")
        for release, outcome in zip(bug["releases"], (describe(failure), when_fixed), strict=True):
            print(f"      {release:<8}{outcome}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
