"""Results as a person reads them in a terminal or a CI log."""

import shlex
from collections import Counter
from collections.abc import Sequence

from compilezoo.protocol.source import own_target
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.result import Case, Environment, Failure, Result, Speed
from compilezoo.runner.verdict import Verdict
from compilezoo.terminal import Row, block, one_line
from compilezoo.terms import EXPORTS, OUTCOMES, FailureKind, Stage

_TITLES: dict[FailureKind, str] = {
    "mismatch": "compiled output differs from eager",
    "graph_break": "the decode step is not one graph",
    "recompile": "the decode step compiles again",
    "never_compiled": "generate() does not compile the decode step",
    "exception": "generate() raises",
    "memory": "ran out of memory",
    "crash": "the process crashed",
    "timeout": "timed out",
}
_SCENARIO_TITLES: dict[FailureKind, str] = _TITLES | {
    "mismatch": "the output differs from the reference",
    "graph_break": "tracing stops",
    "recompile": "it compiles again",
    "memory": "it holds too much memory",
}
_PATHS: dict[Stage, str] = {"dynamic_cache": "the default cache", "static_cache": "a static cache"}
_STAGES: dict[Stage, str] = {
    "dynamic_cache": "already wrong with the default cache",
    "static_cache": "already wrong without torch.compile",
    "dynamo": "the output is right without torch.compile",
    "aot": "right under Dynamo alone; wrong after AOTAutograd",
    "inductor": "right under aot_eager; wrong with Inductor",
    "cudagraphs": "right with Inductor; wrong with CUDA graphs",
}
_GUARDS_SHOWN = 3
READS_SCALARS = "the graph reads scalars back (.item() or .tolist()); without fullgraph it breaks there"


def label(case: Case) -> str:
    return f"[{case.scenario}, {case.device}, {case.backend}, {case.dtype}, seed {case.seed}]"


def describe_environment(environment: Environment) -> str:
    commit = f" ({environment.transformers_commit[:9]})" if environment.transformers_commit else ""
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
    """Title, evidence, and what to do next."""
    rows = _failure_rows(result, result.failure) if result.failure else _pass_rows(result)
    rows += [("note", note) for note in result.notes]
    if result.reads_scalars:
        rows.append(("note", READS_SCALARS))
    rows += [
        (f"attempt {number}", f"{failure.pin or failure.kind}: {one_line(failure.message)}")
        for number, failure in enumerate(result.earlier_failures, start=1)
        if not (result.failure and result.failure.pin == failure.pin)
    ]
    if result.failure and result.attempts > 1:
        rows.append(("attempts", f"failed all {result.attempts}, each in a fresh process"))
    if overclaims:
        rows.append(("upstream", "_can_compile_fullgraph is True. Have it corrected, or list the disagreement with"))
        rows.append(("", "`upstream_flag = true` beside `supports_static_cache = false`, as `compilezoo tag` does"))
    if own := own_target(result.variant):
        return _describe_own(result, verdict, registry, rows, *own)
    rows += _advice(result, verdict, registry) if advise else []
    return block(f"{result.name}: {_title(result, verdict)}   {label(result)}", rows)


def _describe_own(result: Result, verdict: Verdict, registry: Registry, rows: list[Row], origin: str, name: str) -> str:
    """A user's own model has no entry to mend, and its architecture's matters only where it explains the failure."""
    if verdict.recorded and verdict.status == "known failure":
        rows.append(("known", f"of this architecture: {verdict.recorded.reason}"))
    if result.outcome in ("fail", "flaky", "error") and origin != "object":
        rows.append(("reproduce", command("check", result, registry)))
    if result.outcome == "error" and origin == "config":
        rows.append(("to mend", "if the config cannot be shrunk, check the checkpoint itself with --real-weights"))
    how = {"config": f" ({result.architecture}, shrunk)", "weights": f" ({result.architecture}, real weights)"}
    return block(f"{name}{how.get(origin, '')}: {_title(result, Verdict('pass'))}   {label(result)}", rows)


def failure_title(result: Result) -> str:
    assert result.failure
    return (_TITLES if result.is_core or result.failure.is_from_core else _SCENARIO_TITLES)[result.failure.kind]


def _title(result: Result, verdict: Verdict) -> str:
    if result.outcome == "error":
        return "harness error, no verdict on the model"
    if verdict.status == "unexpected pass" and not result.passed:
        return "a failure that the registry expects does not show"
    if result.failure:
        return failure_title(result)
    if verdict.status == "unexpected pass":
        return f"passes, but the registry {'expects a failure' if verdict.recorded else 'has no flag for it'}"
    titles = {"pass": "compiled output matches eager", "flaky": "flaky: failed, then passed with the same seed"}
    if not result.is_core:
        titles["pass"] = "agrees with the reference"
    elif result.backend == "none":
        titles["pass"] = "the static cache matches eager"
    return titles.get(result.outcome, result.outcome.replace("_", " "))


def _pass_rows(result: Result) -> list[Row]:
    if not result.passed:
        return []
    gap = [("logit gap", f"at most {result.max_gap:.1g} of the spread")] if result.max_gap is not None else []
    if not result.is_core:
        compiled = "exported" if result.scenario in EXPORTS else f"compiled ({result.graphs} graphs)"
        rows = [("paths", ", ".join(_PATHS.get(stage, compiled) for stage in result.paths))]
        rows += gap
        sizes = "{0.call}: peak {0.peak:,} bytes, cache {0.cache:,}, retained {0.retained:,}"
        return [("inputs", ", ".join(result.inputs)), *rows, *(("memory", sizes.format(use)) for use in result.memory)]
    return [
        ("inputs", ", ".join(result.inputs)),
        ("graphs", _graphs(result) or "none: only the static cache was checked"),
        *gap,
        *(_speed_rows(result.speed) if result.speed else []),
    ]


def _speed_rows(speed: Speed) -> list[Row]:
    eager, compiled = speed.eager_tokens_per_second, speed.compiled_tokens_per_second
    ratio = f" ({compiled / eager:.2f} times)" if eager else ""
    return [
        ("compile", f"{speed.compile_seconds:.1f} s"),
        ("decode", f"eager {eager:.1f}, compiled {compiled:.1f} tokens per second{ratio}"),
    ]


def _graphs(result: Result) -> str:
    return ", ".join(f"{call.graphs} in call {number}" for number, call in enumerate(result.calls, start=1))


def _failure_rows(result: Result, failure: Failure) -> list[Row]:
    rows: list[Row] = [("during", failure.during)] if failure.during else []
    rows += [("smallest", failure.layout)] if failure.layout else []
    is_core = result.is_core or failure.is_from_core
    if at := failure.divergence:
        rows += [] if is_core else [("cause", failure.message)]
        reference, candidate = ("eager", "compiled") if is_core else ("the reference", "this path")
        if at.reference_token == at.candidate_token:
            tokens = f"both chose {at.reference_token}, from different logits"
        else:
            tokens = f"{reference} chose {at.reference_token}, {candidate} chose {at.candidate_token}"
        gap = "not finite, or the step is missing" if at.gap is None else f"{at.gap:.2g} of the spread"
        call = f"call {at.call}" + (" (the long prompt)" if at.call > 2 and is_core else "")
        rows.append(("first at", f"{call}, row {at.row}, new token {at.step}: {tokens}"))
        rows.append(("logit gap", f"{gap} (allowed {at.tolerance:g})"))
    else:
        shows_type = failure.kind == "exception" and failure.exception != "HarnessError"
        rows.append(("cause", f"{failure.exception}: {failure.message}" if shows_type else failure.message))
    if failure.where and failure.exception != "HarnessError":
        rows.append(("where", failure.where + (f" in {failure.function}" if failure.function else "")))
    if failure.kind == "recompile":
        rows.append(("graphs", _graphs(result)))
        guards = [guard for call in result.calls for guard in call.failed_guards]
        rows += [("guard", one_line(guard)[:300]) for guard in guards[-_GUARDS_SHOWN:]]
    if failure.stage:
        rows.append(("stage", f"{failure.stage}: {_STAGES[failure.stage]}"))
    return rows


def _advice(result: Result, verdict: Verdict, registry: Registry) -> list[Row]:
    rows: list[Row] = []
    if verdict.recorded:
        rows.append(("recorded", f"{verdict.recorded.pin}: {verdict.recorded.reason}"))
    if verdict.agrees and result.outcome != "flaky":
        return rows
    listing = registry.listings.get(result.architecture)
    if not verdict.agrees:
        rows.append(("entry", str(listing.path) if listing else "none in the registry yet"))
    layout = f" --layout {shlex.quote(result.failure.layout)}" if result.failure and result.failure.layout else ""
    rows.append(("reproduce", command("check", result, registry) + layout))
    if verdict.status == "harness error":
        rows.append(("to mend", "if the tiny config is at fault, override its keys under `config` in the entry"))
    elif verdict.is_unexpected_failure:
        rows.append(("to record", command("tag", result, registry) + ' --reason "..."'))
        rows.append(("to report", command("repro", result, registry) + layout))
    elif not verdict.agrees:
        with_inductor = result.model_copy(update={"backend": "inductor"})
        rows.append(("to record", command("tag", with_inductor, registry) + " --supported"))
    return rows


def command(verb: str, case: Case, registry: Registry) -> str:
    origin, target = own_target(case.variant) or (None, case.architecture)
    words = ["compilezoo", verb, target, "--backend", case.backend, "--seed", str(case.seed)]
    if origin == "weights":
        words += ["--real-weights"]
    if case.variant != DEFAULT_VARIANT and not origin:
        words += ["--variant", case.variant]
    if case.scenario != "forward":
        words += ["--scenario", case.scenario]
    if case.dtype != "float32":
        words += ["--dtype", case.dtype]
    if case.device != "cpu":
        words += ["--device", case.device]
    if registry.overlay:
        words += ["--registry", str(registry.overlay)]
    return shlex.join(words)
