"""CPython's internals: its stack, and which functions have run. A profiler would double the time that Dynamo takes."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType


def with_roomy_stack(work: Callable[[], None]) -> None:
    """CPython maps and unmaps its stack in small chunks, which Dynamo's recursion crosses thousands of times."""
    work()


# A chunk's size is the next power of two, so this frame leaves a megabyte free behind it.
with_roomy_stack.__code__ = with_roomy_stack.__code__.replace(co_stacksize=2**17)

if sys.version_info >= (3, 12):
    _TOOL = 4  # of the ids that Python gives to no kind of tool
    _started: dict[CodeType, int] = {}
    sys.monitoring.use_tool_id(_TOOL, "compilezoo")
    # A callback written in Python would be one more frame for Dynamo to compile.
    sys.monitoring.register_callback(_TOOL, sys.monitoring.events.PY_START, _started.setdefault)

    def follow(code: CodeType) -> None:
        sys.monitoring.set_local_events(_TOOL, code, sys.monitoring.events.PY_START)

    def may_have_run(code: CodeType) -> bool:
        return code in _started

else:
    # In PyCodeObject, co_warmup follows the header, three pointers and co_flags. It counts the first calls.
    _WARMUP_OFFSET = 6 * ctypes.sizeof(ctypes.c_void_p) + ctypes.sizeof(ctypes.c_int)

    def follow(code: CodeType) -> None:
        """Does nothing, since CPython 3.11 counts the calls anyway."""

    def may_have_run(code: CodeType) -> bool:
        """Whether the code has run, or True where this Python does not tell."""
        return (unused := _warmup_of_unused_code()) is None or _warmup(code) != unused

    def _warmup(code: CodeType) -> int:
        return ctypes.c_short.from_address(id(code) + _WARMUP_OFFSET).value

    @cache
    def _warmup_of_unused_code() -> int | None:
        def probe() -> None: ...

        if sys.implementation.name != "cpython":
            return None
        before = _warmup(probe.__code__)
        probe()
        return before if _warmup(probe.__code__) == before + 1 else None
