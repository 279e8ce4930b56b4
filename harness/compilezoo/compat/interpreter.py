"""Which functions have run, as CPython knows it anyway. A profiler would double the time that Dynamo takes."""

import ctypes
import sys
from functools import cache
from types import CodeType

# In CPython 3.11's PyCodeObject, co_warmup follows the header, three pointers and co_flags. It counts the first calls.
_WARMUP_OFFSET = 6 * ctypes.sizeof(ctypes.c_void_p) + ctypes.sizeof(ctypes.c_int)


def may_have_run(code: CodeType) -> bool:
    """True where this Python does not tell."""
    return (unused := _warmup_of_unused_code()) is None or _warmup(code) != unused


def _warmup(code: CodeType) -> int:
    return ctypes.c_short.from_address(id(code) + _WARMUP_OFFSET).value


@cache
def _warmup_of_unused_code() -> int | None:
    def probe() -> None: ...

    if (sys.implementation.name, sys.version_info[:2]) != ("cpython", (3, 11)):
        return None
    before = _warmup(probe.__code__)
    probe()
    return before if _warmup(probe.__code__) == before + 1 else None
