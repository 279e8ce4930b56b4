"""A rank that dies, hangs or raises is one failure that names it, and leaves no process behind."""

import functools
import os
import signal
import time

import pytest
import torch
from transformers import LlamaForCausalLM

from compilezoo.scenarios import parallel
from helpers import is_alive
from tiny_llama import failures_of

pytestmark = pytest.mark.usefixtures("reference_versions")


def raising():
    raise ZeroDivisionError("planted")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (raising, "rank 1 raised ZeroDivisionError: planted"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "rank 1 died or hangs"),
        pytest.param(lambda: time.sleep(600), "rank 1 died or hangs", marks=pytest.mark.slow),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_fault_of_the_second_rank(monkeypatch, tmp_path, fault, message):
    forward = LlamaForCausalLM.forward

    def faulty(*arguments, **keywords):
        if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            (tmp_path / "pid").write_text(str(os.getpid()))
            fault()
        return forward(*arguments, **keywords)

    monkeypatch.setattr(LlamaForCausalLM, "forward", functools.wraps(forward)(faulty))
    monkeypatch.setattr(parallel, "PATIENCE", 20)
    (failure,) = failures_of("tensor_parallel", "default_cache").values()
    assert (failure.stage, failure.message) == ("tensor_parallel", message)
    assert not is_alive(int((tmp_path / "pid").read_text()))
    assert not torch.distributed.is_initialized()
