"""Writing files so that a reader never sees half of one."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from compilezoo.errors import UsageError


def write_atomically(path: Path, text: str | bytes) -> None:
    target = path.resolve()  # keep a symlink a symlink
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as stream:
            stream.write(text.encode() if isinstance(text, str) else text)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise UsageError(f"{path}: cannot write: {error.strerror}") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def require_writable(path: Path) -> None:
    """Refuse a destination before a long run rather than after it."""
    try:
        if path.is_dir():
            raise UsageError(f"{path}: cannot write: it is a folder")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
    except OSError as error:
        raise UsageError(f"{path}: cannot write: {error.strerror}") from error
    if not folder.is_dir() or not os.access(folder, os.W_OK, effective_ids=True):
        raise UsageError(f"{path}: cannot write: {folder} is not a writable folder")
