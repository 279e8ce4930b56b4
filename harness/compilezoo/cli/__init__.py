"""The `compilezoo` command."""

import sys
import traceback

import typer

from compilezoo.cli import audit, browse, check, repeat, report, tag
from compilezoo.cli.common import BAD_INPUT, COULD_NOT_RUN
from compilezoo.errors import HarnessError, UsageError
from compilezoo.reports.text import printable

app = typer.Typer(
    help="Does generate() with a static cache and a compiled forward give what eager gives?",
    epilog="Exit codes: 0 nothing failed, 1 a check failed, 2 bad usage or input, 3 the harness could not run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("check")(check.check)
app.command("list")(browse.list_entries)
app.command("show")(browse.show)
app.command("tag")(tag.tag)
app.command("audit")(audit.audit)
app.command("repeat")(repeat.repeat)
app.command("report")(report.report)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="compilezoo")
    except (UsageError, HarnessError) as error:
        print(f"compilezoo: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, UsageError) else COULD_NOT_RUN)
    except Exception:
        traceback.print_exc()
        sys.exit(COULD_NOT_RUN)  # Python's own status, 1, would say that a check failed
