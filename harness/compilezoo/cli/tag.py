"""`compilezoo tag`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from compilezoo.cli.common import FAILED, ArchitectureArgument, MemoryOption, RegistryOption, TimeoutOption
from compilezoo.errors import HarnessError, UsageError, near_match
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.editing import editing, require_editable
from compilezoo.registry.loading import Registry, open_registry
from compilezoo.registry.schema import Explained
from compilezoo.reports import text
from compilezoo.reports.findings import Judged
from compilezoo.results.merging import merge_files
from compilezoo.results.result import Case, Environment, Result
from compilezoo.runner.plan import Selection, parse_names, parse_scenarios, plan_cases
from compilezoo.runner.verdict import judge
from compilezoo.runner.zoo import Zoo
from compilezoo.terminal import printable
from compilezoo.terms import Backend, Device, Dtype
from compilezoo.workflows.evidence import overrides_change, results_to_tag, with_overrides
from compilezoo.workflows.tagging import Scope, defines_flag, failure_change, pass_change, scope_of

_ONLY = ("variant", "scenario", "device", "backend", "dtype")

Releases = Annotated[str | None, typer.Option(metavar="RANGE", help="Scope the failure to releases, such as '<2.14'.")]


def tag(
    architecture: ArchitectureArgument,
    reason: Annotated[str | None, typer.Option(help="Record the measured failure, with its cause in the code.")] = None,
    cause: Annotated[str | None, typer.Option(help="Name a shared cause. With --reason, create it.")] = None,
    supported: Annotated[bool, typer.Option("--supported", help="Record that the check passes.")] = False,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="A variant of the tiny config.")] = None,
    backend: Annotated[Backend | None, typer.Option(help="By default inductor.")] = None,
    device: Annotated[Device | None, typer.Option(help="By default cpu.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63, metavar="N", help="By default 0.")] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default forward.")] = None,
    dtype: Annotated[Dtype | None, typer.Option(help="By default float32.")] = None,
    only: Annotated[
        str | None, typer.Option(metavar="KEY[,KEY...]", help=f"Scope the failure to this run's {', '.join(_ONLY)}.")
    ] = None,
    transformers: Releases = None,
    torch: Releases = None,
    records: Annotated[
        list[Path] | None, typer.Option("--from", metavar="RUN.json", help="Take the evidence from a run record.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Override the tiny config, and keep the override.")
    ] = None,
) -> None:
    """Run the check or read a run record, write the result into the registry, and show the diff.

    The flag is that of the default variant, the scenario forward and float32 on the CPU. Any other failure, and any
    that --only or a range of releases scopes, becomes a known failure and leaves the flag alone.
    """
    loaded = open_registry(registry)
    explanation = _explanation(loaded, reason, cause, supported)
    own_keys = parse_names("scope", only, _ONLY) if only is not None else []
    releases = _releases(transformers=transformers, torch=torch)
    options = {"variant": variant, "scenario": _one_scenario(scenario), "device": device, "backend": backend}
    run: dict[str, Any] = {k: v for k, v in (options | {"dtype": dtype, "seed": seed}).items() if v is not None}
    if supported and releases:
        raise UsageError("--transformers and --torch scope a failure, and do not go with --supported")
    if config and records:
        raise UsageError("--config needs a fresh measurement, and does not go with --from")
    overrides = overrides_change(config) if config else None
    require_editable(loaded)

    if records:
        record = merge_files(records).record
        results, environment = results_to_tag(record, loaded, architecture, run, supported), record.environment
        results = [result for result in results if _may_record(result, supported, own_keys)] or results
        _require_taggable(loaded, results[0], supported, own_keys, releases)
    else:
        _require_backend(Case(architecture=architecture, **run), supported, own_keys)
        with Zoo(loaded, Limits(seconds=timeout, memory_gb=memory)) as zoo:
            case = _one_case(zoo, architecture, run)
            _require_taggable(loaded, case, supported, own_keys, releases)
            environment = zoo.environment(case.device)
            _require_in_range(releases, environment)
            zoo.registry = with_overrides(zoo, case, overrides) if overrides else loaded
            results = [zoo.run(case)[0]]
    _require_in_range(releases, environment)
    for result in results:
        print(Judged(result, judge(result, result, loaded, environment), loaded).description, end="\n\n", flush=True)
        _require_verdict(result, supported)

    with editing(loaded) as edit:
        if cause and reason:
            edit.add_cause(cause, reason.strip())
        for result in results:
            scope = scope_of(result) | {key: getattr(result, key) for key in own_keys} | releases
            change = (
                failure_change(result, explanation, scope) if explanation else pass_change(result, environment, scope)
            )
            edit.change_entry(result.architecture, result.model_type or "", change)
        if overrides:
            edit.change_entry(results[0].architecture, "", overrides)
        edit.write()
    notes = _notes(edit.registry, results, environment, is_changed=bool(edit.diff()))
    print(printable("\n\n".join(filter(None, [edit.diff(), *notes])) or "The registry already says so."))


def _explanation(registry: Registry, reason: str | None, cause: str | None, supported: bool) -> Explained | None:
    if (reason is None and cause is None) != supported:
        raise UsageError("give exactly one of --reason, --cause and --supported, or a new --cause with its --reason")
    if reason is not None and not any(map(str.isalnum, reason)):
        raise UsageError("--reason must name the cause in the model's code")
    if cause is None:
        return None if supported else Explained(reason=reason)
    if reason is None and cause not in registry.causes:
        raise UsageError(f"unknown cause {cause!r}.{near_match(cause, registry.causes)} To create it, add --reason.")
    if reason is not None and registry.causes.get(cause, reason.strip()) != reason.strip():
        raise UsageError(f"the cause {cause!r} has another reason already. Leave out --reason, or choose a new name")
    if reason is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", cause):
        raise UsageError(f"--cause {cause!r}: a name is made of letters, digits, _ and -")
    return Explained(cause=cause)


def _releases(**ranges: str | None) -> dict[str, str]:
    given = {library: wanted.strip() for library, wanted in ranges.items() if wanted is not None}
    for library, wanted in given.items():
        try:
            SpecifierSet(wanted or "?")
        except InvalidSpecifier:
            raise UsageError(f"--{library} {wanted!r} is not a range of releases, such as '>=5.20,<5.28'") from None
    return given


def _require_in_range(releases: Scope, environment: Environment) -> None:
    for library, wanted in releases.items():
        if Version(version := getattr(environment, library)).base_version not in SpecifierSet(wanted):
            raise UsageError(f"--{library} {wanted!r} leaves out {version}, from which the evidence comes")


def _one_scenario(names: str | None) -> str | None:
    scenario, *others = [None] if names is None else parse_scenarios(names)
    if others:
        raise UsageError("name one scenario; tagged one by one, those that fail alike share one known failure")
    return scenario


def _one_case(zoo: Zoo, architecture: str, run: Mapping[str, Any]) -> Case:
    asked = Case(architecture=architecture, **run)
    selection = Selection(
        [architecture],
        asked.device,
        asked.backend,
        scenarios=[asked.scenario],
        dtype=asked.dtype,
        seed=asked.seed,
        variant=asked.variant,
    )
    case, *others = plan_cases(zoo, selection)
    if any(other.dtype != case.dtype for other in others):
        raise UsageError(f"the scenario {case.scenario} runs in several dtypes; name one with --dtype")
    if others:
        names = ", ".join(each.name for each in (case, *others))
        raise UsageError(f"that stands for several classes or variants; name one of {names}")
    return case


def _may_record(case: Case, supported: bool, own_keys: Sequence[str]) -> bool:
    is_core = (case.scenario, case.dtype) == ("forward", "float32")
    return not (supported and is_core and not own_keys and case.backend != "inductor")


def _require_backend(case: Case, supported: bool, own_keys: Sequence[str]) -> None:
    if not _may_record(case, supported, own_keys):
        raise UsageError("--supported needs the backend inductor, by which the flag is defined")


def _require_taggable(
    registry: Registry, case: Case, supported: bool, own_keys: Sequence[str], releases: Scope
) -> None:
    _require_backend(case, supported, own_keys)
    if (scope_of(case) or own_keys or releases) and case.architecture not in registry.listings:
        raise UsageError(f"{case.architecture} has no entry yet; tag it on the CPU first, without a scope")


def _require_verdict(result: Result, supported: bool) -> None:
    if not result.was_checked:
        advice = ". If the tiny config is at fault, add --config KEY=VALUE" if result.outcome == "error" else ""
        raise HarnessError(f"the check reached no verdict, so the registry is unchanged{advice}")
    if supported and result.outcome != "pass":
        print("Not tagged as supported: the check did not pass at the first attempt. The registry is unchanged.")
        if result.outcome == "fail":
            print('To record the failure, give --reason "..." in place of --supported.')
        raise typer.Exit(FAILED)


def _notes(registry: Registry, results: Sequence[Result], environment: Environment, is_changed: bool) -> list[str]:
    notes = []
    is_reference = registry.is_reference(environment.transformers, environment.torch)
    if is_changed and not is_reference:
        notes.append(f"Measured on {text.describe_environment(environment)}: not the registry's reference versions.")
    for result in results:
        entry = registry.listings[result.architecture].entry
        if not judge(result, result, registry, environment).agrees:
            notes.append(f"The entry's flag still disagrees with {text.label(result)}. Only its own run changes it.")
        elif is_reference and defines_flag(result) and entry.supports_static_cache and not result.passed:
            notes.append(
                "This is the run that defines the flag, which stays true. Without a scope, `tag` sets it false."
            )
    return notes
