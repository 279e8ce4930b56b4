"""An audit as text."""

from collections.abc import Sequence

from compilezoo.catalogue import fault_names
from compilezoo.results.audit import Audit
from compilezoo.terminal import one_line
from compilezoo.terms import CORE_FAULTS


def describe_misses(audit: Audit) -> list[str]:
    lines = [f"{audit.architecture}: not audited: {one_line(audit.problem)}"] if audit.problem else []
    for trial in audit.trials:
        if not trial.caught:
            site = f" in {trial.site}" if trial.site else ""
            verb = "is blind to" if trial.kind in audit.blind_to else "misses"
            lines.append(f"{audit.architecture} {verb} {trial.kind}{site} (gap {trial.gap or 0:.1g})")
    return lines


def summarise(audits: Sequence[Audit]) -> str:
    def row(name: str, kinds: Sequence[str]) -> str:
        by_architecture = [[trial for trial in audit.trials if trial.kind in kinds] for audit in audits]
        trials = [trial for each in by_architecture for trial in each]
        counts = (sum(trial.caught for trial in trials), sum(trial.caught_by_tokens for trial in trials))
        shares = "".join(f"{count:>8} {count / len(trials):>6.1%}" if trials else f"{'-':>15}" for count in counts)
        if kinds[0] not in CORE_FAULTS:
            shares = shares[:15]  # the tokens-only test has no scenarios
        return f"{name:<26}{sum(map(bool, by_architecture)):>14}{len(trials):>9}{shares}"

    head = f"{'fault':<26}{'architectures':>14}{'planted':>9}{'caught':>15}{'tokens only':>15}"
    planted = [trial for audit in audits for trial in audit.trials]
    lines = [head]
    for total, group in (("all", CORE_FAULTS), ("scenarios", fault_names()[len(CORE_FAULTS) :])):
        if kinds := [kind for kind in group if any(trial.kind == kind for trial in planted)]:
            lines += [*(row(kind, [kind]) for kind in kinds), row(total, kinds), ""]
    if placed := [trial.module == trial.planted_in for trial in planted if trial.planted_in]:
        share = f"{sum(placed)} of the {len(placed)} faults that lie in one ({sum(placed) / len(placed):.1%})"
        lines.append(f"The check names the module of {share}.")
    return "\n".join(lines).rstrip()
