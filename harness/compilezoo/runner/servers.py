"""The fork servers of one runner: one for each device, started when it is first needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compilezoo.errors import HarnessError, UsageError
from compilezoo.protocol.requests import Answer, Footprint, Request, Survey, Unanswered
from compilezoo.results.result import Environment
from compilezoo.runner.sandbox import Sandbox
from compilezoo.terminal import one_line
from compilezoo.terms import Device


class Servers:
    def __init__(self, first_path: Path | None = None) -> None:
        """With `first_path`, the servers import the transformers in that folder."""
        self._first_path = first_path
        self._sandboxes: dict[Device, Sandbox] = {}
        self._footprints: list[Footprint | None] | None = None
        self._is_aborted = False

    def __getitem__(self, device: Device) -> Sandbox:
        sandbox = self._sandboxes.setdefault(device, Sandbox(device, self._first_path))
        if self._is_aborted:
            sandbox.abort()
        return sandbox

    def ask(self, request: Request[Answer], device: Device = "cpu") -> Answer | Unanswered:
        reply = self[device].ask(request)
        if self._footprints is not None:
            self._footprints.append(reply.footprint)
        return reply.answer

    def require(self, request: Request[Answer], about: str) -> Answer:
        """Returns the answer to a request, and raises where there is none."""
        answer = self.ask(request)
        if not isinstance(answer, Unanswered):
            return answer
        if answer.bad_input:
            raise UsageError(answer.bad_input)
        raise HarnessError(f"{about}: cannot be loaded: {one_line(answer.reason)}")

    @contextmanager
    def noting_footprints(self) -> Iterator[list[Footprint | None]]:
        """Collects the footprint of each process that answers meanwhile, and None for each that dies."""
        self._footprints = []
        try:
            yield self._footprints
        finally:
            self._footprints = None

    def survey(self, device: Device = "cpu") -> Survey:
        return self[device].survey()

    def environment(self, device: Device = "cpu") -> Environment:
        return self.survey(device).environment

    def has_gpu(self) -> bool:
        return self.survey().cuda_build and self.environment("cuda").gpu is not None

    def twin(self) -> "Servers":
        """Servers like these, with processes of their own."""
        other = Servers(self._first_path)
        other._sandboxes = {device: sandbox.twin() for device, sandbox in self._sandboxes.items()}
        return other

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()

    def abort(self) -> None:
        """Another thread may call this. The request at hand, and every later one, then ends in an error at once."""
        self._is_aborted = True
        for sandbox in list(self._sandboxes.values()):
            sandbox.abort()
