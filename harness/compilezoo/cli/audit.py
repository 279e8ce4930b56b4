"""`compilezoo audit`: can the check fail?"""

from pathlib import Path
from typing import Annotated, get_args

import typer

from compilezoo.cli.common import (
    COULD_NOT_RUN,
    FAILED,
    RegistryOption,
    SeedOption,
    TargetsArgument,
    TimeoutOption,
    WorkersOption,
)
from compilezoo.cli.progress import with_progress
from compilezoo.errors import UsageError
from compilezoo.files import require_writable, write_atomically
from compilezoo.protocol.requests import DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.reports.audit import describe_misses, summarise
from compilezoo.results.audit import Audit, AuditRecord
from compilezoo.runner.plan import parse_names
from compilezoo.runner.pool import spread
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import CORE_FAULTS, FaultKind

REQUIRED_SHARE = 0.99


def audit(
    targets: TargetsArgument = None,
    fault: Annotated[str, typer.Option(metavar="NAME[,NAME...]|all", help="The kinds to plant.")] = "all",
    seed: SeedOption = 0,
    workers: WorkersOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    record: Annotated[Path | None, typer.Option("--json", metavar="AUDIT.json", help="Write every trial.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Plant faults in each supported architecture. Exits 1 below 99% caught, or if one is blind to a kind."""
    kinds: list[FaultKind] = parse_names("fault", fault, get_args(FaultKind))
    if record:
        require_writable(record)
    audits: list[Audit] = []
    with Zoo(open_registry(registry), Limits(seconds=timeout)) as zoo:
        supported = [name for name, listing in zoo.registry.listings.items() if listing.entry.supports_static_cache]
        names = zoo.resolve(targets) if targets else supported

        def kinds_for(name: str) -> list[FaultKind]:
            entry = zoo.registry.entry(name)
            has_scenarios = bool(targets) or (entry is not None and entry.compiles_scenarios)
            return [kind for kind in kinds if has_scenarios or kind in CORE_FAULTS]

        names = list(filter(kinds_for, names))
        environment = zoo.environment()
        print(text.describe_environment(environment), flush=True)
        answers = spread(zoo, lambda worker, name: worker.audit(name, kinds_for(name), seed), names, workers)
        for found in with_progress(answers, len(names), "audit"):
            audits.append(found)
            for line in describe_misses(found):
                print(line, flush=True)
    print(f"\n{summarise(audits)}")
    if record:
        write_atomically(
            record, AuditRecord(environment=environment, seed=seed, audits=audits).model_dump_json() + "\n"
        )

    trials = [trial for found in audits for trial in found.trials]
    if any(found.blind_to for found in audits) or sum(trial.caught for trial in trials) < REQUIRED_SHARE * len(trials):
        raise typer.Exit(FAILED)
    if any(found.problem for found in audits):
        raise typer.Exit(COULD_NOT_RUN)
    if not trials:
        raise UsageError("none of these faults applies to these architectures, so nothing was audited")
