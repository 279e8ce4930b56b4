"""What `tag` may record, and from which evidence."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from compilezoo.errors import HarnessError, UsageError, near_match
from compilezoo.protocol.requests import Limits
from compilezoo.protocol.source import own_target
from compilezoo.registry.editing import RegistryEdit, editing
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, SCOPE_KEYS, Explained, Pin
from compilezoo.reports.findings import Judged, judge_all
from compilezoo.reports.text import describe_environment, label
from compilezoo.results.merging import merge_files
from compilezoo.results.result import Case, Environment, Failure, Result, pins_of
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import one_case
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.verdict import Verdict, judge
from compilezoo.terms import BUILT_IN_BACKENDS
from compilezoo.workflows.evidence import Change, results_to_tag, trial_registry
from compilezoo.workflows.recording import Recording, Scope, defines_flag, has_other_config, is_flagged_run

SCOPES = ("variant", "scenario", "device", "backend", "dtype")


@dataclass(frozen=True)
class Tagging:
    registry: Registry
    architecture: str
    run: Mapping[str, Any]  # the fields of a case that were given
    explanation: Explained | None  # None: record a pass
    new_reason: str | None = None  # of the explanation's cause
    own_scopes: Sequence[str] = ()  # the failure holds only for this run's value of each
    releases: Scope = field(default_factory=dict)
    overrides: Change | None = None

    def from_records(self, paths: Sequence[Path]) -> list[Judged]:
        record = merge_files(paths).record
        results = results_to_tag(record, self.registry, self.architecture, self.run, self.explanation is None)
        results = list(filter(self._may_record, results)) or results
        results = [each for each in results if each is results[0] or not own_target(each.variant)]
        self._require_taggable(results[0], record.environment)
        if any(map(has_other_config, results)):
            raise UsageError("the record's result is of a run with --config. Give that to `tag`, in place of --from")
        return judge_all(record.model_copy(update={"results": results}), self.registry)

    def measured(self, limits: Limits) -> list[Judged]:
        asked = Case(architecture=self.architecture, **self.run)
        self._require_backend(asked)
        with Run(self.registry, RunSettings(limits)) as zoo:
            case = one_case(zoo, asked)
            self._require_taggable(case, zoo.environment(case.device))
            registry = trial_registry(zoo, case, self.overrides) if self.overrides else self.registry
            result, _ = run_case(replace(zoo, registry=registry), case)
            return [Judged(result, judge(result, result, self.registry, zoo.environment(case.device)), self.registry)]

    def is_contradicted_by(self, item: Judged) -> bool:
        """A run that fails only as recorded still shows which recorded failures are gone."""
        if not item.result.was_checked:
            advice = ""
            if item.result.outcome == "error":
                advice = ". If the tiny config is at fault, add --config KEY=VALUE"
            raise HarnessError(f"the check reached no verdict, so the registry is unchanged{advice}")
        is_healed_in_part = item.result.outcome == "fail" and item.verdict.status == "unexpected pass"
        return self.explanation is None and item.result.outcome != "pass" and not is_healed_in_part

    def write(self, items: Sequence[Judged]) -> list[str]:
        """Records the results. Returns the diff, and notes on what the registry still does not say."""
        environment = items[0].verdict.environment
        assert environment
        with editing(self.registry) as edit:
            if self.explanation and self.explanation.cause and self.new_reason:
                edit.add_cause(self.explanation.cause, self.new_reason.strip())
            for index, item in enumerate(items):
                self._record(edit, item.result, environment, is_first=not index)
            if self.overrides:
                edit.change_entry(items[0].result.architecture, "", self.overrides)
            edit.write()
        on_reference_versions = edit.registry.has_reference_versions(environment.transformers, environment.torch)
        elsewhere = f"Measured on {describe_environment(environment)}: not the registry's reference versions."
        notes = (_note(edit.registry, item.result, environment, on_reference_versions) for item in items)
        diff = edit.diff()
        parts = [diff]
        if diff and not on_reference_versions:
            parts.append(elsewhere)
        return list(filter(None, [*parts, *notes]))

    def _record(self, edit: RegistryEdit, result: Result, environment: Environment, *, is_first: bool) -> None:
        verdict = judge(result, result, edit.registry, environment)
        if self.explanation is None:
            Recording(edit, [result], environment, withdraws_chance=True).write()
            return
        if not (is_first or verdict.unexpected):  # the rows of a wider run have explained it since
            return
        failures = _to_explain(result, verdict)
        explanations = [(failure, self.explanation) for failure in failures]
        Recording(edit, [result], environment, explanations, self._narrower(result)).write()

    def _narrower(self, case: Case) -> Scope:
        scope = {key: getattr(case, key) for key in self.own_scopes if key in SCOPE_KEYS} | dict(self.releases)
        # Every row is of one scenario and variant. On the flag's own run, some scope must keep it apart from the flag.
        return {"dtype": case.dtype} if self.own_scopes and not scope and is_flagged_run(case) else scope

    def _may_record(self, case: Case) -> bool:
        is_weaker = case.backend in BUILT_IN_BACKENDS and case.backend != "inductor" and not case.compile
        return not (self.explanation is None and case.is_core and not self.own_scopes and is_weaker)

    def _require_backend(self, case: Case) -> None:
        if not self._may_record(case):
            raise UsageError("--supported needs the backend inductor, by which the flag is defined")

    def _require_taggable(self, case: Case, environment: Environment) -> None:
        self._require_backend(case)
        entry = self.registry.entry(case.architecture)
        if entry is None and (self.own_scopes or self.releases or not is_flagged_run(case)):
            raise UsageError(f"{case.architecture} has no entry yet; tag it on the CPU first, without a scope")
        if entry and case.variant not in (DEFAULT_VARIANT, *entry.variants):
            hint = near_match(case.variant, entry.variants)
            raise UsageError(f"{case.architecture}: the result is of the unknown variant {case.variant!r}.{hint}")
        for library, wanted in self.releases.items():
            if Version(version := getattr(environment, library)).base_version not in SpecifierSet(wanted):
                raise UsageError(f"--{library} {wanted!r} leaves out {version}, from which the evidence comes")


def _to_explain(result: Result, verdict: Verdict) -> list[Failure]:
    """The result's leading failure, in every part and call in which it is new. If it is not new, in all of them."""
    if result.outcome != "fail" or result.failure is None or (signature := result.failure.signature) is None:
        raise UsageError(f"{result.architecture} did not fail with {result.backend}, so there is nothing to record")
    if any(failure.signature != signature for failure in result.earlier_failures):
        raise UsageError(f"{result.architecture} fails differently on each attempt, so no one failure can be recorded")
    alike = [failure for failure in result.failures if failure.signature == signature]
    return [failure for failure in alike if failure in verdict.unexpected] or alike


def _note(registry: Registry, result: Result, environment: Environment, on_reference_versions: bool) -> str:
    verdict = judge(result, result, registry, environment)
    if verdict.unexpected:
        others = "; ".join(map(Pin.describe, pins_of(verdict.unexpected)))
        return f"It also fails in another way, which needs a reason of its own. Run `tag` again for: {others}"
    if not verdict.agrees:
        return f"The entry's flag still disagrees with {label(result)}. Only its own run changes it."
    is_true = registry.listings[result.architecture].entry.supports_static_cache
    if on_reference_versions and defines_flag(result) and is_true and not result.passed:
        return "This is the run that defines the flag, which stays true. Without a scope, `tag` sets it false."
    return ""


def parse_explanation(registry: Registry, reason: str | None, cause: str | None, supported: bool) -> Explained | None:
    if (reason is None and cause is None) != supported:
        raise UsageError("give exactly one of --reason, --cause and --supported, or a new --cause with its --reason")
    if reason is not None and not any(map(str.isalnum, reason)):
        raise UsageError("--reason must name the cause in the model's code")
    if cause is None:
        return None if supported else Explained(reason=reason)
    cause = registry.cause_named(cause) or cause
    if reason is None and cause not in registry.causes:
        raise UsageError(f"unknown cause {cause!r}.{near_match(cause, registry.causes)} To create it, add --reason.")
    if reason is not None and registry.causes.get(cause, reason.strip()) != reason.strip():
        raise UsageError(f"the cause {cause!r} has another reason already. Leave out --reason, or choose a new name")
    if reason is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", cause):
        raise UsageError(f"--cause {cause!r}: a name is made of letters, digits, _ and -")
    return Explained(cause=cause)


def parse_releases(**ranges: str | None) -> dict[str, str]:
    given = {library: wanted.strip() for library, wanted in ranges.items() if wanted is not None}
    for library, wanted in given.items():
        try:
            SpecifierSet(wanted or "?")
        except InvalidSpecifier:
            raise UsageError(f"--{library} {wanted!r} is not a range of releases, such as '>=5.20,<5.28'") from None
    return given
