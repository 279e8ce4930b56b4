"""Lets the commands that measure use the session's fork server, since starting one takes seconds."""

from compilezoo.runner.run import Run
from compilezoo.runner.servers import Servers


class Borrowed(Servers):
    """The CPU's server is the lender's, and outlives these."""

    def __init__(self, lender):
        super().__init__()
        self._lender = lender

    def __getitem__(self, device):
        return self._lender[device] if device == "cpu" else super().__getitem__(device)


def share_server(monkeypatch, zoo):
    start, end = Run.__init__, Run.__exit__

    def borrowing(run, *arguments, **fields):
        start(run, *arguments, **fields)
        if len(arguments) < 3 and "servers" not in fields:
            run.servers = zoo.servers

    monkeypatch.setattr(Run, "__init__", borrowing)
    monkeypatch.setattr(Run, "__exit__", lambda run, *_: None if run.servers is zoo.servers else end(run))
