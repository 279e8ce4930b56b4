"""`compilezoo sync`."""

import shlex
import tempfile
import textwrap
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    CauseOption,
    MemoryOption,
    RegistryOption,
    TargetsArgument,
    TimeoutOption,
    WorkersOption,
)
from compilezoo.cli.progress import with_progress
from compilezoo.errors import UsageError
from compilezoo.files import require_writable
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.editing import editing, require_editable
from compilezoo.registry.loading import open_registry
from compilezoo.registry.schema import Reference
from compilezoo.reports import text
from compilezoo.reports.commands import command
from compilezoo.reports.findings import Judged, by_cause, case_name
from compilezoo.results.journal import Journal, journaled
from compilezoo.results.merging import merge_files
from compilezoo.results.record import RunRecord
from compilezoo.runner.plan import ALL, Selection, parse_scenarios
from compilezoo.runner.pool import spread
from compilezoo.runner.zoo import Zoo
from compilezoo.spelling import backend_name
from compilezoo.terminal import block, counted, one_line, printable, some
from compilezoo.terms import Backend
from compilezoo.workflows.proposals import Proposals
from compilezoo.workflows.sync import (
    Upgrade,
    apply_upgrade,
    cases_to_measure,
    is_installed,
    is_regression,
    only_of,
    only_of_cause,
)

_NAMES_SHOWN = 12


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
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME|all", help="What to measure; by default `forward`.")
    ] = None,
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
    loaded, sources = open_registry(registry), records or []
    scenarios = parse_scenarios(scenario or (ALL if cause else "forward"))
    backend = backend or (None if cause else "inductor")
    selection = Selection(targets or None, "cpu", backend, scenarios=scenarios, variant=ALL, cause=cause)
    if output and sources and not measure:
        raise UsageError("--json keeps what is measured, and with --from nothing is. Add --measure, or leave it out")
    if output:
        require_writable(output)
    if write:
        require_editable(loaded)
    record = merge_files(sources).record if sources else None
    with Zoo(loaded, Limits(seconds=timeout, memory_gb=memory)) as zoo:
        if record is None or measure:
            sources = [output or Path(tempfile.mkdtemp(prefix="compilezoo-sync-")) / "run.json"]
            record = _measure(zoo, selection, record, sources[0], workers)
        discovered = zoo.discovered() if is_installed(zoo, record) else None
        if targets:
            record = only_of(record, targets, zoo)
        if cause:
            record = only_of_cause(record, cause, loaded)

    with editing(loaded) as edit:
        old = edit.registry.reference
        upgrade = apply_upgrade(edit, record, discovered, whole=not targets, needs_flags=not cause, accepts=accept)
        if write:
            edit.write()
    evidence = shlex.join(word for path in sources for word in ("--from", str(path.absolute())))
    parts = [
        f"The run: {text.describe_environment(record.environment)}",
        edit.diff(),
        *_changes(upgrade, old, edit.registry.reference),
        *_left_open(upgrade, evidence, discovered, Proposals(edit.registry, record.environment)),
    ]
    if edit.diff() and not write:
        options = [*(["--cause", cause] if cause else []), *(["--registry", str(registry)] if registry else [])]
        again = ["compilezoo", "sync", *(targets or ()), "--write", *(["--accept"] if accept else []), *options]
        parts.append(f"Nothing is written yet. To apply this:\n  {shlex.join(again)} {evidence}")
    else:
        parts.append("Written." if edit.diff() else "The registry needs no change that `sync` can make.")
    print(printable("\n\n".join(filter(None, parts))))
    raise typer.Exit(upgrade.exit_code)


def _measure(zoo: Zoo, selection: Selection, earlier: RunRecord | None, path: Path, workers: int | None) -> RunRecord:
    cases = cases_to_measure(zoo, selection, earlier)
    with closing(Journal(path, kept=earlier.results if earlier else ())) as journal:
        print(printable(f"Measuring {counted(len(cases), 'case')}, into {path}\n"), flush=True)
        answers = journaled(
            spread(zoo, Zoo.run, cases, workers), journal, earlier.environment if earlier else zoo.environment()
        )
        list(with_progress(answers, len(cases), "measuring"))
    return RunRecord.read(path)


def _listed(title: str, names: Sequence[str], limit: int | None = None) -> str:
    lines = textwrap.fill(some(names, limit or len(names)), 116, initial_indent="  ", subsequent_indent="  ")
    return f"{title}: {len(set(names))}\n{lines}" if names else ""


def _changes(upgrade: Upgrade, old: Reference, new: Reference) -> list[str]:
    advance = f"transformers {old.transformers} -> {new.transformers}, torch {old.torch} -> {new.torch}"
    return [
        _listed("New and supported", upgrade.added),
        _listed("Removed", upgrade.removed),
        _listed("Passing now", upgrade.fixed),
        _listed("Recorded with the cause that was proposed", upgrade.accepted, _NAMES_SHOWN),
        _listed("Measured for the first time, or further than before", upgrade.measured, _NAMES_SHOWN),
        _listed("Upstream's flag changed", upgrade.upstream_changed),
        _listed("Gone from transformers, but left in the bundled registry", upgrade.kept),
        _listed("Not in this older transformers, and left as they are", upgrade.newer, _NAMES_SHOWN),
        _listed("Not run for want of a package, and left as they are", upgrade.not_run),
        f"Reference versions: {advance}" if new != old else "",
    ]


def _left_open(upgrade: Upgrade, evidence: str, discovered: Collection[str] | None, proposals: Proposals) -> list[str]:
    parts = [_listed("Gone from transformers, but `like` still uses their overrides; move those", upgrade.needed)]
    if upgrade.open:
        parts.append(f"Left for you: {counted(len(upgrade.open), 'case')}")
        parts += [_group(cause.title, members, evidence, proposals) for cause, members in by_cause(upgrade.open)]
    if upgrade.unmeasured:
        title = "Without a result with Inductor on the CPU, so the reference versions stay"
        advice = (
            "Add --measure." if discovered is not None else "Install the run's transformers to tell which are gone."
        )
        parts.append(f"{_listed(title, upgrade.unmeasured, _NAMES_SHOWN)}\n  {advice}")
    return parts


def _group(title: str, members: Sequence[Judged], evidence: str, proposals: Proposals) -> str:
    def name(item: Judged) -> str:
        return case_name(item.result) + ("" if item.result.architecture in item.registry.listings else " (new)")

    first = members[0]
    failure, recorded = first.result.failure, first.verdict.recorded
    rows = [("cases", some(map(name, members), _NAMES_SHOWN))]
    if failure:
        rows.append(("message", one_line(failure.message)[:300]))
        rows += [("where", failure.where)] if failure.where else []
    else:
        rows.append(("outcome", f"{first.result.outcome}, which does not settle the entry"))
    if recorded:
        rows.append(("recorded", recorded.describe()))
    rows.append(("reproduce", first.reproduce))
    if regressed := [item for item in members if is_regression(item)]:
        rows.append(
            ("regression", f"{some(map(name, regressed), _NAMES_SHOWN)} did not fail so on the reference versions.")
        )
        rows.append(("", "Report or mend it; `compilezoo bisect` finds the release. Recording it makes it expected."))
    if first.verdict.status == "unexpected pass" and recorded and recorded.cause:
        rows.append(("if fixed", text.how_to_retire(recorded.cause, first.verdict)))
    if first.result.outcome == "fail":
        new = first.verdict.failure if first.verdict.unexpected else None
        proposed = new and proposals.cause_of(first.result, new)
        why = '--reason "..."'
        if proposed and proposed.cause:
            rows.append(("proposed", f"{proposed.cause}: {first.registry.reason(proposed)}"))
            rows.append(
                ("", "That is a guess from the symptom. Where it is right, --accept records such failures too.")
            )
            why = shlex.join(["--cause", proposed.cause])
        rows.append(("to record", command("tag", first.result, first.registry, evidence, why)))
    return textwrap.indent(block(title, rows), "  ")
