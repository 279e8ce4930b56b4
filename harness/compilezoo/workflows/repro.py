"""Gets a script that shows a failure with torch and transformers alone, and runs it."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from compilezoo.errors import HarnessError, UsageError
from compilezoo.files import write_keeping_earlier
from compilezoo.patching.tree import Tree
from compilezoo.protocol.requests import Compilation, ReproRequest, Unanswered
from compilezoo.registry.loading import Registry
from compilezoo.reports.issue import issue_report
from compilezoo.reports.text import failure_title
from compilezoo.results.result import Failure, Result
from compilezoo.runner.run import Run
from compilezoo.runner.verdict import Verdict
from compilezoo.terminal import encodable, printable
from compilezoo.workflows.fix import mend

_LINES_SHOWN = 12


@dataclass(frozen=True)
class Reproduction:
    printed: str  # the end of the script's output
    is_alike: bool  # whether it ends as the check did
    files: list[str]  # that it loads


def reproduce(run: Run, result: Result, target: Path) -> Reproduction:
    """Prefers the script that draws its own weights to the one that needs them in a file."""
    if not result.was_checked:
        raise HarnessError("the check reached no verdict, so there is nothing to reproduce")
    if result.failure is None:
        raise UsageError(f"{result.name} passes, so there is nothing to reproduce")
    if result.failure.kind == "not_captured":
        raise UsageError("that is a prediction, which only a GPU can show: use --scenario forward --device cuda")
    with tempfile.TemporaryDirectory() as scratch:
        scripts = [Path(scratch, folder, target.name) for folder in ("drawn", "saved")]
        _write_scripts(run, result, result.failure, *scripts)
        for script in scripts:
            printed, is_alike = _run(script, result.failure, run.settings.limits.seconds)
            if is_alike:
                break
        for path in (written := sorted(script.parent.iterdir())):
            write_keeping_earlier(target.with_name(path.name), path.read_bytes())
    files = [path.name for path in written if path != script]
    return Reproduction(printed.replace(str(script), str(target)), is_alike, files)


def _write_scripts(run: Run, result: Result, failure: Failure, drawn: Path, saved: Path) -> None:
    request = ReproRequest(
        target=replace(run.target(result), layout=failure.layout),
        failure=failure,
        title=f"{result.name}: {failure_title(result, failure)}",
        drawn=drawn,
        saved=saved,
        limits=run.settings.limits,
        compilation=Compilation.of(result, failure.stage or "static_cache"),
    )
    answer = run.servers.ask(request, result.device)  # after a fatal failure there is none, but there are scripts
    if not drawn.exists():
        why = answer.reason if isinstance(answer, Unanswered) else "the failure did not come back"
        raise HarnessError(f"{why}, so no script was written")


def write_issue(
    result: Result, verdict: Verdict, registry: Registry, script: Path, reproduction: Reproduction, path: Path
) -> None:
    """Writes a bug report, with a patch against the transformers that was checked where a fix exists."""
    known = verdict.explanation(result.failure) if result.failure else None
    tree = Tree.installed()
    if known and known.cause and known.cause in registry.fix_files:
        mend(tree, registry, [known.cause])
    report = issue_report(
        result,
        verdict,
        registry,
        script=script.read_text(encoding="utf-8"),
        files=reproduction.files,
        printed=printable(reproduction.printed),
        patch=tree.diff(),
    )
    write_keeping_earlier(path, encodable(report).encode())


def _run(script: Path, failure: Failure, timeout: float) -> tuple[str, bool]:
    """The end of what the script prints, and whether it ends as the check did."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        ended = subprocess.run(
            [sys.executable, str(script)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=environment,
        )
    except subprocess.TimeoutExpired:
        return f"(no result within {timeout:g} s)", failure.kind == "timeout"
    traceback = ended.stderr.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    raised = next((index for index, line in enumerate(traceback) if line and not line.startswith(" ")), 0)
    printed = "\n".join([*ended.stdout.splitlines(), *traceback[max(raised - 6, 0) : raised + 3]][-_LINES_SHOWN:])
    if failure.kind == "crash":
        return printed, ended.returncode != 0 and "Traceback" not in ended.stderr
    wanted = failure.exception or "AssertionError"
    return printed, ended.returncode != 0 and wanted in "\n".join(traceback[raised : raised + 2])
