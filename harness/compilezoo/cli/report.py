"""`compilezoo report`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.cli.progress import with_progress
from compilezoo.errors import UsageError
from compilezoo.files import require_outputs, write_atomically
from compilezoo.registry.loading import open_registry
from compilezoo.reports.changes import count_changes
from compilezoo.reports.findings import count_statuses, headline, judge_all
from compilezoo.reports.html import html_page
from compilezoo.reports.junit import junit_xml
from compilezoo.reports.markdown import markdown_summary
from compilezoo.reports.news import Baseline
from compilezoo.reports.support import support_table
from compilezoo.results.branches import read_branches
from compilezoo.results.merging import merge
from compilezoo.results.record import RunRecord
from compilezoo.terminal import counted, printable
from compilezoo.workflows.records import comparable_changes


def report(
    records: Annotated[list[Path], typer.Argument(metavar="RUN.json...", help="Run records, such as a run's shards.")],
    support: Annotated[Path | None, typer.Option(metavar="SUPPORT.md", help="Write the support table.")] = None,
    registry: RegistryOption = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write one self-contained page.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="OUT.md", help="Write a pull request's summary.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="OUT.xml", help="Write JUnit XML with the counters.")] = None,
    json: Annotated[Path | None, typer.Option(metavar="MERGED.json", help="Write the merged run record.")] = None,
    branches: Annotated[Path | None, typer.Option(metavar="IN.json", help="Branch coverage, for --support.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="OLD.json", help="Also tell what has changed since this run.")
    ] = None,
) -> None:
    """Merge run records and write reports. A missing, unfinished or mismatched shard exits 2."""
    require_outputs(
        [path for path in (support, html, markdown, junit, json) if path],
        [*records, *filter(None, [branches, baseline])],
    )
    loaded = open_registry(registry)
    merged = merge({path: RunRecord.read(path) for path in with_progress(records, len(records), "reading")})
    record = merged.record

    earlier = None
    if baseline:
        old = RunRecord.read(baseline)
        earlier = Baseline(old, comparable_changes(old, record, loaded, f"{baseline} and {records[0]}"))

    pages = {}
    if support:
        pages[support] = support_table(record, loaded, read_branches(branches) if branches else None)
    if html:
        pages[html] = html_page(record, loaded, merged.gaps, earlier)
    if markdown:
        pages[markdown] = markdown_summary(record, loaded, merged.gaps, earlier)
    if junit:
        pages[junit] = junit_xml(record, loaded, merged.gaps)
    for path, page in pages.items():
        write_atomically(path, page)
    if json:
        record.write(json)

    items = judge_all(record, loaded)
    print(f"{headline(record, items)} ({count_statuses(items)})")
    if earlier:
        print(f"Since {printable(str(baseline))}: {count_changes(earlier.changes)}")
    if merged.repeated:
        print(f"Left out: {counted(merged.repeated, 'result')} of cases that ran more than once. The worst one counts.")
    for path in filter(None, (*pages, json)):
        print(printable(f"Wrote {path}"), flush=True)
    if merged.gaps:
        raise UsageError(f"{'; '.join(merged.gaps)}{'. The reports are marked incomplete' if pages or json else ''}")
    record.require_checked(", ".join(map(str, records)))
