"""Lets the commands that measure use the session's fork server, since starting one takes seconds."""

from contextlib import nullcontext

from compilezoo.runner.zoo import Zoo


def share_server(monkeypatch, zoo):
    class Borrowed(Zoo):
        def __new__(cls, registry, limits, retries=0):
            zoo.registry, zoo.limits, zoo.retries = registry, limits, retries
            return nullcontext(zoo)

    for user in ("workflows.tag", "cli.sync", "cli.check", "cli.repro", "api.checking"):
        monkeypatch.setattr(f"compilezoo.{user}.Zoo", Borrowed)
