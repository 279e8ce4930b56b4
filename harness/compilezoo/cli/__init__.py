"""The `compilezoo` command."""

import atexit
import gc
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from compilezoo.errors import BAD_INPUT, COULD_NOT_RUN, HarnessError, UsageError
from compilezoo.terminal import encodable, printable

# A command's module is imported only when it runs, so that `list` and `show` do not wait for the others.
_COMMANDS = {
    "check": "check.check",
    "run": "run.run",
    "list": "browse.list_entries",
    "show": "browse.show",
    "causes": "causes.causes",
    "tag": "tag.tag",
    "sync": "sync.sync",
    "repro": "repro.repro",
    "fix": "fix.fix",
    "flags": "flags.flags",
    "bisect": "bisect.bisect",
    "report": "report.report",
    "diff": "diff.diff",
    "audit": "audit.audit",
    "repeat": "repeat.repeat",
    "gpu": "gpu.gpu",
}
_PASSES_ARGUMENTS_ON: dict[str, dict[str, object]] = {
    "run": {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []},
    "bisect": {"ignore_unknown_options": True},
}


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from compilezoo.protocol.environment import installed_version

        print(f"compilezoo {installed_version('compilezoo') or '(not installed)'}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


def _app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Does generate() with a static cache and a compiled forward give what eager gives?",
        epilog="Exit codes: 0 nothing failed, 1 a check failed, 2 bad usage or input, 3 the harness could not run it.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        module, function = _COMMANDS[name].split(".")
        command = getattr(import_module(f"{__name__}.{module}"), function)
        app.command(name, context_settings=_PASSES_ARGUMENTS_ON.get(name))(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    atexit.register(gc.freeze)  # the collections at exit would be an eighth of what `list` takes
    try:
        if damaged := next((each for each in arguments if each != encodable(each)), None):
            raise UsageError(f"the argument '{damaged}' is not UTF-8")
        _app([name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS)(arguments, prog_name="compilezoo")
    except (UsageError, HarnessError) as error:
        print(f"compilezoo: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, UsageError) else COULD_NOT_RUN)
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:  # a full disk, a read-only folder: the machine's doing
            message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            print(f"compilezoo: {printable(message)}", file=sys.stderr)
            sys.exit(COULD_NOT_RUN)
        traceback.print_exc()
        sys.exit(COULD_NOT_RUN)  # Python's own status, 1, would say that a check failed
