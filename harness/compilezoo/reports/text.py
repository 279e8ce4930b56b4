"""Results as a person reads them in a terminal or a CI log."""

from collections import Counter
from collections.abc import Sequence

from packaging.version import Version

from compilezoo.catalogue.built_in import OWN_CALLS
from compilezoo.protocol.source import own_target
from compilezoo.registry.loading import CAUSES_FILE, Registry
from compilezoo.reports.commands import command, fix_command, on_its_releases
from compilezoo.reports.own_calls import shipping_rows, text_rows
from compilezoo.results.result import Case, Environment, Failure, Result, pins_of
from compilezoo.runner.expectations import NOT_MEASURED
from compilezoo.runner.verdict import Verdict, causes_with_fixes
from compilezoo.terminal import Row, block, counted, one_line, some
from compilezoo.terms import OUTCOMES, FailureKind, PathName, Stage, path_of

_TITLES: dict[FailureKind, str] = {
    "mismatch": "the output differs from the reference",
    "graph_break": "tracing stops",
    "recompile": "it compiles again",
    "never_compiled": "generate() does not compile the decode step",
    "exception": "generate() raises",
    "memory": "it holds too much memory",
    "crash": "the process crashed",
    "timeout": "timed out",
    "not_captured": "CUDA graphs would not capture the decode step",
}
_PATHS: dict[PathName, str] = {
    "dynamic_cache": "the default cache",
    "static_cache": "the static cache",
    "compiled": "compiled",
}
_STAGES: dict[Stage, str] = {
    "dynamic_cache": "already wrong with the default cache",
    "static_cache": "already wrong without torch.compile",
    "dynamo": "it does not show without torch.compile",
    "aot": "right under Dynamo alone; wrong after AOTAutograd",
    "inductor": "right under aot_eager; wrong with Inductor",
    "cudagraphs": "right with Inductor; wrong with CUDA graphs",
    "backend": "right under Dynamo alone; wrong with this backend",
}
_GUARDS_SHOWN = 3
READS_SCALARS = "the graph reads scalars back (.item() or .tolist()); without fullgraph it breaks there"


def label(case: Case) -> str:
    return f"[{case.scenario}, {case.device}, {case.compiler}, {case.dtype}, seed {case.seed}]"


def describe_environment(environment: Environment) -> str:
    edits = ", edited" if environment.transformers_edits else ""
    commit = f" ({environment.transformers_commit[:9]}{edits})" if environment.transformers_commit else ""
    versions = (
        f"transformers {environment.transformers}{commit}, torch {environment.torch}, Python {environment.python}"
    )
    return f"{versions}, {environment.gpu or 'no GPU used'}"


def count_outcomes(results: Sequence[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    expected = sum(result.outcome == "fail" and result.expected for result in results)
    return ", ".join(
        f"{counts[outcome]} {outcome}" + (f" ({expected} as recorded)" if outcome == "fail" and counts[outcome] else "")
        for outcome in OUTCOMES
    )


def describe(
    result: Result, verdict: Verdict, registry: Registry, *, advise: bool = True, overclaims: bool = False
) -> str:
    """Describes a result by a title, the evidence, and what to do next."""
    alike = _shown_together(result, verdict)
    rows = failure_rows(result, result.failure, alike) if result.failure else _pass_rows(result)
    rows += _further_failures(result, verdict)
    if result.edited:
        rows.append(("edited", f"it executed {some(result.edited, 6)}"))
    skipped = tuple(f"{part.name}: " for part in result.parts if part.skip and verdict.unexpected)
    rows += [("note", note) for note in result.notes if not note.startswith(skipped)]
    if result.reads_scalars:
        rows.append(("note", READS_SCALARS))
    rows += [
        (f"attempt {number}", f"{failure.pin or failure.kind}: {one_line(failure.message)}")
        for number, failure in enumerate(result.earlier_failures, start=1)
        if not (result.failure and result.failure.pin == failure.pin)
    ]
    if result.failure and result.attempts > 1:
        rows.append(("attempts", f"failed all {result.attempts}, each in a fresh process"))
    for cause, is_recorded in causes_with_fixes(result, verdict, registry).items():
        offer = "a verified one exists" if registry.has_verified_fix(cause) else "one exists"
        if not is_recorded:
            offer = "a failure like it has one"
        rows.append(("fix", f"{offer}: {fix_command(cause, registry)}"))
        if caveat := registry.fix_caveat(cause):
            rows.append(("", caveat))
    if overclaims:
        rows.append(("upstream", "_can_compile_fullgraph is True. Have it corrected, or list the disagreement with"))
        rows.append(("", "`upstream_flag = true` beside `supports_static_cache = false`, as `compilezoo tag` does"))
    if own := own_target(result.variant):
        return _describe_own(result, verdict, registry, rows, *own)
    if advise:
        rows += _advice(result, verdict, registry)
    return block(f"{result.name}: {_title(result, verdict)}   {label(result)}", rows)


def _further_failures(result: Result, verdict: Verdict) -> list[Row]:
    """Lists the failures that the first rows leave out."""
    shown = _shown_together(result, verdict)
    others = [failure for failure in result.failures if failure not in shown]
    new = [failure for failure in others if failure in verdict.unexpected]
    recorded = [] if verdict.unexpected else others  # they would only distract from a new failure
    return [
        *(("also", f"{pin.describe()} (new)") for pin in pins_of(new)),
        *(("also", f"{pin.describe()} (recorded)") for pin in pins_of(recorded)),
    ]


def _shown_together(result: Result, verdict: Verdict) -> list[Failure]:
    """Returns the failures with the leading one's symptom. Where that is new, only the new ones count."""
    signature = result.failure.signature if result.failure else None
    return [failure for failure in verdict.unexpected or result.failures if failure.signature == signature]


def _describe_own(result: Result, verdict: Verdict, registry: Registry, rows: list[Row], origin: str, name: str) -> str:
    """A user's own model has no entry to mend, and its architecture's matters only where it explains the failure."""
    if verdict.recorded and verdict.status == "known failure":
        rows.append(("known", f"of this architecture: {verdict.recorded.reason}"))
    is_from_command = origin != "object" and (
        result.scenario != OWN_CALLS.name or (result.options and result.options.arguments)
    )
    if result.outcome in ("fail", "flaky", "error") and is_from_command:
        rows.append(("reproduce", _command("check", result, verdict, registry)))
    if result.outcome == "error" and origin == "config":
        rows.append(("to mend", "if the config cannot be shrunk, check the checkpoint itself with --real-weights"))
    rows += shipping_rows(result)
    how = {"config": f" ({result.architecture}, shrunk)", "weights": f" ({result.architecture}, real weights)"}
    return block(f"{name}{how.get(origin, '')}: {_title(result, Verdict('pass'))}   {label(result)}", rows)


def failure_title(case: Case, failure: Failure) -> str:
    if case.scenario == "capture" and failure.kind in ("not_captured", "graph_break"):
        return f"prediction: {_TITLES['not_captured']}"
    if failure.symptom == "no_static_cache":
        return "generate() does not use the static cache"
    if failure.kind == "mismatch" and case.is_core:
        return f"{'the static cache' if case.backend == 'none' else 'compiled output'} differs from eager"
    return "ran out of memory" if failure.kind == "memory" and not failure.symptom else _TITLES[failure.kind]


def _title(result: Result, verdict: Verdict) -> str:
    if result.outcome == "error":
        return "harness error, no verdict on the model"
    if verdict.status == "unexpected pass" and not result.passed:
        return "a failure that the registry expects does not show"
    if result.failure:
        return failure_title(result, result.failure)
    if verdict.status == "unexpected pass":
        return f"passes, but the registry {'expects a failure' if verdict.recorded else 'has no flag for it'}"
    titles = {"pass": "compiled output matches eager", "flaky": "flaky: failed, then passed with the same seed"}
    if result.scenario == "capture":
        titles["pass"] = "prediction: CUDA graphs would capture the decode step"
    elif not result.is_core:
        titles["pass"] = "agrees with the reference"
    elif result.backend == "none":
        titles["pass"] = "the static cache matches eager"
    return titles.get(result.outcome, result.outcome.replace("_", " "))


def _pass_rows(result: Result) -> list[Row]:
    if not result.passed:
        return []
    rows = [("inputs", ", ".join(result.inputs))]
    if result.is_core:
        rows.append(("graphs", _graphs(result) or "none: only the static cache was checked"))
        if "cudagraphs" in result.stages:
            rows.append(("replays", f"{result.counters['cuda_replays']} of CUDA graphs"))
    else:
        paths = [_path_title(stage) for stage in result.paths]
        if result.graphs:
            paths[-1] += f" ({counted(result.graphs, 'graph')})"
        rows.append(("paths", ", ".join(paths)))
        if parts := dict.fromkeys(part.name for part in result.parts if not part.skip):
            rows.append(("parts", ", ".join(parts)))
    if result.max_gap is not None:
        rows.append(("logit gap", f"at most {result.max_gap:.1g} of the spread"))
    sizes = "{0.call}: peak {0.peak:,} bytes, cache {0.cache:,}, retained {0.retained:,}"
    return [*rows, *(("memory", sizes.format(use)) for use in result.memory)]


def _path_title(stage: Stage) -> str:
    return _PATHS.get(path_of(stage), stage)


def _graphs(result: Result) -> str:
    return ", ".join(f"{call.graphs} in call {number}" for number, call in enumerate(result.calls, start=1))


def brief_rows(failure: Failure) -> list[Row]:
    rows = [("message", one_line(failure.message)[:300])]
    if failure.where:
        rows.append(("where", failure.where))
    return rows


def failure_rows(result: Result, failure: Failure, alike: Sequence[Failure] = ()) -> list[Row]:
    parts = dict.fromkeys(each.part for each in (failure, *alike) if each.part)
    place = ", ".join(parts) or failure.during
    if parts and failure.in_reference:
        place = f"{place}, in the reference"
    rows: list[Row] = [(name, value) for name, value in (("part", place), ("smallest", failure.layout)) if value]
    shows_type = failure.kind == "exception" and failure.exception != "HarnessError"
    rows.append(("message", f"{failure.exception}: {failure.message}" if shows_type else failure.message))
    if at := failure.divergence:
        path = _path_title(failure.stage or "dynamic_cache")
        tokens = f"eager chose {at.reference_token}, {path} chose {at.candidate_token}"
        if at.reference_token == at.candidate_token:
            tokens = f"both chose {at.reference_token}, from different logits"
        gap = "not finite, or the step is missing" if at.gap is None else f"{at.gap:.2g} of the spread"
        rows.append(("first at", f"call {at.call}, row {at.row}, new token {at.step}: {tokens}"))
        rows.append(("logit gap", f"{gap} (allowed {at.tolerance:g})"))
    if failure.texts:
        rows += text_rows(failure.texts)
    if failure.module:
        rows.append(("module", f"{failure.module} is the first whose output differs"))
    if failure.vanishes_when_watched:
        rows.append(("module", "unknown: the mismatch vanishes when the modules' outputs are watched"))
    if failure.narrowed_to:
        rows.append(("inductor", failure.narrowed_to))
    if failure.where and failure.exception != "HarnessError":
        rows.append(("where", failure.where + (f" in {failure.function}" if failure.function else "")))
    if failure.kind == "recompile":
        guards = [guard for call in result.calls for guard in call.failed_guards]
        rows += [("graphs", _graphs(result)), *(("guard", one_line(guard)[:300]) for guard in guards[-_GUARDS_SHOWN:])]
    if failure.stage:
        rows.append(("stage", f"{failure.stage}: {_STAGES.get(failure.stage, 'it shows first with this driver')}"))
    if failure.is_from_core:
        rows.append(("note", "the core check fails in the same way"))
    return rows


def _advice(result: Result, verdict: Verdict, registry: Registry) -> list[Row]:
    recorded = verdict.recorded
    rows: list[Row] = [("recorded", recorded.describe())] if recorded else []
    unmeasured = {each.cause or each.reason for _, each in verdict.explained if not each.is_measured}
    if unmeasured and not verdict.unexpected and not (recorded and not recorded.is_measured):
        rows.append(("note", f"{NOT_MEASURED}: {', '.join(sorted(unmeasured))}"))
    if verdict.agrees and result.outcome != "flaky":
        return rows
    listing = registry.listings.get(result.architecture)
    if not verdict.agrees:
        rows.append(("entry", str(listing.path) if listing else "none in the registry yet"))
    rows.append(("reproduce", _command("check", result, verdict, registry)))
    if verdict.status == "harness error":
        has_lost_its_server = result.failure is not None and result.failure.kind == "crash" and not result.failure.where
        if not (result.skip or has_lost_its_server):
            rows.append(("to mend", "if the tiny config is at fault, override its keys under `config` in the entry"))
    elif verdict.is_unexpected_failure:
        rows.append(("to record", _command("tag", result, verdict, registry, '--reason "..."')))
        if result.failure and result.failure.kind != "not_captured":
            rows.append(("to report", _command("repro", result, verdict, registry)))
    elif not verdict.agrees:
        evidence = result.model_copy(update={"backend": "inductor"}) if result.is_core else result
        rows.append(("to record", _command("tag", evidence, verdict, registry, "--supported")))
    if verdict.status == "unexpected pass" and recorded and recorded.cause:
        rows.append(("if fixed", how_to_retire(recorded.cause, verdict)))
    return rows


def how_to_retire(cause: str, verdict: Verdict) -> str:
    release = Version(verdict.environment.transformers).base_version if verdict.environment else "RELEASE"
    return f'fixed_in = "{release}" under [{cause}] in {CAUSES_FILE} retires the cause for every class'


def _command(verb: str, result: Result, verdict: Verdict, registry: Registry, *further: str) -> str:
    line = command(verb, result, registry, *further)
    return on_its_releases(line, verdict.environment) if verdict.environment else line
