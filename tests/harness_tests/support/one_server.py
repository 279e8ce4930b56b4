"""Lets the commands that measure use the session's fork server, since starting one takes seconds."""

from compilezoo.runner.run import Run


def share_server(monkeypatch, zoo):
    start, end = Run.__init__, Run.__exit__

    def borrowing(run, *arguments, **fields):
        start(run, *arguments, **fields)
        if len(arguments) < 3 and "servers" not in fields:
            run.servers = zoo.servers

    monkeypatch.setattr(Run, "__init__", borrowing)
    monkeypatch.setattr(Run, "__exit__", lambda run, *_: None if run.servers is zoo.servers else end(run))
