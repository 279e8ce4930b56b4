"""The support table: a run record and the registry's reasons, as Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports import text
from compilezoo.reports.commands import fix_note
from compilezoo.results.branches import Branches
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Result
from compilezoo.runner.verdict import judge
from compilezoo.terminal import one_line

_WAYS_OF_SERVING = ("continuous_batching", "tensor_parallel", "aoti", "compile_cache")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.")


def escape(words: str) -> str:
    """Escapes Markdown and joins the lines. An underscore within a word is no markup."""
    return _MARKUP.sub(r"\\\g<0>", one_line(words))


def fenced(code: str, language: str = "text") -> str:
    """Puts code in a fence that is longer than any within it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return "\n".join([fence + language, code.removesuffix("\n"), fence])


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(escape(str(cell)) for cell in row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else "None."


def support_table(record: RunRecord, registry: Registry, branches: Mapping[str, Branches] | None = None) -> str:
    """Renders the results of `forward`, by which the flag is defined, and the predictions of `capture`."""

    def why(result: Result) -> str:
        if recorded := judge(result, result, registry, record.environment).recorded:
            return recorded.reason + fix_note(recorded.cause, registry)
        if result.failure:
            return f"Not in the registry: {result.failure.message}"
        return "; ".join(result.notes)

    def by_reason(results: Iterable[Result]) -> list[tuple[str, str, str]]:
        groups = defaultdict(list)
        for result in results:
            failure = result.failure
            what = f"{failure.kind} at {failure.stage}" if failure and failure.stage else result.outcome
            groups[what, why(result)].append(result.name)
        return [(", ".join(names), *key) for key, names in groups.items()]

    results = sorted((each for each in record.results if each.scenario == "forward"), key=lambda result: result.name)
    classes = [result for result in results if result.variant == DEFAULT_VARIANT]
    failures = sorted(
        (result for result in results if result.failure and result.was_checked),
        key=lambda result: bool(result.failure and result.failure.kind != "mismatch"),
    )
    claimed = [result for result in failures if result.upstream_flag]
    denied = [result.name for result in classes if result.passed and not result.upstream_flag]
    predictions = {result.name: result for result in record.results if result.scenario == "capture"}
    uncaptured = [
        each for each in (predictions.get(result.name) for result in results if result.passed) if each and each.failure
    ]
    runs = sorted({f"{result.backend} on {result.device}, seed {result.seed}" for result in results})
    head = ["Class", "Outcome", "Upstream flag", "Inputs", "Graphs", "Capture (predicted)"]
    rows = [[*_row(result), prediction(predictions.get(result.name))] for result in results]
    for scenario in _WAYS_OF_SERVING:
        head.append(scenario)
        rows = [[*row, _recorded(registry, result, scenario)] for row, result in zip(rows, results, strict=True)]
    if branches:
        head.append("Branches taken")
        rows = [[*row, branches.get(result.name, "")] for row, result in zip(rows, results, strict=True)]
    sections = [
        "# Support",
        escape(f"{text.describe_environment(record.environment)}; {'; '.join(runs)}. The reasons are model-written."),
        *([] if record.complete else ["**The run is incomplete.**"]),
        f"{len(classes)} classes: {text.count_outcomes(classes)}. A name with a dot is a variant of a class's config.",
        "## Where upstream's flag disagrees",
        "### `_can_compile_fullgraph` is true, and the check fails",
        table(("Classes", "Failure", "Reason"), by_reason(claimed)),
        f"### It is false, and the check passes: {len(denied)} classes",
        escape(", ".join(denied)) or "None.",
        "## Failures that upstream expects",
        "Wrong output without an error comes first.",
        table(("Classes", "Failure", "Reason"), by_reason(result for result in failures if not result.upstream_flag)),
        "## Classes that pass, and that CUDA graphs would not capture",
        "This is a prediction from the CPU, under users' default settings."
        if predictions
        else "`capture` did not run.",
        table(("Classes", "Failure", "Reason"), by_reason(uncaptured)),
        "## Without a verdict",
        table(("Classes", "Outcome", "Reason"), by_reason(result for result in results if not result.was_checked)),
        "## Every case",
        "The ways of serving are from the registry's rows, without the causes that all classes share. "
        "An empty cell is not measured, or not offered.",
        table(head, rows),
    ]
    return "\n\n".join(sections) + "\n"


def _row(result: Result) -> Sequence[object]:
    flag = "" if result.upstream_flag is None else str(result.upstream_flag).lower()
    outcome = result.failure.kind if result.failure and result.was_checked else result.outcome
    return result.name, outcome, flag, ", ".join(result.inputs), result.graphs or ""


def _recorded(registry: Registry, result: Result, scenario: str) -> str:
    expected = registry.expected(result.architecture, result.variant)
    if scenario not in expected.measured:
        return ""
    shared = {name for name, cause in registry.cause_tables.items() if cause.known_failures}
    own = {row.cause or row.kind for row in expected.failures if row.scenario == scenario and row.cause not in shared}
    return f"no: {', '.join(sorted(own))}" if own else "yes"


def prediction(result: Result | None) -> str:
    if result is None or not result.was_checked:
        return ""
    return f"no: {result.failure.symptom or result.failure.kind}" if result.failure else "yes"
