"""Runs git on the repository that is named, and on no other."""

import os
import subprocess
from pathlib import Path

from compilezoo.errors import HarnessError


def git(root: Path, *arguments: str, index: Path | None = None) -> str:
    """Returns what git prints. With `index`, git uses that file in place of the repository's own index."""
    # In an alias or a hook, such variables as GIT_DIR name the caller's repository, and win over -C.
    local = _output(["git", "rev-parse", "--local-env-vars"], dict(os.environ)).split()
    environment = {name: value for name, value in os.environ.items() if name not in local}
    if index:
        environment["GIT_INDEX_FILE"] = str(index.absolute())
    return _output(["git", "-C", str(root), *arguments], environment)


def _output(command: list[str], environment: dict[str, str]) -> str:
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise HarnessError(f"git failed: {last_line}")
    return ended.stdout
