"""Which faults an audit plants where, and when it has failed."""

from collections.abc import Sequence

from compilezoo.errors import COULD_NOT_RUN, FAILED, UsageError
from compilezoo.results.audit import Audit
from compilezoo.results.result import Case
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import CORE_FAULTS, FaultKind

REQUIRED_SHARE = 0.99


def plan_audit(zoo: Zoo, targets: Sequence[str] | None, kinds: Sequence[FaultKind]) -> dict[str, list[FaultKind]]:
    """Unless classes are named, the scenarios' faults go only into those whose scenarios are compiled."""
    entries = {name: listing.entry for name, listing in zoo.registry.listings.items()}
    names = zoo.resolve(targets) if targets else [name for name in entries if entries[name].supports_static_cache]
    zoo.require_tools_for([Case(architecture=name, backend="eager") for name in names])
    plan = {
        name: [kind for kind in kinds if targets or entries[name].compiles_scenarios or kind in CORE_FAULTS]
        for name in names
    }
    return {name: faults for name, faults in plan.items() if faults}


def audit_exit_code(audits: Sequence[Audit]) -> int:
    trials = [trial for found in audits for trial in found.trials]
    if any(found.blind_to for found in audits) or sum(trial.caught for trial in trials) < REQUIRED_SHARE * len(trials):
        return FAILED
    if any(found.problem for found in audits):
        return COULD_NOT_RUN
    if not trials:
        raise UsageError("none of these faults applies to these architectures, so nothing was audited")
    return 0
