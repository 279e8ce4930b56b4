"""The name by which pytest loads the plugin, as in `-p compilezoo.plugin`."""

from compilezoo.pytest_plugin.hooks import pytest_configure
from compilezoo.pytest_plugin.options import pytest_addoption

__all__ = ["pytest_addoption", "pytest_configure"]
