"""Turns an exception into a failure that points at the model's code."""

import ast
import re
import sysconfig
import traceback
from pathlib import Path
from typing import Any

import torch
import transformers

from compilezoo.compat.compiling import is_graph_break, is_recompile_limit, traced_stack, unwrap
from compilezoo.compat.cuda import is_device_assert
from compilezoo.compat.sources import syntax_nodes
from compilezoo.results.result import UNKNOWN, Failure
from compilezoo.terminal import encodable
from compilezoo.terms import FailureKind, Stage

_TRANSFORMERS = Path(transformers.__file__).parent
_PEFT = Path(sysconfig.get_path("purelib")) / "peft"  # its wrapper is part of the model
_NOT_THE_MODEL = (
    Path(__file__).parents[1],
    Path(torch.__file__).parent,
    Path(sysconfig.get_path("stdlib")),
    Path(sysconfig.get_path("purelib")),
)
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|std::bad_alloc")
_MESSAGE_LINES = 6
_DEVICE_ASSERT = "device-side assert, mostly an index out of range. The same case on the CPU names the line"


def failure_from(error: BaseException, stage: Stage | None) -> Failure:
    cause = unwrap(error)
    if is_device_assert(cause):
        raised: dict[str, Any] = {"exception": "AcceleratorError", "function": UNKNOWN, "symptom": "device_assert"}
        return Failure(kind="exception", stage=stage, message=_DEVICE_ASSERT, **raised)
    frames = [*traceback.extract_tb(error.__traceback__), *traced_stack(error)]
    if cause is not error:
        frames += traceback.extract_tb(cause.__traceback__)
    frame = _innermost_in_model(frames)
    return Failure(
        kind=_kind(cause),
        stage=stage,
        message=encodable(_summary(cause)),
        where=_where(frame),
        exception=type(cause).__name__,
        function=_qualified_name(frame) if frame else UNKNOWN,
    )


def where_in_dump(dump: str) -> str | None:
    """The model's innermost line in a stack that faulthandler printed."""
    return _where(_innermost_in_model(_printed_frames(dump)[::-1]))


def place_in_stack(stack: str) -> dict[str, str | None]:
    """A failure's `where` and `function`, from a printed traceback."""
    frame = _innermost_in_model(_printed_frames(stack))
    return {"where": _where(frame), "function": _qualified_name(frame) if frame else None}


def _printed_frames(text: str) -> list[traceback.FrameSummary]:
    found = re.findall(r'File "(.+)", line (\d+),? in (\S+)', text)
    return [traceback.FrameSummary(file, int(line), name, lookup_line=False) for file, line, name in found]


def _where(frame: traceback.FrameSummary | None) -> str | None:
    return encodable(f"{_portable(frame.filename)}:{frame.lineno}") if frame else None


def _kind(error: BaseException) -> FailureKind:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "memory"
    if is_recompile_limit(error):
        return "recompile"
    return "graph_break" if is_graph_break(error) else "exception"


def _innermost_in_model(frames: list[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    def in_model(frame: traceback.FrameSummary) -> bool:
        path = Path(frame.filename)
        if frame.name.startswith("__getattr"):  # the fault is with whoever asked
            return False
        if path.is_relative_to(_TRANSFORMERS) or path.is_relative_to(_PEFT):
            return True
        is_generated = not path.is_absolute() or "torchinductor" in frame.filename
        return not is_generated and not any(path.is_relative_to(folder) for folder in _NOT_THE_MODEL)

    return next((frame for frame in reversed(frames) if in_model(frame)), frames[-1] if frames else None)


def _qualified_name(frame: traceback.FrameSummary) -> str:
    """With its class: `forward` alone would match a failure anywhere in the model."""
    try:
        nodes = syntax_nodes(Path(frame.filename))
    except (OSError, SyntaxError):
        return frame.name
    enclosing = [
        node.name
        for node in nodes
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and node.lineno <= (frame.lineno or 0) <= (node.end_lineno or 0)
    ]
    return ".".join(enclosing) or frame.name


def _portable(filename: str) -> str:
    """Relative to the library's folder, so that records from two machines compare."""
    path = Path(filename)
    for library in (_TRANSFORMERS, _PEFT, *_NOT_THE_MODEL[:2]):
        if path.is_relative_to(library):
            return path.relative_to(library.parent).as_posix()
    return filename


def _summary(error: BaseException) -> str:
    """The first paragraph, without Dynamo's stock advice."""
    paragraph = str(error).strip().split("\n\n")[0]
    lines = [line.strip() for line in paragraph.splitlines() if not line.strip().startswith("Hint:")]
    return "\n".join(lines[:_MESSAGE_LINES])[:1000]
