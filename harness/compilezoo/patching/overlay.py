"""A mended copy of transformers, in a folder for PYTHONPATH."""

import shutil
import tempfile
from pathlib import Path

from compilezoo.errors import UsageError
from compilezoo.files import require_writable, writing
from compilezoo.patching.tree import PACKAGE, Tree, refuse_site_packages
from compilezoo.reading import read_text

_ORIGIN = ".compilezoo-origin"  # holds the digest of the code that was copied


class Overlay:
    def __init__(self, folder: Path, source: Tree) -> None:
        self.folder = folder.expanduser().absolute()
        self._source = source
        package = self.folder / PACKAGE.name
        refuse_site_packages(package, "Name another folder")
        require_writable(package / _ORIGIN)
        if self.folder.resolve().is_relative_to(source.package.resolve()):
            raise UsageError(f"{self.folder}: lies within the transformers that is to be copied. Name another folder")
        self._is_new = not package.exists()
        if not self._is_new:
            self._require_copy_of_source(package)
        # A copy that is there already is mended further, so it keeps earlier fixes and its owner's edits.
        self.tree = Tree(source.package if self._is_new else package)

    def write(self) -> None:
        if not self._is_new:
            self.tree.write()
            return
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=self.folder) as scratch:
                copy = self.tree.copy_into(Path(scratch), shutil.copyfile)
                (copy / _ORIGIN).write_text(self._source.digest, encoding="utf-8")
                (copy / ".gitignore").write_text("*\n", encoding="utf-8")
                copy.rename(self.folder / PACKAGE.name)

    def _require_copy_of_source(self, package: Path) -> None:
        if not (package / _ORIGIN).is_file():
            raise UsageError(f"{package}: is there already, and `fix --overlay` did not make it. Name another folder")
        is_in_use = package.samefile(self._source.package)
        if not is_in_use and read_text(package / _ORIGIN) != self._source.digest:
            raise UsageError(
                f"{package}: is a copy of another transformers than {self._source.package} now holds. "
                "Remove it, or name another folder"
            )
