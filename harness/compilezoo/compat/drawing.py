"""Makes Hypothesis draw the same examples from a seed wherever the harness is installed."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from hypothesis.internal.conjecture import providers


def without_local_constants() -> AbstractContextManager[Any]:
    """It also draws the numbers that stand in imported files outside site-packages, such as those of a checkout."""
    if not hasattr(providers, "_get_local_constants"):
        return nullcontext()
    return patch.object(providers, "_get_local_constants", lambda: providers.GLOBAL_CONSTANTS)
