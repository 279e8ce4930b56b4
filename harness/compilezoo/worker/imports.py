"""Notes what a worker imports, or tries to."""

import sys
from pathlib import Path

from compilezoo.results.result import Imports


class ImportLog:
    """A finder that finds nothing. It stays in place, since its process ends with the request."""

    def __init__(self) -> None:
        self._before = set(sys.modules)
        self._folders = tuple(f"{Path(folder).absolute()}/" for folder in sys.path)
        self._asked: set[str] = set()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        self._asked.add(name)

    def imports(self) -> Imports:
        loaded = sys.modules.keys() - self._before
        files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in loaded}
        outside = {
            name: file for name, file in files.items() if isinstance(file, str) and not file.startswith(self._folders)
        }
        # Inductor loads the code that it generates from its cache: Python under torch's name, and built kernels.
        generated = {name for name, file in outside.items() if name.startswith("torch.") or not file.endswith(".py")}
        return Imports(
            modules=sorted((self._asked | loaded) - generated),
            files=sorted({file for name, file in outside.items() if name not in generated}),
        )
