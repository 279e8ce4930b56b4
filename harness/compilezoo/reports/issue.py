"""A bug report for transformers' tracker, as Markdown."""

from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.support import escape, fenced
from compilezoo.results.result import Result
from compilezoo.runner.verdict import Verdict
from compilezoo.terminal import block


def issue_report(
    result: Result, verdict: Verdict, registry: Registry, *, script: str, files: list[str], printed: str, patch: str
) -> str:
    """`files` are those that the script loads, and `printed` is the end of its output."""
    failure, environment = result.failure, verdict.environment
    assert failure
    assert environment
    known = verdict.explanation(failure)
    fix = registry.fix(known.cause if known else None)
    sections = [
        f"# {escape(result.name)}: {escape(text.failure_title(result, failure))}",
        "## Versions",
        escape(f"{text.describe_environment(environment)}; {environment.platform}."),
        "## Script",
        fenced(script, "python"),
        *([escape(f"It needs the attached {' and '.join(files)}.")] if files else []),
        "## Expected",
        "`generate()` gives what plain eager decoding gives, and where it is compiled, it is compiled once.",
        "## Got",
        fenced(block(text.label(result), text.failure_rows(result, failure))),
        "The script ends with:",
        fenced(printed),
        "## Cause",
        escape(f"{known.reason} (This explanation is model-written.)") if known else "Not known yet.",
    ]
    if fix and patch:
        about = " ".join(filter(None, [fix.summary, fix.caveat, "(This patch is model-written.)"]))
        sections += ["## Patch", escape(about), fenced(patch, "diff")]
    return "\n\n".join(sections) + "\n"
