"""Brings the registry in line with a run on new releases, as far as that takes no new reason."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from packaging.version import Version

from compilezoo.errors import COULD_NOT_RUN, FAILED, UsageError
from compilezoo.registry.editing import RegistryEdit, editing, set_keys
from compilezoo.registry.loading import LIKE, Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, ReferenceVersions
from compilezoo.reports.findings import Judged, case_name, judge_all
from compilezoo.reports.text import describe_environment
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Environment, Result
from compilezoo.runner.plan import ALL, Selection, cases_of_cause, parse_scenarios, plan_cases
from compilezoo.runner.run import Run
from compilezoo.runner.tools import require_tools_for
from compilezoo.runner.verdict import judge
from compilezoo.terminal import some
from compilezoo.terms import Backend
from compilezoo.workflows.proposals import Proposals
from compilezoo.workflows.recording import Recording, by_run, defines_flag, has_other_config, is_flagged_run


@dataclass
class Upgrade:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # new failures, recorded with the causes that were proposed
    measured: list[str] = field(default_factory=list)  # cases that only rules spoke of, and that now have their rows
    upstream_changed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # gone from transformers, in a folder that is not being edited
    newer: list[str] = field(default_factory=list)  # lacking only because the run's transformers is older
    needed: list[str] = field(default_factory=list)  # gone too, but other entries use their overrides
    not_run: list[str] = field(default_factory=list)
    unmeasured: list[str] = field(default_factory=list)  # the run holds no verdict on their flag
    open: list[Judged] = field(default_factory=list)  # where the edited registry still disagrees
    advanced: tuple[ReferenceVersions, ReferenceVersions] | None = None  # the old and the new reference versions
    is_installed: bool = True  # whether the run's transformers is, so that its classes are known

    @property
    def exit_code(self) -> int:
        if self.needed or any(item.result.was_checked for item in self.open):
            return FAILED
        return COULD_NOT_RUN if self.open or self.unmeasured else 0


def selection_to_sync(
    targets: Sequence[str] | None, scenarios: str | None, backend: Backend | None, cause: str | None
) -> Selection:
    """Selects by default the run that defines the flags. A cause brings its own scenarios and backends."""
    if cause is None:
        scenarios, backend = scenarios or "forward", backend or "inductor"
    return Selection(
        targets or None, "cpu", backend, scenarios=parse_scenarios(scenarios or ALL), variant=ALL, cause=cause
    )


def synchronise(
    run: Run, record: RunRecord, selection: Selection, *, accepts: bool, writes: bool
) -> tuple[RegistryEdit, Upgrade]:
    discovered = run.discovered() if is_installed(run, record) else None
    if targets := selection.architectures:
        record = only_of(record, targets, run)
    if cause := selection.cause:
        record = only_of_cause(record, cause, run.registry)
    with editing(run.registry) as edit:
        upgrade = apply_upgrade(edit, record, discovered, whole=not targets, needs_flags=not cause, accepts=accepts)
        if writes:
            edit.write()
    return edit, upgrade


def apply_upgrade(
    edit: RegistryEdit,
    record: RunRecord,
    discovered: Collection[str] | None,
    whole: bool = True,
    needs_flags: bool = True,
    accepts: bool = False,
) -> Upgrade:
    """`discovered` holds the classes of the record's transformers, where that is the installed one."""
    before = edit.registry
    environment = record.environment
    upgrade = Upgrade(is_installed=discovered is not None)
    listed = {name for name, listing in before.listings.items() if listing.entry.module == "transformers"}
    in_record = {result.architecture for result in record.results}
    whole = whole and needs_flags
    in_view = listed | set(discovered or ()) if whole else in_record
    gone = {result.architecture for result in record.results if result.skip and result.skip.kind == "no_such_class"}
    gone = in_view & listed & (gone if discovered is None else listed - set(discovered))
    # A record may also hold checks of a user's own classes and checkpoints, which have no entry and need none.
    foreign = set() if discovered is None else in_record - before.listings.keys() - set(discovered)
    left_out = gone | foreign
    results = [each for each in record.results if each.architecture not in left_out and _has_variant(before, each)]

    proposals = Proposals(before, environment) if accepts else None
    for run in by_run(results):
        _record_run(edit, run, environment, upgrade, proposals)
    _record_upstream_flags(edit, results, upgrade)
    if Version(environment.transformers) < Version(before.reference_versions.transformers):
        upgrade.newer = sorted(gone)
    else:
        _remove(edit, gone, upgrade)

    measured = {
        result.architecture
        for result in results
        if defines_flag(result) and (result.outcome != "not_run" or _needs_packages(before, result.architecture))
    }
    unlisted = {result.architecture for result in results} - edit.registry.listings.keys()
    upgrade.unmeasured = sorted((in_view | unlisted) - left_out - measured) if needs_flags else []
    upgrade.not_run = [result.architecture for result in results if result.outcome == "not_run"]
    if whole and not upgrade.unmeasured and not upgrade.newer:
        versions = ReferenceVersions(
            transformers=Version(environment.transformers).public, torch=Version(environment.torch).public
        )
        if versions != before.reference_versions:
            edit.set_reference_versions(versions)
            upgrade.advanced = before.reference_versions, versions
    judged = judge_all(record.model_copy(update={"results": results}), edit.registry)
    upgrade.open = [item for item in judged if not item.verdict.agrees or _still_lacks_an_entry(item)]
    return upgrade


def _record_run(
    edit: RegistryEdit, run: Sequence[Result], environment: Environment, upgrade: Upgrade, proposals: Proposals | None
) -> None:
    """Nothing is written of a run that is in doubt, or that has a failure without a cause."""
    first = run[0]
    entry = edit.registry.entry(first.architecture)
    if any(result.outcome in ("flaky", "error", "not_run") or has_other_config(result) for result in run):
        return
    if is_flagged_run(first) and not any(defines_flag(result) and result.was_checked for result in run):
        return
    if not is_flagged_run(first) and (entry is None or entry.supports_static_cache is None):
        return
    explanations = []
    for result in run:
        for failure in judge(result, result, edit.registry, environment).unexpected:
            proposed = proposals.cause_of(result, failure) if proposals else None
            if proposed is None:
                return
            explanations.append((failure, proposed))
    recording = Recording(edit, run, environment, explanations)
    if not recording.write():
        return
    after = edit.registry.listings[first.architecture].entry
    if explanations:
        upgrade.accepted.append(case_name(first))
    elif entry is None:
        upgrade.added.append(case_name(first))
    elif recording.has_withdrawn or after.supports_static_cache != entry.supports_static_cache:
        upgrade.fixed.append(case_name(first))
    else:
        upgrade.measured.append(case_name(first))


def _record_upstream_flags(edit: RegistryEdit, results: Sequence[Result], upgrade: Upgrade) -> None:
    for result in results:
        entry = edit.registry.entry(result.architecture)
        if entry and {result.upstream_flag, entry.upstream_flag} == {True, False}:
            values = {"upstream_flag": result.upstream_flag}
            edit.change_entry(result.architecture, "", partial(set_keys, values=values))
            upgrade.upstream_changed.append(f"{result.architecture} (now {str(result.upstream_flag).lower()})")


def _has_variant(registry: Registry, result: Result) -> bool:
    entry = registry.entry(result.architecture)
    return result.variant in (DEFAULT_VARIANT, *(entry.variants if entry else ()))


def _needs_packages(registry: Registry, architecture: str) -> bool:
    return (entry := registry.entry(architecture)) is not None and bool(entry.requires)


def _still_lacks_an_entry(item: Judged) -> bool:
    return defines_flag(item.result) and item.result.architecture not in item.registry.listings


def _remove(edit: RegistryEdit, gone: set[str], upgrade: Upgrade) -> None:
    listings = edit.registry.listings
    upgrade.kept = sorted(name for name in gone if listings[name].path.parent != edit.folder)
    doomed = gone - set(upgrade.kept)
    # An entry that stays for another's sake may in turn need a third.
    uses = [(name, other) for name, listing in listings.items() for other in _likes(listing.entry.model_dump())]
    while needed := {other: name for name, other in uses if other in doomed and name not in doomed}:
        upgrade.needed += [f"{other} (by {name})" for other, name in sorted(needed.items())]
        doomed -= needed.keys()
    upgrade.removed = sorted(doomed)
    for name in upgrade.removed:
        edit.remove_entry(name)


def _likes(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _likes(value)
        elif key == LIKE:
            yield value


def is_regression(item: Judged) -> bool:
    """A failure that a measured class did not have on the reference versions."""
    entry = item.registry.entry(item.result.architecture)
    was_measured = entry is not None and entry.supports_static_cache is not None
    return was_measured and item.verdict.status == "unexpected failure"


def is_installed(run: Run, record: RunRecord, with_torch: bool = False) -> bool:
    theirs, ours = record.environment, run.environment()
    same = (theirs.transformers, theirs.transformers_commit) == (ours.transformers, ours.transformers_commit)
    return same and (not with_torch or theirs.torch == ours.torch)


def only_of(record: RunRecord, targets: Sequence[str], run: Run) -> RunRecord:
    in_record = {result.architecture for result in record.results}
    names = {name for target in targets for name in ([target] if target in in_record else run.resolve([target]))}
    if lacking := sorted(names - in_record):
        raise UsageError(f"the run record has no result for {some(lacking, 12)}")
    return record.model_copy(update={"results": [each for each in record.results if each.architecture in names]})


def only_of_cause(record: RunRecord, cause: str, registry: Registry) -> RunRecord:
    wanted = {(case.name, case.scenario) for case in cases_of_cause(registry, cause, ("cpu", "cuda"))}
    if not (results := [each for each in record.results if (each.name, each.scenario) in wanted]):
        raise UsageError(f"the run record has no case of the cause {cause!r}")
    return record.model_copy(update={"results": results})


def cases_to_measure(run: Run, selection: Selection, earlier: RunRecord | None) -> list[Case]:
    if earlier and not is_installed(run, earlier, with_torch=True):
        theirs, ours = describe_environment(earlier.environment), describe_environment(run.environment())
        raise UsageError(f"--measure cannot add to a run on {theirs} with {ours}")
    done = {result.key for result in earlier.results} if earlier else set()
    # Only Inductor can vouch for a flag.
    cases = (
        each.model_copy(update={"backend": "inductor"}) if each.is_core else each for each in plan_cases(run, selection)
    )
    left = [case for case in dict.fromkeys(cases) if case.key not in done]
    require_tools_for(run, left)
    return left
