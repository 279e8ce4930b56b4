"""Tensor parallelism: a model that is split over two ranks gives what it gives in one process."""

import gc
import os
import signal
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import transformers

from compilezoo.compat.features import Refused, need_package
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import COMPILED, DEFAULT_CACHE, STATIC_CACHE, UNCOMPILED, Driver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.needs import FEW_TOKENS, need_own_prompt
from compilezoo.scenarios.own_calls import given_calls, has_beams

PATIENCE = 120  # seconds for which a rank waits for the other


def tensor_parallel(fixture: Fixture) -> Iterator[Part | NotOffered]:
    model = fixture.specimen.original
    if fixture.specimen.device != "cpu":
        raise Refused("its ranks are forks, which cannot use a GPU")
    sizes = getattr(transformers, "DistributedConfig", None)
    if not hasattr(sizes, "tp_size"):
        raise Refused("this transformers has no DistributedConfig with a tp_size")
    if not any("." in module for module in model.tp_plan):  # many plans split the output layer alone
        raise Refused("it has no plan for tensor parallelism")
    need_own_prompt(fixture)
    need_package("accelerate")
    calls = given_calls(fixture) or [Call(fixture.prompt(), FEW_TOKENS)]

    def part(name: str, *drivers: Driver) -> Part:
        return Part(name, calls, drivers=drivers, reference=[DEFAULT_CACHE])

    yield part("default_cache", DEFAULT_CACHE, _split(DEFAULT_CACHE, tp_size=2))
    compiled = (
        [] if has_beams(fixture) else [replace(COMPILED, steps=(Step(two_ranks, {"tp_size": 2}),), is_opaque=True)]
    )
    yield part("static_cache", *UNCOMPILED, _split(STATIC_CACHE, tp_size=2), *compiled)
    if hasattr(sizes, "ep_size") and model.ep_plan:
        yield part("expert_parallel", DEFAULT_CACHE, _split(DEFAULT_CACHE, tp_size=2, ep_size=2))


def _split(driver: Driver, **sizes: int) -> Driver:
    return replace(driver, name="tensor_parallel", steps=(Step(two_ranks, sizes),), is_opaque=True)


@contextmanager
def two_ranks(session: Session, sizes: dict[str, int]) -> Iterator[None]:
    """This process is rank 0. Its fork is rank 1, which makes the same call and then ends."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        session.model.save_pretrained(folder)
        if fork := os.fork():
            try:
                with as_rank(0, session, folder, sizes):
                    yield
            finally:
                os.kill(fork, signal.SIGKILL)
                os.waitpid(fork, 0)
            return
        try:
            # A fork has none of its parent's threads, and to collect an earlier process group would wait for them.
            gc.freeze()
            torch.set_num_threads(1)
            with as_rank(1, session, folder, sizes):
                yield
        finally:
            os._exit(0)


@contextmanager
def as_rank(rank: int, session: Session, folder: Path, sizes: dict[str, int]) -> Iterator[None]:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    whole = session.model
    group: dict[str, Any] = {"rank": rank, "world_size": 2, "timeout": timedelta(seconds=PATIENCE)}
    torch.distributed.init_process_group("gloo", init_method=(folder / "store").as_uri(), **group)
    try:
        with naming_the_rank(rank, folder):
            config = transformers.DistributedConfig(**sizes)
            session.model = type(whole).from_pretrained(folder, distributed_config=config)
        session.model.generate = naming_the_rank(rank, folder)(session.model.generate)
        yield
    finally:
        session.model = whole
        torch.distributed.destroy_process_group()


@contextmanager
def naming_the_rank(rank: int, folder: Path) -> Iterator[None]:
    """Of the other rank's end, gloo says only that a connection was closed or timed out."""
    try:
        yield
    except Exception as error:
        (folder / f"error{rank}").write_text("".join(traceback.format_exception_only(error)))
        if "gloo" not in str(error):
            raise
        other = folder / f"error{1 - rank}"
        ending = f"raised {other.read_text()}" if other.exists() else "died or hangs"
        raise RuntimeError(f"rank {1 - rank} {ending}") from error
