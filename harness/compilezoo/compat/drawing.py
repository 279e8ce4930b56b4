"""Makes Hypothesis draw the same examples from a seed wherever the harness is installed."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from hypothesis.internal.conjecture import providers


def without_local_constants() -> AbstractContextManager[Any]:
    """Stops Hypothesis from drawing the numbers that stand in imported files outside site-packages."""
    if not hasattr(providers, "_get_local_constants"):
        return nullcontext()
    return patch.object(providers, "_get_local_constants", lambda: providers.GLOBAL_CONSTANTS)
