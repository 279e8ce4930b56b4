"""The summary at the end of a run, made of the cases' reports."""

from collections import Counter
from collections.abc import Iterator, Sequence

from compilezoo.reports.text import READS_SCALARS, label
from compilezoo.terminal import one_line
from compilezoo.workflows.suite import CaseReport

_MOST_REASONS = 10


def reasons_for_running(reports: Sequence[CaseReport]) -> Iterator[str]:
    reasons = Counter(report.why_ran for report in reports if report.why_ran).most_common()
    for reason, count in reasons[:_MOST_REASONS]:
        yield f"{count} ran because {one_line(reason)}"
    if others := sum(count for _, count in reasons[_MOST_REASONS:]):
        yield f"{others} ran for other changes"


def summary_lines(reports: Sequence[CaseReport]) -> Iterator[tuple[str, bool]]:
    """Yields each line, and whether it is a warning. pytest has shown the red cases already."""
    inapplicable: Counter[str] = Counter()
    for report in sorted((each for each in reports if not each.is_red), key=lambda each: each.result.architecture):
        result = report.result
        if not result.expected or result.earlier_failures or (result.passed and result.notes and result.is_core):
            yield report.description, True
        elif result.outcome == "not_applicable" and not result.is_core:
            inapplicable[result.scenario] += 1  # hundreds, each with its reason in the record
        elif not result.was_checked:
            why = result.failure.message if result.failure else "; ".join(result.notes)
            yield f"{result.name}: {result.outcome}: {one_line(why)}   {label(result)}", False
    if inapplicable:
        counts = ", ".join(f"{scenario} {count}" for scenario, count in sorted(inapplicable.items()))
        yield f"not_applicable, by scenario (-rs gives the reasons): {counts}", False
    if readers := sorted({report.result.architecture for report in reports if report.result.reads_scalars}):
        yield f"{', '.join(readers)}: {READS_SCALARS}", False
