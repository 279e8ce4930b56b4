"""The pytest plugin. It is loaded into every pytest run, so it imports the rest only when the zoo is used."""

import argparse
import math
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pytest

from compilezoo.terms import Backend, Device, Dtype, Tier

if TYPE_CHECKING:
    from compilezoo.session import ZooSession

# The case's report as JSON: only builtins cross from an xdist worker.
CASE_REPORT = pytest.StashKey[str]()
_SESSION = pytest.StashKey["ZooSession"]()


def _number(convert: Callable[[str], float], *, allow_zero: bool) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = convert(text)
        if not math.isfinite(value) or value < 0 or (value == 0 and not allow_zero):
            raise argparse.ArgumentTypeError(f"must be {'0 or more' if allow_zero else 'more than 0'}, not {text}")
        return value

    return number


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("compilezoo").addoption
    count, amount = _number(int, allow_zero=True), _number(float, allow_zero=False)
    add("--zoo-arch", metavar="A[,B...]", action="append", help="only these classes or model types")
    add("--zoo-device", choices=get_args(Device), help="only this device (default: the CPU, and a GPU if present)")
    add("--zoo-backend", choices=get_args(Backend), help="this backend on every architecture, whatever the tier")
    add("--zoo-tier", choices=get_args(Tier), help="commit (default): mostly aot_eager; nightly: Inductor on all")
    add("--zoo-variant", metavar="NAME|all", help="default: all in the nightly tier, otherwise only `default`")
    add("--zoo-scenario", metavar="NAME[,NAME...]", help="default: forward")
    add("--zoo-dtype", choices=get_args(Dtype), help="default: float32")
    add("--zoo-seed", metavar="N", type=count, help="seed of weights and prompts (default: 0)")
    add("--zoo-retries", metavar="N", type=count, help="further attempts after an unexpected failure (default: 1)")
    add("--zoo-timeout", metavar="SECONDS", type=amount, help="time limit of each process (default: 300)")
    add("--zoo-memory", metavar="GB", type=amount, help="how much each process may grow (default: 6)")
    add("--zoo-registry", metavar="DIR", type=Path, help="a folder to lay over the bundled registry")
    add("--zoo-report", metavar="RUN.json", type=Path, help="write the run record here")
    add("--zoo-strict", action="store_true", default=None, help="an unexpected pass is red on any versions")
    add("--zoo-upstream", action="store_true", default=None, help="fail where upstream newly claims what fails")
    add("--zoo-no-overrides", action="store_true", default=None, help="use the generic shrinker and builders alone")


def zoo_session(config: pytest.Config) -> "ZooSession":
    if _SESSION not in config.stash:
        from compilezoo.session import ZooSession

        config.stash[_SESSION] = session = ZooSession(config)
        config.pluginmanager.register(session)
        config.add_cleanup(session.close)
    return config.stash[_SESSION]


def was_asked_for(config: pytest.Config) -> bool:
    return any(value is not None for name, value in vars(config.option).items() if name.startswith("zoo_"))


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Relay(config))


class _Relay:
    """Carries each case's report to the process that prints the summary, which under xdist collects no tests."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if was_asked_for(self._config) and not hasattr(self._config, "workerinput"):
            zoo_session(self._config).check_options()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "call" and CASE_REPORT in item.stash:
            report.zoo = item.stash[CASE_REPORT]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if "test_generate_compile_model_forward[" in report.nodeid:
            zoo_session(self._config).collect(report)
