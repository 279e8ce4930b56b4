"""A transformers checkout, with changes that are held in memory until they are written."""

import difflib
import importlib.util
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from compilezoo.errors import UsageError
from compilezoo.files import require_writable, write_atomically
from compilezoo.reading import read_text

PACKAGE = Path("src/transformers")
_INSTALLED = {"site-packages", "dist-packages"}
_CACHES = shutil.ignore_patterns("__pycache__")
_MODEL_FILES = ("modeling_", "modular_", "configuration_", "generation_")


class Tree:
    """Files are named by their path within the package."""

    def __init__(self, package: Path) -> None:
        self.package = package
        self._before: dict[str, str] = {}
        self._plain: dict[str, str] = {}
        self._after: dict[str, str] = {}

    @classmethod
    def checkout(cls, root: Path) -> Self:
        if not ((package := root.expanduser().absolute() / PACKAGE) / "__init__.py").is_file():
            raise UsageError(f"{root}: not a checkout of transformers: it has no {PACKAGE}/__init__.py")
        return cls(package)

    @classmethod
    def installed(cls) -> Self:
        if not ((spec := importlib.util.find_spec("transformers")) and spec.origin):
            raise UsageError("transformers is not installed")
        return cls(Path(spec.origin).parent)

    @cached_property
    def model_files(self) -> list[str]:
        paths = (path for path in self.package.glob("models/*/*.py") if path.name.startswith(_MODEL_FILES))
        return sorted(path.relative_to(self.package).as_posix() for path in paths)

    def has(self, file: str) -> bool:
        return (self.package / file).is_file()

    def __getitem__(self, file: str) -> str:
        """With plain line endings, whichever the file has."""
        if file not in self._before:
            self._before[file] = read_text(self.package / file)
            self._plain[file] = self._before[file].replace("\r\n", "\n")
        return self._after.get(file) or self._plain[file]

    def __setitem__(self, file: str, text: str) -> None:
        self._after[file] = text

    @contextmanager
    def whole_or_not_at_all(self) -> Iterator[None]:
        earlier = dict(self._after)
        try:
            yield
        except BaseException:
            self._after = earlier
            raise

    def changed(self) -> dict[str, str]:
        """As they would be written."""
        texts = {file: _with_endings_of(self._before[file], text) for file, text in sorted(self._after.items())}
        return {file: text for file, text in texts.items() if text != self._before[file]}

    def diff(self) -> str:
        """For `git apply`, in the checkout's root."""
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for file, text in self.changed().items()
            for line in difflib.unified_diff(
                lines_of(self._before[file]), lines_of(text), f"a/{PACKAGE}/{file}", f"b/{PACKAGE}/{file}"
            )
        )

    def copy_into(self, folder: Path) -> None:
        """An importable package with the changes. The other files are links."""
        copy = shutil.copytree(self.package, folder / PACKAGE.name, copy_function=os.symlink, ignore=_CACHES)
        for file, text in self.changed().items():
            (copy / file).unlink()
            (copy / file).write_bytes(text.encode())

    def write(self) -> None:
        """All the files, or none."""
        changed = self.changed()
        for path in (self.package, *(self.package / file for file in changed)):
            if _INSTALLED & {*path.parts, *path.resolve().parts}:
                raise UsageError(f"{path}: lies in site-packages, which belongs to pip. Name a checkout with --tree")
        for file in changed:
            require_writable(self.package / file)
            self._require_unchanged(file)
        written: list[str] = []
        try:
            for file, text in changed.items():
                self._require_unchanged(file)
                write_atomically(self.package / file, text)
                written.append(file)
        except BaseException:
            for file in written:
                if read_text(self.package / file) == changed[file]:
                    write_atomically(self.package / file, self._before[file])
            raise

    def _require_unchanged(self, file: str) -> None:
        if read_text(path := self.package / file) != self._before[file]:
            raise UsageError(f"{path}: it was changed meanwhile, so nothing is written. Run the command again")


def _with_endings_of(before: str, text: str) -> str:
    """A line that stays keeps its ending, and a new one gets that of most lines."""
    if "\r\n" not in before:
        return text
    usual = "\r\n" if 2 * before.count("\r\n") > before.count("\n") else "\n"
    old, new = lines_of(before), lines_of(text)
    matcher = difflib.SequenceMatcher(None, lines_of(before.replace("\r\n", "\n")), new, autojunk=False)
    lines: list[str] = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if change == "equal":
            lines += old[old_start:old_end]
        else:
            lines += [line.replace("\n", usual) for line in new[new_start:new_end]]
    return "".join(lines)


@lru_cache(maxsize=256)
def lines_of(text: str) -> Sequence[str]:
    """As Python and git count them. str.splitlines() also breaks at a form feed."""
    *whole, last = text.split("\n")
    return [*(f"{line}\n" for line in whole), *filter(None, [last])]
