"""What differs between systems about processes."""

import ctypes
import gc
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """Makes this process the parent of orphans, so that a grandchild with its own session is still killed."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container sees all of its host's cores, and gets the time of as many as its quota says."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2 and v1
        with suppress(OSError):
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            if quota.isdecimal():
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores


@contextmanager
def without_collections() -> Iterator[None]:
    """For loading many objects that stay, which the garbage collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
