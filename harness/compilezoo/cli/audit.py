"""`compilezoo audit`: can the check fail?"""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.catalogue import fault_names
from compilezoo.cli.common import RegistryOption, SeedOption, WorkersOption, positive
from compilezoo.cli.progress import with_progress
from compilezoo.files import require_writable, write_atomically
from compilezoo.protocol.requests import DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.reports.audit import describe_misses, summarise
from compilezoo.results.audit import Audit, AuditRecord
from compilezoo.runner.plan import parse_names
from compilezoo.runner.pool import spread
from compilezoo.runner.run import Run, RunSettings
from compilezoo.workflows.audit import audit_architecture, audit_exit_code, plan_audit


def audit(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARCH...]", help="Class names or model types; by default the supported."),
    ] = None,
    fault: Annotated[str, typer.Option(metavar="NAME[,NAME...]|all", help="The kinds to plant.")] = "all",
    seed: SeedOption = 0,
    workers: WorkersOption = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", callback=positive, help="The CPU time of each architecture's audit.")
    ] = DEFAULT_TIMEOUT,
    record: Annotated[Path | None, typer.Option("--json", metavar="AUDIT.json", help="Write every trial.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Plant faults in each supported architecture. Exits 1 below 99% caught, or if one is blind to a kind."""
    kinds = parse_names("fault", fault, fault_names())
    if record:
        require_writable(record)
    audits: list[Audit] = []
    with Run(open_registry(registry), RunSettings(Limits(seconds=timeout))) as run:
        plan = plan_audit(run, targets, kinds)
        environment = run.environment()
        print(text.describe_environment(environment), flush=True)
        answers = spread(
            run, lambda worker, name: audit_architecture(worker, name, plan[name], seed), list(plan), workers
        )
        for found in with_progress(answers, len(plan), "audit"):
            audits.append(found)
            for line in describe_misses(found):
                print(line, flush=True)
    print(f"\n{summarise(audits)}")
    if record:
        write_atomically(
            record, AuditRecord(environment=environment, seed=seed, audits=audits).model_dump_json() + "\n"
        )
    raise typer.Exit(audit_exit_code(audits))
