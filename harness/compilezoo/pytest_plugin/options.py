"""The options that begin with --zoo."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import pytest

from compilezoo.terms import Dtype, Tier

ZOO_TEST = "test_generate_compile_model_forward["  # in the id of each case
LEFT = "left by --zoo-budget"  # in place of a case's report


def _number(convert: Callable[[str], float], *, allow_zero: bool) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = convert(text)
        if not math.isfinite(value) or value < 0 or (value == 0 and not allow_zero):
            raise argparse.ArgumentTypeError(f"must be {'0 or more' if allow_zero else 'more than 0'}, not {text}")
        return value

    return number


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(match[1]), int(match[2])


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("compilezoo").addoption
    count, amount = _number(int, allow_zero=True), _number(float, allow_zero=False)
    add("--zoo-arch", metavar="A[,B...]", action="append", help="only these classes or model types, or `covering`")
    add("--zoo-device", metavar="DEVICE", help="only this one, such as cuda:1 (default: the CPU, and a GPU if present)")
    add("--zoo-backend", metavar="NAME", help="for every case: none, a name that Dynamo knows, or module:callable")
    add("--zoo-compile", metavar="KEY=VALUE", action="append", help="mode, dynamic, fullgraph or a backend's option")
    add(
        "--zoo-tier",
        choices=get_args(Tier),
        help="commit (default): the core check, mostly with aot_eager, `capture`, and most scenarios on the covering "
        "set; nightly: the core check with Inductor, and every scenario, mostly compiled on a few classes only",
    )
    add("--zoo-variant", metavar="NAME|all", help="default: `default`, but all for some nightly scenarios")
    add("--zoo-scenario", metavar="NAME[,NAME...]", help="scenarios, or `all` (default: those of the tier)")
    add("--zoo-cause", metavar="NAME", help="only the cases in which the registry says that this cause shows")
    add("--zoo-dtype", choices=get_args(Dtype), help="dtype of the weights (default: by scenario, mostly float32)")
    add("--zoo-seed", metavar="N", type=count, help="seed of weights and prompts (default: 0)")
    add("--zoo-retries", metavar="N", type=count, help="further attempts after an unexpected failure (default: 1)")
    add("--zoo-timeout", metavar="SECONDS", type=amount, help="CPU time limit of each part on each path (default: 300)")
    add("--zoo-memory", metavar="GB", type=amount, help="how much each process may grow (default: 6)")
    add("--zoo-registry", metavar="DIR", type=Path, help="a folder to lay over the bundled registry")
    add("--zoo-report", metavar="RUN.json", type=Path, help="write the run record here, as results come in")
    add("--zoo-strict", action="store_true", default=None, help="an unexpected pass is red on any versions")
    add("--zoo-upstream", action="store_true", default=None, help="fail where upstream newly claims what fails")
    add("--zoo-no-overrides", action="store_true", default=None, help="use the generic shrinker and builders alone")
    add("--zoo-fail-on-flaky", action="store_true", default=None, help="a case that passes only on a retry is red")
    add("--zoo-changed", action="store_true", default=None, help="reuse expected results whose inputs are unchanged")
    add("--zoo-resume", action="store_true", default=None, help="finish the last run, or the one at --zoo-report")
    add("--zoo-budget", metavar="SECONDS", type=amount, help="start no case after this time; --zoo-resume goes on")
    add("--zoo-cache", metavar="DIR", type=Path, help="where results are kept for reuse (default: .compilezoo_cache)")
    add("--zoo-shard", metavar="I/N", type=_shard, help="only part I of N, of about equal durations; I counts from 1")
    add("--zoo-durations", metavar="RUN.json", type=Path, help="order and split the cases by this record's durations")


def was_asked_for(config: pytest.Config) -> bool:
    return any(value is not None for name, value in vars(config.option).items() if name.startswith("zoo_"))
