"""Writing files so that a reader never sees half of one."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.terminal import encodable


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot write: {error.strerror}") from error


def write_atomically(path: Path, text: str | bytes) -> None:
    target = path.resolve()  # keep a symlink a symlink
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with scratch.open("wb") as stream:
                stream.write(encodable(text).encode() if isinstance(text, str) else text)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_keeping_earlier(path: Path, content: bytes) -> None:
    """Writes a file, after copying an earlier one that differs to NAME.1.bak or the next free number."""
    with writing(path):
        if path.is_file() and (earlier := path.read_bytes()) != content:
            backups = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
            write_atomically(next(each for each in backups if not each.exists()), earlier)
    write_atomically(path, content)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Refuses a file that another run is writing, whose results would be lost."""
    from filelock import FileLock, Timeout

    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    with writing(path):
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(f"{path}: another run is writing it. Wait for that, or name another file") from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def require_writable(path: Path) -> None:
    """Refuse a destination before a long run rather than after it."""
    with writing(path):
        if path.is_dir():
            raise UsageError(f"{path}: cannot write: it is a folder")
        if path.exists() and not path.is_file():  # a rename would put a file in the place of a device or a pipe
            raise UsageError(f"{path}: cannot write: it is not a regular file")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK, effective_ids=True):
        raise UsageError(f"{path}: cannot write: {folder} is not a writable folder")


def require_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """No output may take the place of an input, or of another output."""
    taken = {path.resolve(): "one of the files to read" for path in inputs}
    for path in outputs:
        require_writable(path)
        if path.resolve() in taken:
            raise UsageError(f"{path}: cannot write: it is {taken[path.resolve()]}")
        taken[path.resolve()] = "named for two reports"
