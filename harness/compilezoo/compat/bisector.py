"""torch's own bisector, which switches Inductor's passes and lowerings off until a fault is gone."""

import tempfile
from collections.abc import Callable
from unittest.mock import patch

_STAGES = ("aot_eager_decomp_partition", "inductor")  # the earlier ones are known to be right


def bisect_inductor(is_right: Callable[[], bool]) -> str | None:
    """Where the fault arises, in words. None if it does not show every time."""
    from torch._inductor.compiler_bisector import BACKENDS, CompilerBisector

    no_cure: set[tuple[str, str]] = set()

    def attempt() -> bool:
        """Where no switch helps, the bisector tries each one many times."""
        stage, subsystem = CompilerBisector.get_backend() or "", CompilerBisector.get_subsystem() or ""
        if CompilerBisector.get_run_state(stage, subsystem) != "test_disable":
            return is_right()
        if (stage, subsystem) in no_cure or not is_right():
            no_cure.add((stage, subsystem))
        return (stage, subsystem) not in no_cure

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(CompilerBisector, "in_process_cache", f"{folder}/state"),  # by default every process shares it
        patch.dict(BACKENDS, {stage: BACKENDS[stage] for stage in _STAGES}, clear=True),
    ):
        try:
            found = CompilerBisector.do_bisect(attempt)
        except RuntimeError:
            return None
    if found is None:
        return None
    if found.subsystem == "lowerings":
        return f"right without the lowering of the graph node {found.debug_info}"
    if found.subsystem:
        return f"right without {found.debug_info or 'one step'}, of {found.subsystem}"
    if found.backend == "inductor":
        return (
            "no pass and no built-in lowering is at fault alone; that leaves scheduling, code generation or a custom op"
        )
    return "already wrong once the graph is decomposed and partitioned"
