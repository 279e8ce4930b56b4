"""The pytest plugin. It is loaded into every pytest run, so it imports the rest only when the zoo is used."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from compilezoo.pytest_plugin.options import ZOO_TEST, was_asked_for

if TYPE_CHECKING:
    from compilezoo.pytest_plugin.session import ZooSession

# The case's report as JSON: only builtins cross from an xdist worker.
CASE_REPORT = pytest.StashKey[str]()
ZOO_CASE = "zoo_case"  # the parameter by which the zoo's tests are known; others may share their names
_SESSION = pytest.StashKey["ZooSession"]()


def zoo_session(config: pytest.Config) -> "ZooSession":
    if _SESSION not in config.stash:
        from compilezoo.pytest_plugin.session import ZooSession

        config.stash[_SESSION] = session = ZooSession(config)
        config.pluginmanager.register(session)
        config.add_cleanup(session.close)
    return config.stash[_SESSION]


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Relay(config))


class _Relay:
    """Carries each case's report to the process that prints the summary, which under xdist collects no tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if was_asked_for(self._config) and not hasattr(self._config, "workerinput"):
            zoo_session(self._config).start()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if ZOO_CASE in getattr(getattr(item, "callspec", None), "params", ()):
            report.zoo = item.stash.get(CASE_REPORT, "") if report.when == "call" else ""
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # xdist itself writes the report of a worker that died.
        died = report.when not in ("setup", "call", "teardown") and _SESSION in self._config.stash
        if hasattr(report, "zoo") or (died and ZOO_TEST in report.nodeid):
            zoo_session(self._config).collect(report)
