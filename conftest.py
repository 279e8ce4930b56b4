"""Lets the suite run from a source tree that is not installed."""

from importlib.metadata import version

pytest_plugins = ["compilezoo.plugin"]


def pytest_report_header():
    return f"compilezoo: transformers {version('transformers')}, torch {version('torch')}"
