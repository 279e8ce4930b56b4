"""Runs a function in a forked process, within limits, and leaves nothing of it behind."""

import faulthandler
import fcntl
import itertools
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import psutil

from compilezoo.processes import die_with_parent
from compilezoo.protocol.requests import Limits
from compilezoo.terms import FailureKind

_POLL_SECONDS = 0.1
_POLLS_PER_CENSUS = 10  # finding a process's own children reads the whole process table

_SLEEP_FACTOR = 4  # a process may wait this many times its limit of CPU time, for a lock or a disk

Send = Callable[[Any], None]


@dataclass(frozen=True)
class Death:
    kind: FailureKind
    message: str
    output: str  # the end of what the process printed, its last stack included


@dataclass(frozen=True)
class Ending:
    progress: Any = None
    result: Any = None
    death: Death | None = None


@contextmanager
def ending_with(client: Connection) -> Iterator[None]:
    """Ends this process and its compilers if `client` hangs up during work that does not listen to it."""

    def end(*_: object) -> None:
        if client.poll():  # it sends nothing while it waits for an answer
            _kill_descendants()
            os._exit(0)

    flags = fcntl.fcntl(client, fcntl.F_GETFL)
    signal.signal(signal.SIGIO, end)
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, flags | os.O_ASYNC)
    end()
    try:
        yield
    finally:
        fcntl.fcntl(client, fcntl.F_SETFL, flags)
        signal.signal(signal.SIGIO, signal.SIG_IGN)


def run_forked(work: Callable[[Send], object], limits: Limits, client: Connection) -> Ending:
    """`work` may send progress, and returns its result. Raises EOFError if `client` hangs up meanwhile."""
    receiver, sender = Pipe(duplex=False)
    with receiver, tempfile.TemporaryFile() as output:
        if (pid := os.fork()) == 0:
            client.close()
            _be_the_child(work, sender, output.fileno())
        sender.close()
        try:
            progress, result, verdict = _watch(pid, receiver, limits, client)
        finally:
            _kill_descendants()
        if verdict is None:
            return Ending(progress, result)
        output.seek(max(output.seek(0, os.SEEK_END) - 16_000, 0))
        return Ending(progress, death=Death(*verdict, output.read().decode(errors="replace")))


def _be_the_child(work: Callable[[Send], object], sender: Connection, output: int) -> None:
    status = 1
    try:
        die_with_parent()
        os.dup2(output, 1)
        os.dup2(output, 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable(2, all_threads=False)
        faulthandler.register(signal.SIGUSR1, 2, all_threads=False)
        result = work(lambda progress: sender.send((progress, None)))
        sender.send((None, result))
        status = 0
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _watch(
    pid: int, receiver: Connection, limits: Limits, client: Connection
) -> tuple[Any, Any, tuple[FailureKind, str] | None]:
    usage, progress, status = _Usage(pid, limits), None, None
    channels = [receiver, client]
    while True:
        ready = wait(channels, _POLL_SECONDS)
        if client in ready:
            raise EOFError
        if receiver in ready:
            try:
                update, result = receiver.recv()
            except (EOFError, OSError):
                channels.remove(receiver)
                continue
            if result is not None:
                return progress, result, None
            progress = update
            usage.restart()
        elif status is not None:  # seen a round ago, so whatever it sent has been read
            return progress, None, ("crash", _describe_exit(status))
        elif (exited := os.waitpid(pid, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(exited[1])
        elif excess := usage.excess():
            _ask_for_stack(pid)
            return progress, None, excess


class _Usage:
    """What a process and its descendants have used. Waiting for a core counts for nothing: the machine may be busy."""

    def __init__(self, pid: int, limits: Limits) -> None:
        self._limits, self._processes = limits, [psutil.Process(pid)]
        self._allowed_bytes = psutil.Process().memory_info().rss + limits.memory_gb * 2**30
        self._polls = itertools.count(1)
        self._asleep = self._cpu_seconds = self._forgiven = 0.0

    def restart(self) -> None:
        """The time limit is for each step of progress, since a scenario may compile dozens of parts."""
        self._asleep, self._forgiven = 0.0, self._cpu_seconds

    def excess(self) -> tuple[FailureKind, str] | None:
        if next(self._polls) % _POLLS_PER_CENSUS == 0:
            self._processes = psutil.Process().children(recursive=True)
        cpu_seconds, largest, is_runnable = 0.0, 0, False
        for process in self._processes:
            with suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])  # with its children that have ended
                largest = max(largest, process.memory_info().rss)  # a sum would count shared pages many times over
                is_runnable |= process.status() == psutil.STATUS_RUNNING
        self._asleep += 0 if is_runnable else _POLL_SECONDS
        seconds, self._cpu_seconds = self._limits.seconds, cpu_seconds
        if cpu_seconds - self._forgiven > seconds:
            return "timeout", f"no result within {seconds:g} s of CPU time"
        if self._asleep > _SLEEP_FACTOR * seconds:
            return "timeout", f"no result after waiting for {_SLEEP_FACTOR * seconds:g} s"
        if largest > self._allowed_bytes:
            return "memory", f"the process grew by more than {self._limits.memory_gb:g} GB"
        return None


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"the process was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"the process exited with status {status} and no result"


def _ask_for_stack(pid: int) -> None:
    os.kill(pid, signal.SIGUSR1)
    time.sleep(_POLL_SECONDS)


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()
