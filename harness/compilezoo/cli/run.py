"""`compilezoo run`: the pytest suite, without a checkout."""

import os
from pathlib import Path
from typing import Any

import typer

from compilezoo.cli.common import RegistryOption
from compilezoo.errors import BAD_INPUT, COULD_NOT_RUN, FAILED
from compilezoo.registry.loading import open_registry


def run(context: typer.Context, registry: RegistryOption = None) -> None:
    """Run the suite. Further arguments go to pytest, such as -n logical or --zoo-arch llama."""
    import pytest

    if not any(argument.startswith("--zoo-registry") for argument in context.args):
        open_registry(registry)  # pytest would report a bad file as an interrupted collection
    arguments = [
        *("-p", "compilezoo.plugin", "--pyargs", "compilezoo.suite"),
        # The settings and fixtures of a project in this folder are for its own tests.
        *(f"--config-file={os.devnull}", "--noconftest", "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
        f"--rootdir={Path(__file__).parents[2]}",  # a test outside it would have no file in its id
        *("-W", "ignore::pytest.PytestAssertRewriteWarning"),  # this command has already imported the package
        *([f"--zoo-registry={registry}"] if registry else []),
        *context.args,
    ]
    codes = {
        pytest.ExitCode.OK: 0,
        pytest.ExitCode.TESTS_FAILED: FAILED,
        pytest.ExitCode.USAGE_ERROR: BAD_INPUT,
        pytest.ExitCode.NO_TESTS_COLLECTED: BAD_INPUT,
    }
    stop = _Stop()
    code = pytest.ExitCode(pytest.main(arguments, plugins=[stop]))
    raise typer.Exit(FAILED if stop.is_for_failures else codes.get(code, COULD_NOT_RUN))


class _Stop:
    """xdist ends a run that reaches -x or --maxfail as if it had been interrupted."""

    is_for_failures = False

    def pytest_sessionfinish(self, session: Any) -> None:
        self.is_for_failures = (
            bool(session.testscollected) and 0 < (session.config.option.maxfail or 0) <= session.testsfailed
        )
