"""`compilezoo sync`."""

import shlex
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    CauseOption,
    MemoryOption,
    RegistryOption,
    ScenariosOption,
    TargetsArgument,
    TimeoutOption,
    WorkersOption,
)
from compilezoo.cli.progress import with_progress
from compilezoo.cli.upgrade import describe_changes, describe_left_open
from compilezoo.errors import UsageError
from compilezoo.files import require_writable
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.editing import require_editable
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.results.journal import Journal, journaled
from compilezoo.results.merging import merge_files
from compilezoo.results.record import RunRecord
from compilezoo.runner.cases import run_case
from compilezoo.runner.pool import spread
from compilezoo.runner.run import Run, RunSettings
from compilezoo.spelling import backend_name
from compilezoo.terminal import counted, printable
from compilezoo.terms import Backend
from compilezoo.workflows.proposals import Proposals
from compilezoo.workflows.sync import cases_to_measure, selection_to_sync, synchronise


def sync(
    targets: TargetsArgument = None,
    records: Annotated[
        list[Path] | None, typer.Option("--from", metavar="RUN.json", help="Read a run record rather than measure.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the changes. Without it they are only shown.")] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Also record the new failures for which a cause is proposed.")
    ] = False,
    measure: Annotated[bool, typer.Option("--measure", help="With --from, measure what the records lack.")] = False,
    scenario: ScenariosOption = None,
    backend: Annotated[
        Backend | None,
        typer.Option(parser=backend_name, metavar="NAME", help="For the scenarios beside the core check."),
    ] = None,
    cause: CauseOption = None,
    output: Annotated[
        Path | None, typer.Option("--json", metavar="RUN.json", help="Where to keep what is measured.")
    ] = None,
    workers: WorkersOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
) -> None:
    """After an upgrade, find new, removed and changed architectures, and bring the registry in line.

    A new failure is not written unless you ask: it exits 1, with the `tag` command that records it.
    """
    loaded = open_registry(registry)
    sources = records or []
    selection = selection_to_sync(targets, scenario, backend, cause)
    if output and sources and not measure:
        raise UsageError("--json keeps what is measured, and with --from nothing is. Add --measure, or leave it out")
    if output:
        require_writable(output)
    if write:
        require_editable(loaded)
    record = merge_files(sources).record if sources else None
    with Run(loaded, RunSettings(Limits(seconds=timeout, memory_gb=memory))) as run:
        if record is None or measure:
            path = output or Path(tempfile.mkdtemp(prefix="compilezoo-sync-")) / "run.json"
            sources = [path]
            cases = cases_to_measure(run, selection, record)
            with closing(Journal(path, kept=record.results if record else ())) as journal:
                print(printable(f"Measuring {counted(len(cases), 'case')}, into {path}\n"), flush=True)
                environment = record.environment if record else run.environment()
                answers = journaled(spread(run, run_case, cases, workers), journal, environment)
                list(with_progress(answers, len(cases), "measuring"))
            record = RunRecord.read(path)
        edit, upgrade = synchronise(run, record, selection, accepts=accept, writes=write)

    evidence = shlex.join(word for path in sources for word in ("--from", str(path.absolute())))
    parts = [
        f"The run: {text.describe_environment(record.environment)}",
        edit.diff(),
        *describe_changes(upgrade),
        *describe_left_open(upgrade, evidence, Proposals(edit.registry, record.environment)),
    ]
    if edit.diff() and not write:
        again = ["compilezoo", "sync", *(targets or ()), "--write"]
        if accept:
            again.append("--accept")
        if cause:
            again += ["--cause", cause]
        if registry:
            again += ["--registry", str(registry)]
        parts.append(f"Nothing is written yet. To apply this:\n  {shlex.join(again)} {evidence}")
    else:
        parts.append("Written." if edit.diff() else "The registry needs no change that `sync` can make.")
    print(printable("\n\n".join(filter(None, parts))))
    raise typer.Exit(upgrade.exit_code)
