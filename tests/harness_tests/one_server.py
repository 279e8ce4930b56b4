"""Lets the commands that measure use the session's fork server, since starting one takes seconds."""

from contextlib import nullcontext

from compilezoo.runner.zoo import Zoo


def share_server(monkeypatch, zoo):
    class Borrowed(Zoo):
        def __new__(cls, registry, limits):
            zoo.registry, zoo.limits = registry, limits
            return nullcontext(zoo)

    for command in ("tag", "sync"):
        monkeypatch.setattr(f"compilezoo.cli.{command}.Zoo", Borrowed)
