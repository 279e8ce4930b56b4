"""Which faults an audit plants where, and when it has failed."""

from collections.abc import Sequence

from compilezoo.errors import COULD_NOT_RUN, FAILED, UsageError
from compilezoo.protocol.requests import AuditRequest, Compilation, Unanswered
from compilezoo.results.audit import Audit
from compilezoo.results.result import Case
from compilezoo.runner.run import Run
from compilezoo.runner.tools import require_tools_for
from compilezoo.terms import CORE_FAULTS

REQUIRED_SHARE = 0.99


def plan_audit(run: Run, targets: Sequence[str] | None, kinds: Sequence[str]) -> dict[str, list[str]]:
    """Unless classes are named, the scenarios' faults go only into those whose scenarios are compiled."""
    entries = {name: listing.entry for name, listing in run.registry.listings.items()}
    names = run.resolve(targets) if targets else [name for name in entries if entries[name].supports_static_cache]
    require_tools_for(run, [Case(architecture=name, backend="eager") for name in names])
    plan = {
        name: [kind for kind in kinds if targets or entries[name].compiles_scenarios or kind in CORE_FAULTS]
        for name in names
    }
    return {name: faults for name, faults in plan.items() if faults}


def audit_architecture(run: Run, architecture: str, faults: Sequence[str], seed: int) -> Audit:
    entry = run.registry.entry(architecture)
    if entry and entry.out_of_scope:
        return Audit(architecture=architecture, problem=run.registry.reason(entry))
    target = run.target(Case(architecture=architecture, seed=seed))
    compilation = Compilation.up_to("dynamo")
    request = AuditRequest(target=target, faults=faults, limits=run.settings.limits, compilation=compilation)
    if isinstance(trials := run.servers.ask(request), Unanswered):
        return Audit(architecture=architecture, problem=trials.reason)
    return Audit(architecture=architecture, trials=tuple(trials))


def audit_exit_code(audits: Sequence[Audit]) -> int:
    trials = [trial for found in audits for trial in found.trials]
    if any(found.blind_to for found in audits) or sum(trial.caught for trial in trials) < REQUIRED_SHARE * len(trials):
        return FAILED
    if any(found.problem for found in audits):
        return COULD_NOT_RUN
    if not trials:
        raise UsageError("none of these faults applies to these architectures, so nothing was audited")
    return 0
