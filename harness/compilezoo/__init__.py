"""Does generate() with a static cache and a compiled forward give what eager gives?"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compilezoo.api.checking import Report, check
    from compilezoo.api.lookup import Support, architectures, support
    from compilezoo.errors import HarnessError, UsageError
    from compilezoo.results.result import Result

__all__ = ["HarnessError", "Report", "Result", "Support", "UsageError", "architectures", "check", "support"]

# Imported on first use: the pytest plugin brings this package into every pytest run.
_HOMES = {
    "api.checking": ("Report", "check"),
    "api.lookup": ("Support", "architectures", "support"),
    "errors": ("HarnessError", "UsageError"),
    "results.result": ("Result",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
