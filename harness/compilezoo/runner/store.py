"""What one run keeps for the next. Whatever is missing or damaged here only costs a rerun."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from compilezoo.errors import UsageError
from compilezoo.files import write_atomically

DEFAULT_FOLDER = Path(".compilezoo_cache")

Item = TypeVar("Item", bound=BaseModel)


class Store:
    """One small file for each item, so that workers need no lock and a result costs the same however many there are."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, kind: type[Item], name: str) -> Item | None:
        try:
            return kind.model_validate_json(self._path(kind, name).read_bytes())
        except (OSError, ValidationError):
            return None

    def put(self, name: str, item: BaseModel) -> bool:
        try:
            self.create()
            write_atomically(self._path(type(item), name), item.model_dump_json())
        except UsageError:
            return False
        return True

    def drop(self, kind: type[BaseModel], name: str) -> None:
        with suppress(OSError):
            self._path(kind, name).unlink()

    def create(self) -> None:
        if self.folder.name == DEFAULT_FOLDER.name and not (self.folder / ".gitignore").is_file():
            write_atomically(self.folder / ".gitignore", "*\n")

    def _path(self, kind: type[BaseModel], name: str) -> Path:
        return self.folder / kind.__name__.lower() / f"{name}.json"
