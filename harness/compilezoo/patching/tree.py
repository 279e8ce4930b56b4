"""A transformers checkout, with changes that are held in memory until they are written."""

import difflib
import hashlib
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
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

    def __init__(self, package: Path, root: Path | None = None) -> None:
        self.package = package
        self.root = root  # of the checkout; an installed package has none
        self.added: dict[str, str] = {}  # new files, by their path within the checkout
        self._before: dict[str, str] = {}
        self._plain: dict[str, str] = {}
        self._after: dict[str, str] = {}

    @classmethod
    def checkout(cls, root: Path) -> Self:
        if not ((package := root.expanduser().absolute() / PACKAGE) / "__init__.py").is_file():
            raise UsageError(f"{root}: not a checkout of transformers: it has no {PACKAGE}/__init__.py")
        return cls(package, package.parents[1])

    @classmethod
    def installed(cls) -> Self:
        if not ((spec := importlib.util.find_spec("transformers")) and spec.origin):
            raise UsageError("transformers is not installed")
        return cls(Path(spec.origin).parent)

    @cached_property
    def model_files(self) -> list[str]:
        paths = (path for path in self.package.glob("models/*/*.py") if path.name.startswith(_MODEL_FILES))
        return sorted(path.relative_to(self.package).as_posix() for path in paths)

    @cached_property
    def digest(self) -> str:
        """A digest of all the package's code, as it is on the disk."""
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, self.package.rglob("*.py"))):
            digest.update(path.relative_to(self.package).as_posix().encode() + path.read_bytes())
        return digest.hexdigest()

    def has(self, file: str) -> bool:
        return (self.package / file).is_file()

    def __getitem__(self, file: str) -> str:
        """Returns a file's text with plain line endings, whichever the file has."""
        if file not in self._before:
            self._before[file] = read_text(self.package / file)
            self._plain[file] = self._before[file].replace("\r\n", "\n")
        return self._after.get(file) or self._plain[file]

    def __setitem__(self, file: str, text: str) -> None:
        self._after[file] = text

    def add(self, file: str, text: str) -> None:
        """Adds a new file, unless the checkout has one of that name."""
        if not (self.root and (self.root / file).exists()):
            self.added[file] = text

    def discard_changes(self) -> None:
        self._after, self.added = {}, {}

    @contextmanager
    def whole_or_not_at_all(self) -> Iterator[None]:
        earlier = dict(self._after)
        try:
            yield
        except BaseException:
            self._after = earlier
            raise

    def changed(self) -> dict[str, str]:
        """Returns the text of each changed file, as it would be written."""
        texts = {file: _with_endings_of(self._before[file], text) for file, text in sorted(self._after.items())}
        return {file: text for file, text in texts.items() if text != self._before[file]}

    def diff(self) -> str:
        """Returns the changes as a patch for `git apply` in the checkout's root."""
        pairs = [
            (f"a/{PACKAGE}/{file}", self._before[file], f"b/{PACKAGE}/{file}", text)
            for file, text in self.changed().items()
        ]
        pairs += [("/dev/null", "", f"b/{file}", text) for file, text in sorted(self.added.items())]
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for old_name, old, new_name, new in pairs
            for line in difflib.unified_diff(lines_of(old), lines_of(new), old_name, new_name)
        )

    def copy_into(self, folder: Path, copy_file: Callable[[str, str], object] = os.symlink) -> Path:
        """An importable package with the changes. By default the other files are links."""
        copy = shutil.copytree(self.package, folder / PACKAGE.name, copy_function=copy_file, ignore=_CACHES)
        for file, text in self.changed().items():
            (copy / file).unlink()
            (copy / file).write_bytes(text.encode())
        return copy

    def write(self) -> None:
        """Writes all the files, or none. New ones go first: a rerun adds them only with a fix that it has to finish."""
        texts = {self.root / file: text for file, text in self.added.items()} if self.root else {}
        before: dict[Path, str | None] = dict.fromkeys(texts)
        for file, text in self.changed().items():
            texts[self.package / file] = text
            before[self.package / file] = self._before[file]
        for path in (self.package, *texts):
            refuse_site_packages(path, "Name a checkout with --tree")
        for path in texts:
            require_writable(path)
            _require_unchanged(path, before[path])
        written: list[Path] = []
        try:
            for path, text in texts.items():
                _require_unchanged(path, before[path])
                write_atomically(path, text)
                written.append(path)
        except BaseException:
            for path in written:
                _take_back(path, texts[path], before[path])
            raise


def module_of(file: str) -> str:
    return f"{PACKAGE.name}.{file.removesuffix('.py').replace('/', '.')}"


def refuse_site_packages(path: Path, advice: str) -> None:
    if _INSTALLED & {*path.parts, *path.resolve().parts}:
        raise UsageError(f"{path}: lies in site-packages, which belongs to pip. {advice}")


def _require_unchanged(path: Path, before: str | None) -> None:
    if (read_text(path) if path.exists() else None) != before:
        raise UsageError(f"{path}: it was changed meanwhile, so nothing is written. Run the command again")


def _take_back(path: Path, written: str, before: str | None) -> None:
    if read_text(path) != written:
        return  # someone has saved it since
    if before is None:
        path.unlink()
    else:
        write_atomically(path, before)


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
    """Splits lines as Python and git count them. str.splitlines() also breaks at a form feed."""
    *whole, last = text.split("\n")
    return [*(f"{line}\n" for line in whole), *filter(None, [last])]
