"""The support table: a run record and the registry's reasons, as Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from compilezoo.catalogue import all_scenarios
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports import text
from compilezoo.reports.answer import Answer, answer_for
from compilezoo.reports.answer_text import describe_limit
from compilezoo.reports.commands import fix_note
from compilezoo.results.branches import Branches
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Result
from compilezoo.runner.verdict import judge
from compilezoo.terminal import one_line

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
    ways = [scenario.name for scenario in all_scenarios() if scenario.serves]
    head = ["Class", "Safe to compile", "Its worst limit", *ways]
    head += ["This run", "Upstream flag", "Inputs", "Graphs", "Capture (predicted)"]
    rows: list[list[object]] = []
    for result in results:
        answer = answer_for(registry, result.architecture, result.variant)
        rows.append([result.name, *_answered(answer), *_measured(result), prediction(predictions.get(result.name))])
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
        "Up to the ways of serving, the columns are the answer of `compilezoo show`, which comes from the registry's "
        "rows and leaves out what is wrong in eager or in nearly every model. "
        "An empty cell is not measured, or not offered.",
        table(head, rows),
    ]
    return "\n\n".join(sections) + "\n"


def _measured(result: Result) -> Sequence[object]:
    flag = "" if result.upstream_flag is None else str(result.upstream_flag).lower()
    outcome = result.failure.kind if result.failure and result.was_checked else result.outcome
    return outcome, flag, ", ".join(result.inputs), result.graphs or ""


def _answered(answer: Answer) -> list[str]:
    limits = (*answer.because, *answer.unless)
    worst = describe_limit(limits[0]) + (f" (and {len(limits) - 1} more)" if limits[1:] else "") if limits else ""
    return [answer.safe, worst, *("" if word == "not measured" else word for word in answer.serving.values())]


def prediction(result: Result | None) -> str:
    if result is None or not result.was_checked:
        return ""
    return f"no: {result.failure.symptom or result.failure.kind}" if result.failure else "yes"
