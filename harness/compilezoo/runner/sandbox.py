"""The runner's side of a fork server. Imports no torch."""

import copy
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from compilezoo.errors import HarnessError
from compilezoo.protocol.requests import Answer, Footprint, Reply, Request, Survey, Unanswered
from compilezoo.results.result import Failure
from compilezoo.runner.releases import require_releases
from compilezoo.terms import Device

_SERVER_SECONDS = 600  # for imports and warming up, on top of a request's own limit
_PATIENCE = 20  # times that limit. The server enforces it in CPU time; this only guards against a server that hangs
_LONGEST_WAIT = 1e6  # poll() overflows on much more

_ENVIRONMENT = {
    # Tiny models download nothing, kernels included.
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "NO",
    # Thread pools do not survive a fork, and workers already fill the cores.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCH_WARM_POOL": "0",  # processes for Triton, which would each import torch
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # lets imports ask for a GPU without initialising CUDA
    "PYTHONHASHSEED": "0",  # some models order their layers by a set
}


class Sandbox:
    """Starts its server when first needed, and again if it dies."""

    def __init__(self, device: Device, first_path: Path | None = None) -> None:
        self._device, self._first_path = device, first_path
        self._server: _Server | None = None
        self._survey: Survey | None = None
        self._is_aborted = False
        self.preloaded: Footprint | None = None  # the code that the server itself has used

    def twin(self) -> Self:
        """Returns a sandbox like this one, with a server of its own."""
        other = copy.copy(self)
        other._server = None
        return other

    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = self._running().survey
        return self._survey

    def assume(self, survey: Survey) -> None:
        """Spares the start of the server for its greeting alone."""
        self._survey = survey

    def ask(self, request: Request[Answer]) -> Reply[Answer]:
        try:
            reply = self._running().ask(request)
        except HarnessError as error:
            self.close()
            return Reply(Unanswered(Failure(kind="crash", stage=None, message=str(error))))
        except BaseException:
            self.close()  # interrupted: the answer still to come would be taken for the next request's
            raise
        self.preloaded = reply.preloaded or self.preloaded
        return reply

    def close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def abort(self) -> None:
        """Another thread may call this. The request at hand, and every later one, then ends in an error at once."""
        self._is_aborted = True
        if server := self._server:
            server.hang_up()

    def _running(self) -> "_Server":
        if not (self._server or self._is_aborted):
            self._server = _Server(self._device, self._first_path)
        if self._is_aborted or self._server is None:  # also while the server started
            raise HarnessError("the run was stopped")
        return self._server


class _Server:
    def __init__(self, device: Device, first_path: Path | None) -> None:
        require_releases()
        paths = [str(first_path), *sys.path] if first_path else sys.path
        environment = os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(paths)}
        if device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in stop()
        self._connection: Connection
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "compilezoo.worker", device, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                start_new_session=True,  # its own process group, to be killed as one
            )
        try:
            self.survey: Survey = self._receive(_SERVER_SECONDS)
        except BaseException:
            self.stop()
            raise

    def ask(self, request: Request[Answer]) -> Reply[Answer]:
        with suppress(OSError):  # a dead server shows in the answer
            self._connection.send(request)
        reply: Reply[Answer] = self._receive(_PATIENCE * request.limits.seconds + _SERVER_SECONDS)
        return reply

    def hang_up(self) -> None:
        """Both ends see the end of the stream, and the server kills its fork."""
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as ours:
            ours.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        self._connection.close()
        # Given a moment, the server also kills those of a worker's processes that left its group.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=3)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._log.close()

    def _receive(self, seconds: float) -> Any:
        try:
            if self._connection.poll(min(seconds, _LONGEST_WAIT)):
                return self._connection.recv()
            problem = f"gave no answer within {seconds:g} s"
        except (EOFError, OSError):
            problem = "died"
        self._log.seek(0)
        last_lines = self._log.read().decode(errors="replace").strip().splitlines()[-12:]
        raise HarnessError("\n".join([f"the process that imports torch and transformers {problem}", *last_lines]))
