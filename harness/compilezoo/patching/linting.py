"""Asks ruff about a changed file, with transformers' settings. Only what the change brought in counts."""

import json
import subprocess
import sys
from collections import Counter
from functools import lru_cache

from compilezoo.errors import HarnessError
from compilezoo.registry.loading import BUNDLED, FIXES_FOLDER

_SETTINGS = BUNDLED / FIXES_FOLDER / ".ruff.toml"
_TIDY_IMPORTS = ("check", "--select=I001,F401", "--fix-only")


def with_tidy_imports(before: str, after: str) -> str:
    """Sorts the imports and drops those that the change left unused. A file that was untidy stays as it is."""
    tidy = _ruff(after, *_TIDY_IMPORTS)
    return tidy if tidy != after and _ruff(before, *_TIDY_IMPORTS) == before else after


def undefined_names(before: str, after: str) -> list[str]:
    return _new_findings(before, after, "--select=F821")


def style_problems(before: str, after: str) -> list[str]:
    problems = _new_findings(before, after)
    if _ruff(after, "format") != after and _ruff(before, "format") == before:
        problems.append("ruff would format it")
    return problems


def _new_findings(before: str, after: str, *options: str) -> list[str]:
    def findings(source: str) -> Counter[str]:
        found = json.loads(_ruff(source, "check", "--exit-zero", "--output-format=json", *options))
        return Counter(each["message"] for each in found)

    return sorted(findings(after) - findings(before))


@lru_cache(maxsize=32)
def _ruff(source: str, *arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "ruff", *arguments, "--no-cache", f"--config={_SETTINGS}", "-"]
    ended = subprocess.run(command, input=source.encode(), capture_output=True)
    if ended.returncode:
        raise HarnessError(f"ruff cannot check the patch: {ended.stderr.decode(errors='replace').strip()}")
    return ended.stdout.decode()
