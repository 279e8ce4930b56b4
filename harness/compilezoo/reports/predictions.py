"""The predictions of `capture` against what CUDA did, as Markdown."""

from collections import Counter

from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports import text
from compilezoo.reports.support import escape, prediction, table
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Result
from compilezoo.runner.expectations import CaseExpectations

_HEAD = ("Class", "Predicted", "Prediction from", "With CUDA graphs", "Agrees")


def prediction_table(record: RunRecord, registry: Registry) -> str:
    measured = {result.name: result for result in record.results if result.scenario == "capture"}
    rows = []
    for result in record.results:
        if not result.is_core or result.variant != DEFAULT_VARIANT:
            continue
        own = measured.get(result.name)
        predicted = prediction(own) if own else _recorded_prediction(result.name, record, registry)
        happened = _what_cuda_did(result)
        agrees = ""
        if predicted and happened:
            agrees = "yes" if (predicted == "yes") == (happened == "captured") else "NO"
        rows.append((result.name, predicted, "this run" if own else "the registry", happened or "no answer", agrees))
    counts = Counter(row[-1] for row in rows)
    sections = [
        "# Would CUDA graphs capture the decode step?",
        escape(text.describe_environment(record.environment)),
        f"{counts['yes']} predictions held, {counts['NO']} did not, and {counts['']} could not be tested. "
        f"The registry's predictions were made with transformers {escape(registry.reference_versions.transformers)}.",
        table(_HEAD, sorted(rows, key=lambda row: (row[-1] != "NO", not row[-1], row[0]))),
    ]
    return "\n\n".join(sections) + "\n"


def _recorded_prediction(architecture: str, record: RunRecord, registry: Registry) -> str:
    case = Case(architecture=architecture, scenario="capture", backend="eager")
    if rows := CaseExpectations(case, (), registry, record.environment).rows:
        return f"no: {rows[0].failure.symptom or rows[0].kind}"
    return "yes" if "capture" in registry.expected(architecture).measured else ""


def _what_cuda_did(result: Result) -> str:
    """Says whether the step was captured, or nothing where the run did not get as far as CUDA graphs."""
    if "cudagraphs" not in result.stages:
        return ""
    for failure in result.failures:
        is_uncaptured = failure.stage == "cudagraphs" and failure.kind != "mismatch"
        if is_uncaptured or failure.kind in ("graph_break", "never_compiled"):
            return f"not captured: {failure.symptom or failure.kind}"
    if any(call.cuda_skips for call in result.calls):
        return "skipped, or cut into partitions"
    return "captured" if any(call.cuda_replays for call in result.calls) else ""
