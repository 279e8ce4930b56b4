"""Digests of what a result depends on: source files by content, and the installation. Imports none of that source."""

import hashlib
import importlib.util
import json
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from compilezoo.results.result import Imports

_VARIABLES = re.compile("AOT|ATEN_|CUBLAS|CUDA|CXX|HF_|LD_|MKL_|ONEDNN_|PYTHONOPT|(PY)?TORCH|TRANSFORMERS|TRITON|USE_")
_PLACES = ("_CACHE_DIR", "_CACHE", "_HOME")  # where things are kept changes no result; what is switched off may
_VECTOR_UNITS = ("amx", "asimd", "avx", "bf16", "f16c", "fma", "sse", "sve")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


class Sources:
    """The files as this process first saw them. Modules are found by name, so a checkout may move or be swapped."""

    def __init__(self) -> None:
        self._started = time.time_ns()
        time.sleep(0.02)  # files are stamped by a coarser clock, which must pass that moment first
        self._files: dict[str, str] = {}
        self._homes: dict[str, list[str]] = {}
        self._absent: set[tuple[str, ...]] = set()
        self._packages: dict[str, str] = {}
        self._listings: dict[Path, list[str]] = {}

    @cached_property
    def installation(self) -> str:
        """Python, every installed version, the harness, the processor, the driver and the variables that steer them."""
        releases: set[str] = set()
        for folder in sys.path:
            with suppress(OSError):
                releases.update(path.name for path in Path(folder).iterdir() if path.suffix == ".dist-info")
        variables = {
            name: value
            for name, value in os.environ.items()
            if _VARIABLES.match(name) and not (name.endswith(_PLACES) and "/" in value)
        }
        return digest(
            sys.version,
            platform.machine(),
            sorted({word for word in _read("/proc/cpuinfo").split() if word.startswith(_VECTOR_UNITS)}),
            _read("/proc/driver/nvidia/version"),
            sorted(releases),
            variables,
            self.package("compilezoo"),
            self.of(Imports(modules=["torch.version"])),  # a build from source changes under one release number
        )

    def package(self, module: str) -> str:
        """Digests all the source of the top-level package that holds `module`."""
        top = module.partition(".")[0]
        if top not in self._packages:
            if not (homes := self._home(top)):
                return ""
            files = [(home, path) for home in homes for path in sorted(_python_files(home))]
            self._packages[top] = digest([(path.removeprefix(home), self.file(path)) for home, path in files])
        return self._packages[top]

    def of(self, imports: Imports) -> str:
        """Digests the modules' files and their packages' listings, since a package may import whatever it finds."""
        return digest([self.file(path) for path in self.paths(imports)], self.listings(imports))

    def listings(self, imports: Imports) -> list[list[str]]:
        """The files of each package among the modules."""
        packages = (path for path in self.paths(imports) if path.endswith("/__init__.py") and self.file(path))
        return [self._listing(Path(path).parent) for path in packages]

    def unchanged_bytes(self, path: str) -> bytes | None:
        with suppress(OSError):
            if hashlib.sha256(source := Path(path).read_bytes()).hexdigest() == self.file(path):
                return source
        return None

    def were_edited(self, imports: Imports) -> bool:
        """Whether a file changed since this run began, so that nobody knows which version a case executed."""
        for path in self.paths(imports):
            try:
                if os.stat(path).st_ctime_ns >= self._started:  # noqa: PTH116 - Path costs four times as much
                    return True
            except OSError:
                if self.file(path):
                    return True
        return False

    def paths(self, imports: Imports) -> Iterator[str]:
        """Every file that the modules could come from: one that appears is a change too."""
        yield from imports.files
        homes: dict[str, list[str]] = {}
        for name in imports.modules:
            top, *rest = name.split(".")
            if top not in homes:
                homes[top] = self._home(top)
            for home in homes[top]:
                stem = "/".join([home, *rest])
                if not home.endswith(".py"):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")
                elif not rest:
                    yield home

    def _home(self, top: str) -> list[str]:
        """A package's folders, or a module's file. Absence is remembered for one sys.path, which collection extends."""
        if top in sys.stdlib_module_names or top.startswith("__") or (top, *sys.path) in self._absent:
            return []
        if top not in self._homes:
            try:
                spec = importlib.util.find_spec(top)
            except (ImportError, ValueError):
                spec = None
            if spec is None:
                self._absent.add((top, *sys.path))
                return []
            own_file = [spec.origin] if spec.origin and spec.origin.endswith(".py") else []
            self._homes[top] = list(map(str, spec.submodule_search_locations or own_file))
        return self._homes[top]

    def _listing(self, folder: Path) -> list[str]:
        if folder not in self._listings:
            self._listings[folder] = sorted(path.name for path in folder.glob("*.py"))
        return self._listings[folder]

    def file(self, path: str) -> str:
        if path not in self._files:
            try:
                self._files[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
            except OSError:
                self._files[path] = ""
        return self._files[path]


def _python_files(home: str) -> Iterator[str]:
    if home.endswith(".py"):
        yield home
    for folder, subfolders, names in os.walk(home):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        yield from (f"{folder}/{name}" for name in names if name.endswith(".py"))


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
