"""Checks each bug of history.toml on its two releases. Exits 1 unless every one shows as listed."""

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
        options = ["--scenario", bug["scenario"], "--backend", bug.get("backend", "none"), "--variant", "default"]
        command = [HERE / "release-env.sh", release, "compilezoo", "check", bug["architecture"], *options]
        ended = subprocess.run([*command, "--json", record], capture_output=True, text=True)
        if not record.exists():
            sys.exit(f"transformers {release}: the check did not run\n{ended.stdout}{ended.stderr}")
        run = json.loads(record.read_text())
    if run["environment"]["transformers"] != release:
        sys.exit(f"asked for transformers {release}, and {run['environment']['transformers']} ran")
    (result,) = run["results"]
    return result


def describe(result: dict[str, Any]) -> str:
    if (failure := result["failure"]) is None:
        return result["outcome"]
    gap = failure["divergence"] and failure["divergence"]["gap"]
    detail = f"gap {gap:.2g}" if gap else f"{failure['exception'] or ''} {failure['message']}".strip().splitlines()[0]
    return f"{result['outcome']}: {failure['kind']} at {failure['stage']}, {detail}"


def main() -> int:
    wrong = 0
    for bug in tomllib.loads((HERE / "history.toml").read_text())["bug"]:
        bad, good = (measure(bug, release) for release in bug["releases"])
        holds = (
            bad["outcome"] == "fail" and bug["shows"].items() <= bad["failure"].items() and good["outcome"] == "pass"
        )
        wrong += not holds
        print(f"{'ok' if holds else 'WRONG':<6}{bug['architecture']}, {bug['scenario']}: {bug['what']}")
        for release, result in zip(bug["releases"], (bad, good), strict=True):
            print(f"      {release:<8}{describe(result)}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
